"""The CPU's scheduler: a small compiled block, which host threads feed with lanes."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled

from rbench_jax.physics.c_mujoco import CONCURRENT_BLOCKS
from rbench_jax.physics.cores import cores
from rbench_jax.policies.policy import Weights
from rbench_jax.rollout.executables import Unit, load_or_compile
from rbench_jax.rollout.program import (
    SEGMENT,
    Program,
    Status,
    Stepping,
    Tally,
    program_for,
)
from rbench_jax.rollout.tables import Tables
from rbench_jax.rollout.threads.pool import Lanes, play_on_threads
from rbench_jax.rollout.work import Finished, Wave, Work

_WIDTH = 64
# C steps a block on its own threads, and is handed it once per control step.
_WIDTH_ON_C = 256
_WAVE_EPISODES = 1 << 16
_WAVE_BYTES = 64 << 20


class Block(NamedTuple):
    """What the compiled functions take, one row per lane."""

    episodes: Array | np.ndarray
    seeds: Array | np.ndarray
    carried: Array | np.ndarray
    running: Array | np.ndarray  # the rest are padding
    draws: Array | np.ndarray  # step, lane, column


class Segment(NamedTuple):
    """A block after a segment."""

    carried: Array  # packed
    tally: Array  # its fields, stacked
    rows: Array  # the tracker's: step, lane, column


class CompiledBlock(NamedTuple):
    """`start` and `advance` both take the weights and a `Block`."""

    program: Program
    device: jax.Device
    start: Compiled
    advance: Compiled

    def fresh_lanes(self, places: range) -> Lanes:
        """Before their start."""
        count = len(places)
        return Lanes(
            np.arange(places.start, places.stop),
            steps=np.zeros(count, int),
            returns=np.zeros(count),
            doubt=np.zeros(count, np.int8),
            carried=np.zeros((count, self.program.carried.width), self.program.dtype),
        )

    def account(
        self,
        work: Work,
        numbers: np.ndarray,
        lanes: Lanes,
        segment: Segment,
        rows: slice | np.ndarray,
    ) -> tuple[Lanes, np.ndarray]:
        """The lanes after a segment, in which they were `rows` of the block, and which ended."""
        tally = Tally(*np.asarray(segment.tally)[:, rows])
        status = np.asarray(tally.status)
        steps = np.asarray(tally.steps, int)
        diverged = status == Status.DIVERGED
        work.report_steps(
            numbers,
            first_step=lanes.steps,
            valid_steps=steps - diverged,
            rows=np.asarray(segment.rows)[:, rows],
            blank_summary=self.program.blank_summary,
        )
        advanced = Lanes(
            lanes.place,
            steps=lanes.steps + steps,
            returns=np.where(diverged, np.nan, lanes.returns + tally.reward),
            doubt=np.asarray(tally.doubt, np.int8),
            carried=np.asarray(segment.carried)[rows],
        )
        return advanced, status != Status.RUNNING

    def as_finished(self, numbers: np.ndarray, lanes: Lanes) -> Finished:
        """Lanes that have ended, with their summaries unpacked."""
        summary = self.program.summary.unpack(lanes.carried[:, self.program.summary_columns])
        return Finished(numbers, lanes.steps, lanes.returns, lanes.doubt, summary)


def blank_block(program: Program) -> Block:
    """Of zeros, in the shapes that the program takes."""
    lanes = program.lanes
    _, step_draws = program.layout.environment.pipeline.draw_sizes
    return Block(
        episodes=np.zeros((lanes, program.episodes.width), program.dtype),
        seeds=np.zeros(lanes, np.uint32),
        carried=np.zeros((lanes, program.carried.width), program.dtype),
        running=np.zeros(lanes, bool),
        draws=np.zeros((SEGMENT, lanes, step_draws), program.dtype),
    )


def _advance(program: Program, weights: Weights, block: Block) -> Segment:
    """Up to a segment of steps, while any lane is running."""
    episode = program.episodes.unpack(block.episodes)
    draws = jnp.asarray(block.draws)
    # Traced once, for the shape of its row and for the loop.
    step = partial(jax.jit(program.step, inline=True), weights, episode, block.seeds)

    def is_unfinished(loop: tuple[Array, Stepping, Array]) -> Array:
        number, lanes, _ = loop
        return (number < SEGMENT) & lanes.running.any()

    def next_step(loop: tuple[Array, Stepping, Array]) -> tuple[Array, Stepping, Array]:
        number, lanes, rows = loop
        lanes, row = step(draws[number], lanes)
        return number + 1, lanes, rows.at[number].set(row)

    lanes = program.begin_segment(jnp.asarray(block.carried), jnp.asarray(block.running))
    _, row = jax.eval_shape(step, draws[0], lanes)
    rows = jnp.zeros((SEGMENT, *row.shape), row.dtype)
    _, lanes, rows = lax.while_loop(
        is_unfinished, next_step, (jnp.zeros((), jnp.int32), lanes, rows)
    )
    return Segment(program.end_segment(lanes), jnp.stack(lanes.tally), rows)


@functools.lru_cache(32)
def compile_block(program: Program, device: jax.Device) -> CompiledBlock:
    """The program's two functions, for blocks that come from the host."""

    def start(weights: Weights, block: Block) -> Array:
        return program.start(weights, jnp.asarray(block.episodes), jnp.asarray(block.seeds))

    def advance(weights: Weights, block: Block) -> Segment:
        return _advance(program, weights, block)

    sharding = jax.sharding.make_single_device_sharding(device)
    arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        (program.layout.weights.tree(), blank_block(program)),
    )
    units = [Unit(start, arguments), Unit(advance, arguments)]
    description = program.layout.description(program.lanes)
    return CompiledBlock(program, device, *load_or_compile(description, [device], units))


def compiled_for(work: Work, width: int, device: jax.Device) -> CompiledBlock:
    """The work's block, timed on its stopwatch. It has `width` lanes, if the policy allows."""
    started = time.perf_counter()
    with jax.enable_x64(work.conditions.environment.dtype == np.float64):
        program = program_for(work.layout, 1 if work.is_sequential else width)
        compiled = compile_block(program, device)
    work.request.stopwatch.compile_seconds += time.perf_counter() - started
    return compiled


def _block_width(work: Work) -> int:
    """Neither the job's size, its other conditions nor the cores play any part.

    XLA's matrix products can round differently at another width, which would change returns.
    """
    environment = work.conditions.environment
    if environment.engine_class.runs_on_host:
        return _WIDTH_ON_C
    # Wide blocks share out the fixed cost of a step, but idle lanes cost as much as live ones.
    if work.costly_stages:
        return _WIDTH // 2
    return _WIDTH if environment.task.ends_early else 2 * _WIDTH


class _WavePlayer:
    def __init__(self, wave: Wave, compiled: CompiledBlock) -> None:
        self.wave = wave
        self.program = compiled.program
        self.size = len(wave.number)
        self.width = self.program.lanes
        self.started = time.perf_counter()
        self.ended = self.started
        self._compiled = compiled
        self._preparing = threading.Lock()

    @functools.cached_property
    def _inputs(self) -> tuple[Weights, Tables[np.ndarray]]:
        work = self.wave.work
        weights = work.weights
        return jax.device_put(weights, self._compiled.device), work.table_plan.tables(
            self.wave.seeds
        )

    def advance(self, lanes: Lanes | range) -> tuple[Lanes, np.ndarray]:
        with jax.enable_x64(self.program.dtype == np.float64):
            with self._preparing:
                weights, tables = self._inputs
            if isinstance(lanes, range):
                lanes = self._compiled.fresh_lanes(lanes)
                block = self._block(tables, lanes)
                block = block._replace(carried=self._compiled.start(weights, block))
            else:
                block = self._block(tables, lanes)
            segment = self._compiled.advance(weights, block)
        numbers = self.wave.number[lanes.place]
        played = self._compiled.account(self.wave.work, numbers, lanes, segment, slice(lanes.size))
        self.ended = time.perf_counter()
        return played

    def _block(self, tables: Tables[np.ndarray], lanes: Lanes) -> Block:
        running = np.arange(self.width) < lanes.size
        if lanes.size < self.width:
            lanes = lanes.pick(np.arange(self.width) % lanes.size)
        member = self.wave.member[lanes.place]
        seed = self.wave.seed[lanes.place]
        return Block(
            episodes=tables.episodes(member, seed),
            seeds=tables.seeds[seed],
            carried=lanes.carried,
            running=running,
            draws=tables.step_draws(member, seed, np.arange(SEGMENT)[:, None] + lanes.steps),
        )

    def as_finished(self, lanes: Lanes) -> Finished:
        return self._compiled.as_finished(self.wave.number[lanes.place], lanes)


@dataclass(frozen=True)
class ThreadScheduler:
    """Threads need no process-wide JAX setting, and leave no core idle behind a long episode."""

    devices: tuple[jax.Device]
    threads: int

    @classmethod
    def on_all_cores(cls, device: jax.Device) -> ThreadScheduler:
        """For an engine that runs inside the program."""
        return cls((device,), cores())

    @classmethod
    def beside_host_engine(cls, device: jax.Device) -> ThreadScheduler:
        """For an engine that has threads of its own."""
        return cls((device,), min(CONCURRENT_BLOCKS, cores()))

    def play(
        self, works: Sequence[Work], on_progress: Callable[[int], None]
    ) -> Iterator[tuple[Work, Finished]]:
        """Compile, and yield each episode once."""
        (device,) = self.devices
        waiting = deque((work, compiled_for(work, _block_width(work), device)) for work in works)
        # One thread finishes a wave before it starts the next.
        is_sequential = any(work.is_sequential for work in works)
        threads = 1 if is_sequential else self.threads
        del works  # or a long batch would hold on to every finished job's episodes

        def players() -> Iterator[_WavePlayer]:
            while waiting:
                work, compiled = waiting.popleft()
                for wave in work.waves(1 if is_sequential else _WAVE_EPISODES, _WAVE_BYTES):
                    yield _WavePlayer(wave, compiled)

        for player, lanes, is_last in play_on_threads(players(), threads, on_progress):
            if is_last:
                player.wave.work.request.stopwatch.spans.append((player.started, player.ended))
            yield player.wave.work, player.as_finished(lanes)
