"""What every scheduler compiles: start some lanes, and advance them by a segment of steps."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.policies.function import TracedFunction
from rbench_jax.policies.policy import Architecture, Policy, Weights
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Environment, Episode, State
from rbench_jax.rollout.packing import Packing, Shapes
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.rollout.tables import episode_shapes
from rbench_jax.rollout.tracker import Tracker, Transition

#: Control steps between the moments when lanes are retired. A lane that ends idles until the next.
SEGMENT = 64


class Status(enum.IntEnum):
    """How a lane stands."""

    RUNNING = 0
    TERMINATED = 1
    TRUNCATED = 2
    DIVERGED = 3


class Carried(NamedTuple):
    """What a lane carries from step to step. The summary comes last, to be cut out when packed."""

    state: State
    policy_memory: Array
    summary: object


class Tally(NamedTuple):
    """One segment's account of each lane. The program keeps these as the rows of one array."""

    status: Array
    steps: Array
    reward: Array
    doubt: Array


class Segment(NamedTuple):
    """Lanes after a segment."""

    carried: Array  # packed
    tally: Array
    rows: Array  # the tracker's: step, lane, column


@dataclass(frozen=True)
class Layout:
    """Everything that decides the compiled code, but for the number of lanes."""

    environment: Environment
    architecture: Architecture
    tracker: Tracker
    one_episode: Shapes
    weights: Shapes

    @classmethod
    def of(cls, conditions: ConditionBatch, policy: Policy, tracker: Tracker) -> "Layout":
        """For this policy under these conditions."""
        environment = conditions.environment
        weights = Shapes.of(policy.bind(environment.task.spec, environment.dtype))
        return cls(environment, policy.architecture, tracker, episode_shapes(conditions), weights)

    def description(self, *sizes: object) -> str | None:
        """Text that means the same in another process, unless there is a user's code in it."""
        network = self.architecture.network
        is_ours = (
            type(self.environment.task).__module__.startswith("rbench_jax.")
            and self.tracker.is_built_in
            and not (isinstance(network, TracedFunction) and network.opaque)
        )
        is_storable = is_ours and self.environment.engine_class.is_cacheable
        return repr((self, *sizes)) if is_storable else None


class Program:
    """Pure functions of `lanes` lanes that share a policy. Episodes and carries come packed."""

    def __init__(self, layout: Layout, lanes: int) -> None:
        self.layout = layout
        self.lanes = lanes
        self.dtype = layout.environment.dtype
        self.episodes = Packing(layout.one_episode, self.dtype)
        # Traced once, for its shapes here and for each program that calls it.
        self._start = jax.jit(self._start_lanes, inline=True)
        started = self._start.eval_shape(
            layout.weights.tree(),
            jax.ShapeDtypeStruct((lanes, self.episodes.width), self.dtype),
            jax.ShapeDtypeStruct((lanes,), np.uint32),
        )
        one_lane = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), started
        )
        self.carried = Packing(Shapes.of(one_lane), self.dtype)
        self.summary = Packing(Shapes.of(one_lane.summary), self.dtype)
        #: Where the summary lies in a packed carry.
        self.summary_columns = slice(self.carried.width - self.summary.width, None)
        #: Of no lanes: it shows the summaries' structure.
        self.blank_summary = self.summary.unpack(np.zeros((0, self.summary.width)))

    def start(self, weights: Weights, episodes: Array, seeds: Array) -> Array:
        """What fresh lanes carry into their first step."""
        return self.carried.pack(self._start(weights, episodes, seeds))

    def advance(
        self,
        weights: Weights,
        episodes: Array,
        seeds: Array,
        carried: Array,
        running: Array,
        draws_at: Callable[[Array], Array],
        stops_early: bool,
    ) -> Segment:
        """Play a segment in the `running` lanes. `draws_at` takes a step's number within it.

        Stopping once every lane has ended would cost an accelerator a round trip at each step.
        """
        episode = self.episodes.unpack(episodes)
        step = functools.partial(jax.jit(self._step, inline=True), weights, episode, seeds)
        status = jnp.where(running, int(Status.RUNNING), int(Status.TRUNCATED))
        tally = jnp.zeros((len(Tally._fields), self.lanes), self.dtype).at[0].set(status)
        start = _with_summary_lanes(self.carried.unpack(carried), 0, -1)
        first = jnp.zeros((), jnp.int32)
        _, _, row = jax.eval_shape(step, draws_at(first), start, tally)

        def is_unfinished(loop: tuple[Array, Carried, Array, Array]) -> Array:
            number, _, tally, _ = loop
            if not stops_early:
                return number < SEGMENT
            return (number < SEGMENT) & jnp.any(Tally(*tally).status == int(Status.RUNNING))

        def next_step(
            loop: tuple[Array, Carried, Array, Array],
        ) -> tuple[Array, Carried, Array, Array]:
            number, carried, tally, rows = loop
            carried, tally, row = step(draws_at(number), carried, tally)
            return number + 1, carried, tally, rows.at[number].set(row)

        rows = jnp.zeros((SEGMENT, *row.shape), row.dtype)
        _, end, tally, rows = lax.while_loop(is_unfinished, next_step, (first, start, tally, rows))
        return Segment(self.carried.pack(_with_summary_lanes(end, -1, 0)), tally, rows)

    def _agent(self, weights: Weights, episode: Episode, seeds: Array) -> Agent:
        return Agent(self.layout.environment, self.layout.architecture, weights, episode, seeds)

    def _start_lanes(self, weights: Weights, episodes: Array, seeds: Array) -> Carried:
        episode = self.episodes.unpack(episodes)
        state, memory = self._agent(weights, episode, seeds).reset()
        summary = self.layout.tracker.begin(self.layout.environment, episode, state)
        return Carried(state, memory, summary)

    def _step(
        self,
        weights: Weights,
        episode: Episode,
        seeds: Array,
        draws: Array,
        carried: Carried,
        tally: Array,
    ) -> tuple[Carried, Array, Array]:
        running = Tally(*tally).status == int(Status.RUNNING)
        action, memory, after, outcome = self._agent(weights, episode, seeds).step(
            carried.state, carried.policy_memory, draws, running
        )
        transition = Transition(episode, carried.state, action, outcome, after)
        summary, row = self.layout.tracker.update(
            self.layout.environment, carried.summary, transition
        )
        status = jnp.where(outcome.truncated, int(Status.TRUNCATED), int(Status.RUNNING))
        status = jnp.where(outcome.terminated, int(Status.TERMINATED), status)
        status = jnp.where(outcome.diverged, int(Status.DIVERGED), status)
        added = jnp.stack(Tally(status, jnp.ones_like(status), outcome.reward, outcome.doubt))

        def while_running(new: Array, old: Array) -> Array:
            return jnp.where(jnp.broadcast_to(running, new.shape), new, old)

        # A finished lane's state may run on to anything, NaN included. Only what is kept is masked.
        tally = while_running(tally + added.astype(tally.dtype), tally)
        summary = jax.tree.map(while_running, summary, carried.summary)
        return Carried(after, memory, summary), tally, row


def _with_summary_lanes(carried: Carried, source: int, destination: int) -> Carried:
    """Within a segment the summary has its lanes last, so that its sums vectorise."""
    moved = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), carried.summary)
    return carried._replace(summary=moved)


_programs = functools.lru_cache(32)(Program)


def program_for(layout: Layout, lanes: int) -> Program:
    """The one program of all equal layouts."""
    program = _programs(layout, lanes)
    # Another device traces the policy again, and an earlier function's closure may have changed.
    program.layout = layout
    return program
