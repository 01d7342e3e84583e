"""Policies around PyTorch's `nn.LSTM`."""

import itertools
from dataclasses import replace
from typing import Unpack, cast

from rbench_jax.errors import InputError
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.formats.tensors import Tensors, linear
from rbench_jax.policies.networks import Dense, Lstm, LstmWeights, Perceptron
from rbench_jax.policies.policy import Extras, Policy, check_chain, perceptron

#: What one cell counts for against the limit on operators.
_OPERATIONS_PER_CELL = 10


def _cell(tensors: Tensors, name: str, number: int, inputs: int | None) -> tuple[Dense, Dense]:
    """A layer's weights on its input and on its hidden state."""
    (from_input,) = check_chain([linear(tensors, name, f"_ih_l{number}")])
    (from_hidden,) = check_chain([linear(tensors, name, f"_hh_l{number}")])
    gates = 4 * len(from_hidden.kernel)
    is_plain = len(from_input.bias) == len(from_hidden.bias) == gates
    is_two_way = f"{name}.weight_ih_l{number}_reverse" in tensors
    if is_two_way or not is_plain or inputs not in (None, len(from_input.kernel)):
        raise InputError(
            f"{name!r} is bidirectional, has a projection, or does not fit the layer before it. "
            "Pass the policy as a function with `memory`"
        )
    return from_input, from_hidden


def behind_lstm(head: Policy, tensors: Tensors, name: str, embedding: str | None = None) -> Policy:
    """The MLP `head` behind the LSTM of this name, and behind the linear `embedding`, if any."""
    embeddings = check_chain([linear(tensors, embedding)]) if embedding else []
    width = len(embeddings[0].bias) if embeddings else None
    cells: list[tuple[Dense, Dense]] = []
    memory_size = 0
    for number in itertools.count():
        if number and f"{name}.weight_ih_l{number}" not in tensors:
            break
        cells.append(_cell(tensors, name, number, width))
        width = len(cells[-1][1].kernel)
        memory_size += 2 * width
        check_network_size(_OPERATIONS_PER_CELL * len(cells), 2 * memory_size)
    if width != head.input_size:
        raise InputError(f"{name!r} gives {width} values, but the next takes {head.input_size}")
    first = embeddings[0] if embeddings else cells[0][0]
    return replace(
        head,
        network=Lstm(cast(Perceptron, head.network), memory_size=memory_size),
        parameters=LstmWeights(embeddings, cells, head.parameters),
        input_size=len(first.kernel),
    )


def atla_lstm(kind: str, tensors: Tensors, owner: str, **extras: Unpack[Extras]) -> Policy:
    """ATLA's recurrent actor. The MLP that its files also hold is unused."""
    layers = [linear(tensors, f"{owner}.output_layer")]
    head = perceptron(kind, layers, "identity", squash=False, **extras)
    return behind_lstm(head, tensors, f"{owner}.lstm", f"{owner}.embedding_layer")
