"""The built-in families of step statistics, and the user's own.

A family maps (step, memory) to (named values, memory).
Memory holds what finite differences and counts need.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rbench_jax.errors import InputError
from rbench_jax.metrics.effort import effort, has_efforts
from rbench_jax.metrics.step import Step
from rbench_jax.physics.pairs import possible_pairs
from rbench_jax.shifts.selection import robot_root

Values = dict[str, Array]
Statistic = Callable[[Step], ArrayLike | Mapping[str, ArrayLike]]

#: A body is in contact when the net contact force on it is above this, in newtons.
CONTACT_THRESHOLD = 1e-3
#: Without a model, the observation stands in for the state, unless it is as large as an image.
_MOST_TRACED_OBSERVATIONS = 256


@dataclass(frozen=True)
class Family[Memory]:
    """Statistics that are computed together."""

    def begin(self, start: Step) -> Memory:
        """The memory before the first step."""
        raise NotImplementedError

    def measure(self, step: Step, memory: Memory) -> tuple[Values, Memory]:
        """This step's values by name, and the memory for the next."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Memoryless(Family[tuple[()]]):
    def begin(self, start: Step) -> tuple[()]:
        return ()


def _norm(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector * vector, axis=-1))


def _body_names(model: mujoco.MjModel) -> list[str]:
    return [model.body(body).name or f"body{body}" for body in range(model.nbody)]


@dataclass(frozen=True)
class Joints(Family[Array]):
    """Hinges and slides, less the unpowered ones that only place a root body in the world."""

    def begin(self, start: Step) -> Array:
        return start.qvel

    def measure(self, step: Step, memory: Array) -> tuple[Values, Array]:
        model = step.model
        on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        drives = on_joint & (model.actuator_trnid[:, 0] == np.arange(model.njnt)[:, None])
        single = model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)
        joints = np.flatnonzero(
            single & ((model.body_parentid[model.jnt_bodyid] > 0) | drives.any(axis=1))
        )
        dofs = model.jnt_dofadr[joints]
        quantities: dict[str, list[Array]] = {
            "pos": [step.qpos[address] for address in model.jnt_qposadr[joints]],
            "vel": [step.qvel[dof] for dof in dofs],
            "accel": [(step.qvel[dof] - memory[dof]) / step.dt for dof in dofs],
        }
        if has_efforts(model):
            quantities["effort"] = [effort(step, joint) for joint in joints.tolist()]
        values = {
            f"joint_{name}_norm": jnp.sqrt(sum((part * part for part in parts), 0 * step.dt))
            for name, parts in quantities.items()
        }
        for name, parts in quantities.items():
            values |= {
                f"joint_{name}/{model.joint(joint).name or joint}": part
                for joint, part in zip(joints, parts, strict=True)
            }
        return values, step.qvel


@dataclass(frozen=True)
class EndEffector(Family[tuple[Array, Array]]):
    """One body's pose, and its speed and acceleration by finite differences."""

    body: str

    def begin(self, start: Step) -> tuple[Array, Array]:
        position = start.position(self.body)
        return position, jnp.zeros_like(position)

    def measure(
        self, step: Step, memory: tuple[Array, Array]
    ) -> tuple[Values, tuple[Array, Array]]:
        last_position, last_velocity = memory
        position = step.position(self.body)
        velocity = (position - last_position) / step.dt
        values = {f"ee_pos_{axis}": part for axis, part in zip("xyz", position, strict=True)}
        values |= {
            f"ee_quat_{axis}": part
            for axis, part in zip("wxyz", step.orientation(self.body), strict=True)
        }
        values |= {
            "ee_vel_norm": _norm(velocity),
            "ee_accel_norm": _norm(velocity - last_velocity) / step.dt,
        }
        return values, (position, velocity)


@dataclass(frozen=True)
class Contacts(Family[Array]):
    """Of the robot, which is the tree of bodies that the motors drive."""

    def begin(self, start: Step) -> Array:
        return jnp.zeros(2, start.qpos.dtype)

    def measure(self, step: Step, memory: Array) -> tuple[Values, Array]:
        model = step.model
        forces = step.contact_forces()
        names = _body_names(model)
        robot = model.body_rootid == robot_root(model)
        net = forces.sum(axis=1)[robot]
        touching = _norm(forces) > CONTACT_THRESHOLD
        with_others = touching[robot][:, ~robot].any(axis=1)
        with_itself = touching[robot][:, robot]
        counts = memory + jnp.stack([with_others.sum(), with_itself.sum() / 2]).astype(memory.dtype)
        env_collisions, self_collisions = counts
        values = {
            "contact_force_norm": _norm(net).sum(),
            "bodies_in_contact": (_norm(net) > CONTACT_THRESHOLD).sum(),
            "env_collision_count": env_collisions,
            "self_collision_count": self_collisions,
        }
        vectors = {
            f"contact_force/{names[body]}": force
            for body, force in zip(np.flatnonzero(robot), net, strict=True)
        }
        for geoms in possible_pairs(model):
            other, body = sorted(
                model.geom_bodyid[list(geoms)], key=lambda body: (robot[body], body)
            )
            if robot[body]:
                vectors[f"contact_pair/{names[body]}/{names[other]}"] = forces[body, other]
        for name, vector in vectors.items():
            values |= {f"{name}/{axis}": vector[i] for i, axis in enumerate("xyz")}
        return values, counts


@dataclass(frozen=True)
class Custom(_Memoryless):
    """A user's function. `token` is new at each call, as the values it closes over may change."""

    name: str
    function: Statistic
    token: object

    def measure(self, step: Step, memory: tuple[()]) -> tuple[Values, tuple[()]]:
        result = self.function(step)
        values = dict(result) if isinstance(result, Mapping) else {self.name: result}
        for name, value in values.items():
            if value is None or jnp.shape(value):
                raise InputError(
                    f"the statistic {name!r} should be one number per step, "
                    "or a dict of such numbers"
                )
        return {name: jnp.asarray(value) for name, value in values.items()}, memory


@dataclass(frozen=True)
class Motion(_Memoryless):
    """What it takes to draw and plot the episode: its state, actions, limits, model and goal."""

    def measure(self, step: Step, memory: tuple[()]) -> tuple[Values, tuple[()]]:
        fields = {
            "dt": step.dt,
            "qpos": step.qpos,
            "qvel": step.qvel,
            "action": step.action,
            "reward": step.reward,
        }
        if not step.model.nq and step.observation.size <= _MOST_TRACED_OBSERVATIONS:
            fields["observation"] = step.observation
        for number, limit in enumerate(step.limits.values()):
            fields[f"bounds{number}"] = jnp.asarray(limit.bounds)
        if "goal" in step.physics.readings:
            fields["goal"] = step.physics.readings["goal"]
        for name in ("body_pos", "geom_pos", "geom_size"):
            if name in step.params:
                fields[name] = step.params[name]
        values = {
            f"motion/{name}/{i}": value
            for name, field in fields.items()
            for i, value in enumerate(field.ravel())
        }
        for number, limit in enumerate(step.limits.values()):
            values[f"motion/limit{number}/{limit.quantity}"] = jnp.asarray(limit.value)
        return values, memory
