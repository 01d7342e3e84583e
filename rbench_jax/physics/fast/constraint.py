"""`mj_makeConstraint`: soft constraints as rows."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast import contact_parameters
from rbench_jax.physics.fast.algebra import at_point, wrench
from rbench_jax.physics.fast.collision import any_ambiguous, collide, moving_pairs
from rbench_jax.physics.fast.cones import CONES, contact_softness, edges, motions_at
from rbench_jax.physics.fast.contact_parameters import condim_of, material_of, parameters_of
from rbench_jax.physics.fast.contact_pool import ContactPool
from rbench_jax.physics.fast.joint_rows import JOINT_ROWS
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import ContactPair, Row
from rbench_jax.physics.pairs import Pair
from rbench_jax.symbolic import Vector, less, minimum, skippable, where

_ONLY_FORCES = 3  # the largest condim that makes no torque
#: The bits of `disableflags` that this stage answers for.
DISABLE_FLAGS = (
    int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    | int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    | int(mujoco.mjtDisableBit.mjDSBL_REFSAFE)
)


class Constraints(NamedTuple):
    """All the rows of a model, whether open or closed."""

    joint_rows: list[Row]
    on_planes: list[ContactPair]
    pools: list[ContactPool]

    @property
    def pairs(self) -> list[ContactPair]:
        """Those on planes, then each pool's slots."""
        return [*self.on_planes, *(slot for pool in self.pools for slot in pool.slots)]

    @property
    def rows(self) -> list[Row]:
        """The joints' rows, then each pair's."""
        return [*self.joint_rows, *(row for pair in self.pairs for row in pair.rows)]


def _on_plane(pose: Pose, qvel: Vector, pair: Pair) -> ContactPair:
    """No joint moves a plane, so the rows act on the second geom's body."""
    model = pose.model
    material = material_of(model.mj, pair)
    parameters = parameters_of(model, pair)
    contacts = collide(pose, pair.geoms, parameters.margin + parameters.gap)
    body = int(model.mj.geom_bodyid[pair.geoms[1]])
    motion = pose.motions(qvel)[body]
    rows = []
    for contact in contacts:
        soft = contact_softness(model, material, parameters, contact)
        motions = motions_at(contact, pose.cdof[model.chains[body]])
        for edge in edges(contact, parameters.friction, motions):
            twist, push = np.split(edge.wrench, 2)
            if material.condim <= _ONLY_FORCES:
                row = edge.row(contact, soft, push, at_point(motion, contact.position))
                rows.append(row._replace(point=tuple(contact.position)))
            else:
                direction = wrench(push, contact.position)
                direction[:3] += twist
                rows.append(edge.row(contact, soft, direction, motion))
    nearest = functools.reduce(minimum, (contact.distance for contact in contacts))
    closed = less(nearest, parameters.margin)
    # Their directions and points cost nothing more, and are mostly constants that fold.
    costly = np.array([[row.weight, row.target] for row in rows], object)
    rows = list(map(Row.with_numbers, rows, skippable(closed, costly)))
    return ContactPair(closed, rows, body, where(closed, any_ambiguous(contacts), 0.0))


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    """Every row that the model can have."""
    mj = pose.model.mj
    joint_rows = [row for kind in JOINT_ROWS.values() for row in kind(pose, qpos, qvel)]
    on_planes = []
    by_condim = defaultdict(list)
    for pair in moving_pairs(mj):
        if mj.geom_type[pair.geoms[0]] == mujoco.mjtGeom.mjGEOM_PLANE:
            on_planes.append(_on_plane(pose, qvel, pair))
        else:
            by_condim[condim_of(mj, pair)].append(pair)
    pools = [ContactPool(pose, qvel, pairs) for pairs in by_condim.values()]
    return Constraints(joint_rows, on_planes, pools)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """What of the model's contacts the rows do not follow."""
    yield from contact_parameters.lacks(mj)
    for pair in moving_pairs(mj):
        if condim_of(mj, pair) not in CONES:
            yield f"contacts with condim {condim_of(mj, pair)}"
