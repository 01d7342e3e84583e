"""The box of parameters that `sensitivity` ranks and `worst-case` searches."""

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.shifts.modes import MAX_SHIFTS
from rbench_jax.shifts.selection import names_of


def rounded(values: np.ndarray) -> np.ndarray:
    """To the digits that a grid file shows, so that what is confirmed is what is written."""
    return np.vectorize(lambda value: float(f"{value:.6g}"))(np.asarray(values, float))


class Box:
    """Each coordinate runs from -1 to 1.

    Masses, dampings, gears, friction and gravity move by `radius` of their value, and sensors by
    `radius` of their standard deviation.
    """

    def __init__(self, context: ProbeContext, radius: float) -> None:
        model = context.task.model
        present = {
            ("body_mass", "body"): (model.body_mass > 0) & (model.body_weldid > 0),
            ("dof_damping", "dof"): model.dof_damping > 0,
            ("actuator_gear", "actuator"): model.actuator_gear[:, 0] != 0,
        }
        self._scaled: dict[str, dict[str, object]] = {
            "geom_friction": {"param": "geom_friction", "index": "all"},
            "gravity": {"param": "gravity"},
        }
        for (param, kind), mask in present.items():
            names = names_of(model, kind)
            for row in np.flatnonzero(mask).tolist():
                index = names[row] if names[row] and names.count(names[row]) == 1 else row
                self._scaled[f"{param}/{index}"] = {"param": param, "index": index}
        if len(self._scaled) >= MAX_SHIFTS:
            raise InputError(
                f"this model has {len(self._scaled)} parameters, "
                f"past the limit of {MAX_SHIFTS - 1} for a probe"
            )
        spread = dict(zip(context.task.policy_columns, context.observation_std, strict=True))
        sensor_stds = [spread.get(column, 0.0) for column in context.task.shifted_columns]
        self._radius = radius
        self._bias = radius * np.array(sensor_stds)
        self.names = [
            *self._scaled,
            *(f"sensor_bias/{feature}" for feature in range(len(self._bias))),
        ]
        self.shape: tuple[int, ...] = (len(self.names),)

    def shifts(self, point: np.ndarray) -> Shifts:
        """The condition at one point of the box."""
        chex.assert_shape(point, self.shape)
        moves, bias = np.split(np.asarray(point, float), [len(self._scaled)])
        factors = rounded(1 + self._radius * moves).tolist()
        scalings = [
            WrittenShift(target="dynamics", mode="scale", params=params | {"factor": factor})
            for params, factor in zip(self._scaled.values(), factors, strict=True)
        ]
        offsets = rounded(self._bias * bias).tolist()
        sensors = WrittenShift(target="observation", mode="shift", params={"shift": offsets})
        return [*scalings, sensors]

    def tuned(self, points: Array) -> list[dict[str, Array]]:
        """The same, as a differentiable rollout's inputs, for one point per episode."""
        chex.assert_shape(points, (None, *self.shape))
        factors, bias = jnp.split(points, [len(self._scaled)], axis=1)
        return [
            *({"factor": 1 + self._radius * factor} for factor in factors.T),
            {"shift": bias * self._bias[None]},
        ]
