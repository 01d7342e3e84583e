"""Tasks that reward speed along x, at a cost for effort."""

import gymnasium
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.physics.symmetry import is_same_all_along_x
from rbench_jax.tasks.task import Arguments, Limit, StepResult, Task, all_hold, margin

_POSITIONS = "exclude_current_positions_from_observation"
ANT_CONTACTS = "include_cfrc_ext_in_observation"
_RUNNING = ("forward_reward_weight", "ctrl_cost_weight")
_STANDING = (*_RUNNING, "healthy_reward", "terminate_when_unhealthy", "healthy_z_range")


class Locomotion(Task):
    """Observes qpos and qvel, less the first `hidden_positions` entries of qpos by default."""

    argument_names: tuple[str, ...] = _RUNNING
    option_names: tuple[str, ...] = (_POSITIONS,)
    hidden_positions = 1
    velocity_limit = np.inf

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        super().__init__(env_id, env, keys)
        self.travelling = (0,) if not self.reads and is_same_all_along_x(self.model) else ()

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        hidden = self.hidden_positions if self.options[_POSITIONS] else 0
        qvel = jnp.clip(state.qvel, -self.velocity_limit, self.velocity_limit)
        extras = [values.ravel() for values in self.extra_observations(arguments, state)]
        return jnp.concatenate([state.qpos[hidden:], qvel, *extras])

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        advance = self.x(after) - self.x(before)
        terms = {
            "reward_forward": arguments["forward_reward_weight"] * advance / dt,
            "reward_ctrl": -arguments["ctrl_cost_weight"] * jnp.sum(action**2),
            **self.extra_terms(arguments, after),
        }
        if not (health := self.health(arguments, after)):
            return StepResult(terms)
        terms["reward_survive"] = jnp.where(all_hold(health), arguments["healthy_reward"], 0)
        terminated = ~all_hold(health) & (arguments["terminate_when_unhealthy"] > 0)
        return StepResult(terms, health=health, terminated=terminated)

    def x(self, state: Physics) -> Array:
        """The position whose change is rewarded."""
        return state.qpos[0]

    def health(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        """Named margins that are all above zero while the robot has not fallen."""
        limits = self.health_limits(arguments, state)
        return {name: margin(limit.value, limit.bounds) for name, limit in limits.items()}

    def extra_observations(self, arguments: Arguments, state: Physics) -> list[Array]:
        """What it observes after qpos and qvel."""
        return []

    def extra_terms(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        """Terms of the reward beyond speed, effort and survival."""
        return {}


class HalfCheetah(Locomotion):
    """A planar runner that cannot fall."""

    end_effector = "ffoot"
    ends_early = False


class Swimmer(Locomotion):
    """A chain of links in a viscous fluid."""

    end_effector = "back"
    hidden_positions = 2
    seen_from_above = True
    ends_early = False


class Walker2d(Locomotion):
    """A planar biped, which must keep its height and pitch."""

    end_effector = "foot"
    velocity_limit = 10.0
    argument_names: tuple[str, ...] = (*_STANDING, "healthy_angle_range")

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        return {
            "height": Limit("height", state.qpos[1], arguments["healthy_z_range"]),
            "pitch": Limit("pitch", state.qpos[2], arguments["healthy_angle_range"]),
        }


class Hopper(Walker2d):
    """A planar leg, which must also keep its whole state within a range."""

    argument_names = (*Walker2d.argument_names, "healthy_state_range")

    def health(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        rest = jnp.concatenate([state.qpos[2:], state.qvel])
        return super().health(arguments, state) | {
            "state_range": margin(rest, arguments["healthy_state_range"])
        }


class _FreeLocomotion(Locomotion):
    hidden_positions = 2

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        return {"height": Limit("height", state.qpos[2], arguments["healthy_z_range"])}


class Ant(_FreeLocomotion):
    """A quadruped, which pays for its contact forces."""

    end_effector = "aux_1"
    reads: tuple[str, ...] = ("xpos", "cfrc_ext")
    argument_names = (*_STANDING, "contact_cost_weight", "contact_force_range")
    option_names = (_POSITIONS, ANT_CONTACTS, "main_body")
    first_contact_row = 1  # after the world's

    def x(self, state: Physics) -> Array:
        return self.position(state, self.options["main_body"])[0]

    def extra_observations(self, arguments: Arguments, state: Physics) -> list[Array]:
        if not self.options[ANT_CONTACTS]:
            return []
        return [self._contacts(arguments, state)[self.first_contact_row :]]

    def extra_terms(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        contacts = self._contacts(arguments, state)
        return {"reward_contact": -arguments["contact_cost_weight"] * jnp.sum(contacts**2)}

    @staticmethod
    def _contacts(arguments: Arguments, state: Physics) -> Array:
        return jnp.clip(state.readings["cfrc_ext"], *arguments["contact_force_range"])


#: Each of Humanoid's optional observations, and how many leading rows it leaves out.
HUMANOID_FIELDS = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}


def _impact(state: Physics, weight: Array, bounds: Array) -> Array:
    return -jnp.clip(weight * jnp.sum(state.readings["cfrc_ext"] ** 2), *bounds)


class Humanoid(_FreeLocomotion):
    """A 3-D biped, whose speed is that of its centre of mass."""

    end_effector = "right_foot"
    reads = (*HUMANOID_FIELDS, "subtree_com")
    argument_names: tuple[str, ...] = (*_STANDING, "contact_cost_weight", "contact_cost_range")
    option_names = (_POSITIONS, *(f"include_{name}_in_observation" for name in HUMANOID_FIELDS))

    def x(self, state: Physics) -> Array:
        return state.readings["subtree_com"][0, 0]  # the x of the whole model's centre of mass

    def extra_observations(self, arguments: Arguments, state: Physics) -> list[Array]:
        return [
            state.readings[name][first:]
            for name, first in HUMANOID_FIELDS.items()
            if self.options[f"include_{name}_in_observation"]
        ]

    def extra_terms(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        return {
            "reward_contact": _impact(
                state, arguments["contact_cost_weight"], arguments["contact_cost_range"]
            )
        }


class HumanoidStandup(Humanoid):
    """Gymnasium takes an `uph_cost_weight`, and does not use it."""

    argument_names = ("ctrl_cost_weight", "impact_cost_weight", "impact_cost_range")

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        return {}

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        terms = {
            "reward_linup": after.qpos[2] / self.model.opt.timestep,
            "reward_quadctrl": -arguments["ctrl_cost_weight"] * jnp.sum(action**2),
            "reward_impact": _impact(
                after, arguments["impact_cost_weight"], arguments["impact_cost_range"]
            ),
            "reward_survive": jnp.ones_like(dt),
        }
        return StepResult(terms)
