"""Waves of many checkpoints, laid out as the groups of one launch."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from rbench_jax.rollout.device.program import Inputs, Queue
from rbench_jax.rollout.program import SEGMENT, Program
from rbench_jax.rollout.tables import Draws, Member, TablePlan, Tables
from rbench_jax.rollout.work import Wave, Work

# Enough to fill the largest cards several times over. More only delay the first results.
_MOST_LANES_PER_DEVICE = 1 << 17
# With longer queues fewer lanes idle at the end of a launch, but its results come later.
_MOST_EPISODES_PER_LANE = 4
# A step's temporaries, as a multiple of what a lane carries.
_WORKING_COPIES = 16
# Stacked by checkpoint, gathered by group, and laid out for the products.
_WEIGHT_COPIES = 3
# Of a device's memory. It is small, because padding can make the tables several times larger.
_TABLES_SHARE = 1 / 16
_MOST_TABLE_BYTES = 1 << 30


class Size(NamedTuple):
    """Of the launches of some works."""

    groups: int
    queue_length: int
    table_bytes: int


def rounded_up(count: int) -> int:
    """To 1, 2, 3, 4, 6, 8, 12, ..., so that jobs of like size share a program."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def _bytes_per_group(program: Program) -> int:
    """Generously. Rows and results count twice, as the last are read while the next are made."""
    leaves = program.layout.weights.leaves
    widest_layer = max(max(leaf.shape, default=0) for leaf in leaves)
    working = _WORKING_COPIES * (program.carried.width + program.episodes.width + widest_layer)
    results = 2 * _MOST_EPISODES_PER_LANE * program.summary.width
    rows = 2 * SEGMENT * program.layout.tracker.row_size(program.blank_summary)
    weights = _WEIGHT_COPIES * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    return program.lanes * (working + results + rows) * program.dtype.itemsize + weights


def size_for(works: Sequence[Work], program: Program, devices: int, memory: int) -> Size:
    """As many groups as the works fill, within half of each device's `memory`, in bytes."""
    most_groups = _MOST_LANES_PER_DEVICE // program.lanes
    fitting = max(1, min(memory // 2 // _bytes_per_group(program), most_groups))

    def groups_needed(queue_length: int) -> int:
        return math.ceil(sum(math.ceil(work.size / queue_length) for work in works) / devices)

    largest = math.ceil(max(work.size for work in works) / program.lanes)
    depth = min(math.ceil(groups_needed(program.lanes) / fitting), largest)
    queue_length = program.lanes * min(rounded_up(depth), _MOST_EPISODES_PER_LANE)
    groups = devices * min(rounded_up(groups_needed(queue_length)), fitting)
    return Size(groups, queue_length, min(int(memory * _TABLES_SHARE), _MOST_TABLE_BYTES))


class Launch:
    """Each wave fills the queues of some neighbouring groups."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.groups_of: list[tuple[Wave, slice]] = []
        self._groups = 0
        #: The position of each seed in the tables.
        self._seeds: dict[int, int] = {}
        #: What a seed adds to the tables, for each set of conditions.
        self._bytes_per_seed: dict[object, int] = {}

    def add(self, wave: Wave) -> bool:
        """Unless there is no room for it."""
        groups = slice(
            self._groups, self._groups + math.ceil(len(wave.number) / self.size.queue_length)
        )
        new_seeds = [seed for seed in wave.seeds if seed not in self._seeds]
        per_seed = self._bytes_per_seed | {wave.work.table_key: wave.work.table_plan.bytes_per_seed}
        table_bytes = (len(self._seeds) + len(new_seeds)) * sum(per_seed.values())
        is_full = groups.stop > self.size.groups or table_bytes > self.size.table_bytes
        if self.groups_of and is_full:
            return False
        self.groups_of.append((wave, groups))
        self._groups = groups.stop
        self._seeds |= {seed: len(self._seeds) + place for place, seed in enumerate(new_seeds)}
        self._bytes_per_seed = per_seed
        return True

    @property
    def works(self) -> list[Work]:
        """Those that have a wave here."""
        return list(dict.fromkeys(wave.work for wave, _ in self.groups_of))

    def inputs(self) -> Inputs:
        """On the host. Checkpoints under the same conditions share their rows of the tables."""
        works = self.works
        first_row: dict[object, int] = {}
        members: list[Member] = []
        for work in works:
            if work.table_key not in first_row:
                first_row[work.table_key] = len(members)
                members += work.table_members
        policy, size = np.zeros((2, self.size.groups), np.int32)
        condition, seed = np.zeros((2, self.size.groups, self.size.queue_length), np.int32)
        for wave, groups in self.groups_of:
            count = len(wave.number)
            policy[groups] = works.index(wave.work)
            size[groups] = np.diff(np.r_[0 : count : self.size.queue_length, count])
            condition[groups].flat[:count] = first_row[wave.work.table_key] + wave.member
            seed[groups].flat[:count] = np.array([self._seeds[one] for one in wave.seeds])[
                wave.seed
            ]
        weights = [work.weights for work in works]
        weights += weights[:1] * (rounded_up(len(weights)) - len(weights))
        return Inputs(
            Queue(policy, size, condition, seed),
            jax.tree.map(lambda *leaves: np.stack(leaves), *weights),
            _padded(TablePlan(members).tables(list(self._seeds))),
        )


def launches(works: Sequence[Work], size: Size) -> Iterator[Launch]:
    """In the works' order, so that runs finish one after another."""
    launch = Launch(size)
    for work in works:
        for wave in work.waves(size.groups * size.queue_length, size.table_bytes):
            if not launch.add(wave):
                yield launch
                launch = Launch(size)
                launch.add(wave)
    yield launch


def _padded(tables: Tables[np.ndarray]) -> Tables[np.ndarray]:
    """With round numbers of conditions and seeds, so that new counts seldom need a new program."""

    def along(axis: int, table: np.ndarray) -> np.ndarray:
        widths = [(0, 0)] * table.ndim
        widths[axis] = (0, rounded_up(max(table.shape[axis], 32)) - table.shape[axis])
        return np.pad(table, widths)

    return Tables(
        settings=along(0, tables.settings),
        task=along(0, tables.task),
        starts=along(1, tables.starts),
        seeds=along(0, tables.seeds),
        draws=[
            Draws(along(0, draws.stream), along(1, draws.for_episode), along(1, draws.for_steps))
            for draws in tables.draws
        ],
    )
