"""Where the bodies are, how joints move them, and the way between body space and joint space."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import (
    IDENTITY,
    at_point,
    quaternion_product,
    quaternion_rotation,
    symmetric,
    zeros,
)
from rbench_jax.physics.fast.joints import Frame, joints_of
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Vector


@dataclass(frozen=True)
class Pose:
    """Positions are relative to `origin`, which travels with the root so that float32 is enough."""

    model: SymbolicModel
    qpos: Vector
    origin: Vector
    xpos: np.ndarray
    xmat: np.ndarray
    cdof: np.ndarray  # the spatial motion of a unit of each degree of freedom

    def place(self, body: int, local: Vector) -> Vector:
        """A point of the body, given in its own frame."""
        return self.xpos[body] + self.xmat[body] @ local

    def site_position(self, site: int) -> Vector:
        """`site_xpos`, relative to the origin."""
        return self.place(self.model.mj.site_bodyid[site], self.model["site_pos"][site])

    def site_rotation(self, site: int) -> np.ndarray:
        """`site_xmat`."""
        local = quaternion_rotation(self.model["site_quat"][site])
        return self.xmat[self.model.mj.site_bodyid[site]] @ local

    def orientation(self, body: int) -> Vector:
        """`xquat`, composed as MuJoCo composes it, so that its sign is MuJoCo's too."""
        mj = self.model.mj
        quaternion = self.model["body_quat"][body]
        if body:
            quaternion = quaternion_product(self.orientation(mj.body_parentid[body]), quaternion)
        for joint in joints_of(mj, body):
            quaternion = joint.orient(self.model, quaternion, self.qpos)
        return quaternion

    def motions(self, rates: Vector) -> list[Vector]:
        """Each body's spatial motion under these joint velocities or accelerations."""
        scaled = self.cdof * rates[:, None]
        return [sum(scaled[chain], zeros(6)) for chain in self.model.chains]

    def jacobian(self, body: int, point: Vector) -> np.ndarray:
        """The 3 x nv matrix from joint velocities to the velocity of a point on `body`."""
        columns = zeros(3, len(self.cdof))
        for dof in self.model.chains[body]:
            columns[:, dof] = at_point(self.cdof[dof], point)
        return columns

    def rotation_jacobian(self, body: int) -> np.ndarray:
        """The 3 x nv matrix from joint velocities to the body's angular velocity."""
        columns = zeros(3, len(self.cdof))
        chain = self.model.chains[body]
        columns[:, chain] = self.cdof[chain, :3].T
        return columns

    def joint_forces(self, wrenches: np.ndarray) -> Vector:
        """The backward pass of `mj_rne`: Jᵀ times each body's wrench."""
        return np.sum(self.cdof * self._subtree_sums(wrenches), axis=1)

    def joint_inertia(self, inertias: np.ndarray) -> np.ndarray:
        """`mj_crb`, the composite rigid body algorithm: the lower triangle of M."""
        matrix = np.diag(self.model["dof_armature"])
        for dof, composite in enumerate(self._subtree_sums(inertias)):
            momentum = symmetric(composite) @ self.cdof[dof]
            body = self.model.mj.dof_bodyid[dof]
            chain = [other for other in self.model.chains[body] if other <= dof]
            matrix[dof, chain] += self.cdof[chain] @ momentum
        return matrix

    def _subtree_sums(self, per_body: np.ndarray) -> np.ndarray:
        """For each degree of freedom, the sum over the bodies that it moves."""
        mj = self.model.mj
        sums = per_body.copy()
        for body in range(mj.nbody - 1, 1, -1):
            sums[mj.body_parentid[body]] += sums[body]
        return sums[mj.dof_bodyid]


def centre_of_mass(pose: Pose, body: int) -> Vector:
    """`xipos`, relative to the origin."""
    return pose.place(body, pose.model["body_ipos"][body])


def subtree_mean(pose: Pose, root: int, of_body: Callable[[int], Vector]) -> Vector:
    """The mean over a body and its descendants, by mass. If they have none, the body's value."""
    mj = pose.model.mj
    if mj.body_subtreemass[root] < mujoco.mjMINVAL:
        return of_body(root)
    subtree = [root]
    for body in range(root + 1, mj.nbody):
        if mj.body_parentid[body] in subtree:
            subtree.append(body)
    masses = pose.model["body_mass"][subtree]
    return masses @ np.array([of_body(body) for body in subtree]) * (1 / masses.sum())


def kinematics(model: SymbolicModel, qpos: Vector) -> Pose:
    """`mj_kinematics`, and the `cdof` of `mj_comPos`."""
    # A mocap body stands where the reset put it, whatever is shifted after that.
    is_mocap = model.mj.body_mocapid[:, None] >= 0
    return _pose(model, qpos, np.where(is_mocap, model.nominal("body_pos"), model["body_pos"]))


def reference_pose(model: SymbolicModel) -> Pose:
    """The pose that `mj_setConst` works in."""
    return _pose(model, model["qpos0"], model["body_pos"])


def _pose(model: SymbolicModel, qpos: Vector, offsets: np.ndarray) -> Pose:
    """Each body's frame from its parent's."""
    mj = model.mj
    xpos = zeros(mj.nbody, 3)
    xmat = np.stack([IDENTITY] * mj.nbody)
    cdof = zeros(mj.nv, 6)
    origin = offsets[1]
    displacement = qpos - model["qpos0"]
    for body in range(1, mj.nbody):
        parent = mj.body_parentid[body]
        position = zeros(3) if body == 1 else xpos[parent] + xmat[parent] @ offsets[body]
        rotation = xmat[parent] @ quaternion_rotation(model["body_quat"][body])
        frame = Frame(position, rotation, origin, carries_origin=body == 1)
        for joint in joints_of(mj, body):
            frame, cdof[joint.dofs] = joint.move(model, frame, qpos, displacement)
        origin = frame.origin
        xpos[0] = -origin
        xpos[body] = frame.position
        xmat[body] = frame.rotation
    return Pose(model, qpos, origin, xpos, xmat, cdof)
