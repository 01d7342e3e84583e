"""A library's way of saving an actor, as a description that can be matched against a file."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from rbench_jax.policies.formats.chains import Chain, Layer, by_number
from rbench_jax.policies.formats.stored_statistics import Form
from rbench_jax.policies.formats.tensors import Tensors
from rbench_jax.policies.policy import Numbers


class Layout(NamedTuple):
    """What a library's code does with its tensors. The user is asked for what is left as None."""

    name: str
    #: A pattern for the prefix of the actor's entries.
    actor: str = ""
    #: Its layers in order, where `#` is any number. Without them, the chain is searched for.
    layers: tuple[str, ...] = ()
    #: An `nn.LSTM` that comes before those layers, and a linear layer that comes before it.
    lstm: str | None = None
    embedding: str | None = None
    algorithm: str = ""
    #: Patterns for other entries that the file must have.
    marks: tuple[str, ...] = ()
    #: A pattern for entries of the actor that have no bearing on its action.
    unused: str | None = None
    #: What is certain, and then what the library's code has unless a flag says that it was edited.
    activation: str | None = None
    squash: str | None = None
    usual_activation: str | None = None
    usual_squash: str | None = None
    #: By default a tanh is scaled by the file's `action_scale` or the like, or else fills the box.
    scale: Numbers | Literal["box"] | None = None
    offset: Numbers = 0.0
    clipped: bool = True
    statistics: tuple[Form, ...] = ()
    #: Why there must be a normaliser, and why there is none.
    due: str | None = None
    absent: str | None = None
    #: What helps the user to choose --activation and --squash.
    advice: str | None = None
    #: Gives the layout as a config in the file has it.
    configured: Callable[[Layout, Tensors], Layout] | None = None

    def match(self, tensors: Tensors, layers: list[Layer]) -> tuple[str, Chain] | None:
        """The actor's prefix and the layers that are listed, if the file has this layout."""
        if not all(any(map(re.compile(mark).fullmatch, tensors)) for mark in self.marks):
            return None
        first = _pattern(self.layers[0]) if self.layers else ".*"
        matches = (re.fullmatch(f"({self.actor}){first}", layer.name) for layer in layers)
        prefixes = {match[1] for match in matches if match}
        if len(prefixes) != 1:
            return None
        (prefix,) = prefixes
        chain: Chain = []
        for name in self.layers:
            pattern = re.compile(_pattern(prefix + name))
            found = [layer for layer in layers if pattern.fullmatch(layer.name)]
            if not found:
                return None
            chain += sorted(found, key=by_number)
        return prefix, chain

    def is_recurrent_part(self, name: str) -> bool:
        """Whether an entry of the actor belongs to its LSTM or its embedding."""
        return name.rpartition(".")[0] in (self.lstm, self.embedding)

    def is_unused(self, name: str) -> bool:
        """Whether an entry of the actor is known to have no bearing on its action."""
        return bool(self.unused and re.fullmatch(self.unused, name))


def _pattern(name: str) -> str:
    return re.escape(name).replace(r"\#", r"\d+")
