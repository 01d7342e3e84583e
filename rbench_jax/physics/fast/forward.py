"""`mj_forward` and one stage of the integrator: the pass that a control step repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast import smooth
from rbench_jax.physics.fast.actuators import actuator_forces
from rbench_jax.physics.fast.conditioning import MAX_AMPLIFICATION, amplification, drifting_dofs
from rbench_jax.physics.fast.constraint import make_constraints
from rbench_jax.physics.fast.integrate import INTEGRATORS
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import read
from rbench_jax.physics.fast.solver import Problem, Solution
from rbench_jax.symbolic import Scalar, Vector, absolute, less, maximum, skippable, vector, where

Solver = Callable[[Problem, Vector, Scalar], Solution]


class Carry(NamedTuple):
    """What one pass hands to the next."""

    state: Vector  # qpos, then qvel
    warm_start: Vector
    doubt: Vector  # of one entry
    readings: Vector
    scratch: Vector  # the integrator's


def make_problem(model: SymbolicModel, state: Vector, ctrl: Vector) -> Problem:
    """All of `mj_forward` that comes before the constraint solver."""
    qpos, qvel = np.split(state, [model.mj.nq])
    pose = kinematics(model, qpos)
    joint_forces = actuator_forces(model, ctrl) + smooth.passive_forces(model, qpos, qvel)
    constraints = make_constraints(pose, qpos, qvel)
    inertias = smooth.body_inertias(pose)
    return Problem(pose, inertias, smooth.body_wrenches(pose, qvel), joint_forces, constraints)


@dataclass(frozen=True)
class ControlStep:
    """What stays fixed while a control step takes its `passes`, which may differ between lanes."""

    model: SymbolicModel
    reads: tuple[str, ...]
    ctrl: Vector
    passes: Scalar

    def one_pass(self, solver: Solver, count: Scalar, *parts: Vector) -> Carry:
        """Pass number `count`, on the parts of a carry. A lane that is done holds still."""
        carry = Carry(*parts)
        running = where(less(count, self.passes), 1.0, 0.0)
        problem = make_problem(self.model, carry.state, self.ctrl)
        solution = solver(problem, carry.warm_start, running)
        timestep = running * self.model.mj.opt.timestep
        # Only the last pass's readings outlive the step.
        is_last = less(absolute(self.passes - 1 - count), 0.5)
        fresh = skippable(is_last, read(self.reads, problem, solution))
        readings = vector(map(partial(where, is_last), fresh, carry.readings))
        doubt = maximum(carry.doubt[0], running * _doubt(problem, solution))
        state, scratch = INTEGRATORS[self.model.mj.opt.integrator].advance(
            problem, solution.qacc, timestep, count, carry.state, carry.scratch
        )
        return Carry(state, solution.warm_start, vector([doubt]), readings, scratch)


def _doubt(problem: Problem, solution: Solution) -> Scalar:
    """The `Doubt` about one pass, as a number."""
    pose = problem.pose
    doubt = solution.unsettled * float(Doubt.CAPPED_SOLVE)
    for pair in problem.constraints.pairs:
        doubt = where(less(0.0, pair.ambiguous), float(Doubt.AMBIGUOUS_CONTACT), doubt)
    if drifting := drifting_dofs(pose.model):
        too_far = less(MAX_AMPLIFICATION[pose.model.graph.dtype], amplification(pose, drifting))
        doubt = where(too_far, float(Doubt.ILL_CONDITIONED), doubt)
    return doubt
