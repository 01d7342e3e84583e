"""All that shifts and policies know of an environment, and what they may need of one."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from rbench_jax.errors import InputError, unknown

if TYPE_CHECKING:
    from jax import Array
    from mujoco import MjModel

#: For formulas that run in the compiled program, and on the host to check a grid.
NumpyOrJax = TypeVar("NumpyOrJax", np.ndarray, "Array")


class Box(NamedTuple):
    """Continuous actions: the bounds of each."""

    low: np.ndarray
    high: np.ndarray

    @property
    def size(self) -> int:
        """How many numbers an action has."""
        return len(self.low)

    @property
    def centre(self) -> np.ndarray:
        """The middle of each range."""
        return (self.high + self.low) / 2

    @property
    def radius(self) -> np.ndarray:
        """Half of each range."""
        return (self.high - self.low) / 2

    def matches(self, other: Box) -> bool:
        """Whether the two are equal, up to the digits that a zip prints."""
        return self.low.shape == other.low.shape and np.allclose(self, other, rtol=1e-6, atol=1e-7)

    def __str__(self) -> str:
        return f"[{self.low.min():g}, {self.high.max():g}]"


class Discrete(NamedTuple):
    """An action that is one of several choices."""

    choices: int
    #: The number of the first.
    start: int = 0

    @property
    def size(self) -> int:
        """Stages see the choice as one number."""
        return 1


class Kind(enum.IntEnum):
    """What a number of the observation is."""

    REAL = 0
    PIXEL = 1
    #: A count, or part of a one-hot choice.
    DISCRETE = 2


@dataclass(frozen=True, eq=False)
class Spec:
    """An environment's spaces and clock, with its MuJoCo model if it has one."""

    env_id: str
    #: Of all that it observes, with a dict's entries joined. Stages see it flattened.
    observation_shape: tuple[int, ...]
    action_space: Box | Discrete
    #: The seconds in a control step, if the environment states them.
    step_length: float | None = None
    model: MjModel | None = None
    #: The model's physics steps in a control step.
    frame_skip: int = 1
    #: Whether a shift can change that number.
    has_frame_skip: bool = True
    #: For a Box2D world, a model without bodies whose custom numerics are what shifts can edit.
    world: MjModel | None = None
    #: The `Kind` of each number of the flattened observation, unless all are real.
    kinds: np.ndarray | None = None
    #: For a dict observation, each entry's size in the order that they are joined.
    entries: Mapping[str, int] = field(default_factory=dict)
    #: The entries that the policy takes, if not all of the observation.
    policy_keys: tuple[str, ...] = ()
    #: Whether the policy takes `desired_goal` less the first values of the entry `observation`.
    relative_goal: bool = False
    #: Whether stages are given the direction to a goal, in the action's axes.
    has_goal: bool = False
    #: The name of each entry of the action, if they have any.
    action_names: tuple[str, ...] = ()
    #: Whether `actuator_gear` may scale a servo.
    gears_servos: bool = False
    #: How many images the policy takes, channels first and oldest first. 0 for one as it comes.
    frames: int = 0
    #: Whether each of those has one channel, of brightness.
    gray: bool = False

    def __post_init__(self) -> None:
        sizes = [self.entries.get(key, 0) for key in ("desired_goal", "observation")]
        if self.relative_goal and not 0 < sizes[0] <= sizes[1]:
            raise InputError(
                "'relative_goal' needs an entry 'desired_goal', and an entry 'observation' that "
                f"starts with the same coordinates. {self.env_id} lacks them, so remove it"
            )

    @property
    def dt(self) -> float:
        """How far an unshifted control step moves the clock that stages see."""
        if self.model is not None:
            return self.model.opt.timestep * self.frame_skip
        return self.step_length or 1.0

    @property
    def has_clock(self) -> bool:
        """Whether `dt` is in seconds. Otherwise it counts steps."""
        return self.model is not None or self.step_length is not None

    @property
    def policy_columns(self) -> tuple[int, ...]:
        """What the policy takes of the flattened observation."""
        return self.columns(self.policy_keys) if self.policy_keys else self._all_columns

    def policy_input(self, observed: NumpyOrJax) -> NumpyOrJax:
        """What the policy takes of flattened observations, once they have met their shifts."""
        if not self.entries:
            return observed
        taken = observed[..., np.array(self.policy_columns)]
        if not self.relative_goal:
            return taken
        origin_of = dict(zip(self.columns(("desired_goal",)), self.shifted_columns, strict=False))
        origins = np.array([origin_of.get(column, -1) for column in self.policy_columns])
        is_goal = np.broadcast_to(origins >= 0, taken.shape)
        return taken.__array_namespace__().where(is_goal, taken - observed[..., origins], taken)

    @property
    def shifted_columns(self) -> tuple[int, ...]:
        """What a shift acts on unless it names entries: the entry `observation`, or else all."""
        if "observation" in self.entries:
            return self.columns(("observation",))
        return self._all_columns

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of what the policy takes. Networks get it flattened."""
        if self.entries:
            return (len(self.policy_columns),)
        if not self.frames:
            return self.observation_shape
        height, width, channels = self.observation_shape
        return self.frames * (1 if self.gray else channels), height, width

    @property
    def _all_columns(self) -> tuple[int, ...]:
        return tuple(range(math.prod(self.observation_shape)))

    def columns(self, keys: tuple[str, ...]) -> tuple[int, ...]:
        """Where these entries of a dict observation lie once it is joined."""
        if not self.entries:
            raise InputError(
                f"'keys' is for dict observations, and {self.env_id} has a plain vector. Remove it"
            )
        if strange := [key for key in keys if key not in self.entries]:
            raise InputError(unknown("observation key", strange[0], self.entries))
        owners = np.repeat(list(self.entries), list(self.entries.values()))
        return tuple(column for key in keys for column in np.flatnonzero(owners == key).tolist())

    def require(self, needs: Iterable[Need], user: str, remedy: str) -> None:
        """Refuse `user`, a shift or a policy, at the first of its needs that is not met."""
        for need in needs:
            if not need.is_met(self):
                lack = need.lack.format(spec=self)
                raise InputError(f"{user} needs {lack}. {remedy}")


class Need(NamedTuple):
    """Something that not every environment has."""

    is_met: Callable[[Spec], bool]
    #: What follows "needs" in the refusal, as a format string of `spec`.
    lack: str


#: Fetch holds its base still with 1e11, and any velocity there blows the physics up.
_LOCKING_DAMPING = 1e9

MODEL = Need(
    lambda spec: spec.model is not None,
    "a MuJoCo model, and {spec.env_id} has none",
)
MODEL_OR_WORLD = Need(
    lambda spec: spec.model is not None or spec.world is not None,
    "a MuJoCo model, and {spec.env_id} has none, nor a Box2D world that edits act on",
)
LOOSE_JOINTS = Need(
    lambda spec: spec.model is None or not (spec.model.dof_damping >= _LOCKING_DAMPING).any(),
    "joints that can all be moved, but {spec.env_id} locks some by their damping",
)
FRAME_SKIP = Need(
    lambda spec: spec.has_frame_skip,
    "an attribute `frame_skip` that it can change, and {spec.env_id} has none",
)
GOAL = Need(
    lambda spec: spec.has_goal,
    "a task with a goal position, and {spec.env_id} has none",
)
CONTINUOUS_ACTIONS = Need(
    lambda spec: isinstance(spec.action_space, Box),
    "continuous actions, but {spec.env_id} takes discrete ones",
)
PLANAR_ACTIONS = Need(
    lambda spec: spec.action_space.size == 2,
    "a 2-D action, but {spec.env_id} has {spec.action_space.size} dimensions",
)
VECTOR_OBSERVATIONS = Need(
    lambda spec: len(spec.observation_shape) == 1,
    "a vector observation, but {spec.env_id} observes the shape {spec.observation_shape}",
)
