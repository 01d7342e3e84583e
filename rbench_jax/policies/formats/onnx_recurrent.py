"""ONNX's LSTM, GRU and RNN operators."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies.networks import lstm_cell

#: The inputs of such a node that are its first state, and the outputs that are its last.
STATE_INPUTS = slice(5, 7)
STATE_OUTPUTS = slice(1, 3)

_IS_REVERSED = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}


class _Cell(NamedTuple):
    #: (the input's part of the gates, recurrent kernel, recurrent bias, *state) to the next state.
    step: Callable[..., tuple[Array, ...]]
    activations: list[bytes]
    #: How many arrays its state has.
    states: int = 1


def _lstm(
    from_input: Array, kernel: Array, bias: Array, hidden: Array, cell: Array
) -> tuple[Array, Array]:
    i, o, f, g = jnp.split(from_input + hidden @ kernel + bias, 4, axis=-1)
    return lstm_cell(jnp.concatenate([i, f, g, o], axis=-1), cell)


def _gru(
    from_input: Array, kernel: Array, bias: Array, hidden: Array, *, linear_before_reset: int = 0
) -> tuple[Array]:
    gates = 2 * hidden.shape[-1]
    from_hidden = hidden @ kernel + bias
    update, reset = jnp.split(jax.nn.sigmoid((from_input + from_hidden)[:, :gates]), 2, axis=-1)
    if linear_before_reset:
        recalled = reset * from_hidden[:, gates:]
    else:
        recalled = (reset * hidden) @ kernel[:, gates:] + bias[gates:]
    candidate = jnp.tanh(from_input[:, gates:] + recalled)
    return ((1 - update) * candidate + update * hidden,)


def _rnn(from_input: Array, kernel: Array, bias: Array, hidden: Array) -> tuple[Array]:
    return (jnp.tanh(from_input + hidden @ kernel + bias),)


def _run(
    cell: _Cell,
    x: Array,
    input_weights: Array,
    hidden_weights: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    *initial: Array | None,
    direction: bytes = b"forward",
    activations: list[bytes] | None = None,
    hidden_size: int = 0,
    **settings: int,
) -> list[Array]:
    """Every step's hidden state, as [step, direction, row, unit], and then the last state."""
    reversals = _IS_REVERSED[direction]
    settings = {name: value for name, value in settings.items() if value}
    has_peepholes = any(part is not None for part in initial[cell.states :])
    is_whole = lengths is None or (isinstance(lengths, np.ndarray) and (lengths == len(x)).all())
    usual = cell.activations * len(reversals)
    is_usual = not activations or list(map(bytes.lower, activations)) == usual
    if has_peepholes or not is_whole or not is_usual or settings.keys() - {"linear_before_reset"}:
        raise InputError(
            "its recurrent layer has peepholes, sequence lengths, or activations or settings of "
            "its own. Export the layer's cell, written out for one step"
        )
    _, gates, width = hidden_weights.shape
    blank = jnp.zeros((len(reversals), x.shape[1], width), x.dtype)
    given = (*initial, None, None)[: cell.states]
    first = [blank if part is None else part.reshape(blank.shape) for part in given]
    if biases is None:
        biases = jnp.zeros((len(reversals), 2 * gates), x.dtype)

    def along(side: int, reverse: bool) -> list[Array]:
        input_bias, hidden_bias = jnp.split(biases[side], 2)

        def step(state: tuple[Array, ...], from_input: Array) -> tuple[tuple[Array, ...], Array]:
            state = cell.step(from_input, hidden_weights[side].T, hidden_bias, *state, **settings)
            return state, state[0]

        from_inputs = x @ input_weights[side].T + input_bias
        start = tuple(jnp.asarray(part[side], from_inputs.dtype) for part in first)
        last, every = jax.lax.scan(step, start, from_inputs, reverse=reverse)
        return [every, *last]

    sides = [along(side, reverse) for side, reverse in enumerate(reversals)]
    return [jnp.stack(parts, axis=-3) for parts in zip(*sides, strict=True)]


RECURRENT = {
    "LSTM": partial(_run, _Cell(_lstm, [b"sigmoid", b"tanh", b"tanh"], states=2)),
    "GRU": partial(_run, _Cell(_gru, [b"sigmoid", b"tanh"])),
    "RNN": partial(_run, _Cell(_rnn, [b"tanh"])),
}
