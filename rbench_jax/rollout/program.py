"""The compiled program: start a block of lanes, and advance it by a segment of control steps."""

import enum
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.policies.function import TracedFunction
from rbench_jax.policies.policy import Architecture, Weights
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Environment, Episode, State, choose_lanes
from rbench_jax.rollout.executables import Unit, load_or_compile
from rbench_jax.rollout.packing import Packing
from rbench_jax.rollout.tracker import Tracker, Transition

#: Control steps between the host's visits. A lane that ends idles until the next one.
SEGMENT = 64


class Status(enum.IntEnum):
    RUNNING = 0
    TERMINATED = 1
    TRUNCATED = 2
    DIVERGED = 3


class Carried(NamedTuple):
    state: State
    policy_memory: Array
    summary: Any


class Block(NamedTuple):
    episodes: Any  # packed
    carried: Any  # packed
    draws: Any  # lane, step, column
    seeds: Any
    live_lanes: Any  # the rest are padding


class Progressed(NamedTuple):
    carried: Any  # packed
    #: Per lane: status, then this segment's steps, reward and doubt.
    tallies: Any
    rows: Any  # step, lane, column


@dataclass(frozen=True)
class Layout:
    """Everything that decides the compiled code."""

    environment: Environment
    architecture: Architecture
    tracker: Tracker
    lanes: int
    #: The shapes of one lane's `Episode`, and of the `Weights`, as (leaves, structure).
    episode_shapes: tuple[tuple[jax.ShapeDtypeStruct, ...], Any]
    weight_shapes: tuple[tuple[jax.ShapeDtypeStruct, ...], Any]

    def description(self) -> str | None:
        """As text that means the same in another process, unless it holds a user's code or a callback."""
        network = self.architecture.network
        if isinstance(network, TracedFunction) and network.opaque:
            return None
        ours = (
            type(self.environment.task).__module__.startswith("rbench_jax.")
            and self.tracker.is_built_in
        )
        return repr(self) if ours and self.environment.engine_class.is_cacheable else None


def shapes_of(tree: Any) -> tuple[tuple[jax.ShapeDtypeStruct, ...], Any]:
    leaves, structure = jax.tree.flatten(tree)
    return tuple(
        jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves
    ), structure


def _summary_moved(carried: Carried, lanes_from: int, lanes_to: int) -> Carried:
    return carried._replace(
        summary=jax.tree.map(lambda leaf: jnp.moveaxis(leaf, lanes_from, lanes_to), carried.summary)
    )


class Program:
    def __init__(self, layout: Layout) -> None:
        self.layout, dtype, lanes = layout, layout.environment.dtype, layout.lanes
        self._compiled: dict[jax.Device, Any] = {}
        self.episodes = Packing(layout.episode_shapes[1].unflatten(layout.episode_shapes[0]), dtype)
        self._weights = layout.weight_shapes[1].unflatten(layout.weight_shapes[0])
        self._start = jax.jit(
            self._start_lanes, inline=True
        )  # traced once, for its shapes and for the program
        episodes, seeds = (
            jax.ShapeDtypeStruct((lanes, self.episodes.width), dtype),
            jax.ShapeDtypeStruct((lanes,), np.uint32),
        )
        started = self._start.eval_shape(self._weights, episodes, seeds)
        one_lane = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), started
        )
        self.carried, self._summary = Packing(one_lane, dtype), Packing(one_lane.summary, dtype)
        self._block = Block(
            episodes,
            jax.ShapeDtypeStruct((lanes, self.carried.width), dtype),
            jax.ShapeDtypeStruct(
                (lanes, SEGMENT, layout.environment.pipeline.draw_sizes[1]), dtype
            ),
            seeds,
            jax.ShapeDtypeStruct((), np.int32),
        )

    @property
    def argument_shapes(self) -> tuple[Weights, Block]:
        return self._weights, self._block

    def compiled_for(self, device: jax.Device) -> list[Any]:
        """`start` and `advance`."""
        if device not in self._compiled:
            sharding = jax.sharding.SingleDeviceSharding(device)
            arguments = jax.tree.map(
                lambda leaf: leaf.update(sharding=sharding), self.argument_shapes
            )
            units = [Unit(self.start, arguments), Unit(self.advance, arguments)]
            self._compiled[device] = load_or_compile(self.layout.description(), [device], units)
        return self._compiled[device]

    @functools.cached_property
    def blank_summary(self) -> Any:
        """Of no lanes: it shows the summaries' structure."""
        return self.summaries(np.zeros((0, self.carried.width)))

    def summaries(self, carried: np.ndarray) -> Any:
        return self._summary.unpack(carried[:, self.carried.width - self._summary.width :])

    def start(self, weights: Weights, block: Block) -> Array:
        """What fresh lanes carry into their first step."""
        return self.carried.pack(self._start(weights, block.episodes, block.seeds))

    def advance(self, weights: Weights, block: Block) -> Progressed:
        lanes, dtype = self.layout.lanes, self.layout.environment.dtype
        episode = self.episodes.unpack(block.episodes)
        step = jax.jit(self._step, inline=True)
        status = jnp.where(
            jnp.arange(lanes) < block.live_lanes, int(Status.RUNNING), int(Status.TRUNCATED)
        )
        start = (
            _summary_moved(self.carried.unpack(block.carried), 0, -1),
            jnp.zeros((lanes, 4), dtype).at[:, 0].set(status),
        )
        row = step.eval_shape(weights, episode, block.seeds, block.draws[:, 0], *start)[-1]

        def next_step(
            loop: tuple[Array, Carried, Array, Array],
        ) -> tuple[Array, Carried, Array, Array]:
            number, carried, tallies, rows = loop
            carried, tallies, row = step(
                weights, episode, block.seeds, block.draws[:, number], carried, tallies
            )
            return number + 1, carried, tallies, rows.at[number].set(row)

        _, end, tallies, rows = lax.while_loop(
            lambda loop: (loop[0] < SEGMENT) & jnp.any(loop[2][:, 0] == int(Status.RUNNING)),
            next_step,
            (jnp.zeros((), jnp.int32), *start, jnp.zeros((SEGMENT, *row.shape), row.dtype)),
        )
        return Progressed(self.carried.pack(_summary_moved(end, -1, 0)), tallies, rows)

    def _start_lanes(self, weights: Weights, packed: Array, seeds: Array) -> Carried:
        environment, episode = self.layout.environment, self.episodes.unpack(packed)
        state, memory = Agent(
            environment, self.layout.architecture, weights, episode, seeds
        ).reset()
        return Carried(state, memory, self.layout.tracker.begin(environment, episode, state))

    def _step(
        self,
        weights: Weights,
        episode: Episode,
        seeds: Array,
        draws: Array,
        carried: Carried,
        tallies: Array,
    ) -> tuple[Carried, Array, Array]:
        environment, before, running = (
            self.layout.environment,
            carried.state,
            tallies[:, 0] == int(Status.RUNNING),
        )
        agent = Agent(environment, self.layout.architecture, weights, episode, seeds)
        action, memory, after, outcome = agent.step(before, carried.policy_memory, draws, running)
        summary, row = self.layout.tracker.update(
            environment, carried.summary, Transition(episode, before, action, outcome, after)
        )
        ending = jnp.where(
            outcome.terminated, int(Status.TERMINATED), outcome.truncated * int(Status.TRUNCATED)
        )
        status = jnp.where(outcome.diverged, int(Status.DIVERGED), ending)
        added = jnp.stack(
            [status, jnp.ones_like(status), outcome.reward, outcome.doubt], axis=1
        ).astype(tallies.dtype)
        # A finished lane's state may run on to anything, NaN included. Only what is kept of it needs a mask.
        tallies = choose_lanes(running, tallies + added, tallies)
        summary = jax.tree.map(
            lambda new, old: jnp.where(jnp.broadcast_to(running, new.shape), new, old),
            summary,
            carried.summary,
        )
        return Carried(after, memory, summary), tallies, row


_programs = functools.lru_cache(32)(Program)


def program_for(layout: Layout) -> Program:
    """The one program of all equal layouts."""
    program = _programs(layout)
    # Another device traces the policy again, and an earlier function's closure may have changed.
    program.layout = layout
    return program
