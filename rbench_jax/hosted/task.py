"""A Gymnasium environment as a task. What it observes and pays comes as readings."""

import copy
import time
from collections.abc import Hashable
from contextlib import closing
from functools import cached_property, partial

import gymnasium
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.wrappers import TimeLimit
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.files.digest import digest
from rbench_jax.hosted import recipe, spaces
from rbench_jax.hosted.fingerprint import digest_values
from rbench_jax.hosted.on_mujoco import MujocoSimulation
from rbench_jax.hosted.simulation import Fields, simulation_of
from rbench_jax.physics.engine import Physics
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.shifts.selection import names_of
from rbench_jax.spec import Kind, Spec
from rbench_jax.tasks.card import TaskCard, is_users_task
from rbench_jax.tasks.old_models import with_remedy
from rbench_jax.tasks.task import SUCCESS_REPORTED, Arguments, StepResult, Task, digest_model


def made(make: recipe.Maker) -> gymnasium.Env:
    """A new environment, if it can be made and scored."""
    try:
        with quiet_mujoco():
            env = make()
    except Exception as error:  # a user's code can raise anything
        cause = with_remedy(str(error).partition(" was raised from the environment creator")[0])
        raise InputError(f"cannot make the environment: {type(error).__name__}: {cause}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"it gives a {type(env).__name__}, and not one gymnasium.Env")
    for layer in recipe.layers(env):
        if getattr(type(layer), "update_running_mean", None) and layer.update_running_mean:
            raise InputError(
                f"{type(layer).__name__} learns from each episode, so a score would depend on "
                "their order. Set its update_running_mean to False, or leave it out"
            )
    return env


def _stand_in(step_length: float | None, fields: Fields) -> mujoco.MjModel:
    """A model without bodies. It has the clock, and a Box2D world's fields as custom numerics."""
    spec = mujoco.MjSpec()
    spec.option.timestep = step_length or 1.0
    for name, values in fields.items():
        spec.add_numeric(name=name, data=values, size=len(values))
    return spec.compile()


def _time_limit(env: gymnasium.Env, on_card: int | None) -> int | None:
    limits = [
        layer._max_episode_steps for layer in recipe.layers(env) if isinstance(layer, TimeLimit)
    ]
    if limits and on_card and on_card > min(limits):
        raise InputError(
            f"max_episode_steps is {on_card}, but the environment has its own limit of "
            f"{min(limits)}. Raise that one"
        )
    return on_card or min(limits, default=None)


def _check_images(spec: Spec) -> None:
    is_image = len(spec.observation_shape) == 3 and np.all(spec.kinds == Kind.PIXEL)
    if spec.frames and not (is_image and (spec.observation_shape[2] == 3 or not spec.gray)):
        raise InputError(
            "'frames' needs an image of height x width x channels in uint8, and 'gray' one in RGB, "
            f"but {spec.env_id} observes the shape {spec.observation_shape}. Remove them"
        )


class HostedTask(Task):
    """Tasks are equal if they compile alike, even though they make other environments."""

    def __init__(self, card: TaskCard, make: recipe.Maker) -> None:
        """The environment is made here, but never played: that could end this process."""
        self.env_id = card.env_id
        self.arguments = {}
        self.is_users_own = is_users_task(card)
        with closing(made(make)) as first:
            started = time.perf_counter()
            with closing(made(make)) as env:
                #: The first may also have had to import its modules.
                self.seconds_to_make = time.perf_counter() - started
                if env.unwrapped is first.unwrapped:
                    raise InputError(
                        "it gives the same environment twice. Make a new one each time"
                    )
                time_limit = _time_limit(env, card.max_episode_steps)
                self._describe(env, card)
                code_digest = digest_values(make, *map(type, recipe.layers(env)))
        self.make = make if time_limit else partial(recipe.must_end, make)
        self.time_limit = time_limit or recipe.MOST_STEPS
        self._physics_digest = digest_model(self.model)
        self.model_digest = digest([self._physics_digest, code_digest])

    def _describe(self, env: gymnasium.Env, card: TaskCard) -> None:
        simulation = simulation_of(env)
        stated = getattr(env.unwrapped, "dt", None)
        step_length = float(stated) if isinstance(stated, float | np.floating) else None
        has_model = isinstance(simulation, MujocoSimulation)
        if isinstance(simulation, MujocoSimulation):
            self.model = copy.copy(simulation.holder.model)
            per_step = max(round((step_length or 0) / self.model.opt.timestep), 1)
            self.frame_skip = simulation.frame_skip or per_step
        else:
            self.model = _stand_in(step_length, simulation.nominal())
            self.frame_skip = 1
        self._observation_space = env.observation_space
        self.action_space = env.action_space
        self.entries = spaces.entries_of(env.observation_space)
        actions = spaces.actions_of(env.action_space)
        goal_sizes = {self.entries.get(key) for key in ("achieved_goal", "desired_goal")}
        actuators = tuple(names_of(self.model, "actuator"))
        self.spec = Spec(
            env_id=self.env_id,
            observation_shape=spaces.shape_of(env.observation_space),
            action_space=actions,
            step_length=step_length,
            model=self.model if has_model else None,
            world=self.model if self.model.nnumeric and not has_model else None,
            frame_skip=self.frame_skip,
            has_frame_skip=bool(simulation.frame_skip),
            entries=self.entries,
            kinds=spaces.kinds_of(env.observation_space),
            policy_keys=card.observation_keys or (),
            relative_goal=card.relative_goal,
            has_goal=goal_sizes == {actions.size},
            action_names=actuators if len(actuators) == actions.size else (),
            frames=card.frames,
            gray=bool(card.observation and card.observation.gray),
        )
        _check_images(self.spec)
        self.action_size = actions.size
        self.observation_size = int(np.prod(self.spec.input_shape))

    @cached_property
    def packed(self) -> bytes:
        """`make`, for a worker process."""
        return recipe.packed(self.make)

    @property
    def input_space(self) -> gymnasium.Space:
        if self.spec.frames:
            return gymnasium.spaces.Box(0, 255, self.spec.input_shape, np.uint8)
        return super().input_space if self.spec.policy_keys else self._observation_space

    def start(self, seed: int) -> np.ndarray:  # type: ignore[override]
        """All that a lane starts with is the number of its `Host`, which the caller fills in."""
        return np.zeros(1)

    def split_starts(self, starts: Array) -> tuple[Array, Array, dict[str, Array]]:
        def zeros(*shape: int) -> Array:
            return jnp.zeros((len(starts), *shape), starts.dtype)

        readings = dict.fromkeys(("reward", "terminated", "truncated", "success"), zeros())
        readings["observation"] = zeros(int(np.prod(self.spec.observation_shape)))
        readings["ctrl"] = zeros(self.model.nu)
        return zeros(self.model.nq), zeros(self.model.nv), readings | {"host": starts[:, 0]}

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return state.readings["observation"]

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        readings = after.readings
        return StepResult(
            {"reward_step": readings["reward"]},
            terminated=readings["terminated"] > 0,
            goals={"success": readings["success"] > 0},
            statistics={
                "terminated": readings["terminated"],
                SUCCESS_REPORTED: ~jnp.isnan(readings["success"]),
            },
        )

    def is_cut_short(self, state: Physics) -> Array:
        return state.readings["truncated"] > 0

    def towards_goal(self, state: Physics) -> Array:
        if not self.spec.has_goal:
            return super().towards_goal(state)
        desired, achieved = (
            state.readings["observation"][np.array(self.spec.columns((key,)))]
            for key in ("desired_goal", "achieved_goal")
        )
        return desired - achieved

    def _structure(self) -> Hashable:
        spec = self.spec
        handling = spec.policy_keys, spec.relative_goal, spec.frames, spec.gray
        observed = spec.observation_shape, tuple(self.entries.items())
        return self._physics_digest, observed, handling, repr(self.action_space), self.episode_end


def require_compiled(task: Task, user: str, remedy: str) -> None:
    """Refuse `user`, which works only on a task that is written in JAX."""
    if isinstance(task, HostedTask):
        raise InputError(f"{user} needs a compiled task, and {task.env_id} is none. {remedy}")
