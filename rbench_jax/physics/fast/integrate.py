"""MuJoCo's integrators, each as one pass over the dynamics that a control step repeats."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import Factored, cross, zeros
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.solver import Problem
from rbench_jax.symbolic import Scalar, Vector, floor, less, where


class Integrator(NamedTuple):
    """`scratch` is what it carries between the passes of one physics step."""

    passes: int
    #: From the model and the state to the first scratch.
    begin: Callable[[SymbolicModel, Vector], Vector]
    #: (problem, qacc, timestep, the pass's number, state, scratch) to the next state and scratch.
    advance: Callable[[Problem, Vector, Scalar, Scalar, Vector, Vector], tuple[Vector, Vector]]


def _advanced(model: SymbolicModel, state: Vector, change: Vector) -> Vector:
    """`change` has one entry per degree of freedom for the positions, then for the velocities."""
    qpos, qvel = np.split(state.copy(), [model.mj.nq])
    for joint in joints_of(model.mj):
        qpos[joint.qpos] = joint.integrate(qpos[joint.qpos], change[joint.dofs])
    return np.concatenate([qpos, qvel + change[model.mj.nv :]])


def _euler(
    problem: Problem, qacc: Vector, timestep: Scalar, _: Scalar, state: Vector, scratch: Vector
) -> tuple[Vector, Vector]:
    """`mj_Euler`. Damping is implicit, (M + hB) a' = M a, and positions take the new velocity."""
    model = problem.pose.model
    damping = model["dof_damping"] * model.mj.opt.timestep
    damped = Factored(problem.pose.joint_inertia(problem.inertias) + np.diag(damping))
    qacc = qacc - damped.solve(damping * qacc)
    rate = np.concatenate([state[model.mj.nq :] + qacc * timestep, qacc])
    return _advanced(model, state, rate * timestep), scratch


def _spins(model: SymbolicModel) -> list[slice]:
    """Where the angular velocity of each quaternion lies in qvel."""
    return [joint.rotation_dofs for joint in joints_of(model.mj) if joint.rotations == 3]


def _runge_kutta_scratch(model: SymbolicModel, state: Vector) -> Vector:
    """The state that the step began from, the weighted sum of its stages, and each spin's turn."""
    return np.concatenate([state, zeros(2 * model.mj.nv), zeros(3 * len(_spins(model)))])


def _runge_kutta(
    problem: Problem, qacc: Vector, timestep: Scalar, count: Scalar, state: Vector, scratch: Vector
) -> tuple[Vector, Vector]:
    """One of the four stages of `mj_RungeKutta`."""
    model = problem.pose.model
    base, total, turns = np.split(scratch, [len(state), len(state) + 2 * model.mj.nv])
    stage = count - 4 * floor(count / 4)

    def by_stage(first: float, second: float, third: float, last: float) -> Scalar:
        early = where(less(stage, 1), first, second)
        late = where(less(stage, 3), third, last)
        return where(less(stage, 2), early, late)

    rate = np.concatenate([state[model.mj.nq :], qacc])
    finishing = by_stage(0, 0, 0, 1)
    for spin, turn in zip(_spins(model), turns.reshape(-1, 3), strict=True):
        # Munthe-Kaas: the rate of the rotation vector from the step's start, at this velocity.
        bent = cross(turn, rate[spin])
        series = 1 / 12 + turn @ turn * (1 / 720 + turn @ turn / 30240)
        rate[spin] += bent * 0.5 + cross(turn, bent) * series
    total = total + rate * (timestep * by_stage(1 / 6, 1 / 3, 1 / 3, 1 / 6))
    ahead = rate * (timestep * by_stage(0.5, 0.5, 1, 0))
    base = _advanced(model, base, total * finishing)
    state = _advanced(model, base, ahead)
    new_turns = (ahead[spin] for spin in _spins(model))
    return state, np.concatenate([base, total * (1 - finishing), *new_turns])


INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): Integrator(1, lambda *_: zeros(0), _euler),
    int(mujoco.mjtIntegrator.mjINT_RK4): Integrator(4, _runge_kutta_scratch, _runge_kutta),
}


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The model's integrator, if it is not in the table."""
    if mj.opt.integrator not in INTEGRATORS:
        name = mujoco.mjtIntegrator(mj.opt.integrator).name.removeprefix("mjINT_").lower()
        yield f"the {name} integrator"
