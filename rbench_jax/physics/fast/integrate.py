"""MuJoCo's integrators, each as one pass over the dynamics that a control step repeats."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast import implicit
from rbench_jax.physics.fast.activation import next_activations
from rbench_jax.physics.fast.algebra import cross, zeros
from rbench_jax.physics.fast.dynamics import Dynamics, split_state
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Scalar, Vector, floor, less, vector, where


class Integrator(NamedTuple):
    """`scratch` is what it carries between the passes of one physics step."""

    passes: int
    #: From the model and the state to the first scratch.
    begin: Callable[[SymbolicModel, Vector], Vector]
    #: (dynamics, qacc, timestep, the pass's number, state, scratch) to the next state and scratch.
    advance: Callable[[Dynamics, Vector, Scalar, Scalar, Vector, Vector], tuple[Vector, Vector]]


def _advanced(model: SymbolicModel, state: Vector, change: Vector) -> Vector:
    """`change` has one entry per degree of freedom for qpos, and then those of qvel and act."""
    qpos, rest = np.split(state.copy(), [model.mj.nq])
    for joint in joints_of(model.mj):
        qpos[joint.qpos] = joint.integrate(qpos[joint.qpos], change[joint.dofs])
    return np.concatenate([qpos, rest + change[model.mj.nv :]])


def _stepped(model: SymbolicModel, state: Vector, change: Vector, timestep: Scalar) -> Vector:
    """`mj_advance`. Activations keep to their ranges, unless no time passes."""
    qpos, qvel, _ = split_state(model, _advanced(model, state, change))
    _, _, act = split_state(model, state)
    later = next_activations(model, act, change[2 * model.mj.nv :])
    act = vector(map(partial(where, less(0.0, timestep)), later, act))
    return np.concatenate([qpos, qvel, act])


def _semi_implicit(damped: Callable[[Dynamics, Vector], Vector]) -> Integrator:
    """One pass, in which `damped` corrects qacc, and positions take the new velocity."""

    def advance(
        dynamics: Dynamics,
        qacc: Vector,
        timestep: Scalar,
        _: Scalar,
        state: Vector,
        scratch: Vector,
    ) -> tuple[Vector, Vector]:
        qacc = damped(dynamics, qacc)
        rate = np.concatenate([dynamics.qvel + qacc * timestep, qacc, dynamics.actuation.act_dot])
        return _stepped(dynamics.pose.model, state, rate * timestep, timestep), scratch

    return Integrator(1, lambda *_: zeros(0), advance)


def _spins(model: SymbolicModel) -> list[slice]:
    """Where the angular velocity of each quaternion lies in qvel."""
    return [joint.rotation_dofs for joint in joints_of(model.mj) if joint.rotations == 3]


def _rates(model: SymbolicModel) -> int:
    return 2 * model.mj.nv + model.mj.na


def _runge_kutta_scratch(model: SymbolicModel, state: Vector) -> Vector:
    """The state that the step began from, the weighted sum of its stages, and each spin's turn."""
    return np.concatenate([state, zeros(_rates(model)), zeros(3 * len(_spins(model)))])


def _runge_kutta(
    dynamics: Dynamics,
    qacc: Vector,
    timestep: Scalar,
    count: Scalar,
    state: Vector,
    scratch: Vector,
) -> tuple[Vector, Vector]:
    """One of the four stages of `mj_RungeKutta`."""
    model = dynamics.pose.model
    base, total, turns = np.split(scratch, [len(state), len(state) + _rates(model)])
    stage = count - 4 * floor(count / 4)

    def by_stage(first: float, second: float, third: float, last: float) -> Scalar:
        early = where(less(stage, 1), first, second)
        late = where(less(stage, 3), third, last)
        return where(less(stage, 2), early, late)

    rate = np.concatenate([dynamics.qvel, qacc, dynamics.actuation.act_dot])
    finishing = by_stage(0, 0, 0, 1)
    for spin, turn in zip(_spins(model), turns.reshape(-1, 3), strict=True):
        # Munthe-Kaas: the rate of the rotation vector from the step's start, at this velocity.
        bent = cross(turn, rate[spin])
        series = 1 / 12 + turn @ turn * (1 / 720 + turn @ turn / 30240)
        rate[spin] += bent * 0.5 + cross(turn, bent) * series
    total = total + rate * (timestep * by_stage(1 / 6, 1 / 3, 1 / 3, 1 / 6))
    ahead = rate * (timestep * by_stage(0.5, 0.5, 1, 0))
    base = _stepped(model, base, total * finishing, timestep * finishing)
    state = _advanced(model, base, ahead)
    new_turns = (ahead[spin] for spin in _spins(model))
    return state, np.concatenate([base, total * (1 - finishing), *new_turns])


INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): _semi_implicit(implicit.with_joint_damping),
    int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST): _semi_implicit(implicit.with_all_damping),
    int(mujoco.mjtIntegrator.mjINT_RK4): Integrator(4, _runge_kutta_scratch, _runge_kutta),
}


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The model's integrator, if it is not in the table, or what it cannot integrate."""
    if mj.opt.integrator not in INTEGRATORS:
        name = mujoco.mjtIntegrator(mj.opt.integrator).name.removeprefix("mjINT_").lower()
        yield f"the {name} integrator"
    elif mj.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        yield from implicit.lacks(mj)
