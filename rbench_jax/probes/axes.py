"""The shifts that `margin` knows by name, each as values that lead away from nominal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.shifts import actuators, parameters
from rbench_jax.shifts.selection import ROOT, robot_root
from rbench_jax.tasks.task import Task

RUNGS = 40
_LONGEST_DELAY = 20  # control steps
_PUSH_INTERVAL = 200  # control steps
_EARTH_GRAVITY = 9.81
_DISTURBANCES = ("pushes", "observation_noise", "action_noise", "observation_delay", "action_delay")


class Ray(NamedTuple):
    """One axis in one direction."""

    axis: str
    direction: str
    #: What the values are values of, and the word that is shown with them.
    param: str
    unit: str
    #: The value at which the shifts do nothing, if there is one.
    neutral: float | None
    #: Outwards from `neutral`, which is not among them.
    values: list[float]
    shifts_at: Callable[[float], Shifts]

    @property
    def name(self) -> str:
        """As a condition's."""
        return f"{self.axis}_{self.direction}"


class Axis(NamedTuple):
    """A shift with one parameter, `key`, that moves from its neutral value towards each end."""

    target: str
    mode: str
    key: str
    params: dict[str, object]
    neutral: float
    ends: dict[str, float]  # by direction
    rungs: int = RUNGS
    #: Where the key does not tell it.
    unit: str | None = None

    def shifts_at(self, value: float) -> Shifts:
        """The condition at one value."""
        params = self.params | {self.key: value}
        if self.mode == "translate":
            params[self.key] = [value, 0.0, 0.0]
        if self.mode == "interp":
            params["low"] = value
        return [WrittenShift(target=self.target, mode=self.mode, params=params)]


def _scaled(param: str, low: float = 0.2, high: float = 1.8, **params: str) -> Axis:
    ends = {"down": low, "up": high}
    return Axis(
        "dynamics", "scale", key="factor", params={"param": param, **params}, neutral=1.0, ends=ends
    )


def _from_zero(target: str, mode: str, key: str, end: float, rungs: int = RUNGS) -> Axis:
    return Axis(target, mode, key, params={}, neutral=0.0, ends={"up": end}, rungs=rungs)


def is_planar(task: Task) -> bool:
    """Whether the robot travels along x alone."""
    model = task.model
    joints = model.jnt_bodyid == robot_root(model)
    moves = model.jnt_axis[joints & (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE)]
    return bool(moves[:, 0].any() and not moves[:, 1].any())


def _pushes(task: Task, time_limit: int) -> Axis:
    """On the root body, up to about twice the robot's weight."""
    model = task.model
    mass = model.body_mass[model.body_rootid == robot_root(model)].sum()
    strongest = float(f"{2 * _EARTH_GRAVITY * mass:.1g}")
    direction = "random_x" if is_planar(task) else "random_xy"
    params = {
        "body": ROOT,
        "direction": direction,
        "interval": min(_PUSH_INTERVAL, time_limit),
    }
    return Axis("dynamics", "push", "force", params, 0.0, {"up": strongest}, unit="newtons")


def _observation_delay(task: Task) -> Axis:
    """A task that states no step length is told it, so that the delay is in seconds."""
    params: dict[str, object] = {"control_dt": task.spec.dt}
    longest, unit = (0.05, "seconds") if task.spec.has_clock else (_LONGEST_DELAY, "steps")
    return Axis("latency", "interp", "high", params, 0.0, {"up": longest}, unit=unit)


def axes_of(task: Task, time_limit: int) -> dict[str, Axis]:
    """All that have a name, whether or not the task can take them."""
    friction = "friction" if parameters.is_world(task.model) else "geom_friction"
    return {
        "gravity": _scaled("gravity"),
        "morphology": _scaled("body_pos_xyz", index="all"),
        "gear": _scaled("actuator_gear", index="all"),
        "density": _scaled("body_density", index="all"),
        "friction": _scaled(friction, 0.02, 3.0, index="all"),
        "pushes": _pushes(task, time_limit),
        "observation_noise": _from_zero("observation", "gauss", "sigma", 0.2),
        "action_noise": _from_zero("action", "gauss", "sigma", 1.0),
        "observation_delay": _observation_delay(task),
        "action_delay": _from_zero("latency", "fixed", "steps", _LONGEST_DELAY, _LONGEST_DELAY),
        "motor_strength": _scaled("motor_strength", index="all"),
        "actuator_kp": _scaled("actuator_kp", index="all"),
        "actuator_kd": _scaled("actuator_kd", 0.02, 3.0, index="all"),
        "force_limit": _scaled("force_limit", index="all")._replace(ends={"down": 0.02}),
        "dof_armature": _scaled("dof_armature", 0.2, 9.0, index="all"),
        "contact_friction": _scaled("contact_friction", 0.02, 3.0),
        "body_com": Axis(
            "dynamics",
            "translate",
            key="offset",
            params={"param": "body_com", "index": ROOT},
            neutral=0.0,
            ends={"back": -0.3, "forward": 0.3},
        ),
    }


def default_axes(model: mujoco.MjModel) -> list[str]:
    """For a model with servos, what its hardware varies. For any other, the benchmark's axes."""
    if not actuators.servos(model).any():
        friction = "contact_friction" if model.npair else "friction"
        return ["gravity", "morphology", "gear", "density", friction, *_DISTURBANCES]
    present = parameters.hardware_of(model)
    return ["gravity", "density", "body_com", "contact_friction", *present, *_DISTURBANCES]


def rays_of(name: str, axis: Axis) -> list[Ray]:
    """One for each of the axis's directions."""
    rays = []
    for direction, end in axis.ends.items():
        values = np.linspace(axis.neutral, end, axis.rungs + 1)[1:].round(6).tolist()
        unit = axis.unit or axis.key
        rays.append(Ray(name, direction, axis.key, unit, axis.neutral, values, axis.shifts_at))
    return rays


def named_rays(context: ProbeContext, names: Sequence[str] | None) -> list[Ray]:
    """Of these axes, or else of the default ones that the task can take."""
    axes = axes_of(context.task, context.nominal.time_limit)
    rays = []
    for name in dict.fromkeys(names or default_axes(context.task.model)):
        if name not in axes:
            raise InputError(unknown("axis", name, axes))
        for ray in rays_of(name, axes[name]):
            try:
                with located(f"axis {name!r}"):
                    context.scenario(ray.shifts_at(ray.values[-1]))
            except InputError:
                if names:
                    raise
            else:
                rays.append(ray)
    return rays
