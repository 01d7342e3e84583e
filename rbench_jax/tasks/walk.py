"""Walk-v0: a legged robot follows a velocity command. It uses only what `CustomTask` offers."""

from collections.abc import Mapping
from typing import Annotated, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import AfterValidator, Field

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.schema import Integer, NonNegative, Number, Text, require_order
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.custom import CustomTask
from rbench_jax.tasks.legged import Legs, PerJoint
from rbench_jax.tasks.task import Arguments, Limit

TERMS = (
    "linear_velocity",
    "angular_velocity",
    "gravity",
    "joint_positions",
    "joint_velocities",
    "last_action",
    "command",
    "phase",
)
MAX_HISTORY = 100
_START_NOISE = 0.05
#: The robot has fallen once gravity's z in the IMU's frame is above this: a tilt of 60°.
_FALLEN = -0.5


def _known_term(name: str) -> str:
    if name not in TERMS:
        raise InputError(unknown("term", name, TERMS))
    return name


Term = Annotated[str, AfterValidator(_known_term)]
Command = tuple[Number, Number, Number]


class Walk(CustomTask):
    """The command is forward speed, leftward speed and turn rate, drawn once for an episode."""

    reads_bodies = False
    start_settings = ("command_low", "command_high")

    class Settings(CustomTask.Settings):
        """A card's `env_kwargs`."""

        keyframe: Text | None = None
        home: PerJoint | None = None
        start_height: Number | None = None
        imu_site: Text = "imu"
        joints: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
        kp: PerJoint | None = None
        kd: PerJoint | None = None
        action_scale: PerJoint = 0.5
        action_range: tuple[Number, Number] = (-1.0, 1.0)
        observation: tuple[Term, ...] = ()
        observation_scale: dict[Term, Number | tuple[Number, ...]] = Field(default_factory=dict)
        history: Annotated[Integer, Field(ge=1, le=MAX_HISTORY)] = 1
        history_order: Literal["oldest_first", "newest_first", "by_term"] = "oldest_first"
        history_start: Literal["repeat", "zeros"] = "repeat"
        gait_frequency: NonNegative | None = None
        command_low: Command = (0.3, -0.3, -0.5)
        command_high: Command = (1.0, 0.3, 0.5)

    settings: Settings

    def setup(self) -> None:
        settings = self.settings
        with located("env_kwargs"):
            self._check_settings()
            self.legs = Legs(self.model, settings.joints)
            self.legs.set_gains(settings.kp, settings.kd)
            self.pose = self.legs.pose(settings.keyframe, settings.home, settings.start_height)
            self.action_scale = self.legs.per_joint("action_scale", settings.action_scale)
            self.scales = [self._scale_of(term) for term in settings.observation]
        self.keyframe = settings.keyframe
        self.sites = (settings.imu_site,)
        self.action_names = self.legs.action_names
        self.travelling = self.legs.travelling

    def _check_settings(self) -> None:
        settings = self.settings
        if not settings.observation:
            raise InputError(
                f"'observation' is missing. List the policy's inputs, from: {', '.join(TERMS)}"
            )
        if "phase" in settings.observation and settings.gait_frequency is None:
            raise InputError("the term 'phase' needs 'gait_frequency', in Hz")
        if unused := settings.observation_scale.keys() - set(settings.observation):
            raise InputError(f"'observation_scale' has {min(unused)!r}, but 'observation' does not")
        require_order(*settings.action_range, "'action_range' runs backwards")
        for low, high in zip(settings.command_low, settings.command_high, strict=True):
            require_order(low, high, "'command_low' is above 'command_high'")

    def _names_in(self, term: str) -> list[str]:
        """One for each of the term's numbers."""
        joints = [self.model.joint(joint).name or str(joint) for joint in self.legs.observed]
        parts = {
            "joint_positions": joints,
            "joint_velocities": joints,
            "last_action": self.legs.action_names,
            "command": ("forward", "left", "turn"),
            "phase": ("cos", "-cos", "sin", "-sin"),
        }
        return [f"{term} {part}" for part in parts.get(term, "xyz")]

    def _scale_of(self, term: str) -> np.ndarray:
        """One factor for each of the term's numbers."""
        size = len(self._names_in(term))
        scale = self.settings.observation_scale.get(term, 1.0)
        if np.size(scale) not in (1, size):
            raise InputError(
                f"'observation_scale' has {np.size(scale)} values for {term!r}, which has {size}"
            )
        return np.broadcast_to(scale, size)

    def action_box(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.settings.action_range
        return np.full(len(self.legs.driven), low), np.full(len(self.legs.driven), high)

    def control(self, state: Physics, action: Array) -> Array:
        """Each servo's set point. One that the policy does not drive stays at home."""
        home = self.pose[self.model.jnt_qposadr[self.legs.joint_of_actuator]]
        offsets = jnp.append(self.action_scale * action, 0)
        return home + offsets[self.legs.action_of_actuator]

    def start_state(
        self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.pose, random.uniform(-_START_NOISE, _START_NOISE, len(qvel))

    def start_memory(self, random: np.random.Generator) -> Mapping[str, ArrayLike]:
        settings = self.settings
        memory: dict[str, ArrayLike] = {
            "command": random.uniform(settings.command_low, settings.command_high),
            "cycle": 0.0,  # how far the gait is through its period
        }
        if settings.history > 1:
            memory["frames"] = np.zeros((settings.history, sum(map(len, self.scales))))
            memory["has_stepped"] = False
        return memory

    def remember(
        self, before: Physics, after: Physics, action: Array, dt: Array
    ) -> Mapping[str, ArrayLike]:
        cycle = (self.recall(before, "cycle") + (self.settings.gait_frequency or 0) * dt) % 1
        if self.settings.history == 1:
            return {"cycle": cycle}
        frames = jnp.vstack([self._frames(before)[1:], self._frame(after, action, cycle)])
        return {"cycle": cycle, "frames": frames, "has_stepped": True}

    def _gravity(self, state: Physics) -> Array:
        return -self.site_axes(state, self.settings.imu_site)[2]

    def _frame(self, state: Physics, last_action: Array, cycle: Array) -> Array:
        """One step's terms, scaled and joined."""
        linear, angular = self.site_velocity(state, self.settings.imu_site)
        angles = self.model.jnt_qposadr[self.legs.observed]
        phase = 2 * np.pi * cycle + np.array([0, np.pi])
        terms = {
            "linear_velocity": linear,
            "angular_velocity": angular,
            "gravity": self._gravity(state),
            "joint_positions": state.qpos[angles] - self.pose[angles],
            "joint_velocities": state.qvel[self.model.jnt_dofadr[self.legs.observed]],
            "last_action": last_action,
            "command": self.recall(state, "command"),
            "phase": jnp.concatenate([jnp.cos(phase), jnp.sin(phase)]),
        }
        joined = jnp.concatenate([terms[name] for name in self.settings.observation])
        return joined * np.concatenate(self.scales)

    def _frames(self, state: Physics) -> Array:
        """The last `history` frames, oldest first."""
        history = self.settings.history
        now = self._frame(state, self.previous_action(state), self.recall(state, "cycle"))[None]
        if history == 1:
            return now
        # The first frame depends on the shifted model, so `start_memory` cannot hold it.
        padding = now if self.settings.history_start == "repeat" else jnp.zeros_like(now)
        first = jnp.vstack([jnp.repeat(padding, history - 1, axis=0), now])
        return jnp.where(self.recall(state, "has_stepped") > 0, self.recall(state, "frames"), first)

    def _flattened(self, frames: Array) -> Array:
        """In the order that the policy takes them."""
        if self.settings.history_order == "by_term":
            ends = np.cumsum([len(scale) for scale in self.scales])
            return jnp.concatenate([term.ravel() for term in jnp.split(frames, ends[:-1], axis=1)])
        if self.settings.history_order == "newest_first":
            return frames[::-1].ravel()
        return frames.ravel()

    def observation(self, state: Physics) -> Array:
        return self._flattened(self._frames(state))

    def observation_names(self) -> list[str]:
        frame = [name for term in self.settings.observation for name in self._names_in(term)]
        ages = range(self.settings.history)[::-1]
        names = [f"{name} at t-{age}" if age else name for age in ages for name in frame]
        places = self._flattened(jnp.arange(len(names)).reshape(len(ages), -1))
        return [names[place] for place in places.tolist()]

    def reward(self, state: Physics, action: Array) -> dict[str, Array]:
        linear, angular = self.site_velocity(state, self.settings.imu_site)
        command = self.recall(state, "command")
        return {
            "velocity": jnp.exp(-4 * jnp.sum((command[:2] - linear[:2]) ** 2)),
            "turn": 0.5 * jnp.exp(-4 * (command[2] - angular[2]) ** 2),
        }

    def health(self, state: Physics) -> dict[str, Array]:
        return {"upright": _FALLEN - self._gravity(state)[2]}

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        tilt = jnp.degrees(jnp.arccos(jnp.clip(-self._gravity(state)[2], -1, 1)))
        steepest = np.degrees(np.arccos(-_FALLEN))
        return {"upright": Limit("tilt in degrees", tilt, (-np.inf, steepest))}
