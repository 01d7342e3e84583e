"""Make a policy of an actor's layers, with what its layout and the user say of the rest."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rbench_jax.errors import InputError, unknown
from rbench_jax.policies.formats.chains import PARTS, Chain, is_beside_the_mean
from rbench_jax.policies.formats.layout import Layout
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.stored_statistics import is_statistic
from rbench_jax.policies.formats.tensors import Tensors, ancestors, under
from rbench_jax.policies.formats.torch_modules import enclosing_sequential, sequential_steps
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import ACTIVATIONS
from rbench_jax.policies.policy import Evidence, Numbers, Policy
from rbench_jax.policies.sequential import Step, after_last_layer, sequential, width_after

_EXPORT = "Export the actor to ONNX, or pass its module to rbench_jax.evaluate"
_LINEAR = "torch.nn.modules.linear.Linear"
#: Stands for an activation that the file does not record.
_UNRECORDED = Step("unrecorded")
#: The names of a factor on the tanh, and of what is then added.
SCALES = {
    "action_scale": "action_bias",
    "distribution.range_scale": "distribution.range_offset",
    "act_limit": "",
    "max_action": "",
}


def steps_of(tensors: Tensors, chain: Chain) -> list[Step]:
    """The chain's layers, with all that a pickled `nn.Sequential` shows to lie between them."""
    steps: list[Step] = []
    runs = itertools.groupby(chain, lambda layer: enclosing_sequential(tensors, layer.name))
    for prefix, run in runs:
        layers = list(run)
        between = after_last_layer(steps)
        if steps and not any(step.is_activation or step is _UNRECORDED for step in between):
            raise InputError(
                f"only the module's code knows what comes before {layers[0].name!r}. {_EXPORT}"
            )
        if prefix is None:
            steps += _loose_steps(tensors, layers)
            continue
        recorded = sequential_steps(under(tensors, prefix))
        if sum(step.operation == "linear" for step in recorded) != len(layers):
            raise InputError(f"the actor is only a part of an nn.Sequential. {_EXPORT}")
        steps += recorded
    return steps[:-1] if steps[-1] is _UNRECORDED else steps


def _loose_steps(tensors: Tensors, layers: Chain) -> list[Step]:
    """Each layer, and after it an activation that is yet to be named."""
    _refuse_adjacent_layers(layers)
    steps = []
    for layer in layers:
        kind = tensors.get(f"{layer.name}.{CLASS}", _LINEAR)
        if kind != _LINEAR:
            raise InputError(
                f"{layer.name!r} is a {kind}, and code is never run from a file. {_EXPORT}"
            )
        steps += [Step("linear", layer.dense), _UNRECORDED]
    return steps


def _refuse_adjacent_layers(layers: Chain) -> None:
    """In a list that has places for activations, as 0, 2, 3 has, the last two have none."""
    places = [layer.name.rpartition(".") for layer in layers]
    for owner, run in itertools.groupby(places, lambda place: place[0]):
        numbers = [int(number) for _, _, number in run if number.isdecimal()]
        gaps = {second - first for first, second in itertools.pairwise(numbers)}
        if 1 in gaps and len(gaps) > 1:
            raise InputError(
                f"two layers of {owner or 'it'} seem to have no activation between them. {_EXPORT}"
            )


def refuse_other_parts(layout: Layout, tensors: Tensors, prefix: str, chain: Chain) -> None:
    """Refuse an actor that has more than these layers, such as a LayerNorm or an LSTM."""
    read = {f"{layer.name}.{part}".lstrip(".") for layer in chain for part in (*PARTS, "bias", "b")}
    whole = {enclosing_sequential(tensors, layer.name) for layer in chain}
    recorded = tuple(name for name in whole if name is not None)
    scales = tuple(filter(None, (*SCALES, *SCALES.values())))
    for name, value in under(tensors, prefix).items():
        full_name = prefix + name
        owner, _, part = full_name.rpartition(".")
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        is_norm = part == CLASS and str(value).startswith("torch.nn.modules.normalization")
        is_read = full_name in read or full_name.startswith(recorded) or name.endswith(scales)
        if (
            not (is_array or is_norm)
            or is_read
            or is_beside_the_mean(name)
            or layout.is_unused(name)
            or layout.is_recurrent_part(name)
        ):
            continue
        weights = [tensors[f"{owner}.{kind}"] for kind in PARTS if f"{owner}.{kind}" in tensors]
        if weights and np.ndim(weights[0]) == 2 and not layout.layers:
            continue  # the search has weighed the other linear layers
        if not weights and is_statistic(name, value, chain[0].inputs):
            continue  # a normaliser's, since a BatchNorm has a weight
        actor = f"{layout.name}'s actor" if layout.layers else "a plain MLP"
        other = owner if part in (*PARTS, CLASS) else full_name
        raise InputError(
            f"{other!r} is not part of {actor}. It may be another kind of layer, and leaving it "
            f"out could change the actions. {_EXPORT}"
        )


def actor_policy(
    layout: Layout,
    steps: Sequence[Step],
    hints: Hints,
    tensors: Tensors | None = None,
    head: str = "",
) -> Policy:
    """The policy of these steps. Its action scale may lie in `tensors`, above the layer `head`."""
    steps = _completed(layout, steps, hints)
    scale, offset = _scaling(layout, after_last_layer(steps), tensors or {}, head)
    before = itertools.takewhile(lambda step: step.operation != "linear", steps)
    rescales = any(step.operation in ("add", "subtract", "multiply", "divide") for step in before)
    return sequential(
        f"{layout.name} {layout.algorithm}".strip(),
        steps,
        scale=scale,
        offset=offset,
        clipped=layout.clipped,
        evidence=Evidence(built_in="the network rescales its own input" if rescales else None),
    )


def _completed(layout: Layout, steps: Sequence[Step], hints: Hints) -> list[Step]:
    """The steps with their activation, and with the tanh that follows them, if one does."""
    if not any(step.operation == "linear" for step in steps):
        raise InputError(f"no linear layer leads to this {layout.name} file's output. {_EXPORT}")
    has_tanh = any(step.operation == "tanh" for step in after_last_layer(steps))
    squash = hints.is_squashed("tanh" if has_tanh else _squash(layout, steps, hints))
    activation = _activation(layout, steps, hints)
    if activation is None or squash is None:
        raise _unrecorded(layout, activation is None, squash is None)
    completed = [Step(activation) if step is _UNRECORDED else step for step in steps]
    return [*completed, Step("tanh")] if squash and not has_tanh else completed


def _squash(layout: Layout, steps: Sequence[Step], hints: Hints) -> str | None:
    """Whether a tanh follows steps that have none, if the layout or the user says."""
    if layout.squash or hints.squash:
        return layout.squash or hints.squash
    # Whatever splits a head into a mean and a deviation may squash the mean too.
    sizes = hints.sizes() if layout.usual_squash == "none" and not layout.layers else None
    is_split = sizes and width_after(steps) == 2 * sizes.actions
    return None if is_split else layout.usual_squash


def _activation(layout: Layout, steps: Sequence[Step], hints: Hints) -> str | None:
    """What fills the gaps that the file leaves between layers, if anything says."""
    if not any(step is _UNRECORDED for step in steps):
        body = steps[: len(steps) - len(after_last_layer(steps))]
        recorded = {step.operation for step in body if step.is_activation}
        if len(recorded) == 1:
            hints.hidden_activation(*recorded)  # refuses a flag that says otherwise
        return "identity"
    name = hints.hidden_activation(layout.activation or hints.activation or layout.usual_activation)
    if name and name not in ACTIVATIONS:
        raise InputError(unknown("activation", name, ACTIVATIONS))
    return name


def _unrecorded(layout: Layout, activation: bool, squash: bool) -> InputError:
    unknowns = ["its activation"] * activation + ["whether its action goes through tanh"] * squash
    flags = ["--activation (relu, tanh, ...)"] * activation + ["--squash (tanh or none)"] * squash
    return InputError(
        f"this {layout.name} checkpoint does not record {', or '.join(unknowns)}, and a guess "
        f"could give a wrong score. Pass {' and '.join(flags)}"
        + (f". {layout.advice}" if layout.advice else "")
    )


def _scaling(
    layout: Layout, last: list[Step], tensors: Tensors, head: str
) -> tuple[Numbers | Literal["box"], Numbers]:
    """The factor and the offset on the output, given the steps after the last layer."""
    if layout.scale is not None:
        return layout.scale, layout.offset
    # A clamp just inside ±1 only keeps a log-probability finite.
    while last and last[-1].operation in ("at_least", "at_most") and _is_near_one(last[-1]):
        last = last[:-1]
    is_squashed = bool(last) and last[-1].operation == "tanh"
    for prefix, (scale, offset) in itertools.product(reversed(ancestors(head)), SCALES.items()):
        factor = tensors.get(prefix + scale)
        if factor is not None and is_squashed:
            return np.ravel(factor), np.ravel(tensors.get(prefix + offset, 0.0))
        if factor is not None and offset:
            raise InputError(
                f"it holds {prefix + scale!r}, which is applied only after a tanh. "
                "Pass --squash tanh if it has one, or else export the actor to ONNX"
            )
    return "box" if is_squashed else 1.0, 0.0


def _is_near_one(bound: Step) -> bool:
    size = np.asarray(bound.arrays[0]) * (-1 if bound.operation == "at_least" else 1)
    return bool(np.all((size >= 0.9) & (size <= 1)))
