"""Implicit integration in velocity: (M + hB) a' = M a, where B is -d(force)/d(qvel)."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rbench_jax.physics.fast import actuators
from rbench_jax.physics.fast.algebra import (
    Factored,
    force_cross,
    solve_unsymmetric,
    symmetric,
    zeros,
)
from rbench_jax.physics.fast.dynamics import Dynamics
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.joints import Free, Joint, joints_of
from rbench_jax.physics.fast.model import dof_chain
from rbench_jax.physics.fast.tendons import tendon_coordinate, tendon_dofs
from rbench_jax.physics.fast.transmissions import actuator_coordinate, actuator_dofs
from rbench_jax.symbolic import Scalar, Vector


def with_joint_damping(dynamics: Dynamics, qacc: Vector) -> Vector:
    """a' for `mj_Euler`, whose B is the joints' damping alone."""
    model = dynamics.pose.model
    if not is_enabled(model.mj, "eulerdamp", "damper"):
        return qacc
    damping = np.diag(model["dof_damping"] * model.mj.opt.timestep)
    return qacc - Factored(_inertia(dynamics) + damping).solve(damping @ qacc)


def with_all_damping(dynamics: Dynamics, qacc: Vector) -> Vector:
    """a' for `implicitfast`. B has dampers, actuators and the spin of lone free bodies."""
    model = dynamics.pose.model
    timestep = model.mj.opt.timestep
    damping = np.diag(model["dof_damping"] if is_enabled(model.mj, "damper") else zeros(len(qacc)))
    for dofs, jacobian, coefficient in _dampers(dynamics):
        if _is_one_branch(model.mj, dofs):  # C leaves the others explicit, as M has no such entries
            damping += np.outer(jacobian * coefficient, jacobian)
    damping = symmetric(damping) * timestep
    inertia = symmetric(_inertia(dynamics))
    change = Factored(inertia + damping).solve(damping @ qacc)
    for joint in _lone_free_joints(model.mj):
        block = joint.dofs, joint.dofs
        slope = damping[block] + _gyroscopic_slope(dynamics, joint) * timestep
        change[joint.dofs] = solve_unsymmetric(inertia[block] + slope, slope @ qacc[joint.dofs])
    return qacc - change


def _inertia(dynamics: Dynamics) -> np.ndarray:
    return dynamics.pose.joint_inertia(dynamics.problem.inertias)


def _dampers(dynamics: Dynamics) -> Iterator[tuple[list[int], Vector, Scalar]]:
    """The dofs, Jacobian and damping coefficient of each actuator and tendon."""
    pose = dynamics.pose
    mj = pose.model.mj
    for actuator, damping in enumerate(dynamics.actuation.damping):
        yield actuator_dofs(mj, actuator), actuator_coordinate(pose, actuator).jacobian, damping
    if is_enabled(mj, "damper"):
        for tendon, damping in enumerate(pose.model["tendon_damping"]):
            yield tendon_dofs(mj, tendon), tendon_coordinate(pose, tendon).jacobian, damping


def _is_one_branch(mj: mujoco.MjModel, dofs: list[int]) -> bool:
    return not dofs or set(dofs) <= set(dof_chain(mj, mj.dof_bodyid[max(dofs)]))


def _lone_free_joints(mj: mujoco.MjModel) -> list[Joint]:
    """Those with no other joint in their tree."""
    trees = mj.dof_treeid[mj.jnt_dofadr].tolist()
    free = (joint for joint in joints_of(mj) if isinstance(joint, Free))
    return [joint for joint in free if trees.count(trees[joint.number]) == 1]


def _gyroscopic_slope(dynamics: Dynamics, joint: Joint) -> np.ndarray:
    """d(qfrc_bias)/d(qvel) of a rigid body, whose bias force is v x* I v."""
    mj = dynamics.pose.model.mj
    cdof = dynamics.pose.cdof
    bodies = mj.body_treeid == mj.dof_treeid[joint.dof]
    inertia = dynamics.problem.inertias[bodies].sum(axis=0)
    # The force does not depend on the linear velocity, so take that to be zero.
    spin = dynamics.qvel[joint.rotation_dofs] @ cdof[joint.rotation_dofs]
    slope = zeros(6, 6)
    for column, axis in enumerate(cdof[joint.rotation_dofs], joint.translations):
        change = force_cross(axis, inertia @ spin) + force_cross(spin, inertia @ axis)
        slope[:, column] = cdof[joint.dofs] @ change
    return slope


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The forces whose derivatives `with_all_damping` would not take as C does."""
    if mj.opt.density or mj.opt.viscosity:
        yield "fluid forces under implicitfast"
    if any(actuators.lacks(mj)):
        return
    driven = dict(actuators.damped_dofs(mj))
    damped = [tendon_dofs(mj, tendon) for tendon in np.flatnonzero(mj.tendon_damping).tolist()]
    # C keeps only the diagonal of M for these.
    if any(len(dofs) > 1 and mj.dof_simplenum[dofs].any() for dofs in [*driven.values(), *damped]):
        yield "damping that couples a simple body's dofs under implicitfast"
    for actuator, dofs in driven.items():
        is_direct = mj.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT
        if not is_direct and mj.jnt_actfrclimited[mj.dof_jntid[dofs]].any():
            yield "damped tendon or site actuators on force-limited joints under implicitfast"
