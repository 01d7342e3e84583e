"""A control step: MuJoCo's Euler or RK4 integrator, repeated for each lane's number of substeps."""

from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast import smooth
from rbench_jax.physics.fast.algebra import solve, zeros
from rbench_jax.physics.fast.constraint import make_constraints
from rbench_jax.physics.fast.graph import Scalar, Term, Vector, floor, less, where
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.solver import Problem, solve_constraints


class Carry(NamedTuple):
    state: Vector  # qpos, then qvel
    warm_start: Vector
    capped_solves: Vector


def make_problem(model: SymbolicModel, state: Vector, ctrl: Vector) -> Problem:
    qpos, qvel = np.split(state, 2)
    pose = kinematics(model, qpos)
    joint_forces = smooth.motor_forces(model, ctrl) + smooth.passive_forces(model, qpos, qvel)
    constraints = make_constraints(pose, qpos, qvel)
    return Problem(pose, smooth.body_inertias(pose), smooth.body_wrenches(pose, qvel), joint_forces, constraints)


def integrate(model: SymbolicModel, start: Carry, ctrl: Vector, substeps: Scalar) -> Carry:
    integrator = _runge_kutta if model.mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else _euler
    return integrator(model, start, ctrl, substeps)


def _euler(model: SymbolicModel, start: Carry, ctrl: Vector, substeps: Scalar) -> Carry:
    timestep = model.mj.opt.timestep

    def substep(count: Term, state: Vector, warm_start: Vector, capped: Vector) -> Carry:
        running = where(less(count, substeps), 1.0, 0.0)
        problem = make_problem(model, state, ctrl)
        solution = solve_constraints(problem, warm_start, running)
        # Joint damping is implicit: (M + hB) a' = M a.
        damping = model["dof_damping"] * timestep
        damped_inertia = problem.pose.joint_inertia(problem.inertias) + np.diag(damping)
        qacc = solution.qacc - solve(damped_inertia, damping * solution.qacc)
        qpos, qvel = np.split(state, 2)
        qvel = qvel + qacc * timestep
        state = np.concatenate([qpos + qvel * (running * timestep), qvel])
        return Carry(state, solution.residuals, capped + solution.unsettled)

    return Carry(*model.graph.loop(lambda count, *_: less(count, substeps), substep, *start))


def _runge_kutta(model: SymbolicModel, start: Carry, ctrl: Vector, substeps: Scalar) -> Carry:
    """One pass of the loop is one of RK4's four stages, so that the dynamics are compiled once."""
    stages = substeps * 4

    def stage(
        count: Term, state: Vector, warm_start: Vector, capped: Vector, base: Vector, total: Vector
    ) -> list[Vector]:
        running = where(less(count, stages), 1.0, 0.0)
        index, timestep = count - 4 * floor(count / 4), running * model.mj.opt.timestep

        def by_stage(first: float, second: float, third: float, last: float) -> Scalar:
            return where(less(index, 2), where(less(index, 1), first, second), where(less(index, 3), third, last))

        solution = solve_constraints(make_problem(model, state, ctrl), warm_start, running)
        rate = np.concatenate([np.split(state, 2)[1], solution.qacc])
        total = total + rate * (timestep * by_stage(1 / 6, 1 / 3, 1 / 3, 1 / 6))
        finishing = by_stage(0, 0, 0, 1)
        base = base + total * finishing
        state = base + rate * (timestep * by_stage(0.5, 0.5, 1, 0))
        return [state, solution.residuals, capped + solution.unsettled, base, total * (1 - finishing)]

    end = model.graph.loop(lambda count, *_: less(count, stages), stage, *start, start.state, zeros(len(start.state)))
    return Carry(*end[:3])
