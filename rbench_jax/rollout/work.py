"""The episodes of one policy in some scenarios, as lanes that are built, advanced and retired on the host."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.environment import Episode
from rbench_jax.rollout.program import SEGMENT, Block, Layout, Program, Status, program_for, shapes_of
from rbench_jax.rollout.scenario import Ensemble
from rbench_jax.rollout.tracker import Tracker
from rbench_jax.shifts.draws import EpisodeDraws


class Lanes(NamedTuple):
    """Episodes under way, one row each."""

    scenario: np.ndarray
    episode: np.ndarray
    fixed: np.ndarray
    carried: np.ndarray
    draws: np.ndarray  # of `EpisodeDraws`
    totals: np.ndarray  # steps, return (NaN once diverged) and capped solves, in float64

    @property
    def steps(self) -> np.ndarray:
        return self.totals[:, 0].astype(int)

    @property
    def returns(self) -> np.ndarray:
        return self.totals[:, 1]

    def pick(self, rows: Any) -> "Lanes":
        return Lanes(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Lanes"]) -> "Lanes":
        return parts[0] if len(parts) == 1 else Lanes(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.episode)


class Recorder:
    """Receives what lanes produce. It is called from several threads, each time about other lanes."""

    def stepped(self, lanes: Lanes, steps: np.ndarray, rows: np.ndarray, blank_summary: Any) -> None:
        """The tracker's rows (step, lane, column), valid for each lane's `steps`. `lanes` is as before them."""

    def finished(self, lanes: Lanes, status: np.ndarray, summary: Any) -> None:
        """`summary` holds the tracker's summaries of these lanes."""


class ObservationSpread(Recorder):
    """Gathers what the `ObservationSums` tracker kept."""

    def __init__(self, episodes: int, features: int) -> None:
        self.sums, self.steps = np.zeros((episodes, 2, features)), np.zeros(episodes)

    def finished(self, lanes: Lanes, status: np.ndarray, summary: Any) -> None:
        valid = status != Status.DIVERGED
        self.sums[lanes.episode[valid]], self.steps[lanes.episode[valid]] = summary[valid], lanes.steps[valid]

    def std(self) -> list[float]:
        mean, mean_square = self.sums.sum(axis=0) / max(self.steps.sum(), 1)
        return np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist()


class Work:
    def __init__(
        self,
        ensemble: Ensemble,
        members: Sequence[int],
        policy: Policy,
        seeds: range,
        tracker: Tracker,
        recorder: Recorder,
        lanes: int,
    ) -> None:
        self.ensemble, self.members, self.seeds, self.recorder = ensemble, np.asarray(members), seeds, recorder
        self.size = len(members) * len(seeds)
        self.started = self.ended = 0.0
        environment, task = ensemble.environment, ensemble.environment.task
        self._weights = policy.weights(task.action_low, task.action_high, environment.dtype)
        episode_draws, step_draws = environment.pipeline.draw_sizes
        one_lane = Episode(
            ensemble.settings[0], *map(np.zeros, (len(task.start(seeds.start)), episode_draws, step_draws))
        )
        one_lane = jax.tree.map(lambda leaf: np.asarray(leaf, environment.dtype), one_lane)
        self.layout = Layout(
            environment, policy.architecture, tracker, lanes, shapes_of(one_lane), shapes_of(self._weights)
        )
        self._weights_on: dict[jax.Device, Any] = {}

    @functools.cached_property
    def program(self) -> Program:
        return program_for(self.layout)

    def build(self, numbers: range) -> Lanes:
        """Lanes are numbered episode by episode, so that conditions meet each start state while it is remembered."""
        self.started = self.started or time.perf_counter()
        pipeline, dtype = self.layout.environment.pipeline, self.layout.environment.dtype
        episodes, members = np.divmod(np.arange(numbers.start, numbers.stop), len(self.members))
        scenarios, rows, draws = self.members[members], [], np.empty(len(numbers), object)
        for lane, (scenario, episode) in enumerate(zip(scenarios.tolist(), episodes.tolist(), strict=True)):
            seed = self.seeds[episode]
            draws[lane] = own = EpisodeDraws(pipeline, self.ensemble.placed[scenario], seed)
            rows.append(
                np.concatenate([self.ensemble.scenarios[scenario].task.start(seed), own.for_episode, own.for_reset])
            )
        fixed = np.hstack([self.ensemble.setting_rows[scenarios], rows], dtype=dtype)
        carried = np.zeros((len(numbers), self.program.carried.width), dtype)
        return Lanes(scenarios, episodes, fixed, carried, draws, np.zeros((len(numbers), 3)))

    def advance(self, lanes: Lanes, device: jax.Device) -> Lanes:
        """Run one segment, hand finished lanes to the recorder, and return the others."""
        if device not in self._weights_on:
            self._weights_on[device] = jax.device_put(self._weights, device)
        (start, advance), weights, block = (
            self.program.compiled_for(device),
            self._weights_on[device],
            self._block(lanes),
        )
        is_fresh = lanes.steps[0] == 0  # new lanes never share a block with resumed ones
        progressed = advance(weights, block._replace(carried=start(weights, block)) if is_fresh else block)
        carried, tallies = np.asarray(progressed.carried)[: lanes.size], np.asarray(progressed.tallies)[: lanes.size]
        if progressed.rows.size:
            valid_steps = (tallies[:, 1] - (tallies[:, 0] == Status.DIVERGED)).astype(int)
            self.recorder.stepped(
                lanes, valid_steps, np.asarray(progressed.rows)[:, : lanes.size], self.program.blank_summary
            )
        lanes, done = (
            lanes._replace(carried=carried, totals=lanes.totals + tallies[:, 1:]),
            tallies[:, 0] != Status.RUNNING,
        )
        if done.any():
            lanes.returns[tallies[:, 0] == Status.DIVERGED] = np.nan
            self.recorder.finished(
                lanes.pick(done), tallies[done, 0].astype(int), self.program.summaries(carried[done])
            )
            lanes = lanes.pick(~done)
        self.ended = time.perf_counter()
        return lanes

    def _block(self, lanes: Lanes) -> Block:
        environment, width = self.layout.environment, self.layout.lanes
        draws = np.zeros((width, SEGMENT, environment.pipeline.draw_sizes[1]), environment.dtype)
        if draws.size:
            for rows, own, steps in zip(draws, lanes.draws, lanes.steps.tolist(), strict=False):
                own.fill(rows, steps)
        padded = lanes if lanes.size == width else lanes.pick(np.arange(width) % lanes.size)
        seeds = (self.seeds.start + padded.episode).astype(np.uint32)
        return Block(padded.fixed, padded.carried, draws, seeds, np.int32(lanes.size))


def split_by_cost(ensemble: Ensemble) -> list[list[int]]:
    """Group the scenarios by their costly stages, so that other lanes never share a block with those. Costly first."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for scenario, placed in enumerate(ensemble.placed):
        groups.setdefault(tuple(position for position, effect in placed.items() if effect.stage.costly), []).append(
            scenario
        )
    return [groups[costly] for costly in sorted(groups, key=len, reverse=True)]
