"""`mj_forward` and one stage of the integrator: the pass that a control step repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast.conditioning import MAX_AMPLIFICATION, amplification, drifting_dofs
from rbench_jax.physics.fast.dynamics import Dynamics, make_dynamics
from rbench_jax.physics.fast.integrate import INTEGRATORS
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import read
from rbench_jax.physics.fast.solver import Problem, Solution
from rbench_jax.physics.named_readings import is_sensed
from rbench_jax.symbolic import Scalar, Vector, absolute, less, maximum, skippable, vector, where

Solver = Callable[[Problem, Vector, Scalar], Solution]


class Carry(NamedTuple):
    """What one pass hands to the next."""

    state: Vector  # qpos, qvel and act
    warm_start: Vector
    doubt: Vector  # of one entry
    readings: Vector
    scratch: Vector  # the integrator's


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
        dynamics = make_dynamics(self.model, carry.state, self.ctrl)
        problem = dynamics.problem
        solution = solver(problem, carry.warm_start, running)
        timestep = running * self.model.mj.opt.timestep
        readings = self._readings(dynamics, solution, count, carry.readings)
        doubt = maximum(carry.doubt[0], running * _doubt(problem, solution))
        state, scratch = INTEGRATORS[self.model.mj.opt.integrator].advance(
            dynamics, solution.qacc, timestep, count, carry.state, carry.scratch
        )
        return Carry(state, solution.warm_start, vector([doubt]), readings, scratch)

    def _readings(
        self, dynamics: Dynamics, solution: Solution, count: Scalar, old: Vector
    ) -> Vector:
        """As `mj_step` leaves them: from the last pass, but sensors from the last step's first."""
        stages = INTEGRATORS[self.model.mj.opt.integrator].passes
        fresh = [read(name, dynamics, solution) for name in self.reads]
        lags = [stages if is_sensed(name) else 1 for name in self.reads]
        readings = old.copy()
        for lag in sorted(set(lags)):
            is_due = less(absolute(self.passes - lag - count), 0.5)
            entries = np.repeat(lags, list(map(len, fresh))) == lag
            taken = skippable(is_due, np.concatenate(fresh)[entries])
            readings[entries] = vector(map(partial(where, is_due), taken, old[entries]))
        return readings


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
