"""A result as tables and remarks for the terminal."""

from collections.abc import Iterator

from rbench_jax.cli.terminal import table
from rbench_jax.reporting.summary import paragraphs
from rbench_jax.results.result import Result


def describe(result: Result, plain: bool = False) -> Iterator[str]:
    """A result's heading, conditions and roll-ups, as paragraphs."""
    for part in paragraphs(result):
        yield part if isinstance(part, str) else table(part.rows, part.left, plain)


def disagreements(result: Result) -> Iterator[str]:
    """A line for each condition that failed its verification."""
    verification = result.record.verification
    if verification is None:
        return
    for name, comparison in verification.conditions.items():
        if comparison.agrees is False:
            if comparison.diverged:
                problem = "diverged on only one of the two engines"
            else:
                problem = "differs from C MuJoCo by more than sampling error"
            yield f"{result.path}: {name!r} {problem}. Use --engine mujoco"


def timing(result: Result) -> str:
    """One line on what the result cost."""
    spent = result.record.timing
    line = (
        f"compile {spent.compile_seconds:.1f} s, rollout {spent.rollout_seconds:.2f} s for "
        f"{spent.env_steps:,} steps"
    )
    on_mujoco = sum(
        len(episodes)
        for entry in result.entries.values()
        for episodes in entry.played_on_mujoco.values()
    )
    return f"{line}; {on_mujoco:,} episodes played on C MuJoCo" if on_mujoco else line
