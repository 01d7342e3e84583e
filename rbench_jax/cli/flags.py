"""Command-line flags, made from the fields of a model of options."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Literal, TypedDict, get_args, get_origin

from rbench_jax.config.options import Flag
from rbench_jax.files.schema import Schema


class _Parsing(TypedDict, total=False):
    action: str | type[argparse.Action]
    type: type
    nargs: str
    metavar: str | None
    choices: tuple[str, ...] | None


def _parts(annotation: object) -> Iterator[object]:
    """An annotation, and all that is nested in it."""
    yield annotation
    for inner in get_args(annotation):
        yield from _parts(inner)


def _parsing(annotation: object, flag: Flag) -> _Parsing:
    parts = list(_parts(annotation))
    if bool in parts:
        return {"action": argparse.BooleanOptionalAction if flag.negatable else "store_true"}
    literals = (get_args(part) for part in parts if get_origin(part) is Literal)
    parsing: _Parsing = {
        "type": next((number for number in (int, float) if number in parts), str),
        "metavar": flag.metavar,
        "choices": flag.choices or next(literals, None),
    }
    if any(get_origin(part) in (tuple, frozenset) for part in parts):
        parsing["nargs"] = "+"
    return parsing


def add_flags(
    parser: argparse.ArgumentParser,
    options: type[Schema],
    chosen: Mapping[str, str | None] | None = None,
) -> None:
    """Add a flag for each field that has a `Flag`. One that is not given is left out of the result.

    `chosen` narrows them down, and may give each another help text.
    """
    groups: dict[str, argparse._ArgumentGroup] = {}
    for name in chosen or options.model_fields:
        field = options.model_fields[name]
        flag = next((note for note in field.metadata if isinstance(note, Flag)), None)
        if flag is None:
            continue
        if flag.group and flag.group not in groups:
            groups[flag.group] = parser.add_argument_group(flag.group)
        if flag.one_of and flag.one_of not in groups:
            groups[flag.one_of] = parser.add_mutually_exclusive_group()
        place = groups.get(flag.one_of or flag.group or "", parser)
        place.add_argument(
            *(flag.names or [f"--{name}"]),
            dest=name,
            default=argparse.SUPPRESS,
            help=(chosen or {}).get(name) or flag.help,
            **_parsing(field.annotation, flag),
        )
