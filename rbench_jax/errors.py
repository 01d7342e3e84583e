"""The one error that bad input raises, and the wording shared by its messages."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import UnionType

LISTED_CHOICES = 25


class InputError(ValueError):
    """A file or an argument is wrong. The message names the place and the remedy."""

    def __init__(self, problem: str, *places: str) -> None:
        super().__init__(f"{', '.join(places)}: {problem}" if places else problem)
        self.problem = problem
        self.places = places


class ProtocolWarning(UserWarning):
    """The job runs, but may not measure what its author meant."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, with the closest choice or else all of them."""
    known = sorted(set(choices))
    closest = difflib.get_close_matches(str(name), known, n=1)
    if closest:
        return f"unknown {kind} {name!r}. Did you mean {closest[0]!r}?"
    if not known:
        return f"unknown {kind} {name!r}. None is allowed here"
    if len(known) > LISTED_CHOICES:
        known = [*known[:LISTED_CHOICES], "..."]
    return f"unknown {kind} {name!r}. Choose from: {', '.join(known)}"


def require_type(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse an argument of the library that is not of its `kind`, which `wanted` puts in words."""
    if not isinstance(value, kind):
        raise InputError(f"`{name}` should be {wanted}, but is {reprlib.repr(value)}")


def listed[Item](
    name: str, values: Iterable[Item], kind: type | UnionType, wanted: str
) -> list[Item]:
    """The items of an argument that takes several. A text or a dict is no list of its keys."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    items = list(values) if is_list else []
    if not (is_list and all(isinstance(item, kind) for item in items)):
        raise InputError(f"`{name}` should be a list of {wanted}, but is {reprlib.repr(values)}")
    return items


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of any InputError raised inside, and of any failure to read or write."""
    try:
        yield
    except InputError as error:
        raise InputError(error.problem, *dict.fromkeys([str(place), *error.places])) from None
    except OSError as error:
        hint = ". Check the path" if isinstance(error, FileNotFoundError) else ""
        places = dict.fromkeys([str(place), str(error.filename or place)])
        raise InputError(f"{error.strerror or error}{hint}", *places) from None
