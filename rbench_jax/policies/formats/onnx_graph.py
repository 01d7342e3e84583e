"""ONNX actors, evaluated node by node in JAX."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats import onnx_squash
from rbench_jax.policies.formats.onnx_nodes import (
    Node,
    depending_on,
    evaluate,
    nodes_for,
    outline,
    read_graph,
    sources_of,
)
from rbench_jax.policies.formats.onnx_operators import REARRANGING
from rbench_jax.policies.formats.onnx_ports import (
    STATE_REMEDY,
    Ports,
    find_ports,
    gated_values,
    shape_of,
)
from rbench_jax.policies.formats.onnx_recurrent import RECURRENT, STATE_INPUTS
from rbench_jax.policies.function import function_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Evidence, Policy, Setup

if TYPE_CHECKING:
    from onnx import GraphProto

_Arrays = dict[str, Array]


@dataclass(frozen=True)
class _Step:
    """The part of a graph that leads to its action and its next state."""

    ports: Ports
    nodes: list[Node]
    stored: dict[str, np.ndarray]
    stored_bytes: int
    #: Zeros for each input.
    blanks: dict[str, np.ndarray]

    @cached_property
    def first_memory(self) -> dict[str, np.ndarray]:
        states = {name: self.blanks[name] for name in self.ports.states}
        return states | {name: np.ones_like(self.blanks[name]) for name in self.ports.starts}

    @cached_property
    def per_lane(self) -> set[str]:
        return depending_on([self.ports.observation, *self.first_memory], self.nodes)

    @cached_property
    def rescalings(self) -> list[Node]:
        """The nodes that shift or scale the observation as it comes in."""
        raw = {self.ports.observation}
        for node in self.nodes:
            if node.operator in onnx_squash.KEEPING_RANGE and raw.intersection(node.inputs):
                raw.update(node.outputs)
        remembered = depending_on(self.ports.states, self.nodes) - raw
        to_action = sources_of([self.ports.action], self.nodes)
        return [
            node
            for node in self.nodes
            if node.operator in onnx_squash.RESCALING and node.outputs[0] in to_action
            if raw.intersection(node.inputs) and remembered.isdisjoint(node.inputs)
        ]

    def describe(self, needs_tanh: bool) -> str:
        operators = " ".join(node.operator for node in self.nodes if node.operator != "Constant")
        tanh = ", then tanh" if needs_tanh else ""
        states = "".join(f"; {out!r} feeds {name!r}" for name, out in self.ports.states.items())
        return f"{operators}, to the output {self.ports.action!r}{tanh}{states}"

    def values(self, weights: _Arrays, seen: Array, memory: _Arrays) -> dict[str, Any]:
        """All that the graph computes, by name."""
        observation = self.ports.observation
        values: dict[str, Any] = {**self.blanks, **self.stored, **weights, **memory, "": None}
        values[observation] = seen.reshape(self.blanks[observation].shape)
        with budget.budgeted():  # of its own, since every program traces the graph anew
            budget.grant(self.stored_bytes)
            evaluate(self.nodes, values, self.per_lane)
        return values

    def next_memory(self, values: dict[str, Any]) -> _Arrays:
        memory = {name: jnp.asarray(self.blanks[name]) for name in self.ports.starts}
        for name, output in self.ports.states.items():
            blank = self.blanks[name]
            if values[output].size != blank.size:
                raise InputError(f"{output!r} does not have the size of {name!r}. {STATE_REMEDY}")
            memory[name] = values[output].reshape(blank.shape)
        return memory


def _blanks(graph: GraphProto, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    from onnx import helper

    inputs = [port for port in graph.input if port.name not in stored]
    budget.check_network_size(len(inputs), sum(math.prod(shape_of(port)) for port in inputs))
    blanks = {}
    for port in inputs:
        kind = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).kind
        dtype = {"b": "bool", "i": "int32", "u": "uint32"}.get(kind, "float32")
        blanks[port.name] = np.zeros(shape_of(port), dtype)
    return blanks


def _logits(graph: GraphProto, action: str) -> str | None:
    """What the action is the argmax of, if it is a choice."""
    nodes = outline(graph)
    passed_on = sources_of([action], nodes, REARRANGING | {"Cast"})
    choices = (node for node in nodes if node.operator == "ArgMax" and node.outputs[0] in passed_on)
    return next((node.inputs[0] for node in choices), None)


def _has_frames_last(shape: tuple[int, ...], hints: Hints) -> bool:
    """Whether a stack goes in as [feature, frame], as a convolution over time takes it."""
    frames = hints.frame_stack or 1
    if frames > 1 and shape[-2:] == (frames, frames):
        raise InputError(
            f"either axis of its {frames} x {frames} input could be the frames. "
            "Export it with a flat input, in which the oldest frame comes first"
        )
    return frames > 1 and shape[-1] == frames


def _has_constant_cell(step: _Step) -> bool:
    """Written out from a constant state, an LSTM or GRU has tanh(sigmoid(·) * constant + (·))."""
    squashed = {name for node in step.nodes if node.operator == "Tanh" for name in node.inputs}
    written_out = [node for node in step.nodes if node.operator not in RECURRENT]
    return any(
        after in squashed and before not in step.per_lane
        for before, after in gated_values(written_out)
    )


def _forgetting(layer: str) -> InputError:
    return InputError(
        f"its {layer} would forget its state after every step. {STATE_REMEDY}. If it was trained "
        "to start afresh on its last N observations, pass --frame-stack N, even if N is 1"
    )


def _check_steps(step: _Step, values: dict[str, Any], hints: Hints) -> None:
    """A recurrent layer either carries its state over one step, or reads a whole stack afresh."""
    carried = depending_on(step.ports.states, step.nodes)
    for node in step.nodes:
        if node.operator not in RECURRENT:
            continue
        steps = len(values[node.inputs[0]])
        is_carried = not carried.isdisjoint(node.inputs[STATE_INPUTS])
        if is_carried and steps > 1:
            raise InputError(f"its {node.operator} takes {steps} steps at once. Export one step")
        if not is_carried and steps == 1 and hints.frame_stack != 1:
            raise _forgetting(node.operator)
    if hints.frame_stack is None and _has_constant_cell(step):
        raise _forgetting("recurrent cell")
    rows = math.prod(values[step.ports.observation].shape[:-1])
    if rows > 1 and rows == math.prod(values[step.ports.action].shape[:-1]):
        raise InputError(f"the graph gives {rows} actions at once. Export it for one observation")


def _check_pixels(step: _Step, values: dict[str, Any]) -> None:
    """A graph that leaves the division by 255 to its caller looks like one that needs none."""
    names = [name for node in step.rescalings for name in node.inputs]
    constants = [step.stored.get(name, values[name]) for name in names]
    factors = [each.item() for each in constants if isinstance(each, np.ndarray) and each.size == 1]
    divides = np.isclose(factors, 255).any() or np.isclose(factors, 1 / 255).any()
    if not divides and step.blanks[step.ports.observation].dtype.kind != "u":
        raise InputError(
            "the graph does not show whether its pixels run to 1 or to 255. "
            "Export it with an input of uint8 pixels, and scale them inside it"
        )


def load(path: Path, hints: Hints) -> Policy:
    """The actor in a graph, with its state if it has one."""
    graph = read_graph(path)
    from onnx import numpy_helper

    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {
        name: array.astype(np.float32) for name, array in stored.items() if array.dtype.kind == "f"
    }
    blanks = _blanks(graph, stored)
    ports = find_ports(graph, list(blanks))
    logits = _logits(graph, ports.action)
    ports = ports._replace(action=logits or ports.action)
    nodes = nodes_for(graph, [ports.action, *ports.states.values()])
    step = _Step(ports, nodes, stored, graph.ByteSize(), blanks)
    needs_tanh = not logits and onnx_squash.needs_tanh(graph, ports.action, nodes, hints)

    shape = blanks[ports.observation].shape
    is_image = len(shape) == 4 and any(node.operator == "Conv" for node in nodes)
    is_turned = shape[-1] < shape[1] if is_image else _has_frames_last(shape, hints)

    def actor(weights: _Arrays, seen: Array, *memory: _Arrays) -> Array | tuple[Array, _Arrays]:
        if is_turned:  # it is given one channel, or one frame, after another
            seen = seen.reshape(shape[-1], -1).T
        values = step.values(weights, seen, dict(*memory))
        _check_steps(step, values, hints)
        if is_image:
            _check_pixels(step, values)
        output = values[ports.action].ravel()
        action = jnp.tanh(output) if needs_tanh else output
        return (action, step.next_memory(values)) if memory else action

    actor.__name__ = step.describe(needs_tanh)
    # A first trace, so that a damaged graph is refused in those words.
    seen = jax.ShapeDtypeStruct((math.prod(shape),), jnp.float32)
    jax.eval_shape(actor, weights, seen, step.first_memory)
    policy = function_policy(actor, weights, seen.size, "ONNX", step.first_memory or None)

    if is_image:
        image = (shape[-1], *shape[1:3]) if is_turned else shape[1:]
        policy = replace(policy, input_shape=image, setup=Setup(image_shape=image))
    if step.rescalings:
        policy = replace(policy, evidence=Evidence(built_in="the graph rescales its input already"))
    if logits:
        return replace(policy, discrete=True)
    if needs_tanh or onnx_squash.ends_in_tanh(ports.action, nodes, stored, step.per_lane):
        return replace(policy, scale="box")
    return policy
