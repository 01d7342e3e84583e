"""`mj_fwdActuation`: force = gain x activation + bias, passed to the joints by a transmission."""

from collections.abc import Callable, Iterator

import mujoco

from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Scalar, Vector, clip


def _on_joint(model: SymbolicModel, actuator: int) -> dict[int, Scalar]:
    dof = model.mj.jnt_dofadr[model.mj.actuator_trnid[actuator, 0]]
    return {dof: model["actuator_gear"][actuator, 0]}


#: By `actuator_trntype`: the actuator's moment arm on each degree of freedom.
TRANSMISSIONS: dict[int, Callable[[SymbolicModel, int], dict[int, Scalar]]] = {
    int(mujoco.mjtTrn.mjTRN_JOINT): _on_joint,
}
#: By `actuator_dyntype`: from the clamped command to the activation.
DYNAMICS: dict[int, Callable[[Scalar], Scalar]] = {
    int(mujoco.mjtDyn.mjDYN_NONE): lambda command: command,
}
#: By `actuator_gaintype`, of `actuator_gainprm`.
GAINS: dict[int, Callable[[Vector], Scalar]] = {
    int(mujoco.mjtGain.mjGAIN_FIXED): lambda parameters: parameters[0],
}
#: By `actuator_biastype`, of `actuator_biasprm`.
BIASES: dict[int, Callable[[Vector], Scalar]] = {
    int(mujoco.mjtBias.mjBIAS_NONE): lambda _: 0.0,
}


def actuator_forces(model: SymbolicModel, ctrl: Vector) -> Vector:
    """`qfrc_actuator`."""
    mj = model.mj
    forces = zeros(mj.nv)
    for actuator, command in enumerate(ctrl):
        if mj.actuator_ctrllimited[actuator]:
            command = clip(command, *model["actuator_ctrlrange"][actuator])
        activation = DYNAMICS[mj.actuator_dyntype[actuator]](command)
        gain = GAINS[mj.actuator_gaintype[actuator]](model["actuator_gainprm"][actuator])
        bias = BIASES[mj.actuator_biastype[actuator]](model["actuator_biasprm"][actuator])
        for dof, arm in TRANSMISSIONS[mj.actuator_trntype[actuator]](model, actuator).items():
            forces[dof] += arm * gain * activation + arm * bias
    return forces


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The fields whose types are not in the tables."""
    tables = {
        "actuator_trntype": TRANSMISSIONS.keys(),
        "actuator_dyntype": DYNAMICS.keys(),
        "actuator_gaintype": GAINS.keys(),
        "actuator_biastype": BIASES.keys(),
    }
    for field, known in tables.items():
        if not set(getattr(mj, field).tolist()) <= known:
            yield field
