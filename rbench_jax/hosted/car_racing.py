"""RobustRLlib's CarRacing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from Box2D import b2World
from gymnasium.envs.box2d import car_dynamics, car_racing
from gymnasium.utils import EzPickle


@contextmanager
def _constants(module: ModuleType, **values: object) -> Iterator[None]:
    """Gymnasium keeps in its modules what is to differ between environments here."""
    before = {name: getattr(module, name) for name in values}
    vars(module).update(values)
    try:
        yield
    finally:
        vars(module).update(before)


class _Car(car_dynamics.Car):
    def __init__(self, env: CarRacing, world: b2World, *pose: float) -> None:
        # Of a new car, only lengths and the steering's torque, by its square, follow from SIZE.
        with _constants(car_dynamics, SIZE=car_dynamics.SIZE * env.morphology_scale):
            super().__init__(world, *pose)
        if env.mass_scale != 1:
            for body in self.drawlist:
                for fixture in body.fixtures:
                    fixture.density *= env.mass_scale
                body.ResetMassData()
        self._power = car_dynamics.ENGINE_POWER * env.engine_power_scale
        self._grip = env.friction_scale

    def step(self, dt: float) -> None:
        """A wheel at a time, since the road's grip is scaled and the grass's is not."""
        wheels = self.wheels  # type: ignore[has-type]
        for wheel in wheels:
            self.wheels = [wheel]
            limit = car_dynamics.FRICTION_LIMIT * (self._grip if wheel.tiles else 1)
            with _constants(car_dynamics, ENGINE_POWER=self._power, FRICTION_LIMIT=limit):
                super().step(dt)
        self.wheels = wheels


class CarRacing(car_racing.CarRacing):
    """Gymnasium's, with factors on the road's grip and on the car's power, size and density."""

    def __init__(
        self,
        *,
        friction_scale: float = 1.0,
        engine_power_scale: float = 1.0,
        morphology_scale: float = 1.0,
        mass_scale: float = 1.0,
        **arguments: object,
    ) -> None:
        super().__init__(**arguments)
        scales = {
            "friction_scale": friction_scale,
            "engine_power_scale": engine_power_scale,
            "morphology_scale": morphology_scale,
            "mass_scale": mass_scale,
        }
        EzPickle.__init__(self, **scales, **arguments)
        if not (min(morphology_scale, mass_scale) > 0 and min(scales.values()) >= 0):
            raise ValueError("no scale may be negative, and the car needs a size and a mass")
        self.friction_scale = friction_scale
        self.engine_power_scale = engine_power_scale
        self.morphology_scale = morphology_scale
        self.mass_scale = mass_scale

    def reset(self, **arguments: object) -> tuple[np.ndarray, dict[str, Any]]:
        with _constants(car_racing, Car=partial(_Car, self)):
            return super().reset(**arguments)

    def step(self, action: object) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if info.get("lap_finished"):
            return observation, reward, False, True, info
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._destroy()  # its bodies refer to themselves, and would never be freed
        super().close()
