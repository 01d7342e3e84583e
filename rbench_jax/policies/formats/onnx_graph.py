"""Feed-forward ONNX actors, evaluated node by node in JAX."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.onnx_operators import OPERATORS, REARRANGING, result_size
from rbench_jax.policies.function import function_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Evidence, Policy

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_ACTION_NAMES = ("action", "actions", "deterministic_continuous_actions", "continuous_actions")
_NOT_AN_ACTION = re.compile(r"value|std|sigma|log_?(prob|var)|entropy", re.IGNORECASE)
_DEVIATION = re.compile(r"std|sigma|var", re.IGNORECASE)
_CLAMPING = {"Clip", "Min", "Max", "Where"}
_PASSING_ON = REARRANGING | _CLAMPING | {"Cast", "CastLike", "Expand", "Gather", "Concat"}
#: These leave a squashed action within ±1.
_KEEPING_RANGE = _PASSING_ON | {"Neg"}
_RESCALING = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
#: These may lie between a network's last layer and its action.
_AFTER_LAYERS = _KEEPING_RANGE | _RESCALING
#: A clamp from here to 1 only keeps an action off tanh's ends. Any other is the task's own box.
_NEAR_ONE = 0.9
#: Exporters write float32's largest value for a side that is not clamped.
_UNBOUNDED = 1e30


class _Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def _read(path: Path) -> GraphProto:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise InputError("reading ONNX needs the extra: pip install 'rbench-jax[onnx]'") from None
    budget.spend(path.stat().st_size)
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        _load_external_data(graph, path.parent)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"this ONNX model is truncated or damaged ({error}). Copy or export it again"
        ) from None
    return graph


def _load_external_data(graph: GraphProto, folder: Path) -> None:
    """Any number of tensors may point to the same bytes of a file beside the model."""
    from onnx import external_data_helper

    constants = (attribute.t for node in graph.node for attribute in node.attribute)
    files = set()
    for tensor in filter(external_data_helper.uses_external_data, [*graph.initializer, *constants]):
        where = external_data_helper.ExternalDataInfo(tensor)
        file = (folder / where.location).resolve()
        size = file.stat().st_size
        if file not in files:
            files.add(file)
            budget.grant(size)
        budget.spend(where.length or size)
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")


def _attributes(node: NodeProto) -> dict[str, Any]:
    from onnx import TensorProto, helper, numpy_helper

    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    values |= {
        name: numpy_helper.to_array(value)
        for name, value in values.items()
        if isinstance(value, TensorProto)
    }
    if node.op_type == "Split":
        values["num_outputs"] = len(node.output)
    if node.op_type == "Cast":
        values["to"] = helper.tensor_dtype_to_np_dtype(values["to"])
    return values


def _nodes_for(graph: GraphProto, output: str) -> list[_Node]:
    """The nodes that `output` depends on, in order."""
    needed = {output}
    nodes: list[_Node] = []
    connections = 0
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            name = (
                node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            )
            if name not in OPERATORS:
                raise InputError(
                    f"the ONNX operator {name} is not supported. "
                    "Export a deterministic feed-forward actor"
                )
            # An operator with many inputs or outputs compiles to as many steps.
            connections += max(len(node.input) - 2, len(node.output))
            budget.check_network_size(connections, 0)
            needed.update(filter(None, node.input))
            nodes.append(_Node(name, list(node.input), list(node.output), _attributes(node)))
    return nodes[::-1]


def _action_output(graph: GraphProto) -> str:
    """The output named `action`, or else the first that is not named as something else."""
    outputs = [output.name for output in graph.output]
    named = [output for name in _ACTION_NAMES for output in outputs if output.lower() == name]
    possible = [output for output in outputs if not _NOT_AN_ACTION.search(output)]
    return (named or possible or outputs)[0]


def _depending_on(name: str, nodes: list[_Node], through: set[str] | None = None) -> set[str]:
    """The values that are computed from `name`, by any operators or only by `through`."""
    reached = {name}
    for node in nodes:
        is_followed = node.operator in through if through else node.operator != "Shape"
        # Of the parts of a joined head, the action is the first.
        inputs = node.inputs[:1] if through and node.operator == "Concat" else node.inputs
        if is_followed and reached.intersection(inputs):
            reached.update(node.outputs)
    return reached


def _follows_tanh(action: str, nodes: list[_Node], through: set[str]) -> bool:
    """Whether only operators in `through` lie between a tanh and the action."""
    return any(
        action in _depending_on(node.outputs[0], nodes, through)
        for node in nodes
        if node.operator == "Tanh"
    )


def _without_other_clamps(
    nodes: list[_Node], stored: dict[str, np.ndarray], observation: str
) -> list[_Node]:
    """A clamp far from ±1 shows that the graph works in the task's box already."""
    clamps = [node for node in nodes if node.operator in _CLAMPING]
    per_lane = _depending_on(observation, nodes)
    constants: dict[str, np.ndarray] = dict(stored)
    needed = {name for node in clamps for name in node.inputs} - per_lane
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
    for node in nodes:
        if needed.intersection(node.outputs) and constants.keys() >= set(node.inputs):
            _evaluate([node], constants, observation)

    def is_near_one(name_or_bound: str | float) -> bool:
        bound = constants.get(name_or_bound) if isinstance(name_or_bound, str) else name_or_bound
        if bound is None:
            return False
        size = np.abs(np.asarray(bound, np.float32))
        return bool((((size >= _NEAR_ONE) & (size <= 1.001)) | (size > _UNBOUNDED)).all())

    def is_kept(node: _Node) -> bool:
        bounds = [name for name in node.inputs if name and name not in per_lane]
        return all(map(is_near_one, [*bounds, *node.attributes.values()]))

    return [node for node in nodes if node.operator not in _CLAMPING or is_kept(node)]


def _is_squashed_elsewhere(graph: GraphProto, action: str) -> bool:
    """Whether a tanh takes the value that `action` passes on, with or without noise added."""
    nodes = [_Node(node.op_type, list(node.input), list(node.output), {}) for node in graph.node]
    budget.check_network_size(sum(node.operator == "Tanh" for node in nodes), 0)
    mean = action
    for node in reversed(nodes):
        if mean in node.outputs and node.operator in _PASSING_ON and node.inputs:
            mean = node.inputs[0]
    from_mean = _depending_on(mean, nodes, _AFTER_LAYERS)
    # A tanh may also bound a log deviation, which is another part of the same head.
    deviations = {name for node in nodes if node.operator == "Exp" for name in node.inputs}
    deviations |= {output.name for output in graph.output if _DEVIATION.search(output.name)}
    return any(
        not deviations & _depending_on(node.outputs[0], nodes, _AFTER_LAYERS)
        or action in node.inputs
        for node in nodes
        if node.operator == "Tanh" and from_mean.intersection(node.inputs)
    )


def _needs_tanh(graph: GraphProto, action: str, has_tanh: bool, hints: Hints) -> bool:
    """Whether the graph stops at the mean, and leaves the tanh to its caller."""
    is_squashed = hints.is_squashed("tanh" if has_tanh else None)
    if is_squashed is not None:
        return is_squashed and not has_tanh
    if action.lower() not in _ACTION_NAMES and _is_squashed_elsewhere(graph, action):
        raise InputError(
            f"the graph gives {action!r} both before and after a tanh, and no output is named "
            "`action`. Pass --squash tanh or --squash none"
        )
    return False


def _evaluate(nodes: list[_Node], values: dict[str, Any], observation: str) -> None:
    """Add each node's results to `values`, once they are known to fit."""
    per_lane = _depending_on(observation, nodes)
    activations = 0
    for node in nodes:
        inputs = [values[name] for name in node.inputs]
        with jax.numpy_rank_promotion("allow"):
            size = result_size(node.operator, inputs, node.attributes)
            if per_lane.intersection(node.outputs):
                activations += size
                budget.check_network_size(0, activations)
            else:
                budget.spend(8 * size)
            result = OPERATORS[node.operator](*inputs, **node.attributes)
        values.update(
            zip(node.outputs, result if isinstance(result, list) else [result], strict=False)
        )


def load(path: Path, hints: Hints) -> Policy:
    """The part of a graph that leads to its action."""
    graph = _read(path)
    from onnx import numpy_helper

    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {
        given.name: [max(size.dim_value, 1) for size in given.type.tensor_type.shape.dim]
        for given in graph.input
        if given.name not in stored
    }
    budget.check_network_size(len(shapes), sum(map(math.prod, shapes.values())))
    inputs = [name for name in shapes if "noise" not in name]
    if len(inputs) != 1:
        raise InputError(
            "expected one observation input, and perhaps `noise`, "
            f"but found {', '.join(inputs) or 'none'}"
        )
    (observation,) = inputs
    action = _action_output(graph)
    nodes = _nodes_for(graph, action)
    weights = {
        name: array.astype(np.float32) for name, array in stored.items() if array.dtype.kind == "f"
    }
    needs_tanh = _needs_tanh(graph, action, _follows_tanh(action, nodes, _AFTER_LAYERS), hints)
    stored_bytes = graph.ByteSize()

    def actor(weights: dict[str, Array], seen: Array) -> Array:
        values: dict[str, Any] = {
            name: np.zeros(shape, np.float32) for name, shape in shapes.items()
        }
        values |= stored | weights | {observation: seen.reshape(shapes[observation]), "": None}
        with budget.budgeted():  # of its own, since every program traces the graph anew
            budget.grant(stored_bytes)
            _evaluate(nodes, values, observation)
        output = values[action].ravel()
        return jnp.tanh(output) if needs_tanh else output

    input_size = math.prod(shapes[observation])
    # A first trace, so that a graph past the limits is refused in those words.
    jax.eval_shape(actor, weights, jax.ShapeDtypeStruct((input_size,), jnp.float32))
    operators = " ".join(node.operator for node in nodes if node.operator != "Constant")
    actor.__name__ = f"{operators}, to the output {action!r}{', then tanh' if needs_tanh else ''}"
    policy = function_policy(actor, weights, input_size, "ONNX")

    raw = _depending_on(observation, nodes, _KEEPING_RANGE)
    if any(node.operator in _RESCALING and raw.intersection(node.inputs) for node in nodes):
        policy = replace(policy, evidence=Evidence(built_in="the graph rescales its input already"))
    is_squashed = needs_tanh or _follows_tanh(
        action, _without_other_clamps(nodes, stored, observation), _KEEPING_RANGE
    )
    return replace(policy, scale="box") if is_squashed else policy
