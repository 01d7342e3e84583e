"""What a runner is asked for, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.rollout.tracker import Tracker
from rbench_jax.tasks.task import Task


class Progress:
    """Hears how a rollout is going. This one stays silent."""

    def compiling(self) -> None:
        """Programs are about to be compiled or loaded."""

    def episodes(self, done: int, total: int) -> None:
        """So many episodes have ended."""


@dataclass
class Stopwatch:
    """The time spent on the requests that share it."""

    compile_seconds: float = 0.0
    #: When their episodes were being prepared or played, as (start, end). Spans may overlap.
    spans: list[tuple[float, float]] = field(default_factory=list)

    @property
    def rollout_seconds(self) -> float:
        """The length of the spans' union."""
        total = 0.0
        covered_to = -np.inf
        for start, end in sorted(self.spans):
            total += max(end - max(start, covered_to), 0.0)
            covered_to = max(covered_to, end)
        return total


class StepBatch(NamedTuple):
    """The tracker's rows for one segment of some episodes.

    An episode that comes again with a `first_step` of 0 is being played anew, and its earlier rows
    are void.
    """

    condition: np.ndarray
    episode: np.ndarray
    first_step: np.ndarray
    valid_steps: np.ndarray
    rows: np.ndarray  # step, lane, column
    blank_summary: Any  # of no lanes; it names the columns


@dataclass(frozen=True, eq=False)
class Request:
    """Episodes of one policy: each seed under each of the `played` conditions."""

    policy: Policy
    #: Those of one task share a program, which depends on all of them, played or not.
    conditions: Sequence[Scenario]
    played: Sequence[int]
    seeds: range
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    tracker_for: Callable[[Task], Tracker] = lambda _: Tracker()
    #: Called from several threads, each time about other episodes.
    on_steps: Callable[[StepBatch], None] | None = None
    #: From a seed to that of the condition's episode before it, which a Box2D world can feel.
    previous_seed: Callable[[int], int | None] = lambda _: None

    @property
    def size(self) -> int:
        """How many episodes it asks for."""
        return len(self.played) * len(self.seeds)


class EpisodeBatch(NamedTuple):
    """Finished episodes of one request and one task, in no particular order."""

    request: Request
    condition: np.ndarray  # positions in the request's conditions
    episode: np.ndarray  # positions in its seeds
    returns: np.ndarray  # NaN where the episode diverged
    lengths: np.ndarray
    #: Why the episode was played on C MuJoCo in place of the chosen engine, as a `Doubt`.
    doubt: np.ndarray
    summary: Any  # the tracker's, lanes first
    #: On the Gymnasium runner, what each episode's environment did wrong, or None.
    failure: np.ndarray | None = None
    #: Whether these are the request's last episodes.
    completes_request: bool = False
