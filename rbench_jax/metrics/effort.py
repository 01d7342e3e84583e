"""The force that a joint's actuators give it, as `qfrc_actuator` has it at the end of a step."""

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.metrics.step import Step


def has_efforts(model: mujoco.MjModel) -> bool:
    """Whether every actuator is a motor or a servo on a joint, with no state of its own."""
    flags = mujoco.mjtDisableBit
    switched_off = int(flags.mjDSBL_ACTUATION) | int(flags.mjDSBL_CLAMPCTRL)
    return not (
        any(getattr(model, f"actuator_{field}").any() for field in ("dyntype", "trntype", "delay"))
        or (model.actuator_gaintype > int(mujoco.mjtGain.mjGAIN_AFFINE)).any()
        or (model.actuator_biastype > int(mujoco.mjtBias.mjBIAS_AFFINE)).any()
        or model.jnt_actgravcomp.any()
        or model.opt.disableactuator
        or model.opt.disableflags & switched_off
    )


def _field(step: Step, name: str) -> Array:
    """As this episode's shifts have left it."""
    return step.params.get(name, getattr(step.model, name))


def _actuator_torque(step: Step, actuator: int, joint: int) -> Array:
    model = step.model
    gear = _field(step, "actuator_gear")[actuator, 0]

    def affine(parameters: Array) -> Array:
        length = gear * step.qpos[model.jnt_qposadr[joint]]
        velocity = gear * step.qvel[model.jnt_dofadr[joint]]
        return parameters[0] + parameters[1] * length + parameters[2] * velocity

    ctrl = step.ctrl[actuator]
    if model.actuator_ctrllimited[actuator]:
        ctrl = jnp.clip(ctrl, *model.actuator_ctrlrange[actuator])
    gains = _field(step, "actuator_gainprm")[actuator]
    force = ctrl * (affine(gains) if model.actuator_gaintype[actuator] else gains[0])
    if model.actuator_biastype[actuator]:
        force += affine(_field(step, "actuator_biasprm")[actuator])
    if model.actuator_forcelimited[actuator]:
        force = jnp.clip(force, *_field(step, "actuator_forcerange")[actuator])
    return gear * force


def effort(step: Step, joint: int) -> Array:
    """Of a hinge or a slide, in a model that `has_efforts`."""
    drivers = np.flatnonzero(step.model.actuator_trnid[:, 0] == joint).tolist()
    total = jnp.asarray(sum(_actuator_torque(step, actuator, joint) for actuator in drivers))
    if step.model.jnt_actfrclimited[joint]:
        return jnp.clip(total, *_field(step, "jnt_actfrcrange")[joint])
    return total
