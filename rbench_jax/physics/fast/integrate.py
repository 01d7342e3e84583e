"""MuJoCo's Euler and RK4 integrators, each as one pass over the dynamics that a control step repeats."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast import smooth
from rbench_jax.physics.fast.algebra import solve
from rbench_jax.physics.fast.constraint import make_constraints
from rbench_jax.physics.fast.graph import Scalar, Vector, floor, less, where
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.solver import Problem, Solution

Solver = Callable[[Problem, Vector, Scalar], Solution]


class Carry(NamedTuple):
    state: Vector  # qpos, then qvel
    warm_start: Vector
    capped_solves: Vector
    #: Within an RK4 step, the state that it began from and the weighted sum of its stages. Empty for Euler.
    base: Vector
    total: Vector


def make_problem(model: SymbolicModel, state: Vector, ctrl: Vector) -> Problem:
    qpos, qvel = np.split(state, 2)
    pose = kinematics(model, qpos)
    joint_forces = smooth.motor_forces(model, ctrl) + smooth.passive_forces(model, qpos, qvel)
    constraints = make_constraints(pose, qpos, qvel)
    return Problem(pose, smooth.body_inertias(pose), smooth.body_wrenches(pose, qvel), joint_forces, constraints)


def passes_per_substep(mj: mujoco.MjModel) -> int:
    return 4 if mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else 1


def one_pass(model: SymbolicModel, ctrl: Vector, passes: Scalar, solver: Solver, count: Scalar, carry: Carry) -> Carry:
    """Pass number `count`. It changes nothing in a lane that has had its `passes`."""
    running, problem = where(less(count, passes), 1.0, 0.0), make_problem(model, carry.state, ctrl)
    solution, timestep = solver(problem, carry.warm_start, running), running * model.mj.opt.timestep
    carry = carry._replace(warm_start=solution.residuals, capped_solves=carry.capped_solves + solution.unsettled)
    if passes_per_substep(model.mj) == 1:
        return _euler(problem, solution.qacc, timestep, carry)
    return _runge_kutta_stage(solution.qacc, timestep, count - 4 * floor(count / 4), carry)


def _euler(problem: Problem, qacc: Vector, timestep: Scalar, carry: Carry) -> Carry:
    """Joint damping is implicit: (M + hB) a' = M a."""
    model, (qpos, qvel) = problem.pose.model, np.split(carry.state, 2)
    damping = model["dof_damping"] * model.mj.opt.timestep
    qacc = qacc - solve(problem.pose.joint_inertia(problem.inertias) + np.diag(damping), damping * qacc)
    qvel = qvel + qacc * timestep
    return carry._replace(state=np.concatenate([qpos + qvel * timestep, qvel]))


def _runge_kutta_stage(qacc: Vector, timestep: Scalar, index: Scalar, carry: Carry) -> Carry:
    def by_stage(first: float, second: float, third: float, last: float) -> Scalar:
        return where(less(index, 2), where(less(index, 1), first, second), where(less(index, 3), third, last))

    rate, finishing = np.concatenate([np.split(carry.state, 2)[1], qacc]), by_stage(0, 0, 0, 1)
    total = carry.total + rate * (timestep * by_stage(1 / 6, 1 / 3, 1 / 3, 1 / 6))
    base = carry.base + total * finishing
    return carry._replace(
        state=base + rate * (timestep * by_stage(0.5, 0.5, 1, 0)), base=base, total=total * (1 - finishing)
    )
