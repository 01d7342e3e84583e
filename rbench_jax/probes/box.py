"""The box of parameters that `sensitivity` ranks and `worst-case` searches."""

import itertools
from functools import cached_property

import chex
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.probes.sensors import sensor_names
from rbench_jax.shifts import actuators, parameters
from rbench_jax.shifts.modes import MAX_SHIFTS
from rbench_jax.shifts.selection import names_of, robot_root
from rbench_jax.spec import MODEL_OR_WORLD

#: By coordinate's name, the params of its `scale` shift but for the factor.
Scalings = dict[str, dict[str, object]]
_OF_WORLDS = ("gravity", "friction", "main_engine_power", "side_engine_power")
_OTHER_SHIFTS = 2  # of the centre of mass, and of the sensors


def rounded(values: np.ndarray) -> np.ndarray:
    """To the digits that a grid file shows, so that what is confirmed is what is written."""
    return np.vectorize(lambda value: float(f"{value:.6g}"), otypes=[float])(
        np.asarray(values, float)
    )


def _one_by_one(model: mujoco.MjModel, param: str, rows: np.ndarray) -> Scalings:
    """A scaling for each of the parameter's rows in the mask."""
    names = names_of(model, parameters.find(param, model).rows)
    scalings: Scalings = {}
    for row in np.flatnonzero(rows).tolist():
        index = names[row] if names[row] and names.count(names[row]) == 1 else row
        scalings[f"{param}/{index}"] = {"param": param, "index": index}
    return scalings


def _together(param: str) -> Scalings:
    return {param: {"param": param, "index": "all"}}


def _scalings(model: mujoco.MjModel) -> Scalings:
    """Where one for each part would pass the limit of shifts, the parts move together."""
    if parameters.is_world(model):
        present = parameters.of_model(model)
        return {param: {"param": param} for param in _OF_WORLDS if param in present}
    has_servos = actuators.servos(model).any()
    friction = "contact_friction" if has_servos or model.npair else "geom_friction"
    whole: Scalings = _together(friction) | {"gravity": {"param": "gravity"}}
    by_part = {
        "body_mass": (model.body_mass > 0) & (model.body_weldid > 0),
        "dof_damping": model.dof_damping > 0,
    }
    if not has_servos:
        by_part["actuator_gear"] = model.actuator_gear[:, 0] != 0
    else:
        for param in parameters.hardware_of(model):
            if param == "motor_strength":
                by_part[param] = np.ones(model.nactuator, bool)
            else:
                whole |= _together(param)
    groups = {param: _one_by_one(model, param, rows) for param, rows in by_part.items()}
    for param in sorted(groups, key=lambda param: param != "dof_damping"):
        if len(whole) + sum(map(len, groups.values())) > MAX_SHIFTS - _OTHER_SHIFTS:
            groups[param] = _together(param)
    return whole | {name: params for group in groups.values() for name, params in group.items()}


def _radius_of_gyration(model: mujoco.MjModel, body: int) -> float:
    mass = model.body_mass[body]
    return float(np.sqrt(model.body_inertia[body].sum() / 2 / mass)) if mass else 0.0


def _sensor_stds(context: ProbeContext) -> list[float]:
    """0 for a sensor that the policy does not read. Pixels and choices are no sensors."""
    spec = context.task.spec
    columns = list(spec.shifted_columns)
    if len(spec.observation_shape) > 1 or (spec.kinds is not None and spec.kinds[columns].any()):
        return []
    spread = dict(zip(spec.policy_columns, context.observation_std, strict=True))
    return [spread.get(column, 0.0) for column in columns]


class Box:
    """Each coordinate runs from -1 to 1.

    The model's values move by `radius` of themselves, and sensors by `radius` of their standard
    deviation. On a robot with servos, the root's centre of mass moves by `radius` of that body's
    radius of gyration.
    """

    def __init__(self, context: ProbeContext, radius: float) -> None:
        model = context.task.model
        self._context = context
        self._scaled = _scalings(model) if MODEL_OR_WORLD.is_met(context.task.spec) else {}
        self._com_axes = "xyz" if actuators.servos(model).any() else ""
        self._root = robot_root(model)
        self._com_step = radius * _radius_of_gyration(model, self._root) if self._com_axes else 0.0
        self._radius = radius
        self._bias = radius * np.array(_sensor_stds(context))
        self.names = [
            *self._scaled,
            *(f"body_com/{axis}" for axis in self._com_axes),
            *(f"sensor_bias/{feature}" for feature in range(len(self._bias))),
        ]
        if not self.names:
            raise InputError(
                f"{context.task.env_id} has neither a model nor a vector of sensors to vary. "
                "Use the probe `margin`"
            )
        self.shape: tuple[int, ...] = (len(self.names),)
        self._splits = [len(self._scaled), len(self._scaled) + len(self._com_axes)]

    @cached_property
    def labels(self) -> list[str]:
        """The names, with each sensor's followed by what it measures."""
        first_sensor = self._splits[-1]
        measured = [""] * first_sensor + (sensor_names(self._context) if self._bias.size else [])
        return [
            f"{name} ({what})" if what else name
            for name, what in zip(self.names, measured, strict=True)
        ]

    def move(self, coordinate: int, position: float) -> str:
        """How far a position along one coordinate moves its parameter."""
        if coordinate < self._splits[0]:
            return f"{100 * self._radius * position:+.3g}%"
        if coordinate < self._splits[1]:
            return f"{1000 * self._com_step * position:+.2g} mm"
        return f"{self._bias[coordinate - self._splits[1]] * position:+.2g}"

    def shifts(self, point: np.ndarray) -> Shifts:
        """The condition at one point of the box."""
        chex.assert_shape(point, self.shape)
        moves, com, bias = np.split(np.asarray(point, float), self._splits)
        factors = rounded(1 + self._radius * moves).tolist()
        edits = [
            WrittenShift(target="dynamics", mode="scale", params=params | {"factor": factor})
            for params, factor in zip(self._scaled.values(), factors, strict=True)
        ]
        if self._com_axes:
            offset = rounded(self._com_step * com).tolist()
            moved = {"param": "body_com", "index": self._root, "offset": offset}
            edits.append(WrittenShift(target="dynamics", mode="translate", params=moved))
        if self._bias.size:
            offsets = rounded(self._bias * bias).tolist()
            edits.append(
                WrittenShift(target="observation", mode="shift", params={"shift": offsets})
            )
        return edits

    def moving_shifts(self, point: np.ndarray) -> Shifts:
        """The same, less those that stay at nominal, of which `eval` would warn."""
        factors, com, bias = np.split(point, self._splits)
        moves = [*factors, *(part.any() for part in (com, bias) if part.size)]
        return list(itertools.compress(self.shifts(point), moves))

    def tuned(self, points: Array) -> list[dict[str, Array]]:
        """The shifts as a differentiable rollout's inputs, for one point per episode."""
        chex.assert_shape(points, (None, *self.shape))
        factors, com, bias = jnp.split(points, self._splits, axis=1)
        return [
            *({"factor": 1 + self._radius * factor} for factor in factors.T),
            *([{"offset": self._com_step * com}] if self._com_axes else []),
            {"shift": bias * self._bias[None]},
        ]
