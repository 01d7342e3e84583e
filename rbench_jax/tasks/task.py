"""What every task provides. Gymnasium supplies the model, the arguments and the start states."""

import copy
import functools
import inspect
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Literal, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.envs.registration import load_env_creator
from jax import Array
from pydantic import BaseModel

from rbench_jax.errors import InputError
from rbench_jax.files.digest import digest
from rbench_jax.physics.engine import Params, Physics
from rbench_jax.physics.named_readings import SITE_VELOCITY, take_reading
from rbench_jax.shifts.selection import body_number, names_of
from rbench_jax.spec import Box, Spec
from rbench_jax.tasks.arguments import schema_of

#: A task's numeric constructor arguments. They are data, so conditions may differ in them.
Arguments = dict[str, Array]

REMEMBERED_STARTS = 4096
NEEDS_KEYS = "{} observes a dict. List the entries that the policy takes under 'observation.keys'"
#: The statistic of a task that learns only from its steps whether it has a notion of success.
SUCCESS_REPORTED = "success_reported"


class StepResult(NamedTuple):
    """What a task makes of one step."""

    reward_terms: dict[str, Array]
    #: Named margins that are all above zero while the robot is healthy.
    #: A boolean will do, but has no gradient.
    health: dict[str, Array] = {}  # noqa: RUF012
    terminated: Array | np.bool_ = np.False_
    #: Named predicates that all hold on success. A task without any has no notion of success.
    goals: dict[str, Array] = {}  # noqa: RUF012
    #: Further numbers to track, such as the distance to a goal.
    statistics: dict[str, Array] = {}  # noqa: RUF012


class Limit(NamedTuple):
    """A quantity that must stay within an open range."""

    quantity: str
    value: Array
    bounds: Array | tuple[float, float]


def margin(values: Array, bounds: Array | tuple[float, float]) -> Array:
    """How far the nearest of `values` lies inside the open range."""
    return jnp.minimum(values - bounds[0], bounds[1] - values).min()


def digest_model(model: mujoco.MjModel) -> str:
    """Of the compiled model, and so of every file that went into it."""
    saved = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    return digest(None, saved)


def all_hold(predicates: dict[str, Array]) -> Array:
    """Whether every predicate or margin is above zero. True if there are none."""
    return jnp.stack(
        [jnp.ones((), bool), *(jnp.asarray(held) > 0 for held in predicates.values())]
    ).all()


class Task(ABC):
    """Its methods are pure functions of one lane. Tasks are equal if they compile alike."""

    #: Entries of qpos that the dynamics do not depend on.
    #: They are zeroed around a step, to spare float32.
    travelling: tuple[int, ...] = ()
    #: The body to track, unless the card names another.
    end_effector: str | None = None
    #: The `MjData` fields that it reads beyond qpos and qvel.
    reads: tuple[str, ...] = ()
    #: The sites that it reads.
    sites: tuple[str, ...] = ()
    #: The model's fields that a reset draws. An episode's edits start from its own values.
    drawn_fields: tuple[str, ...] = ()
    #: Bodies that must not be disturbed.
    bystanders: tuple[str, ...] = ()
    #: The constructor arguments that its methods take as data.
    argument_names: tuple[str, ...] = ()
    #: Those that change what it observes, and so its compiled code.
    option_names: tuple[str, ...] = ()
    #: For a dict observation, each entry's size, in the order that `observe` joins them.
    entries: dict[str, int] = {}  # noqa: RUF012
    #: The site that a video moves to the reading `goal`.
    goal_site: str | None = None
    seen_from_above = False
    #: In place of its own ending: the first success, or nothing but the horizon.
    episode_end: Literal["goal", "horizon"] | None = None
    #: Whether an episode can end before the horizon. It is only a hint for scheduling.
    ends_early = True
    #: What shifts call the action's entries, if `control` maps them onto the actuators.
    action_names: tuple[str, ...] = ()
    #: Whether `actuator_gear` may scale a servo, as in the benchmark's grid for Door.
    gears_servos = False
    #: Whether Gymnasium's environment of this id is the same task, and can be played in its place.
    is_gymnasiums = True

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        """The environment's arguments and their defaults."""
        return inspect.signature(load_env_creator(str(gymnasium.spec(env_id).entry_point)))

    @classmethod
    def argument_schema(cls, env_id: str) -> type[BaseModel]:
        """What a card may give under `env_kwargs`."""
        return schema_of(cls.constructor(env_id))

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        """The Gymnasium environment, built with these arguments."""
        return gymnasium.make(env_id, disable_env_checker=True, **arguments)

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        self.env_id = env_id
        self.env = env.unwrapped
        self.model: mujoco.MjModel = self.simulation.model
        if self.drawn_fields:
            self.model = copy.copy(self.model)  # which stays nominal
        self.time_limit: int = env.spec.max_episode_steps
        self.frame_skip: int = self.simulation.frame_skip
        self.arguments: dict[str, np.ndarray] = {
            name: np.asarray(getattr(self.env, f"_{name}"), float) for name in self.argument_names
        }
        self.options = {name: getattr(self.env, f"_{name}") for name in self.option_names}
        if self.entries and not keys:
            raise InputError(NEEDS_KEYS.format(env_id))
        self.action_low: np.ndarray = env.action_space.low
        self.action_high: np.ndarray = env.action_space.high
        self.action_size = len(self.action_low)
        if type(self).control is Task.control:
            self.action_names = tuple(names_of(self.model, "actuator"))
        #: What shifts and policies bind to.
        self.spec = Spec(
            env_id=env_id,
            observation_shape=self.observed_shape(env),
            action_space=Box(self.action_low, self.action_high),
            step_length=getattr(self.env, "dt", None),
            model=self.model,
            frame_skip=self.frame_skip,
            entries=self.entries,
            policy_keys=keys or (),
            has_goal=type(self).towards_goal is not Task.towards_goal,
            action_names=self.action_names,
            gears_servos=self.gears_servos,
        )
        self.policy_columns = self.spec.policy_columns
        self.shifted_columns = self.spec.shifted_columns
        self.observation_size = len(self.policy_columns)
        #: For a task of the user's own, the registry adds its code to this.
        self.model_digest = digest_model(self.model)
        self._resetting = threading.Lock()
        self.start = functools.lru_cache(REMEMBERED_STARTS)(self._start)
        self.env.reset(seed=0)
        self._start_shapes = {
            name: np.shape(values) for name, values in self.first_readings().items()
        }

    @abstractmethod
    def observe(self, arguments: Arguments, state: Physics) -> Array:
        """All that the environment observes, as one vector."""

    @abstractmethod
    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        """The reward's terms, health and goals of the step from `before` to `after`."""

    def observed_shape(self, env: gymnasium.Env) -> tuple[int, ...]:
        """Of what `observe` gives."""
        return (sum(self.entries.values()),) if self.entries else env.observation_space.shape

    def control(self, state: Physics, action: Array) -> Array:
        """The model's `ctrl` for an action, once that has met its shifts."""
        return action

    def move_mocap(self, params: Params, state: Physics, action: Array) -> Physics:
        """`state` with the `MOCAP` readings that the step is to run with."""
        return state

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        """By health predicate, what it bounds. One that is left out is shown as its margin."""
        return {}

    def observation_names(self) -> list[str] | None:
        """What each observed number measures, where the state's own names cannot tell."""
        return None

    def record_step(self, before: Physics, after: Physics, action: Array, dt: Array) -> Physics:
        """`after` with what the task keeps of a step, between its reward and its observation."""
        return after

    def before_step(self, state: Physics) -> Physics:
        """What the environment does to the state before it steps the physics."""
        return state

    def after_step(self, arguments: Arguments, state: Physics) -> Physics:
        """What changes once the observation and reward are taken, such as a goal reached."""
        return state

    def is_cut_short(self, state: Physics) -> Array | np.bool_:
        """Whether the environment truncates the episode here, whatever the horizon."""
        return np.False_

    def towards_goal(self, state: Physics) -> Array:
        """From the agent to its goal, in the action's axes. Empty where that has no meaning."""
        return state.qpos[:0]

    @property
    def input_space(self) -> gymnasium.Space:
        """Of what the policy takes."""
        dtype = np.float32 if self.entries else np.float64
        return gymnasium.spaces.Box(-np.inf, np.inf, self.spec.input_shape, dtype)

    @property
    def simulation(self) -> gymnasium.Env:
        """The Gymnasium object that holds the model and data."""
        return self.env

    def first_readings(self) -> dict[str, np.ndarray]:
        """The readings of the environment, just after its reset."""
        model = self.simulation.model
        readings = {name: take_reading(model, self.simulation.data, name) for name in self.reads}
        return readings | {name: getattr(model, name) for name in self.drawn_fields}

    def position(self, state: Physics, body: str | int) -> Array:
        """A body's place in the world. The task must read `xpos`."""
        return state.readings["xpos"][body_number(self.model, body)]

    def site_position(self, state: Physics, site: str) -> Array:
        """A site's place in the world."""
        return self._of_site(state, "site_xpos", site)

    def site_axes(self, state: Physics, site: str) -> Array:
        """The rotation matrix from a site's frame to the world's."""
        return self._of_site(state, "site_xmat", site).reshape(3, 3)

    def site_velocity(self, state: Physics, site: str) -> tuple[Array, Array]:
        """A site's linear and angular velocity in its own frame, as an IMU there would give."""
        angular, linear = jnp.split(self._of_site(state, SITE_VELOCITY, site), 2)
        return linear, angular

    def _of_site(self, state: Physics, reading: str, name: str) -> Array:
        if name not in self.sites:
            raise InputError(f"the task reads the site {name!r}. List it in `sites`")
        return state.readings[reading][self.model.site(name).id]

    def _start(self, seed: int) -> np.ndarray:
        """qpos, qvel and any readings, joined, as `reset(seed=seed)` leaves them."""
        with self._resetting:
            self.env.reset(seed=seed)
            data = self.simulation.data
            return np.concatenate(
                [data.qpos, data.qvel, *map(np.ravel, self.first_readings().values())]
            )

    def split_starts(self, starts: Array) -> tuple[Array, Array, dict[str, Array]]:
        """Rows that `start` gave, as qpos, qvel and readings."""
        sizes = [self.model.nq, self.model.nv, *map(math.prod, self._start_shapes.values())]
        qpos, qvel, *parts = jnp.split(starts, np.cumsum(sizes[:-1]), axis=1)
        readings = {
            name: part.reshape(len(starts), *shape)
            for (name, shape), part in zip(self._start_shapes.items(), parts, strict=True)
        }
        return qpos, qvel, readings

    def as_starts(self, state: Physics) -> Array:
        """Lanes of a state, each laid out as `start` gives one."""
        lanes = len(state.qpos)
        readings = [state.readings[name].reshape(lanes, -1) for name in self._start_shapes]
        return jnp.hstack([state.qpos, state.qvel, *readings])

    def ending_at(self, episode_end: Literal["goal", "horizon"]) -> Self:
        """The same task with another ending, if it has a goal."""

        def goals(starts: Array, action: Array) -> dict[str, Array]:
            qpos, qvel, readings = jax.tree.map(lambda part: part[0], self.split_starts(starts))
            state = Physics(qpos, qvel, qvel, readings)
            arguments = jax.tree.map(jnp.asarray, self.arguments)
            return self.evaluate_step(arguments, state, state, action, jnp.ones(())).goals

        if not jax.eval_shape(goals, self.start(0)[None], np.zeros(self.action_size)):
            raise InputError(f"{self.env_id} has no goal. Leave out episode_end")
        task = copy.copy(self)
        task.episode_end = episode_end
        return task

    def with_ending(self, result: StepResult) -> StepResult:
        """A step's result under `episode_end`."""
        if self.episode_end == "goal":
            succeeds = all_hold(result.health) & all_hold(result.goals)
            return result._replace(terminated=result.terminated | succeeds)
        return result._replace(terminated=jnp.zeros((), bool)) if self.episode_end else result

    def _structure(self) -> Hashable:
        policy_input = self.policy_columns, self.spec.relative_goal
        options = *self.options.values(), self.episode_end
        return type(self), self.model_digest, policy_input, options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self._structure() == other._structure()

    def __repr__(self) -> str:
        return f"Task{self._structure()!r}"

    def __hash__(self) -> int:
        return hash(self._structure())
