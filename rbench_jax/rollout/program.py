"""What every scheduler compiles: start some lanes, and step them."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.policies.function import TracedFunction
from rbench_jax.policies.host import HostNetwork
from rbench_jax.policies.policy import Architecture, Policy, Weights
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Environment, Episode, Outcome, State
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
    """One segment's account of each lane."""

    status: Array
    steps: Array
    reward: Array
    doubt: Array


class Stepping(NamedTuple):
    """Lanes within a segment. The summary has its lanes last, to vectorise."""

    carried: Carried
    tally: Tally

    @property
    def running(self) -> Array:
        """The lanes whose episodes go on."""
        return self.tally.status == int(Status.RUNNING)


@dataclass(frozen=True)
class Layout:
    """Everything that decides the compiled code, but for the number of lanes."""

    environment: Environment
    architecture: Architecture
    tracker: Tracker
    one_episode: Shapes
    weights: Shapes

    @classmethod
    def of(cls, conditions: ConditionBatch, policy: Policy, tracker: Tracker) -> Layout:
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
            and not isinstance(network, HostNetwork)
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

    def begin_segment(self, carried: Array, running: Array) -> Stepping:
        """Only the `running` lanes will be played."""
        status = jnp.where(running, int(Status.RUNNING), int(Status.TRUNCATED))
        zero = jnp.zeros(len(running), self.dtype)
        tally = Tally(status.astype(self.dtype), steps=zero, reward=zero, doubt=zero)
        return Stepping(_with_summary_lanes(self.carried.unpack(carried), 0, -1), tally)

    def end_segment(self, lanes: Stepping) -> Array:
        """What they carry into the next."""
        return self.carried.pack(_with_summary_lanes(lanes.carried, -1, 0))

    def _agent(self, weights: Weights, episode: Episode, seeds: Array) -> Agent:
        return Agent(self.layout.environment, self.layout.architecture, weights, episode, seeds)

    def _act(
        self,
        weights: Weights,
        episode: Episode,
        seeds: Array,
        state: State,
        memory: Array,
        draws: Array,
        running: Array,
    ) -> tuple[Array, Array, State, Outcome]:
        return self._agent(weights, episode, seeds).step(state, memory, draws, running)

    def _start_lanes(self, weights: Weights, episodes: Array, seeds: Array) -> Carried:
        episode = self.episodes.unpack(episodes)
        state, memory = self._agent(weights, episode, seeds).reset()
        summary = self.layout.tracker.begin(self.layout.environment, episode, state)
        return Carried(state, memory, summary)

    def step(
        self,
        weights: Weights,
        episode: Episode,
        seeds: Array,
        draws: Array,
        lanes: Stepping,
        stacked: bool = False,
    ) -> tuple[Stepping, Array]:
        """One control step. Also gives the tracker's row for each lane.

        If the weights are `stacked`, each of them has its own group of `self.lanes` lanes.
        """
        carried, tally = lanes
        running = lanes.running
        given = episode, seeds, carried.state, carried.policy_memory, draws, running
        if stacked:
            groups = len(seeds) // self.lanes
            played = joined(jax.vmap(self._act)(weights, *grouped(given, groups)))
        else:
            played = self._act(weights, *given)
        action, memory, after, outcome = played
        transition = Transition(episode, carried.state, action, outcome, after)
        summary, row = self.layout.tracker.update(
            self.layout.environment, carried.summary, transition
        )
        status = jnp.where(outcome.truncated, int(Status.TRUNCATED), int(Status.RUNNING))
        status = jnp.where(outcome.terminated, int(Status.TERMINATED), status)
        status = jnp.where(outcome.diverged, int(Status.DIVERGED), status)
        added = Tally(
            status.astype(self.dtype), tally.steps + 1, tally.reward + outcome.reward, outcome.doubt
        )

        def while_running(new: Array, old: Array) -> Array:
            return jnp.where(jnp.broadcast_to(running, new.shape), new, old)

        # A finished lane's state may run on to anything, NaN included. Only what is kept is masked.
        tally = jax.tree.map(while_running, added, tally)
        summary = jax.tree.map(while_running, summary, carried.summary)
        return Stepping(Carried(after, memory, summary), tally), row


def grouped[Tree](tree: Tree, groups: int) -> Tree:
    """Cut each leaf's lanes into an axis of groups and one of lanes."""
    return jax.tree.map(
        lambda leaf: leaf.reshape(groups, len(leaf) // groups, *leaf.shape[1:]), tree
    )


def joined[Tree](tree: Tree) -> Tree:
    """Undo `grouped`."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), tree)


def _with_summary_lanes(carried: Carried, source: int, destination: int) -> Carried:
    moved = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), carried.summary)
    return carried._replace(summary=moved)


_programs = functools.lru_cache(32)(Program)


def program_for(layout: Layout, lanes: int) -> Program:
    """The one program of all equal layouts."""
    program = _programs(layout, lanes)
    # Another device traces the policy again, and an earlier function's closure may have changed.
    program.layout = layout
    return program
