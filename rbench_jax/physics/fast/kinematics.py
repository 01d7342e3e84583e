"""Where the bodies are, how joints move them, and the way between body space and joint space."""

from dataclasses import dataclass

import numpy as np

from rbench_jax.physics.fast.algebra import (
    IDENTITY,
    at_point,
    axis_rotation,
    cross,
    normalised,
    quaternion_rotation,
    symmetric,
    zeros,
)
from rbench_jax.physics.fast.graph import Vector
from rbench_jax.physics.fast.model import SymbolicModel


@dataclass(frozen=True)
class Pose:
    """Positions are relative to `origin`, which travels with the root so that float32 is enough."""

    model: SymbolicModel
    origin: Vector
    xpos: np.ndarray
    xmat: np.ndarray
    cdof: np.ndarray  # the spatial motion of a unit of each degree of freedom

    def place(self, body: int, local: Vector) -> Vector:
        return self.xpos[body] + self.xmat[body] @ local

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

    def joint_forces(self, wrenches: np.ndarray) -> Vector:
        return np.sum(self.cdof * self._subtree_sums(wrenches), axis=1)

    def joint_inertia(self, inertias: np.ndarray) -> np.ndarray:
        """The composite rigid body algorithm: the lower triangle of M, armature included."""
        matrix = np.diag(self.model["dof_armature"])
        for dof, composite in enumerate(self._subtree_sums(inertias)):
            momentum = symmetric(composite) @ self.cdof[dof]
            chain = [other for other in self.model.chains[self.model.mj.dof_bodyid[dof]] if other <= dof]
            matrix[dof, chain] += self.cdof[chain] @ momentum
        return matrix

    def _subtree_sums(self, per_body: np.ndarray) -> np.ndarray:
        """For each degree of freedom, the sum over the bodies that it moves."""
        mj, sums = self.model.mj, per_body.copy()
        for body in range(mj.nbody - 1, 1, -1):
            sums[mj.body_parentid[body]] += sums[body]
        return sums[mj.dof_bodyid]


def kinematics(model: SymbolicModel, qpos: Vector) -> Pose:
    mj = model.mj
    xpos, xmat, cdof = zeros(mj.nbody, 3), np.stack([IDENTITY] * mj.nbody), zeros(mj.nv, 6)
    origin, displacement = model["body_pos"][1], qpos - model["qpos0"]
    for body in range(1, mj.nbody):
        parent, carries_origin = mj.body_parentid[body], body == 1
        position = zeros(3) if carries_origin else xpos[parent] + xmat[parent] @ model["body_pos"][body]
        rotation = xmat[parent] @ quaternion_rotation(model["body_quat"][body])
        for joint, kind, address, dof in model.joints(body):
            local_axis, local_anchor = model["jnt_axis"][joint], model["jnt_pos"][joint]
            axis = rotation @ local_axis
            if kind == "free":
                place, rotation = (
                    qpos[address : address + 3],
                    quaternion_rotation(normalised(qpos[address + 3 : address + 7])),
                )
                origin = place if carries_origin else origin
                position, cdof[dof : dof + 3, 3:] = place - origin, IDENTITY
                cdof[dof + 3 : dof + 6] = [np.concatenate([own, cross(position, own)]) for own in rotation.T]
            elif kind == "ball":
                anchor = position + rotation @ local_anchor
                rotation = rotation @ quaternion_rotation(normalised(qpos[address : address + 4]))
                cdof[dof : dof + 3] = [np.concatenate([about, cross(anchor, about)]) for about in rotation.T]
                position, carries_origin = anchor - rotation @ local_anchor, False
            elif kind == "hinge":
                anchor = position + rotation @ local_anchor
                cdof[dof] = np.concatenate([axis, cross(anchor, axis)])
                rotation = rotation @ axis_rotation(local_axis, displacement[address])
                position, carries_origin = anchor - rotation @ local_anchor, False
            else:
                cdof[dof, 3:], moved = axis, axis * displacement[address]
                origin, position = (origin + moved, position) if carries_origin else (origin, position + moved)
        xpos[0], xpos[body], xmat[body] = -origin, position, rotation
    return Pose(model, origin, xpos, xmat, cdof)
