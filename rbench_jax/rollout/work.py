"""Some episodes of one request, as lanes that are built, advanced and retired on the host."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rbench_jax.rollout.environment import Episode
from rbench_jax.rollout.program import (
    SEGMENT,
    Block,
    Layout,
    Program,
    Status,
    program_for,
    shapes_of,
)
from rbench_jax.rollout.request import EpisodeBatch, Request, StepBatch
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.shifts.draws import EpisodeDraws


class Lanes(NamedTuple):
    """Episodes under way, one row each."""

    number: np.ndarray  # within the work
    fixed: np.ndarray
    carried: np.ndarray
    draws: np.ndarray  # of `EpisodeDraws`
    steps: np.ndarray
    returns: np.ndarray  # in float64

    def pick(self, rows: np.ndarray | slice) -> "Lanes":
        return Lanes(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Lanes"]) -> "Lanes":
        return (
            parts[0] if len(parts) == 1 else Lanes(*map(np.concatenate, zip(*parts, strict=True)))
        )

    @property
    def size(self) -> int:
        return len(self.number)


class Finished(NamedTuple):
    """Episodes that have ended, one row each."""

    number: np.ndarray
    steps: np.ndarray
    returns: np.ndarray
    doubt: np.ndarray
    summary: Any

    def pick(self, rows: np.ndarray) -> "Finished":
        return jax.tree.map(lambda column: column[rows], self)


class Work:
    """Each seed under each of the `members` of a `group` of the request's conditions.

    Episodes are numbered seed by seed, so that conditions meet each start state while it is
    remembered. With `numbers`, only those are played.
    """

    def __init__(
        self,
        request: Request,
        conditions: ConditionBatch,
        group: Sequence[int],
        members: Sequence[int],
        width: int,
        numbers: np.ndarray | None = None,
    ) -> None:
        self.request = request
        self.conditions = conditions
        self.group = group
        self.members = members
        self.width = width
        self._numbers = range(len(members) * len(request.seeds)) if numbers is None else numbers
        self.size = len(self._numbers)
        self._members = np.asarray(members)
        self._positions = np.asarray(group)[self._members]
        task = conditions.environment.task
        self._weights = request.policy.weights(
            task.action_low, task.action_high, conditions.environment.dtype
        )
        self._weights_on: dict[jax.Device, Any] = {}
        self._started = 0.0

    @functools.cached_property
    def program(self) -> Program:
        environment = self.conditions.environment
        start = environment.task.start(self.request.seeds.start)
        one_lane = Episode(
            self.conditions.settings[0], start, *map(np.zeros, environment.pipeline.draw_sizes)
        )
        layout = Layout(
            environment=environment,
            architecture=self.request.policy.architecture,
            tracker=self.request.tracker_for(environment.task),
            lanes=self.width,
            episode_shapes=shapes_of(
                jax.tree.map(lambda leaf: np.asarray(leaf, environment.dtype), one_lane)
            ),
            weight_shapes=shapes_of(self._weights),
        )
        return program_for(layout)

    def build(self, places: range) -> Lanes:
        """Fresh lanes for these places in the order of play."""
        self._started = self._started or time.perf_counter()
        environment = self.conditions.environment
        numbers = np.asarray(self._numbers[places.start : places.stop])
        episodes, members = np.divmod(numbers, len(self._members))
        scenarios = self._members[members]
        rows = []
        draws = np.empty(len(numbers), object)
        for lane, (scenario, episode) in enumerate(
            zip(scenarios.tolist(), episodes.tolist(), strict=True)
        ):
            seed = self.request.seeds[episode]
            start = self.conditions.scenarios[scenario].task.start(seed)
            draws[lane] = EpisodeDraws(environment.pipeline, self.conditions.placed[scenario], seed)
            rows.append(np.concatenate([start, draws[lane].for_episode, draws[lane].for_reset]))
        return Lanes(
            number=numbers,
            fixed=np.hstack(
                [self.conditions.setting_rows[scenarios], rows], dtype=environment.dtype
            ),
            carried=np.zeros((len(numbers), self.program.carried.width), environment.dtype),
            draws=draws,
            steps=np.zeros(len(numbers), int),
            returns=np.zeros(len(numbers)),
        )

    def advance(self, lanes: Lanes, device: jax.Device) -> tuple[Lanes, Finished | None]:
        """Run one segment. Returns the lanes that go on, and those that have ended."""
        if device not in self._weights_on:
            self._weights_on[device] = jax.device_put(self._weights, device)
        weights = self._weights_on[device]
        start, advance = self.program.compiled_for(device)
        block = self._block(lanes)
        if lanes.steps[0] == 0:  # new lanes never share a block with resumed ones
            block = block._replace(carried=start(weights, block))
        progressed = advance(weights, block)
        status, steps, reward, doubt = np.asarray(progressed.tallies)[: lanes.size].T
        steps = steps.astype(int)
        diverged = status == Status.DIVERGED
        if self.request.on_steps and progressed.rows.size:
            rows = np.asarray(progressed.rows)[:, : lanes.size]
            condition, episode = self._locate(lanes.number)
            blank = self.program.blank_summary
            self.request.on_steps(
                StepBatch(condition, episode, lanes.steps, steps - diverged, rows, blank)
            )
        lanes = lanes._replace(
            carried=np.asarray(progressed.carried)[: lanes.size],
            steps=lanes.steps + steps,
            returns=np.where(diverged, np.nan, lanes.returns + reward),
        )
        done = status != Status.RUNNING
        if not done.any():
            return lanes, None
        ended = lanes.pick(done)
        summary = self.program.summaries(ended.carried)
        return lanes.pick(~done), Finished(
            ended.number, ended.steps, ended.returns, doubt[done].astype(int), summary
        )

    def close(self) -> None:
        """All its episodes have ended."""
        self.request.stopwatch.spans.append((self._started, time.perf_counter()))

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
        )

    def _locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's position in the request's conditions, and in its seeds."""
        episodes, members = np.divmod(numbers, len(self._members))
        return self._positions[members], episodes

    def _block(self, lanes: Lanes) -> Block:
        environment = self.conditions.environment
        draws = np.zeros(
            (self.width, SEGMENT, environment.pipeline.draw_sizes[1]), environment.dtype
        )
        if draws.size:
            for rows, streams, steps in zip(draws, lanes.draws, lanes.steps.tolist(), strict=False):
                streams.fill(rows, steps)
        padded = (
            lanes if lanes.size == self.width else lanes.pick(np.arange(self.width) % lanes.size)
        )
        seeds = (self.request.seeds.start + padded.number // len(self._members)).astype(np.uint32)
        return Block(padded.fixed, padded.carried, draws, seeds, np.int32(lanes.size))


def split_by_cost(conditions: ConditionBatch) -> list[list[int]]:
    """Group the scenarios by their costly stages, so that other lanes never share a block with those. Costly first."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for scenario, placed in enumerate(conditions.placed):
        groups.setdefault(
            tuple(position for position, effect in placed.items() if effect.stage.costly), []
        ).append(scenario)
    return [groups[costly] for costly in sorted(groups, key=len, reverse=True)]
