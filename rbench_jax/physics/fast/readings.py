"""The `MjData` fields that tasks read, and contact forces, from one solved pass."""

from collections.abc import Callable, Iterator
from functools import partial

import mujoco
import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.physics.fast import sensors
from rbench_jax.physics.fast.algebra import at_point, cross, wrench, zeros
from rbench_jax.physics.fast.contact_forces import contact_forces
from rbench_jax.physics.fast.dynamics import Dynamics
from rbench_jax.physics.fast.equalities import ties_bodies
from rbench_jax.physics.fast.kinematics import Pose, centre_of_mass, subtree_mean
from rbench_jax.physics.fast.sensors import ObjectFrame
from rbench_jax.physics.fast.smooth import spatial_inertia
from rbench_jax.physics.fast.solver import Problem, Solution, row_forces
from rbench_jax.physics.named_readings import SITE_VELOCITY, is_sensed, sensors_in
from rbench_jax.symbolic import Vector, vector

Reading = Callable[[Dynamics, Solution], np.ndarray]


def _for_each(count: str, entry: Callable[[Dynamics, int], np.ndarray]) -> Reading:
    """A reading with an entry for each body or site. `count` is `nbody` or `nsite`."""

    def reading(dynamics: Dynamics, _: Solution) -> np.ndarray:
        numbers = range(getattr(dynamics.pose.model.mj, count))
        return np.array([entry(dynamics, number) for number in numbers], object)

    return reading


def _subtree_centre(pose: Pose, body: int) -> Vector:
    return subtree_mean(pose, body, partial(centre_of_mass, pose))


def _tree_centre(pose: Pose, body: int) -> Vector:
    """The point that `cinert`, `cvel` and `cfrc_ext` are taken about."""
    return _subtree_centre(pose, pose.model.mj.body_rootid[body])


def _in_world(place: Callable[[Pose, int], Vector]) -> Callable[[Dynamics, int], Vector]:
    return lambda dynamics, number: dynamics.pose.origin + place(dynamics.pose, number)


def _site_velocity(dynamics: Dynamics, site: int) -> np.ndarray:
    frame = ObjectFrame(dynamics, mujoco.mjtObj.mjOBJ_SITE, site)
    return np.stack([frame.angular, frame.linear]) @ frame.rotation


def _cvel(dynamics: Dynamics, body: int) -> Vector:
    velocity = dynamics.motion.velocity[body]
    return np.concatenate([velocity[:3], at_point(velocity, _tree_centre(dynamics.pose, body))])


def _cinert(dynamics: Dynamics, body: int) -> Vector:
    """The moments and products of inertia, the mass times its offset, and the mass."""
    if body == 0:
        return zeros(10)
    pose = dynamics.pose
    centre = _tree_centre(pose, body)
    inertia = spatial_inertia(pose, body, centre)
    mass = pose.model["body_mass"][body]
    offset = (centre_of_mass(pose, body) - centre) * mass
    return vector([*inertia.diagonal()[:3], *inertia[np.triu_indices(3, 1)], *offset, mass])


def _cfrc_ext(problem: Problem, solution: Solution) -> np.ndarray:
    """Contacts and pushes on each body, about the centre of mass of its tree."""
    pose = problem.pose
    mj = pose.model.mj
    pushes = pose.model[APPLIED_FORCE][:, :3]
    centres = (centre_of_mass(pose, body) for body in range(mj.nbody))
    wrenches = np.array(list(map(wrench, pushes, centres)))
    for contact, force, torque in contact_forces(problem, solution):
        first, second = mj.geom_bodyid[list(contact.geoms)]
        on_second = wrench(force, contact.position)
        on_second[:3] += torque
        wrenches[first] -= on_second
        wrenches[second] += on_second
    wrenches[0] = 0.0
    for body in range(1, mj.nbody):
        wrenches[body, :3] -= cross(_tree_centre(pose, body), wrenches[body, 3:])
    return wrenches


def _qfrc_constraint(problem: Problem, solution: Solution) -> np.ndarray:
    """Jᵀ times the rows' forces."""
    pose = problem.pose
    forces = zeros(len(solution.qacc))
    for row, force in row_forces(problem, solution):
        push = row.direction * force
        if row.contact and row.point:
            body = pose.model.mj.geom_bodyid[row.contact.geoms[1]]
            push = push @ pose.jacobian(body, row.contact.position)
        forces += push
    return forces


def forces_between_bodies(problem: Problem, solution: Solution) -> np.ndarray:
    """The contact force on each body from each other, as bodies x bodies x 3."""
    mj = problem.pose.model.mj
    forces = zeros(mj.nbody, mj.nbody, 3)
    for contact, force, _ in contact_forces(problem, solution):
        first, second = mj.geom_bodyid[list(contact.geoms)]
        forces[second, first] += force
    return forces - forces.swapaxes(0, 1)


def _of_problem(field: Callable[[Problem, Solution], np.ndarray]) -> Reading:
    return lambda dynamics, solution: field(dynamics.problem, solution)


#: All but the sensors.
READINGS: dict[str, Reading] = {
    "xpos": lambda dynamics, _: dynamics.pose.xpos + dynamics.pose.origin,
    "xmat": lambda dynamics, _: dynamics.pose.xmat,
    "xquat": _for_each("nbody", lambda dynamics, body: dynamics.pose.orientation(body)),
    "xipos": _for_each("nbody", _in_world(centre_of_mass)),
    "subtree_com": _for_each("nbody", _in_world(_subtree_centre)),
    "cinert": _for_each("nbody", _cinert),
    "cvel": _for_each("nbody", _cvel),
    "site_xpos": _for_each("nsite", _in_world(Pose.site_position)),
    "site_xmat": _for_each("nsite", lambda dynamics, site: dynamics.pose.site_rotation(site)),
    SITE_VELOCITY: _for_each("nsite", _site_velocity),
    "actuator_force": lambda dynamics, _: dynamics.actuation.forces,
    "qfrc_actuator": lambda dynamics, _: dynamics.actuation.joint_forces,
    "cfrc_ext": _of_problem(_cfrc_ext),
    "qfrc_constraint": _of_problem(_qfrc_constraint),
}


def read(name: str, dynamics: Dynamics, solution: Solution) -> Vector:
    """The reading of this name, flattened."""
    if name in READINGS:
        return READINGS[name](dynamics, solution).ravel()
    numbers = sensors_in(dynamics.pose.model.mj, name)
    return np.concatenate([zeros(0), *(sensors.sense(dynamics, solution, one) for one in numbers)])


def lacks(mj: mujoco.MjModel, names: tuple[str, ...]) -> Iterator[str]:
    """What these readings need."""
    for name in names:
        if name not in READINGS and not is_sensed(name):
            yield f"the field {name}"
        yield from sensors.lacks(mj, sensors_in(mj, name))
    has_ties = (ties_bodies(mj) & mj.eq_active0.astype(bool)).any()
    has_cords = (mj.tendon_type == mujoco.mjtTendon.mjTENDON_SPATIAL).any()
    if "cfrc_ext" in names and (has_ties or has_cords):
        yield "the forces of connects, welds and spatial tendons in cfrc_ext"
