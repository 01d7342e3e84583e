"""What a task may read, by name, and how each reading is taken from C MuJoCo's data.

A reading is a field of `MjData`, or one of these:

- `site_velocity`: each site's angular and then linear velocity, in its own frame (sites x 6).
- `sensor:NAME`: that sensor's part of `sensordata`. The other sensors then need no engine support.
- `up_to_date`: the time. Reading it brings all positions and velocities up to the step's end.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

SITE_VELOCITY = "site_velocity"
SENSOR = "sensor:"
UP_TO_DATE = "up_to_date"


class Recipe(NamedTuple):
    """`compute` takes these fields of `MjData`, which may have a leading axis of lanes."""

    fields: tuple[str, ...]
    compute: Callable[..., np.ndarray]


def reading_names(model: mujoco.MjModel) -> list[str]:
    """Everything that can be read from this model."""
    sensors = (model.sensor(number).name for number in range(model.nsensor))
    return [*DATA_FIELDS, SITE_VELOCITY, *(SENSOR + name for name in sensors if name)]


def is_sensed(name: str) -> bool:
    """Whether a reading is all or a part of `sensordata`."""
    return name == "sensordata" or name.startswith(SENSOR)


def sensors_in(model: mujoco.MjModel, name: str) -> list[int]:
    """The sensors whose outputs make up a reading. Most readings have none."""
    if name.startswith(SENSOR):
        return [model.sensor(name.removeprefix(SENSOR)).id]
    return list(range(model.nsensor)) if name == "sensordata" else []


def _site_velocity(
    model: mujoco.MjModel,
    cvel: np.ndarray,
    subtree_com: np.ndarray,
    site_xpos: np.ndarray,
    site_xmat: np.ndarray,
) -> np.ndarray:
    """`mj_objectVelocity` of every site."""
    angular, linear = np.split(cvel[..., model.site_bodyid, :], 2, axis=-1)
    lever = site_xpos - subtree_com[..., model.body_rootid[model.site_bodyid], :]
    in_world = np.stack([angular, linear + np.cross(angular, lever)], axis=-2)
    sites = site_xpos.shape[:-1]
    return (in_world @ site_xmat.reshape(*sites, 3, 3)).reshape(*sites, 6)


def recipe(model: mujoco.MjModel, name: str) -> Recipe:
    """How C gives the reading of this name."""
    if name == SITE_VELOCITY:
        fields = ("cvel", "subtree_com", "site_xpos", "site_xmat")
        return Recipe(fields, partial(_site_velocity, model))
    if name.startswith(SENSOR):
        (sensor,) = sensors_in(model, name)
        columns = model.sensor_adr[sensor] + np.arange(model.sensor_dim[sensor])
        return Recipe(("sensordata",), lambda sensordata: sensordata[..., columns])
    return Recipe(("time" if name == UP_TO_DATE else name,), lambda field: field)


def take_reading(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> np.ndarray:
    """The reading of this name, as `data` stands."""
    fields, compute = recipe(model, name)
    return compute(*(getattr(data, field) for field in fields))
