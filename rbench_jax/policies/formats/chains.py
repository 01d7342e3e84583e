"""Find the chain of linear layers that is the actor, among all the tensors of a file."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.formats.tensors import Tensors, ancestors
from rbench_jax.policies.hints import Sizes
from rbench_jax.policies.networks import Dense

#: What PyTorch, Flax and Haiku call a layer's weight, and then its bias.
PARTS = {"weight": "bias", "kernel": "bias", "w": "b"}

# Words for the parts of an agent that play no part in a deterministic action.
_NOT_THE_MEAN = re.compile(
    r"((log)?(std|stdev|sigma)s?|(log)?var|critic.*|value.*|vf?|qf?|.*target.*|targ|old|"
    r"discrim.*|opt|.*optim(i[sz]er)?s?|alpha|rngs?)\d*"
)
_RESIDUAL = re.compile(r"block|resid|resnet|skip|(?<![a-z])res(?![a-z])", re.IGNORECASE)
_LISTED = 12
#: More groups of layers than this are not put in order by their shapes.
_MOST_GROUPS = 32


class Layer(NamedTuple):
    """A linear layer and its dotted name."""

    name: str
    dense: Dense

    @property
    def inputs(self) -> int:
        return self.dense.kernel.shape[0]

    @property
    def outputs(self) -> int:
        return self.dense.kernel.shape[1]


Chain = list[Layer]


def is_beside_the_mean(name: str) -> bool:
    """Whether a name is that of a critic, an optimiser, a deviation or the like."""
    words = re.split(r"[._/]", re.sub(r"actor_?critic", "", name.lower()))
    return any(map(_NOT_THE_MEAN.fullmatch, words))


def linear_layers(tensors: Tensors) -> list[Layer]:
    """Every matrix that is named as a layer's weight, in the order of the file."""
    layers = []
    for name, value in tensors.items():
        owner, dot, part = name.rpartition(".")
        if part in PARTS and isinstance(value, np.ndarray) and value.ndim == 2 and value.size:
            kernel = value.T if part == "weight" else value
            bias = tensors.get(owner + dot + PARTS[part])
            absent = np.broadcast_to(0.0, kernel.shape[1])
            layers.append(Layer(owner, Dense(kernel, absent if bias is None else bias)))
    check_network_size(len(layers), 0)
    return layers


def _follows_on(layers: Sequence[Layer]) -> bool:
    return all(first.outputs == second.inputs for first, second in itertools.pairwise(layers))


def by_number(layer: Layer) -> list[int]:
    """A key that puts `fc2` before `fc10`."""
    return [int(number) for number in re.findall(r"\d+", layer.name)]


def _series(layers: list[Layer]) -> list[list[Layer]]:
    """The layers whose names differ only in their numbers, in the order given."""
    alike = defaultdict(list)
    for layer in layers:
        alike[re.sub(r"_?\d+", "", layer.name)].append(layer)
    return list(alike.values())


def _is_sorted_as_text(layers: list[Layer]) -> bool:
    """Whether `fc10` comes before `fc2`, as it does once a state dict's keys have been sorted."""
    return any(
        first.name < second.name and by_number(first) > by_number(second)
        for series in _series(layers)
        for first, second in itertools.pairwise(series)
    )


def _groups(layers: list[Layer]) -> list[Chain]:
    """The runs of each series whose shapes follow on."""
    groups: list[Chain] = []
    for series in _series(layers):
        groups.append([])
        for layer in sorted(series, key=by_number):
            if not _follows_on([*groups[-1][-1:], layer]):
                groups.append([])
            groups[-1].append(layer)
    return groups


def _joined(groups: list[Chain]) -> Chain | None:
    """All the groups as one chain, if their shapes allow just one order."""
    if not 0 < len(groups) <= _MOST_GROUPS:
        return None
    chain: Chain = []
    while groups:
        # The next is the one that no other must come before.
        following = [
            group
            for group in groups
            if not any(_precedes(other, group) for other in groups if other is not group)
        ]
        if len(following) != 1:
            return None
        chain += following[0]
        groups = [group for group in groups if group is not following[0]]
    return chain if _follows_on(chain) else None


def _precedes(first: Chain, second: Chain) -> bool:
    return first[-1].outputs == second[0].inputs


def _fits(chain: Chain, sizes: Sizes) -> bool:
    heads = (sizes.actions, 2 * sizes.actions)
    return chain[0].inputs == sizes.inputs and chain[-1].outputs in heads


def _chain_of(layers: list[Layer], is_ordered: bool, sizes: Sizes | None) -> Chain | None:
    """One chain through all these layers, but for any that give a single value, as critics do."""
    if is_ordered and _follows_on(layers) and not _is_sorted_as_text(layers):
        return layers
    groups = _groups(layers)
    if sizes and sizes.actions > 1:
        groups = [group for group in groups if group[-1].outputs > 1]
    chain = _joined(groups)
    return None if chain and _may_count_down(chain) else chain


def _may_count_down(chain: Chain) -> bool:
    """Flax numbers `Dense(3)(Dense(8)(x))` from the head, and equal shapes then show no order."""
    for series in _series(chain):
        shapes = {layer.dense.kernel.shape for layer in series}
        numbers = list(map(by_number, series))
        if numbers != sorted(numbers) and len(shapes) < len(series):
            return True
    return False


def _widths(chain: Chain) -> str:
    return "-".join(map(str, [chain[0].inputs, *(layer.outputs for layer in chain)]))


def _listed(entries: list[str]) -> str:
    return ", ".join(entries[:_LISTED] + ["..."] * (len(entries) > _LISTED))


def _names(chain: Chain) -> tuple[str, ...]:
    return tuple(layer.name for layer in chain)


def _flag(prefix: str, chain: Chain) -> str:
    return prefix.removesuffix(".") or ",".join(_names(chain))


def find_actor(layers: list[Layer], is_ordered: bool, sizes: Sizes | None) -> Chain:
    """The one chain that fits the task. `is_ordered` says that the file keeps the layers' order.

    A chain is all the layers under some prefix, so that none is left out from the middle.
    """
    under = defaultdict(list)
    for layer in layers:
        if not is_beside_the_mean(layer.name):
            for prefix in [*ancestors(layer.name), f"{layer.name}."]:
                under[prefix].append(layer)
    distinct = {}
    for prefix, inside in under.items():
        if chain := _chain_of(inside, is_ordered, sizes):
            distinct[_names(chain)] = prefix, chain
    chains = dict(distinct.values())
    fitting = {prefix: chain for prefix, chain in chains.items() if sizes and _fits(chain, sizes)}
    if len(fitting) == 1:
        ((prefix, chain),) = fitting.items()
        outside = [layer for layer in under[""] if not f"{layer.name}.".startswith(prefix)]
        if _may_feed(outside, chain) or _may_be_misnamed(layers, chain):
            raise _unclear(layers, _flag(prefix, chain))
        return chain
    if len(fitting) > 1:
        raise _several(fitting, "fit the task")
    outermost = {
        prefix: chain
        for prefix, chain in chains.items()
        if not any(above in chains for above in ancestors(prefix.removesuffix(".")) if prefix)
    }
    if len(outermost) == 1:
        return next(iter(outermost.values()))  # a wrong size is reported with its likely cause
    if len(outermost) > 1 and all(len(chain) > 1 for chain in outermost.values()):
        raise _several(outermost, "are in it" + (", and none fits the task" if sizes else ""))
    runs = (group for group in _groups(under[""]) if sizes and _fits(group, sizes))
    raise _unclear(layers, _flag("", next(runs, [])), "" if sizes else ". Or pass --task")


def _dead_ends(layers: list[Layer]) -> list[Layer]:
    """Those whose output no other of them could take."""
    takers = Counter(layer.inputs for layer in layers)
    return [layer for layer in layers if takers[layer.outputs] == (layer.inputs == layer.outputs)]


def _may_feed(others: list[Layer], chain: Chain) -> bool:
    """Whether another layer gives what only the chain could take, as a shortcut or a gate does."""
    widths = {layer.outputs for layer in chain}
    return any(layer.outputs in widths for layer in _dead_ends(others))


def _may_be_misnamed(layers: list[Layer], chain: Chain) -> bool:
    """Whether a layer that is named like a critic's is square, and leads to no other of those."""
    beside = [layer for layer in layers if is_beside_the_mean(layer.name)]
    hidden = {layer.outputs for layer in chain[:-1]} - {chain[-1].outputs}
    return any(
        layer.inputs == layer.outputs and layer.outputs in hidden for layer in _dead_ends(beside)
    )


def refuse_residual_blocks(chain: Chain) -> None:
    """A skip connection has no tensor. What shows is a block that gives back its input's width."""
    blocks = defaultdict(list)
    for layer in chain:
        for prefix in [*ancestors(layer.name), f"{layer.name}."]:
            blocks[prefix.removesuffix(".")].append(layer)
    for name, block in blocks.items():
        is_repeated = name[-1:].isdecimal() and len(block) > 1
        keeps_width = len(block) < len(chain) and block[0].inputs == block[-1].outputs
        if keeps_width and (is_repeated or _RESIDUAL.search(name)):
            raise InputError(
                f"{name!r} may be a residual block, whose skip connection the file does not show. "
                f"Export the actor to ONNX. If it is a plain MLP, pass --actor {_flag('', chain)}"
            )


def _several(chains: dict[str, Chain], how: str) -> InputError:
    found = [f"{_flag(prefix, chain)} ({_widths(chain)})" for prefix, chain in chains.items()]
    return InputError(
        f"several networks {how}: {_listed(found)}. Name the actor with --actor PREFIX"
    )


def _unclear(layers: list[Layer], likely: str, further: str = "") -> InputError:
    shown = [layer for layer in layers if not is_beside_the_mean(layer.name)] or layers
    found = [f"{layer.name} ({_widths([layer])})" for layer in shown]
    return InputError(
        f"it is not clear which of its layers make the actor: {_listed(found)}. If it is a plain "
        f"MLP, name its layers in order, as in --actor {likely or 'FIRST,SECOND,LAST'}{further}"
    )


def named_actor(layers: list[Layer], actor: str, is_ordered: bool, sizes: Sizes | None) -> Chain:
    """The chain that `--actor` names: by one prefix, or by several in their order."""
    chain: Chain = []
    for prefix in actor_prefixes(actor):
        inside = [
            layer
            for layer in layers
            if f"{layer.name}.".startswith(prefix)
            and not is_beside_the_mean(layer.name[len(prefix) :])
        ]
        if not inside:
            raise InputError(
                f"--actor names {prefix[:-1]!r}, which holds no linear layer. "
                f"Its layers are {_listed(list(_names(layers)))}"
            )
        part = _chain_of(inside, is_ordered, sizes)
        if part is None:
            raise _unclear(inside, "")
        chain += part
    return chain


def actor_prefixes(actor: str) -> list[str]:
    """The prefixes in the value of `--actor`, each ending in a dot."""
    return [f"{prefix.strip().removesuffix('.')}." for prefix in actor.split(",")]
