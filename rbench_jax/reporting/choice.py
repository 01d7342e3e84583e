"""Which methods a report shows, in what order and under what names."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rbench_jax.errors import InputError, unknown
from rbench_jax.reporting.collect import Entry

_FLAG = "--methods"


def _name_and_label(choice: str, known: Collection[str]) -> tuple[str, str]:
    """Split `NAME=LABEL`. Either may hold an equals sign too, so the longest known name counts."""
    if choice in known:
        return choice, choice
    name = max((name for name in known if choice.startswith(f"{name}=")), key=len, default=None)
    if name is None:
        raise InputError(unknown("method", choice.partition("=")[0], known), _FLAG)
    label = choice.removeprefix(f"{name}=").strip()
    if not label:
        raise InputError(f"{choice!r} gives no new name after the =", _FLAG)
    return name, label


def choose(entries: Sequence[Entry], choices: Sequence[str]) -> list[Entry]:
    """The entries of these methods, in their order. Without a choice, all in order of name."""
    known = sorted({entry.method for entry in entries})
    labels: dict[str, str] = {}
    for choice in choices or known:
        name, label = _name_and_label(choice, known)
        if name in labels:
            raise InputError(f"{name!r} is listed twice", _FLAG)
        if label in labels.values():  # they would be pooled as the seeds of one method
            raise InputError(f"two methods would be called {label!r}. Give each its own", _FLAG)
        labels[name] = label
    return [
        replace(entry, method=label)
        for name, label in labels.items()
        for entry in entries
        if entry.method == name
    ]
