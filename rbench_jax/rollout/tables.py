"""All that episodes start from and draw, as tables that any number of lanes gather from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from rbench_jax.rollout.environment import Episode
from rbench_jax.rollout.packing import Shapes
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.shifts.streams import Stream, StreamReader


class Member(NamedTuple):
    """One condition of a batch."""

    conditions: ConditionBatch
    number: int


class Draws[Values: (np.ndarray, jax.Array)](NamedTuple):
    """The streams of one stage. A condition without that stage reads the first, to no effect."""

    stream: Values  # of each condition
    for_episode: Values  # stream, seed, column
    for_steps: Values  # stream, seed, step, column; step 0 is the reset


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tables[Values: (np.ndarray, jax.Array)]:
    """For some conditions of one environment, and some seeds. Lanes index both by position."""

    settings: Values  # condition, column
    task: Values  # of each condition: tasks of one structure can differ in how they start
    starts: Values  # task, seed, column
    seeds: Values
    draws: list[Draws[Values]]  # of each stage that takes any

    def episodes(self, condition: Values, seed: Values) -> Values:
        """Each lane's `Episode`, packed."""
        parts = [
            self.settings[condition],
            self.starts[self.task[condition], seed],
            *(draws.for_episode[draws.stream[condition], seed] for draws in self.draws),
            *(draws.for_steps[draws.stream[condition], seed, 0] for draws in self.draws),
        ]
        return self.settings.__array_namespace__().concatenate(parts, axis=-1)

    def step_draws(self, condition: Values, seed: Values, step: Values) -> Values:
        """For control steps counted from 0. `step` gives the shape, and the others broadcast."""
        xp = self.settings.__array_namespace__()
        parts = [xp.zeros((*step.shape, 0), self.settings.dtype)]
        for draws in self.draws:
            if draws.for_steps.size:
                row = xp.minimum(step + 1, draws.for_steps.shape[2] - 1)
                parts.append(draws.for_steps[draws.stream[condition], seed, row])
        return xp.concatenate(parts, axis=-1)


def episode_shapes(conditions: ConditionBatch) -> Shapes:
    """Of one lane's `Episode`, whose leaves lie in this order in a row of `Tables.episodes`."""
    environment = conditions.environment
    sizes = len(environment.task.start(0)), *environment.pipeline.draw_sizes
    episode = Episode._make([conditions.settings[0], *map(np.zeros, sizes)])
    return Shapes.of(jax.tree.map(lambda leaf: np.asarray(leaf, environment.dtype), episode))


class TablePlan:
    """Which tasks and streams some conditions need. They must share an environment."""

    def __init__(self, members: Sequence[Member], steps: int | None = None) -> None:
        """Draws are made for `steps` control steps, or else up to the horizon."""
        environment = members[0].conditions.environment
        scenarios = [conditions.scenarios[number] for conditions, number in members]
        self._dtype = environment.dtype
        self._settings = np.array(
            [conditions.setting_rows[number] for conditions, number in members]
        )
        self._steps = steps or max(scenario.horizon for scenario in scenarios)
        # Equal tasks compile alike, but need not start alike.
        self._tasks = list({id(scenario.task): scenario.task for scenario in scenarios}.values())
        places = {id(task): place for place, task in enumerate(self._tasks)}
        self._task = np.array([places[id(scenario.task)] for scenario in scenarios], np.int32)
        self._stages = [
            _StagePlan(members, position)
            for position, stage in enumerate(environment.pipeline.stages)
            if stage.episode_draw.size or stage.step_draw.size
        ]

    @property
    def bytes_per_seed(self) -> int:
        """The size that the tables grow by with each seed."""
        numbers = len(self._tasks) * len(self._tasks[0].start(0))
        for plan in self._stages:
            per_stream = plan.stage.episode_draw.size + plan.stage.step_draw.size * (
                self._steps + 1
            )
            numbers += len(plan.streams) * per_stream
        return numbers * self._dtype.itemsize

    def tables(self, seeds: Sequence[int]) -> Tables[np.ndarray]:
        """Make them, for these seeds."""
        starts = [[task.start(seed) for seed in seeds] for task in self._tasks]
        return Tables(
            settings=self._settings,
            task=self._task,
            starts=np.array(starts, self._dtype),
            seeds=np.array(seeds).astype(np.uint32),
            draws=[plan.draws(seeds, self._steps, self._dtype) for plan in self._stages],
        )


class EpisodeDraws:
    """One episode's share of the tables, drawn as it goes. Noise on images would fill a table."""

    def __init__(self, member: Member, seed: int) -> None:
        conditions, number = member
        self._setting = conditions.setting_rows[number]
        self._pipeline = conditions.environment.pipeline
        self._readers = {
            position: StreamReader(Stream.of(effect), seed)
            for position, effect in conditions.placed[number].items()
            if effect.takes_draws
        }
        (self._for_reset,) = self.take(1)

    def episode(self, start: np.ndarray) -> np.ndarray:
        """Its `Episode`, packed."""
        for_episode = np.zeros(self._pipeline.draw_sizes[0])
        for position, reader in self._readers.items():
            for_episode[self._pipeline.episode_columns[position]] = reader.for_episode
        return np.concatenate([self._setting, start, for_episode, self._for_reset])

    def take(self, steps: int) -> np.ndarray:
        """The draws of the next control steps."""
        rows = np.zeros((steps, self._pipeline.draw_sizes[1]))
        for position, reader in self._readers.items():
            reader.fill(rows[:, self._pipeline.step_columns[position]])
        return rows


class _StagePlan:
    def __init__(self, members: Sequence[Member], position: int) -> None:
        self.stage = members[0].conditions.environment.pipeline.stages[position]
        self.streams: dict[Stream, int] = {}
        self._stream = np.zeros(len(members), np.int32)
        for row, (conditions, number) in enumerate(members):
            if effect := conditions.placed[number].get(position):
                self._stream[row] = self.streams.setdefault(Stream.of(effect), len(self.streams))

    def draws(self, seeds: Sequence[int], steps: int, dtype: np.dtype) -> Draws[np.ndarray]:
        shape = max(len(self.streams), 1), len(seeds)
        steps = steps if self.streams and self.stage.step_draw.size else 0
        for_episode = np.zeros((*shape, self.stage.episode_draw.size), dtype)
        for_steps = np.zeros((*shape, steps + 1, self.stage.step_draw.size), dtype)
        for stream, row in self.streams.items():
            for_episode[row], for_steps[row] = stream.table(seeds, steps, dtype)
        return Draws(self._stream, for_episode, for_steps)
