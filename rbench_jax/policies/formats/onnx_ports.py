"""What an ONNX graph's inputs and outputs stand for: the observation, the action and the state."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.onnx_nodes import Node, outline, sources_of
from rbench_jax.policies.formats.onnx_operators import REARRANGING
from rbench_jax.policies.formats.onnx_recurrent import RECURRENT, STATE_INPUTS, STATE_OUTPUTS

if TYPE_CHECKING:
    from onnx import GraphProto, ValueInfoProto

ACTION_NAMES = ("action", "actions", "deterministic_continuous_actions", "continuous_actions")
STATE_REMEDY = (
    "Export it with one observation input, and with each state as an input and an output that are "
    "named like `h_in` and `h_out`"
)

_NOT_AN_ACTION = re.compile(r"value|std|sigma|log_?(prob|var)|entropy", re.IGNORECASE)
_OBSERVATION = re.compile(r"obs|observations?|x", re.IGNORECASE)
_EPISODE_START = re.compile(r"episode_starts?|is_first|is_init", re.IGNORECASE)
#: A state's input and output differ by these words.
_BEFORE_OR_AFTER = {"in", "input", "prev", "previous", "out", "output", "next", "new"}
_CARRYING = REARRANGING | {"Cast", "Concat", "Expand", "Gather"}

#: An input, and an output that may be its next value.
_Link = tuple[str, str]


class Ports(NamedTuple):
    """The inputs and outputs that decide the action. Any other input is fed zeros."""

    observation: str
    action: str
    #: Each state's input, and the output that it takes at the next step.
    states: dict[str, str]
    #: Inputs that are 1 at an episode's first step, and 0 after it.
    starts: list[str]


def shape_of(port: ValueInfoProto) -> list[int]:
    """Its shape for one observation, in which an axis of any length has one entry."""
    return [max(size.dim_value, 1) for size in port.type.tensor_type.shape.dim]


def find_ports(graph: GraphProto, inputs: list[str]) -> Ports:
    """An input that is neither the observation nor surely a state is refused."""
    outputs = [output.name for output in graph.output]
    starts = [name for name in inputs if _EPISODE_START.fullmatch(name)]
    given = [name for name in inputs if "noise" not in name and name not in starts]
    if len(given) == 1:
        return Ports(given[0], _action_output(outputs, set()), {}, starts)

    nodes = outline(graph)
    # The searches below go through the nodes once for each port and each gate.
    ports = len(inputs) + len(outputs)
    connections = sum(len(node.inputs) + len(node.outputs) for node in nodes)
    budget.check_network_size(max(10 * ports, connections // 5), 0)
    possible = [name for name in given if not _OBSERVATION.fullmatch(name)]
    states = _joined({}, _links_by_gates(possible, outputs, nodes))
    states = _joined(states, _links_by_name(possible, outputs))
    action = _action_output(outputs, set(states.values()))
    states = {name: output for name, output in states.items() if output != action}
    for name, output in _joined(states, _links_by_shape(graph, given, action)).items():
        if name in possible and name in sources_of([output], nodes):
            states[name] = output

    # A critic's state is not needed, but one that feeds the actor's state is.
    used = sources_of([action], nodes)
    while missing := {states[name] for name in used & states.keys()} - used:
        used |= sources_of(missing, nodes)
    loose = [name for name in given if name in used and name not in states]
    if len(loose) != 1:
        raise InputError(
            "expected one observation input beside the states and `noise`, "
            f"but found {', '.join(loose) or 'none'}. {STATE_REMEDY}"
        )
    carried = {name: states[name] for name in given if name in used and name in states}
    return Ports(loose[0], action, carried, starts)


def _action_output(outputs: list[str], states: set[str]) -> str:
    """The output named `action`, or else the first that is not known as something else."""
    named = [output for name in ACTION_NAMES for output in outputs if output.lower() == name]
    possible = [name for name in outputs if name not in states and not _NOT_AN_ACTION.search(name)]
    return (named or possible or outputs)[0]


def _joined(states: dict[str, str], links: set[_Link]) -> dict[str, str]:
    """`states`, and those links among the other ports that no further link disputes."""
    taken = set(states.values())
    free = [(name, output) for name, output in links if name not in states and output not in taken]
    inputs = Counter(name for name, _ in free)
    outputs = Counter(output for _, output in free)
    return states | {name: output for name, output in free if inputs[name] == outputs[output] == 1}


def gated_values(nodes: list[Node]) -> Iterator[_Link]:
    """Each cell's state before and after a step. Written out, that is sigmoid(·) * state + (·)."""
    gates = {name for node in nodes if node.operator == "Sigmoid" for name in node.outputs}
    gated = {}
    for node in nodes:
        if node.operator in RECURRENT:
            yield from zip(node.inputs[STATE_INPUTS], node.outputs[STATE_OUTPUTS], strict=False)
        elif node.operator == "Mul" and len(others := set(node.inputs) - gates) == 1:
            if gates.intersection(node.inputs):
                gated[node.outputs[0]] = others.pop()
        elif node.operator == "Add":
            yield from ((gated[name], node.outputs[0]) for name in node.inputs[:2] if name in gated)


def _links_by_gates(inputs: list[str], outputs: list[str], nodes: list[Node]) -> set[_Link]:
    carried = {output: sources_of([output], nodes, _CARRYING) for output in outputs}
    links = set()
    for before, after in gated_values(nodes):
        if leaving := [output for output in outputs if after in carried[output]]:
            # A state may be masked on its way in, where an episode starts.
            entering = sources_of([before], nodes, _CARRYING | {"Mul"}).intersection(inputs)
            links |= {(name, output) for name in entering for output in leaving}
    return links


def _stem(name: str) -> str:
    """Exporters add `.1` or `:0` to a name that is taken."""
    words = re.split(r"[\W_]+", re.sub(r"[.:]\d+$", "", name.lower()))
    return "_".join(word for word in words if word not in _BEFORE_OR_AFTER)


def _links_by_name(inputs: list[str], outputs: list[str]) -> set[_Link]:
    stems = {name: _stem(name) for name in [*inputs, *outputs]}
    named = [name for name in inputs if re.search("[a-z]", stems[name])]
    return {(name, output) for name in named for output in outputs if stems[name] == stems[output]}


def _links_by_shape(graph: GraphProto, inputs: list[str], action: str) -> set[_Link]:
    """One number, or as many as the action has, could as well be a value or a deviation."""
    shapes = {port.name: shape_of(port) for port in [*graph.input, *graph.output]}
    outputs = [
        port.name
        for port in graph.output
        if math.prod(shapes[port.name]) not in (1, math.prod(shapes[action]))
        and not _NOT_AN_ACTION.search(port.name)
    ]
    return {(name, out) for name in inputs for out in outputs if shapes[name] == shapes[out]}
