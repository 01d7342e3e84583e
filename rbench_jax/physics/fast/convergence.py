"""Whether C solves a model's constraints to convergence, as the fast engine always does."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rbench_jax.physics.warnings import quiet_mujoco

# A model that stops its solver sooner wants an approximate answer.
_CONVERGED_ITERATIONS = 20
_CONVERGED_TOLERANCE = 1e-8
_CONVERGED_LINE_TOLERANCE = 0.01

_TRIAL_STEPS = 500
_STEPS_PER_COMMAND = 5
# Gymnasium's humanoids reach the cap in about 2% of steps, and their velocities are right to 1e-5.
# Models that reach it in a quarter of their steps can be wrong by 0.1.
_MOST_CAPPED_SHARE = 0.1


def _pgs_converges(mj: mujoco.MjModel) -> bool:
    """No count of iterations is enough for every model, so try this one under random commands."""
    data = mujoco.MjData(mj)
    random = np.random.default_rng(0)
    low, high = np.where(mj.actuator_ctrllimited, mj.actuator_ctrlrange.T, [[-1.0], [1.0]])
    iterations = []
    with quiet_mujoco():
        for _ in range(_TRIAL_STEPS // _STEPS_PER_COMMAND):
            data.ctrl = random.uniform(low, high)
            mujoco.mj_step(mj, data, _STEPS_PER_COMMAND)
            if data.nefc:
                iterations.append(data.solver_niter.max())
    capped = sum(count >= mj.opt.iterations for count in iterations)
    return bool(capped <= _MOST_CAPPED_SHARE * len(iterations))


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """A solver whose answer is not the exact one, and how to ask for that."""
    options = mj.opt
    if (
        min(options.iterations, options.ls_iterations) < _CONVERGED_ITERATIONS
        or options.tolerance > _CONVERGED_TOLERANCE
        or options.ls_tolerance > _CONVERGED_LINE_TOLERANCE
    ):
        yield (
            "a solver cut short (for the converged solve, remove iterations, ls_iterations, "
            "tolerance and ls_tolerance from <option>)"
        )
    remedy = '(for the converged solve, set solver="Newton" in <option>)'
    if options.solver == mujoco.mjtSolver.mjSOL_CG:
        yield f"the CG solver {remedy}"
    if options.solver == mujoco.mjtSolver.mjSOL_PGS and not _pgs_converges(mj):
        yield f"a PGS solver that runs out of iterations {remedy}"
