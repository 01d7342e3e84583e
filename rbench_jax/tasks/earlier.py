"""Versions 2 to 4 of Gymnasium's MuJoCo tasks, each written as its differences from v5."""

# The mixins call `super()`, which is the v5 task that they are combined with.
# mypy: disable-error-code="safe-super"

import inspect

import gymnasium
import jax.numpy as jnp
from jax import Array

from rbench_jax.files.names import family
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks import arms, locomotion, pendulums
from rbench_jax.tasks.task import Arguments, StepResult, Task
from rbench_jax.tasks.versions import EARLIER, latest_id


class _Earlier(Task):
    """It is built on v5's environment, which starts alike and can still be made."""

    #: The constructor's defaults, where they are not v5's.
    defaults: dict[str, object] = {}  # noqa: RUF012
    #: How many numbers it observes that v5 leaves out.
    dropped_in_v5 = 0

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        return inspect.Signature(
            [
                given.replace(default=cls.defaults.get(name, given.default))
                for name, given in super().constructor(latest_id(env_id)).parameters.items()
                if not name.startswith("include_")
            ]
        )

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        return super().make_env(latest_id(env_id), cls.defaults | arguments)

    def observed_shape(self, env: gymnasium.Env) -> tuple[int, ...]:
        (size,) = super().observed_shape(env)
        return (size + self.dropped_in_v5,)


class _PaidOnFalling(_Earlier):
    """The step that ends an episode still earns the reward for surviving."""

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        result = super().evaluate_step(arguments, before, after, action, dt)
        terms = result.reward_terms
        full = arguments.get("healthy_reward", 1.0)
        survive = jnp.where(result.terminated, full, terms["reward_survive"])
        return result._replace(reward_terms=terms | {"reward_survive": survive})


class _PaidBeforeMoving(_Earlier):
    """The reward is for the distances before the step."""

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        paid = super().evaluate_step(arguments, before, before, action, dt)
        result = super().evaluate_step(arguments, before, after, action, dt)
        return result._replace(reward_terms=paid.reward_terms)


class _ZeroContactForces(_Earlier):
    """mujoco-py never computed `cfrc_ext`, so it is observed as zeros and costs nothing."""

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return super().observe(arguments, self._with_zeros(state))

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        return super().evaluate_step(arguments, before, self._with_zeros(after), action, dt)

    def _with_zeros(self, state: Physics) -> Physics:
        zeros = jnp.zeros((self.model.nbody, 6), state.qpos.dtype)
        return state._replace(readings={**state.readings, "cfrc_ext": zeros})


class HalfCheetah(_Earlier, locomotion.HalfCheetah):
    """The same as v5."""


class Swimmer(_Earlier, locomotion.Swimmer):
    """The same as v5."""


class Hopper(_PaidOnFalling, locomotion.Hopper):
    """Only the last reward differs."""


class Walker2d(_PaidOnFalling, locomotion.Walker2d):
    """The right foot has a friction of 0.9, where v5 gives both 1.9."""

    defaults = {"xml_file": "walker2d.xml"}  # noqa: RUF012


class _Ant(_PaidOnFalling, locomotion.Ant):
    """Its contact forces begin with the world body's."""

    first_contact_row = 0
    dropped_in_v5 = 6


class AntV4(_Ant):
    """Contact forces are observed and paid for only with `use_contact_forces`."""

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        *named, _ = super().constructor(env_id).parameters.values()
        switch = inspect.Parameter(
            "use_contact_forces", inspect.Parameter.KEYWORD_ONLY, default=False
        )
        return inspect.Signature([*named, switch])

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        arguments = dict(arguments)
        if not arguments.pop("use_contact_forces", False):
            arguments |= {locomotion.ANT_CONTACTS: False, "contact_cost_weight": 0.0}
        return super().make_env(env_id, arguments)

    def observed_shape(self, env: gymnasium.Env) -> tuple[int, ...]:
        if self.options[locomotion.ANT_CONTACTS]:
            return super().observed_shape(env)
        return env.observation_space.shape


class AntV2(_ZeroContactForces, _Ant):
    """v3 is the same."""

    reads = ("xpos",)


class _WholeHumanoid(_Earlier, locomotion.Humanoid):
    """It also observes the world body's rows, and the actuator forces on the free joint."""

    dropped_in_v5 = 28

    def extra_observations(self, arguments: Arguments, state: Physics) -> list[Array]:
        return [state.readings[name] for name in locomotion.HUMANOID_FIELDS]


class HumanoidV4(_PaidOnFalling, _WholeHumanoid):
    """Contact forces cost nothing."""

    defaults = {"contact_cost_weight": 0.0}  # noqa: RUF012


class HumanoidV2(_ZeroContactForces, _PaidOnFalling, _WholeHumanoid):
    """v3 is the same."""

    reads = tuple(name for name in locomotion.Humanoid.reads if name != "cfrc_ext")


class HumanoidStandupV4(_WholeHumanoid, locomotion.HumanoidStandup):
    """Only the observation differs."""


class HumanoidStandupV2(_ZeroContactForces, HumanoidStandupV4):
    """There was no v3."""

    reads = HumanoidV2.reads


class InvertedPendulum(_PaidOnFalling, pendulums.InvertedPendulum):
    """Only the last reward differs."""


class InvertedDoublePendulum(_PaidOnFalling, pendulums.InvertedDoublePendulum):
    """It also observes the constraint forces on the two hinges."""

    dropped_in_v5 = 2

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        on_hinges = jnp.clip(state.readings["qfrc_constraint"][1:], -10, 10)
        return jnp.append(super().observe(arguments, state), on_hinges)


class Reacher(_PaidBeforeMoving, arms.Reacher):
    """It also observes the fingertip's height above the target."""

    dropped_in_v5 = 1

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        miss = self.position(state, "fingertip") - self.position(state, "target")
        return jnp.append(super().observe(arguments, state), miss[2])


class Pusher(_PaidBeforeMoving, arms.Pusher):
    """It has v5's object, since no push moves the old one in MuJoCo 3 or later."""


_V4: dict[str, type[_Earlier]] = {
    "Ant": AntV4,
    "HalfCheetah": HalfCheetah,
    "Hopper": Hopper,
    "Humanoid": HumanoidV4,
    "HumanoidStandup": HumanoidStandupV4,
    "InvertedDoublePendulum": InvertedDoublePendulum,
    "InvertedPendulum": InvertedPendulum,
    "Pusher": Pusher,
    "Reacher": Reacher,
    "Swimmer": Swimmer,
    "Walker2d": Walker2d,
}
_BEFORE_V4 = _V4 | {"Ant": AntV2, "Humanoid": HumanoidV2, "HumanoidStandup": HumanoidStandupV2}

TASKS = {
    env_id: (_V4 if version == 4 else _BEFORE_V4)[family(env_id)]
    for env_id, version in EARLIER.items()
}
