"""A request's episodes, cut into works that share a program and waves that share tables."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import numpy as np

from rbench_jax.policies.host import HostNetwork
from rbench_jax.policies.policy import Weights
from rbench_jax.rollout.program import Layout
from rbench_jax.rollout.request import EpisodeBatch, Request, StepBatch
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.rollout.tables import Member, TablePlan


class Finished(NamedTuple):
    """Episodes of one work that have ended, one row each."""

    number: np.ndarray
    steps: np.ndarray
    returns: np.ndarray  # in float64, and NaN where the episode diverged
    doubt: np.ndarray
    summary: object
    failure: np.ndarray | None = None

    def pick(self, rows: np.ndarray) -> Finished:
        """Some of the episodes."""
        return jax.tree.map(lambda column: column[rows], self)


class Wave(NamedTuple):
    """Episodes of one work that are played together. Each is a member under one of the seeds."""

    work: Work
    seeds: Sequence[int]
    number: np.ndarray  # within the work
    member: np.ndarray
    seed: np.ndarray  # positions in `seeds`


@dataclass(frozen=True, eq=False)
class Work:
    """Each of a request's seeds, under some of its conditions that have the same costly stages.

    Episodes are numbered seed by seed.
    """

    request: Request
    #: All the request's conditions of one task, and their positions in the request.
    conditions: ConditionBatch
    positions: Sequence[int]
    #: The numbers in `conditions` of those that are played.
    members: Sequence[int]
    #: The only episodes to play, in order, if not all.
    only: np.ndarray | None = None

    @property
    def size(self) -> int:
        """How many episodes are played."""
        return len(self.members) * len(self.request.seeds) if self.only is None else len(self.only)

    @property
    def costly_stages(self) -> tuple[int, ...]:
        """Their positions in the pipeline."""
        return costly_stages(self.conditions, self.members[0])

    @property
    def is_sequential(self) -> bool:
        """Whether its policy can play only one episode at a time."""
        network = self.request.policy.network
        return isinstance(network, HostNetwork) and network.is_sequential

    @functools.cached_property
    def layout(self) -> Layout:
        """What its program depends on."""
        tracker = self.request.tracker_for(self.conditions.environment.task)
        return Layout.of(self.conditions, self.request.policy, tracker)

    @property
    def weights(self) -> Weights:
        """The policy as data."""
        environment = self.conditions.environment
        return self.request.policy.bind(environment.task.spec, environment.dtype)

    @property
    def table_key(self) -> object:
        """Equal for works that can share their rows of the tables."""
        return self.conditions, tuple(self.members)

    @property
    def table_members(self) -> list[Member]:
        """The members, as tables take them."""
        return [Member(self.conditions, number) for number in self.members]

    @functools.cached_property
    def table_plan(self) -> TablePlan:
        """For its members alone."""
        return _table_plan(self.conditions, tuple(self.members))

    def waves(self, most_episodes: int, most_bytes: int) -> Iterator[Wave]:
        """Waves within both bounds, but each of at least one episode."""
        width = len(self.members)
        most_seeds = max(1, most_bytes // self.table_plan.bytes_per_seed)
        first = 0
        while first < self.size:
            places = np.arange(first, min(first + most_episodes, self.size))
            numbers = places if self.only is None else self.only[places]
            episodes, seed = np.unique(numbers // width, return_inverse=True)
            numbers = numbers[seed < most_seeds]
            seeds = (self.request.seeds.start + episodes[:most_seeds]).tolist()
            yield Wave(self, seeds, numbers, numbers % width, seed[: len(numbers)])
            first += len(numbers)

    def report_steps(
        self,
        numbers: np.ndarray,
        first_step: np.ndarray,
        valid_steps: np.ndarray,
        rows: np.ndarray,
        blank_summary: object,
    ) -> None:
        """Pass one segment's rows to the request."""
        if self.request.on_steps and rows.size:
            condition, episode = self._locate(numbers)
            batch = StepBatch(condition, episode, first_step, valid_steps, rows, blank_summary)
            self.request.on_steps(batch)

    def as_batch(self, finished: Finished) -> EpisodeBatch:
        """In the request's own terms."""
        condition, episode = self._locate(finished.number)
        return EpisodeBatch(
            self.request,
            condition,
            episode,
            returns=finished.returns,
            lengths=finished.steps,
            doubt=finished.doubt,
            summary=finished.summary,
            failure=finished.failure,
        )

    @functools.cached_property
    def _member_positions(self) -> np.ndarray:
        return np.asarray(self.positions)[self.members]

    def _locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's position in the request's conditions, and in its seeds."""
        episodes, members = np.divmod(numbers, len(self.members))
        return self._member_positions[members], episodes


@functools.lru_cache(16)
def _table_plan(conditions: ConditionBatch, members: tuple[int, ...]) -> TablePlan:
    return TablePlan([Member(conditions, number) for number in members])


def costly_stages(conditions: ConditionBatch, number: int) -> tuple[int, ...]:
    """The positions in the pipeline of one condition's costly stages."""
    placed = conditions.placed[number]
    return tuple(position for position, effect in placed.items() if effect.stage.costly)


class Scheduler(Protocol):
    """Keeps some hardware busy with lanes."""

    @property
    def devices(self) -> tuple[jax.Device, ...]:
        """Where the programs run."""

    def play(
        self, works: Sequence[Work], on_progress: Callable[[int], None]
    ) -> Iterator[tuple[Work, Finished]]:
        """Compile, and yield each episode once. Both are timed on the requests' stopwatches."""
