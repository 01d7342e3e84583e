"""MuJoCo's Euler and RK4 integrators, each as one pass over the dynamics that a control step repeats."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast import smooth
from rbench_jax.physics.fast.algebra import Factored, cross, turned, zeros
from rbench_jax.physics.fast.conditioning import MAX_AMPLIFICATION, amplification, drifting_dofs
from rbench_jax.physics.fast.constraint import make_constraints
from rbench_jax.physics.fast.graph import Scalar, Vector, floor, less, maximum, vector, where
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import read
from rbench_jax.physics.fast.solver import Problem, Solution

Solver = Callable[[Problem, Vector, Scalar], Solution]


class Carry(NamedTuple):
    state: Vector  # qpos, then qvel
    warm_start: Vector
    doubt: Vector
    readings: Vector
    #: Within an RK4 step: the state that it began from, the weighted sum of its stages, and how far each free
    #: joint has turned in this stage. All empty for Euler.
    base: Vector
    total: Vector
    turns: Vector


def make_problem(model: SymbolicModel, state: Vector, ctrl: Vector) -> Problem:
    qpos, qvel = np.split(state, [model.mj.nq])
    pose = kinematics(model, qpos)
    joint_forces = smooth.motor_forces(model, ctrl) + smooth.passive_forces(model, qpos, qvel)
    constraints = make_constraints(pose, qpos, qvel)
    return Problem(pose, smooth.body_inertias(pose), smooth.body_wrenches(pose, qvel), joint_forces, constraints)


def passes_per_substep(mj: mujoco.MjModel) -> int:
    return 4 if mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else 1


def blank_stages(model: SymbolicModel, state: Vector) -> list[Vector]:
    """The last three parts of the first carry."""
    if passes_per_substep(model.mj) == 1:
        return [zeros(0)] * 3
    return [state, zeros(2 * model.mj.nv), zeros(3 * len(_spins(model)))]


def one_pass(
    model: SymbolicModel,
    reads: tuple[str, ...],
    ctrl: Vector,
    passes: Scalar,
    solver: Solver,
    count: Scalar,
    carry: Carry,
) -> Carry:
    """Pass number `count`. It changes nothing in a lane that has had its `passes`."""
    running, problem = where(less(count, passes), 1.0, 0.0), make_problem(model, carry.state, ctrl)
    solution, timestep = solver(problem, carry.warm_start, running), running * model.mj.opt.timestep
    readings = vector(
        where(less(count, passes), *pair) for pair in zip(read(reads, problem, solution), carry.readings, strict=True)
    )
    doubt = maximum(carry.doubt[0], running * _doubt(problem, solution))
    carry = carry._replace(warm_start=solution.warm_start, doubt=vector([doubt]), readings=readings)
    if passes_per_substep(model.mj) == 1:
        return _euler(problem, solution.qacc, timestep, carry)
    return _runge_kutta_stage(model, solution.qacc, timestep, count - 4 * floor(count / 4), carry)


def _doubt(problem: Problem, solution: Solution) -> Scalar:
    """The `Doubt` about one pass, as a number."""
    pose = problem.pose
    doubt = solution.unsettled * float(Doubt.CAPPED_SOLVE)
    for touch in problem.constraints.touches:
        doubt = where(less(0.0, touch.ambiguous), float(Doubt.AMBIGUOUS_CONTACT), doubt)
    if drifting := drifting_dofs(pose.model):
        too_far = less(MAX_AMPLIFICATION[pose.model.graph.dtype], amplification(pose, drifting))
        doubt = where(too_far, float(Doubt.ILL_CONDITIONED), doubt)
    return doubt


def _spins(model: SymbolicModel) -> list[slice]:
    """Where each free joint's angular velocity lies in qvel."""
    return [slice(joint.dof + 3, joint.dof + 6) for joint in model.all_joints if joint.kind == "free"]


def _advanced(model: SymbolicModel, state: Vector, change: Vector) -> Vector:
    """`change` has one entry per degree of freedom for the positions, and then for the velocities."""
    qpos, qvel = np.split(state.copy(), [model.mj.nq])
    for _, kind, address, dof in model.all_joints:
        size = 3 if kind == "free" else 1
        qpos[address : address + size] += change[dof : dof + size]
        if kind == "free":
            qpos[address + 3 : address + 7] = turned(qpos[address + 3 : address + 7], change[dof + 3 : dof + 6])
    return np.concatenate([qpos, qvel + change[model.mj.nv :]])


def _euler(problem: Problem, qacc: Vector, timestep: Scalar, carry: Carry) -> Carry:
    """Joint damping is implicit: (M + hB) a' = M a."""
    model = problem.pose.model
    damping = model["dof_damping"] * model.mj.opt.timestep
    qacc = qacc - Factored(problem.pose.joint_inertia(problem.inertias) + np.diag(damping)).solve(damping * qacc)
    rate = np.concatenate([carry.state[model.mj.nq :] + qacc * timestep, qacc])
    return carry._replace(state=_advanced(model, carry.state, rate * timestep))


def _runge_kutta_stage(model: SymbolicModel, qacc: Vector, timestep: Scalar, index: Scalar, carry: Carry) -> Carry:
    def by_stage(first: float, second: float, third: float, last: float) -> Scalar:
        return where(less(index, 2), where(less(index, 1), first, second), where(less(index, 3), third, last))

    rate, finishing = np.concatenate([carry.state[model.mj.nq :], qacc]), by_stage(0, 0, 0, 1)
    for spin, turn in zip(_spins(model), carry.turns.reshape(-1, 3), strict=True):
        # Munthe-Kaas: the rate of the rotation vector from the step's start, for this angular velocity.
        bent = cross(turn, rate[spin])
        rate[spin] += bent * 0.5 + cross(turn, bent) * (1 / 12 + turn @ turn * (1 / 720 + turn @ turn / 30240))
    total, ahead = (
        carry.total + rate * (timestep * by_stage(1 / 6, 1 / 3, 1 / 3, 1 / 6)),
        rate * (timestep * by_stage(0.5, 0.5, 1, 0)),
    )
    base, turns = (
        _advanced(model, carry.base, total * finishing),
        np.concatenate([zeros(0), *(ahead[spin] for spin in _spins(model))]),
    )
    return carry._replace(state=_advanced(model, base, ahead), base=base, total=total * (1 - finishing), turns=turns)
