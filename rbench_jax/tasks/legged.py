"""A legged robot's joints in its policy's order, with their home angles and their servos."""

from typing import Annotated

import mujoco
import numpy as np
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.schema import Number, Text
from rbench_jax.shifts import actuators
from rbench_jax.shifts.selection import names_of, number_of, robot_root


def _with_one_message(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("should be a number, a list of numbers, or numbers by joint") from None


#: One number for all joints, a list in the order of the action, or a mapping by name.
Values = Number | tuple[Number, ...] | dict[Text, Number]
PerJoint = Annotated[Values, WrapValidator(_with_one_message)]

_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
_SINGLE = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


class Legs:
    """Without `order`, actions follow the model's actuators, and observations its joints."""

    def __init__(self, model: mujoco.MjModel, order: tuple[str, ...] | None) -> None:
        self.model = model
        self._root = robot_root(model)
        is_single = np.isin(model.jnt_type, _SINGLE)
        self.joint_of_actuator = model.actuator_trnid[:, 0]
        on_joints = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT).all()
        takes_one = (model.actuator_ctrlnum == 1).all()
        if not (on_joints and takes_one and is_single[self.joint_of_actuator].all()):
            raise InputError(
                "each actuator must drive one hinge or slide joint with one control. "
                "For another robot, write a CustomTask"
            )
        self._base = model.body_jntadr[self._root]
        if self._base < 0 or model.jnt_type[self._base] != _FREE:
            raise InputError(
                f"the robot's root, {model.body(self._root).name!r}, is not free to move. "
                "Give it a <freejoint/>"
            )
        if order is None:
            on_robot = model.body_rootid[model.jnt_bodyid] == self._root
            self.observed = np.flatnonzero(is_single & on_robot)
            #: The actuator of each entry of the action.
            self.driven = np.arange(model.nu)
        else:
            with located("joints"):
                self.driven = self._in_order(order)
            self.observed = self.joint_of_actuator[self.driven]
        #: -1 for an actuator that the policy does not drive.
        self.action_of_actuator = np.full(model.nu, -1)
        self.action_of_actuator[self.driven] = np.arange(len(self.driven))

    def _actuator(self, name: str) -> int:
        """By the name of its joint, or else by its own."""
        of_joints = [self.model.joint(joint).name for joint in self.joint_of_actuator]
        of_actuators = names_of(self.model, "actuator")
        for names in (of_joints, of_actuators):
            if names.count(name) == 1:
                return names.index(name)
        if name in of_joints:
            raise InputError(f"several actuators drive {name!r}. Name one of them")
        raise InputError(unknown("actuated joint", name, filter(None, of_joints + of_actuators)))

    def _in_order(self, order: tuple[str, ...]) -> np.ndarray:
        driven = list(map(self._actuator, order))
        for name, actuator in zip(order, driven, strict=True):
            if driven.count(actuator) > 1:
                raise InputError(f"{name!r} is listed twice")
        return np.array(driven)

    @property
    def action_names(self) -> tuple[str, ...]:
        """The name of each action's actuator."""
        names = names_of(self.model, "actuator")
        return tuple(names[actuator] for actuator in self.driven)

    @property
    def travelling(self) -> tuple[int, ...]:
        """The root's x and y in qpos, if the robot is alone on level ground."""
        model = self.model
        scenery = model.body_rootid[model.geom_bodyid] != self._root
        is_floor = (
            (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
            & (model.geom_bodyid == 0)
            & ~model.geom_quat[:, 1:3].any(axis=1)
        )
        is_alone = (model.body_rootid[1:] == self._root).all() and is_floor[scenery].all()
        # Either may tie the robot to a place in the world.
        if not is_alone or model.neq or model.ntendon:
            return ()
        x = int(model.jnt_qposadr[self._base])
        return x, x + 1

    def _by_actuator(self, key: str, given: Values) -> np.ndarray:
        """NaN for an actuator that `given` says nothing of."""
        values = np.full(self.model.nu, np.nan)
        if isinstance(given, dict):
            with located(key):
                values[list(map(self._actuator, given))] = list(given.values())
        elif not isinstance(given, tuple):
            values[:] = given
        elif len(given) == len(self.driven):
            values[self.driven] = given
        else:
            raise InputError(
                f"{key!r} has {len(given)} values, but the policy drives {len(self.driven)} joints"
            )
        return values

    def _require(self, key: str, values: np.ndarray, needed: np.ndarray, why: str = "") -> None:
        missing = needed[np.isnan(values[needed])]
        if missing.size:
            joint = self.model.joint(self.joint_of_actuator[missing[0]])
            raise InputError(f"{key!r} has no value for the joint {joint.name or joint.id!r}{why}")

    def per_joint(self, key: str, given: Values) -> np.ndarray:
        """A value for each entry of the action."""
        values = self._by_actuator(key, given)
        self._require(key, values, self.driven)
        return values[self.driven]

    def pose(self, keyframe: str | None, home: Values | None, height: float | None) -> np.ndarray:
        """The qpos that an episode starts from, which holds the joints' home."""
        model = self.model
        if keyframe is None and home is None:
            known = ", ".join(filter(None, names_of(model, "key"))) or "none"
            raise InputError(f"give 'keyframe' (the model has: {known}), or the angles in 'home'")
        qpos = model.qpos0.copy()
        if keyframe is not None:
            qpos[:] = model.key_qpos[number_of(model, "key", keyframe)]
        if home is not None:
            angles = self._by_actuator("home", home)
            is_given = ~np.isnan(angles)
            qpos[model.jnt_qposadr[self.joint_of_actuator[is_given]]] = angles[is_given]
        if height is not None:
            qpos[model.jnt_qposadr[self._base] + 2] = height
        return qpos

    def set_gains(self, kp: Values | None, kd: Values | None) -> None:
        """Turn plain motors into servos with these gains, and give them to any other servos."""
        model = self.model
        stiffness = self._by_actuator("kp", {} if kp is None else kp)
        damping = self._by_actuator("kd", {} if kd is None else kd)
        if (stiffness < 0).any() or (damping < 0).any():
            raise InputError("'kp' and 'kd' cannot be negative")
        motors = np.flatnonzero(actuators.plain_motors(model))
        why = ", whose plain motor cannot hold an angle. Give the policy's 'kp' and 'kd'"
        self._require("kp", stiffness, motors, why)
        self._require("kd", damping, motors, why)
        takes_gains = actuators.plain_motors(model) | actuators.position_servos(model)
        if not np.isnan(np.stack([stiffness, damping]))[:, ~takes_gains].all():
            raise InputError("'kp' and 'kd' are for plain motors and position servos only")
        if motors.size:
            _integrate_servos_explicitly(model)
        for motor in motors.tolist():
            _make_servo(model, motor)
        has_kp = ~np.isnan(stiffness)
        has_kd = ~np.isnan(damping)
        # A gear scales both the angle that a servo sees and the torque that it gives.
        leverage = model.actuator_gear[:, 0] ** 2
        model.actuator_gainprm[has_kp, 0] = stiffness[has_kp] / leverage[has_kp]
        model.actuator_biasprm[has_kp, 1] = -model.actuator_gainprm[has_kp, 0]
        model.actuator_biasprm[has_kd, 2] = -damping[has_kd] / leverage[has_kd]


def _make_servo(model: mujoco.MjModel, motor: int) -> None:
    """Its control becomes an angle, and the torques that it could give become its force range."""
    forces = np.array([-np.inf, np.inf])
    if model.actuator_ctrllimited[motor]:
        forces = model.actuator_ctrlrange[motor] * model.actuator_gainprm[motor, 0]
    if model.actuator_forcelimited[motor]:
        forces = np.clip(forces, *model.actuator_forcerange[motor])
    if np.isfinite(forces).all():
        model.actuator_forcelimited[motor] = True
        model.actuator_forcerange[motor] = np.sort(forces * model.actuator_gear[motor, 0])
    model.actuator_ctrllimited[motor] = False
    model.actuator_gear[motor, 0] = 1
    model.actuator_biastype[motor] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_biasprm[motor] = 0


def _integrate_servos_explicitly(model: mujoco.MjModel) -> None:
    """A controller holds its torque through a physics step, as only Euler does for a servo.

    Where joint damping is all that `implicitfast` treats implicitly, it is the same as Euler.
    """
    options = model.opt
    if options.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        return
    has_other_damping = (
        options.density
        or options.viscosity
        or model.tendon_damping.any()
        or model.actuator_biasprm[:, 2].any()
    )
    if options.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST or has_other_damping:
        raise InputError(
            "'kp' and 'kd' act once in each physics step, which this model's integrator cannot "
            'do. Set <option integrator="Euler"/>'
        )
    options.integrator = mujoco.mjtIntegrator.mjINT_EULER
    options.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
