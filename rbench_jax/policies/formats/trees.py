"""The policy in a tree of arrays: by its library's layout, or else by a search for the actor."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import chains, orbax, overlooked, sb3_policy, upstream
from rbench_jax.policies.formats.actors import actor_policy, refuse_other_parts, steps_of
from rbench_jax.policies.formats.chains import Chain, Layer
from rbench_jax.policies.formats.containers import ORBAX, Saved, read_saved
from rbench_jax.policies.formats.layout import Layout
from rbench_jax.policies.formats.layouts import LAYOUTS
from rbench_jax.policies.formats.lstm import behind_lstm
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.stored_statistics import (
    HOME_MADE,
    says_unused,
    sign_of_normalizer,
    stored_normalizer,
)
from rbench_jax.policies.formats.tensors import Tensors, Tree, common_prefix, flatten, under, walk
from rbench_jax.policies.formats.torch_modules import enclosing_sequential, refuse_other_activation
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import Evidence, Normalizer, Policy, perceptron

_TD3_NAMES = {f"l{number}.{part}" for number in (1, 2, 3) for part in ("weight", "bias")}
_TD3_NOTE = (
    "layers l1 to l3 are read as the original TD3 actor: relu, then tanh. If not, pass --activation"
)


def load(path: Path, hints: Hints) -> Policy:
    """The actor in any container."""
    saved = read_saved(path)
    if saved.kind == ORBAX and orbax.is_plain(saved.tree) and not hints.actor:
        return orbax.plain_policy(saved.tree, hints)
    if saved.program:
        hints.refuse_actor(saved.kind)
        steps, is_only_output = saved.program()
        layout = Layout(saved.kind, usual_squash="none" if is_only_output else None)
        return actor_policy(layout, steps, hints)
    tensors = flatten(saved.tree)
    if not hints.actor:
        for recognise in (upstream.recognise, sb3_policy.recognise, _ars):
            if policy := recognise(tensors, hints):
                return policy
    layout, prefix, chain = _actor(saved, tensors, hints)
    if layout.configured:
        layout = layout.configured(layout, tensors)
    refuse_other_parts(layout, tensors, prefix, chain)
    has_loose_layers = any(enclosing_sequential(tensors, layer.name) is None for layer in chain)
    if has_loose_layers and not (hints.actor or layout.layers):
        chains.refuse_residual_blocks(chain)
        overlooked.refuse_unread_parts(tensors, chain)
        if hints.activation:
            overlooked.refuse_contradicted_activation(tensors, hints.activation)
    if has_loose_layers and hints.activation:
        refuse_other_activation(under(tensors, prefix), hints.activation)
    policy = actor_policy(layout, steps_of(tensors, chain), hints, tensors, chain[-1].name)
    if layout.lstm:
        policy = behind_lstm(policy, under(tensors, prefix), layout.lstm, layout.embedding)
    normalizer, notes = stored_normalizer(tensors, layout.statistics, chain[0].name)
    if layout.absent:
        return replace(policy, evidence=Evidence(absent=layout.absent, settled=True))
    if normalizer and not (layout.statistics is HOME_MADE and says_unused(tensors)):
        return replace(
            policy, normalizer=normalizer, notes=notes if hints.normalizer is None else ()
        )
    due = sign_of_normalizer(walk(saved.tree), policy.input_size) or layout.due
    is_guess = tensors.keys() == _TD3_NAMES and not hints.activation
    return replace(
        policy, evidence=policy.evidence._replace(due=due), notes=(_TD3_NOTE,) if is_guess else ()
    )


def _actor(saved: Saved, tensors: Tensors, hints: Hints) -> tuple[Layout, str, Chain]:
    """The layout, the prefix of all that belongs to the actor, and the actor's layers."""
    layers = chains.linear_layers(tensors)
    if not layers:
        _refuse_stacked_copies(tensors)
        raise InputError(
            f"there are no linear layers in this {saved.kind} file, whose content `inspect` shows. "
            "Save an MLP as an .npz of w0, b0, w1, b1, ..., and export an actor with another kind "
            "of layer to ONNX"
        )
    # JAX sorts a dict by its keys, so that only PyTorch's names are in the order of their making.
    is_ordered = saved.is_ordered and any(name.endswith(".weight") for name in tensors)
    named = chains.actor_prefixes(hints.actor) if hints.actor else []
    for layout in LAYOUTS:
        if not (found := layout.match(tensors, layers)):
            continue
        prefix, chain = found
        if not chain and all(name.startswith(prefix) for name in named):
            inside = [layer for layer in layers if layer.name.startswith(prefix)]
            return layout, prefix, _search(inside, is_ordered, hints)
        if chain and (not named or named == [prefix]):
            return layout, prefix, chain
    chain = _search(layers, is_ordered, hints)
    prefix = common_prefix(named) if named else _entry_of(chain, saved.tree)
    if tensors.keys() == _TD3_NAMES:
        return Layout("original TD3", usual_activation="relu", usual_squash="tanh"), prefix, chain
    is_whole = enclosing_sequential(tensors, chain[0].name) == ""
    layout = Layout(saved.kind, usual_squash="none" if is_whole else None, statistics=HOME_MADE)
    return layout, prefix, chain


def _refuse_stacked_copies(tensors: Tensors) -> None:
    for name, value in tensors.items():
        bias = tensors.get(f"{name.removesuffix('kernel')}bias")
        if name.endswith("kernel") and getattr(bias, "ndim", 0) == 2:
            raise InputError(
                f"{name!r} has the shape {np.shape(value)}, as after a pmap or a vmap over seeds. "
                "Save one copy: jax.tree.map(lambda x: x[0], params)"
            )


def _search(layers: list[Layer], is_ordered: bool, hints: Hints) -> Chain:
    if hints.actor:
        return chains.named_actor(layers, hints.actor, is_ordered, hints.sizes())
    return chains.find_actor(layers, is_ordered, hints.sizes())


def _entry_of(chain: Chain, tree: Tree) -> str:
    """The prefix of the top-level entry that holds the whole chain, or else an empty one."""
    if CLASS in tree or "batch_stats" in tree:  # a module, or the variables of a Flax one
        return ""
    shared = common_prefix([f"{layer.name}." for layer in chain])
    return next((f"{key}." for key in tree if shared.startswith(f"{key}.")), "")


def _ars(tensors: Tensors, hints: Hints) -> Policy | None:
    """The original ARS code saves its matrix, mean and deviation as one array of objects."""
    saved = tensors.get("arr_0")
    if not isinstance(saved, list) or list(map(np.ndim, saved)) != [2, 1, 1]:
        return None
    matrix, mean, std = saved
    # It leaves out an input that never varied by giving it an infinite deviation.
    is_used = ~np.isposinf(std)
    return perceptron(
        "original ARS",
        [Dense((matrix * is_used).T, np.zeros(len(matrix)))],
        *hints.head("identity", "none"),
        normalizer=Normalizer(mean, np.where(is_used, std, 1.0)),
        clipped=False,
    )
