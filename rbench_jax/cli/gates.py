"""What the commands that can gate a CI job have in common."""

import argparse
import math
from collections.abc import Iterator
from contextlib import contextmanager

from rbench_jax.errors import InputError


def add_gate_flags(flags: argparse.ArgumentParser, whose: str) -> argparse._ArgumentGroup:
    """Add `--fail-under` and `--ignore`, in a group that takes further gates."""
    group = flags.add_argument_group(
        "gates", "A condition that diverged, was skipped or is missing fails every gate."
    )
    group.add_argument(
        "--fail-under",
        type=finite,
        metavar="SCORE",
        help=f"exit 1 if {whose} score is surely under this in any condition",
    )
    group.add_argument(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="CONDITION",
        help="leave these conditions out",
    )
    return group


def finite(text: str) -> float:
    """A gate's limit. Nothing would ever be under NaN."""
    if not math.isfinite(limit := float(text)):
        raise ValueError(text)
    return limit


@contextmanager
def reaching_verdict(is_gate: bool) -> Iterator[None]:
    """A command exits with 0 when its reader has seen enough, which would pass a gate."""
    try:
        yield
    except BrokenPipeError:
        if is_gate:
            raise InputError("the output was closed before the gate's verdict") from None
        raise
