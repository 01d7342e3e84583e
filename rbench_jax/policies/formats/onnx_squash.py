"""Whether an ONNX actor ends in a tanh, whose ±1 is then mapped onto the task's action box."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.onnx_nodes import Node, depending_on, evaluate, outline, sources_of
from rbench_jax.policies.formats.onnx_operators import REARRANGING
from rbench_jax.policies.formats.onnx_ports import ACTION_NAMES
from rbench_jax.policies.hints import Hints

if TYPE_CHECKING:
    from onnx import GraphProto

_DEVIATION = re.compile(r"std|sigma|var", re.IGNORECASE)
_CLAMPING = {"Clip", "Min", "Max", "Where"}
_PASSING_ON = REARRANGING | _CLAMPING | {"Cast", "CastLike", "Expand", "Gather", "Concat"}
#: These leave a squashed action within ±1.
KEEPING_RANGE = _PASSING_ON | {"Neg"}
RESCALING = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
#: These may lie between a network's last layer and its action.
_AFTER_LAYERS = KEEPING_RANGE | RESCALING
#: A clamp from here to 1 only keeps an action off tanh's ends. Any other is the task's own box.
_NEAR_ONE = 0.9
#: Exporters write float32's largest value for a side that is not clamped.
_UNBOUNDED = 1e30


def _follows_tanh(action: str, nodes: list[Node], through: set[str]) -> bool:
    """Whether only operators in `through` lie between a tanh and the action."""
    return any(
        action in depending_on(node.outputs, nodes, through)
        for node in nodes
        if node.operator == "Tanh"
    )


def _without_other_clamps(
    nodes: list[Node], stored: dict[str, np.ndarray], per_lane: set[str]
) -> list[Node]:
    """A clamp far from ±1 shows that the graph works in the task's box already."""
    clamps = [node for node in nodes if node.operator in _CLAMPING]
    constants: dict[str, np.ndarray] = dict(stored)
    needed = sources_of({name for node in clamps for name in node.inputs} - per_lane, nodes)
    for node in nodes:
        if needed.intersection(node.outputs) and constants.keys() >= set(node.inputs):
            evaluate([node], constants, per_lane)

    def is_near_one(name_or_bound: str | float) -> bool:
        bound = constants.get(name_or_bound) if isinstance(name_or_bound, str) else name_or_bound
        if bound is None:
            return False
        size = np.abs(np.asarray(bound, np.float32))
        return bool((((size >= _NEAR_ONE) & (size <= 1.001)) | (size > _UNBOUNDED)).all())

    def is_kept(node: Node) -> bool:
        bounds = [name for name in node.inputs if name and name not in per_lane]
        return all(map(is_near_one, [*bounds, *node.attributes.values()]))

    return [node for node in nodes if node.operator not in _CLAMPING or is_kept(node)]


def _is_squashed_elsewhere(graph: GraphProto, action: str) -> bool:
    """Whether a tanh takes the value that `action` passes on, with or without noise added."""
    nodes = outline(graph)
    budget.check_network_size(sum(node.operator == "Tanh" for node in nodes), 0)
    mean = action
    for node in reversed(nodes):
        if mean in node.outputs and node.operator in _PASSING_ON and node.inputs:
            mean = node.inputs[0]
    from_mean = depending_on([mean], nodes, _AFTER_LAYERS)
    # A tanh may also bound a log deviation, which is another part of the same head.
    deviations = {name for node in nodes if node.operator == "Exp" for name in node.inputs}
    deviations |= {output.name for output in graph.output if _DEVIATION.search(output.name)}
    return any(
        not deviations & depending_on(node.outputs, nodes, _AFTER_LAYERS) or action in node.inputs
        for node in nodes
        if node.operator == "Tanh" and from_mean.intersection(node.inputs)
    )


def needs_tanh(graph: GraphProto, action: str, nodes: list[Node], hints: Hints) -> bool:
    """Whether the graph stops at the mean, and leaves the tanh to its caller."""
    has_tanh = _follows_tanh(action, nodes, _AFTER_LAYERS)
    is_squashed = hints.is_squashed("tanh" if has_tanh else None)
    if is_squashed is not None:
        return is_squashed and not has_tanh
    if action.lower() not in ACTION_NAMES and _is_squashed_elsewhere(graph, action):
        raise InputError(
            f"the graph gives {action!r} both before and after a tanh, and no output is named "
            "`action`. Pass --squash tanh or --squash none"
        )
    return False


def ends_in_tanh(
    action: str, nodes: list[Node], stored: dict[str, np.ndarray], per_lane: set[str]
) -> bool:
    """Whether the action is a tanh's result, which nothing has scaled or clamped to a box."""
    return _follows_tanh(action, _without_other_clamps(nodes, stored, per_lane), KEEPING_RANGE)
