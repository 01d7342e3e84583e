"""Actuators' internal state, `act`: how it follows the command."""

import math
from collections.abc import Callable

import mujoco

from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Scalar, Vector, clip, vector


def _time_constant(mj: mujoco.MjModel, actuator: int) -> float:
    return max(float(mj.actuator_dynprm[actuator, 0]), mujoco.mjMINVAL)


def _filter(command: Scalar, activation: Scalar, time_constant: float) -> Scalar:
    return (command - activation) / time_constant


#: By `actuator_dyntype`: `act_dot` from the command, the activation and the time constant.
DYNAMICS: dict[int, Callable[[Scalar, Scalar, float], Scalar]] = {
    int(mujoco.mjtDyn.mjDYN_NONE): lambda *_: 0.0,
    int(mujoco.mjtDyn.mjDYN_INTEGRATOR): lambda command, *_: command,
    int(mujoco.mjtDyn.mjDYN_FILTER): _filter,
    int(mujoco.mjtDyn.mjDYN_FILTEREXACT): _filter,
}


def activation_rate(
    mj: mujoco.MjModel, actuator: int, command: Scalar, activation: Scalar
) -> Scalar:
    """The actuator's entry of `act_dot`."""
    dynamics = DYNAMICS[mj.actuator_dyntype[actuator]]
    return dynamics(command, activation, _time_constant(mj, actuator))


def next_activation(
    model: SymbolicModel, actuator: int, activation: Scalar, change: Scalar
) -> Scalar:
    """`mj_nextActivation`, where `change` is the timestep times `act_dot`."""
    mj = model.mj
    if mj.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_FILTEREXACT:
        decay = mj.opt.timestep / _time_constant(mj, actuator)
        change = change * (-math.expm1(-decay) / decay)
    if mj.actuator_actlimited[actuator]:
        return clip(activation + change, *model["actuator_actrange"][actuator])
    return activation + change


def next_activations(model: SymbolicModel, act: Vector, change: Vector) -> Vector:
    """All of `act`, one physics step later."""
    if not is_enabled(model.mj, "actuation"):
        return act
    return vector(
        next_activation(model, actuator, act[address], change[address])
        for actuator, address in enumerate(model.mj.actuator_actadr)
        if address >= 0
    )
