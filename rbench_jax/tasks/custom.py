"""The small interface for a task of your own."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, cast

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.registration import EnvSpec
from jax import Array
from jax.typing import ArrayLike
from pydantic import BaseModel, create_model

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.schema import FrameSkip, Schema, validate
from rbench_jax.physics.engine import Physics
from rbench_jax.physics.named_readings import SITE_VELOCITY, reading_names
from rbench_jax.shifts.selection import body_number, number_of, robot_root
from rbench_jax.tasks.task import Arguments, StepResult, Task, all_hold

# A task's own entries among a state's readings.
_MEMORY = "memory/"
_PREVIOUS_ACTION = "previous_action"
_SITE_FIELDS = ("site_xpos", "site_xmat", SITE_VELOCITY)


def _as_names(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


class CustomTask(Task):
    """Define `observation` and `reward` in JAX. All else is optional.

    A state has `qpos` and `qvel`. Read the rest of it with `position`, `site_position`,
    `site_axes`, `site_velocity`, `previous_action` and `recall`.
    """

    is_gymnasiums = False
    xml_file: ClassVar[str | Path] = ""
    steps_per_action: ClassVar[int] = 5
    max_episode_steps: ClassVar[int] = 1000
    #: The keyframe whose qpos and qvel are the rest state.
    keyframe: str | None = None
    #: A task that never calls `position` is a little faster without.
    reads_bodies: ClassVar[bool] = True
    #: The settings that only `start_state` and `start_memory` read. Conditions that differ in
    #: these alone share a compiled program.
    start_settings: ClassVar[tuple[str, ...]] = ()

    class Settings(Schema):
        """Subclass this to take `env_kwargs` from a card. Their values are in `self.settings`."""

    def setup(self) -> None:
        """Runs once, before all else. It may edit `self.model` and set the task's attributes."""

    @abstractmethod
    def observation(self, state: Physics) -> Array | dict[str, Array]:
        """What the policy sees, as a vector or as named vectors."""

    @abstractmethod
    def reward(self, state: Physics, action: Array) -> Array | dict[str, Array]:
        """One number, or named terms that add up, for the step that `action` took to `state`."""

    def health(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode ends as a fall when one of them fails."""
        return {}

    def goals(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode is a success if they ever all hold at once."""
        return {}

    def action_box(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest action. By default, each actuator's `ctrlrange`."""
        if not self.model.actuator_ctrllimited.all():
            raise InputError(
                "each actuator needs a ctrlrange, which is the action box. "
                "Give them one, or define action_box"
            )
        low, high = self.model.actuator_ctrlrange.T
        return low, high

    def start_state(
        self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the rest state to an episode's first. By default, the robot's qvel gets ±0.01."""
        on_robot = self.model.body_rootid[self.model.dof_bodyid] == robot_root(self.model)
        return qpos, qvel + on_robot * random.uniform(-0.01, 0.01, len(qvel))

    def start_memory(self, random: np.random.Generator) -> Mapping[str, ArrayLike]:
        """Named arrays that an episode starts with, such as a goal. It runs after `start_state`."""
        return {}

    def remember(
        self, before: Physics, after: Physics, action: Array, dt: Array
    ) -> Mapping[str, ArrayLike]:
        """The entries of the memory that a step of `dt` seconds changes.

        It runs after `reward`, `health` and `goals`, and before `observation`.
        """
        return {}

    def recall(self, state: Physics, name: str) -> Array:
        """An entry of the memory."""
        if _MEMORY + name not in state.readings:
            names = (key.removeprefix(_MEMORY) for key in state.readings if key.startswith(_MEMORY))
            raise InputError(unknown("entry of start_memory", name, names))
        return state.readings[_MEMORY + name]

    def previous_action(self, state: Physics) -> Array:
        """The latest action after its shifts, or zeros. In `reward`, the one before `action`."""
        return state.readings[_PREVIOUS_ACTION]

    @classmethod
    def argument_schema(cls, env_id: str) -> type[BaseModel]:
        return create_model(
            "Arguments",
            __base__=cls.Settings,
            xml_file=(str, cls.xml_file and str(Path(cls.xml_file).resolve())),
            frame_skip=(FrameSkip, cls.steps_per_action),
        )

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        settings = validate(cls.argument_schema(env_id), arguments)
        given = dict(settings)
        if not given["xml_file"]:
            raise InputError(f"{env_id} needs a model. Give its 'xml_file'")
        env = _Starts(given["xml_file"], given["frame_skip"], settings)
        env.spec = EnvSpec("Custom-v0", max_episode_steps=cls.max_episode_steps)
        return env

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        self.env = env
        self.model = env.model
        self.settings = env.settings
        if not self.model.nu:
            raise InputError("the model needs actuators")
        self.setup()
        mujoco.mj_setConst(self.model, env.data)
        self._check_names()
        if self.keyframe is not None:
            key = self.model.key(number_of(self.model, "key", self.keyframe))
            env.init_qpos = key.qpos.copy()
            env.init_qvel = key.qvel.copy()
        env.start_state = self.start_state
        env.start_memory = self.start_memory
        env.action_space = self._action_space()
        env.reset(seed=0)
        self.entries, size = self._checked_shapes()
        env.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))
        super().__init__(env_id, env, keys or tuple(self.entries))
        # Any other setting may be a constant of the compiled code.
        compiled = env.settings.model_dump_json(exclude={"xml_file", *self.start_settings})
        self.options = {"settings": compiled}

    def _check_names(self) -> None:
        self.sites = _as_names(self.sites)
        for name in self.sites:
            number_of(self.model, "site", name)
        for_sites = _SITE_FIELDS if self.sites else ()
        for_bodies = ("xpos", "xmat") if self.reads_bodies or self.bystanders else ()
        self.reads = tuple(dict.fromkeys([*for_bodies, *for_sites, *_as_names(self.reads)]))
        known = reading_names(self.model)
        for name in self.reads:
            if name not in known:
                raise InputError(unknown("field of MjData", name, known), "reads")
        self.bystanders = _as_names(self.bystanders)
        for name in self.bystanders:
            body_number(self.model, name)

    def _action_space(self) -> gymnasium.spaces.Box:
        low, high = (np.asarray(bound, np.float32) for bound in self.action_box())
        is_box = low.ndim == 1 and low.shape == high.shape and np.isfinite(high - low).all()
        if not (is_box and (low <= high).all()):
            raise InputError("action_box should give two finite vectors of one length: low, high")
        return gymnasium.spaces.Box(low, high)

    def _checked_shapes(self) -> tuple[dict[str, int], int]:
        """The sizes of a dict observation's entries and of the whole, once all shapes are right."""
        entries = {}

        def check(state: Physics, action: Array, dt: Array) -> Array:
            if (shape := jnp.shape(self.control(state, action))) != (self.model.nu,):
                raise InputError(
                    f"the control has shape {shape}, but the model takes {self.model.nu} numbers. "
                    "Define control(state, action) to map an action onto them"
                )
            terms = self._reward_terms(state, action)
            for name, number in (terms | self.health(state) | self.goals(state)).items():
                if jnp.shape(number):
                    raise InputError(
                        f"{name.removesuffix('_task')!r} has shape {jnp.shape(number)}, "
                        "but should be one number. Reduce it with sum() or all()"
                    )
            observed = self.observation(self.record_step(state, state, action, dt))
            if isinstance(observed, Mapping):
                entries.update({name: jnp.size(part) for name, part in observed.items()})
            elif jnp.ndim(observed) != 1:
                raise InputError(
                    f"the observation has shape {jnp.shape(observed)}, but should be a vector"
                )
            return self.observe({}, state)

        data = self.env.data
        readings = cast(dict[str, Array], self.first_readings())
        state = Physics(data.qpos, data.qvel, data.qvel, readings)
        (size,) = jax.eval_shape(check, state, self.env.action_space.low, 1.0).shape
        return entries, size

    def first_readings(self) -> dict[str, np.ndarray]:
        memory = {_MEMORY + name: np.asarray(part, float) for name, part in self.env.memory.items()}
        no_action = np.zeros(self.env.action_space.shape)
        return super().first_readings() | memory | {_PREVIOUS_ACTION: no_action}

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        observed = self.observation(state)
        if isinstance(observed, Mapping):
            return jnp.concatenate([jnp.ravel(part) for part in observed.values()])
        return observed

    def _reward_terms(self, state: Physics, action: Array) -> dict[str, Array]:
        reward = self.reward(state, action)
        terms = reward if isinstance(reward, Mapping) else {"task": reward}
        if not terms:
            raise InputError("the reward has no terms")
        return {f"reward_{name}": term for name, term in terms.items()}

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        health = self.health(after)
        terms = self._reward_terms(after, action)
        return StepResult(
            {name: jnp.asarray(term, dt.dtype) for name, term in terms.items()},
            health=health,
            terminated=~all_hold(health),
            goals=self.goals(after),
        )

    def record_step(self, before: Physics, after: Physics, action: Array, dt: Array) -> Physics:
        changed = {_PREVIOUS_ACTION: action}
        for name, value in self.remember(before, after, action, dt).items():
            held = self.recall(after, name)
            if jnp.shape(value) != held.shape:
                raise InputError(
                    f"remember gives {name!r} the shape {jnp.shape(value)}, "
                    f"but start_memory gives it {held.shape}"
                )
            changed[_MEMORY + name] = jnp.asarray(value, held.dtype)
        return after._replace(readings=after.readings | changed)


class _Starts(MujocoEnv):
    """Only resets: the engines do the stepping."""

    # Set by the task.
    start_state: Callable[..., tuple[np.ndarray, np.ndarray]]
    start_memory: Callable[[np.random.Generator], Mapping[str, ArrayLike]]

    def __init__(self, xml_file: str, frame_skip: int, settings: BaseModel) -> None:
        self.settings = settings
        self.metadata: dict[str, object] = {"render_modes": []}
        super().__init__(xml_file, frame_skip, None)

    def reset_model(self) -> np.ndarray:
        self.set_state(
            *self.start_state(self.init_qpos.copy(), self.init_qvel.copy(), self.np_random)
        )
        self.memory = self.start_memory(self.np_random)
        return self.state_vector()
