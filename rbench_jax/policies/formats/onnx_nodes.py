"""An ONNX graph's nodes: how they are read, what they connect, and their results in JAX."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.onnx_operators import OPERATORS, result_size
from rbench_jax.policies.formats.onnx_recurrent import RECURRENT

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

#: An empty name stands for an input that is left out, so an output that is left out needs another.
_NO_OUTPUT = "\0"
#: What a recurrent node counts for against the limit on operators.
_OPERATIONS_PER_CELL = 20


class Node(NamedTuple):
    """One use of an operator, on values that are known by their names."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def read_graph(path: Path) -> GraphProto:
    """A model's graph, with the weights that lie in files beside it."""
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


def outline(graph: GraphProto) -> list[Node]:
    """All the nodes, whether they are supported or not, without their attributes."""
    budget.spend(4 * budget.OBJECT_BYTES * len(graph.node))
    return [
        Node(
            node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}",
            list(node.input),
            [name or _NO_OUTPUT for name in node.output],
            {},
        )
        for node in graph.node
    ]


def nodes_for(graph: GraphProto, outputs: list[str]) -> list[Node]:
    """The nodes that `outputs` depend on, in order."""
    every = outline(graph)
    needed = sources_of(outputs, every)
    nodes = []
    operations = 0
    for node, stored in zip(every, graph.node, strict=True):
        if needed.isdisjoint(node.outputs):
            continue
        if node.operator not in OPERATORS:
            raise InputError(
                f"the ONNX operator {node.operator} is not supported. Export one deterministic "
                "step of the actor, or run the graph in rbench_jax.host_policy"
            )
        # An operator with many inputs or outputs compiles to as many steps.
        connections = max(len(node.inputs) - 2, len(node.outputs))
        operations += connections + _OPERATIONS_PER_CELL * (node.operator in RECURRENT)
        budget.check_network_size(operations, 0)
        nodes.append(node._replace(attributes=_attributes(stored)))
    return nodes


def sources_of(
    names: Iterable[str], nodes: list[Node], through: set[str] | None = None
) -> set[str]:
    """The values that `names` are computed from, by any operators or only by `through`."""
    reached = set(names)
    for node in reversed(nodes):
        if (not through or node.operator in through) and reached.intersection(node.outputs):
            reached.update(node.inputs)
    return reached


def depending_on(
    names: Iterable[str], nodes: list[Node], through: set[str] | None = None
) -> set[str]:
    """The values that are computed from `names`, by any operators or only by `through`."""
    reached = set(names)
    for node in nodes:
        is_followed = node.operator in through if through else node.operator != "Shape"
        # Of the parts of a joined head, the action is the first.
        inputs = node.inputs[:1] if through and node.operator == "Concat" else node.inputs
        if is_followed and reached.intersection(inputs):
            reached.update(node.outputs)
    return reached


def evaluate(nodes: list[Node], values: dict[str, Any], per_lane: set[str]) -> None:
    """Add each node's results to `values`, once they are known to fit."""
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
