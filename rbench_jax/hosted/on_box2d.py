"""Shifts in an environment's Box2D world. The fields are those of `shifts.parameters.BOX2D`."""

from collections.abc import Iterator

import gymnasium
import numpy as np
from Box2D import b2Fixture, b2FixtureDef
from gymnasium.envs.box2d import lunar_lander
from gymnasium.envs.box2d.car_racing import CarRacing

from rbench_jax.hosted.simulation import Fields, Readings, Simulation, Start


class Box2DSimulation(Simulation):
    """A reset plays a step, and that meets the edits of the episode before."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._core = env.unwrapped
        self._edited: set[str] = set()
        self._nominal = self._settings()
        #: By the hash of each edited fixture, its own friction.
        self._frictions: dict[int, float] = {}
        self._first: Readings = {}

    def nominal(self) -> Fields:
        self._core.reset(seed=0)
        first = next(self._fixtures(), b2FixtureDef())
        return self._nominal | {"friction": np.array([first.friction])}

    def reset(self, start: Start) -> Readings:
        for fixture in self._fixtures() if self._frictions else ():
            fixture.friction = self._frictions.get(hash(fixture), fixture.friction)
        self._frictions = {}
        self._change({name: self._nominal[name] for name in self._edited & self._nominal.keys()})
        self._edited = set()
        self._change(start.lasting)
        self._first = super().reset(start)
        return self._first

    def settle(self, changes: Fields) -> Readings:
        self._change(changes)
        return self._first

    def step(self, action: object, changes: Fields) -> Readings:
        self._change(changes)
        return super().step(action, changes)

    def _settings(self) -> Fields:
        return {"gravity": np.array([self._core.world.gravity.y])}

    def _fixtures(self) -> Iterator[b2Fixture]:
        return (fixture for body in self._core.world.bodies for fixture in body.fixtures)

    def _change(self, changes: Fields) -> None:
        for name, values in changes.items():
            self._edited.add(name)
            self._set(name, *values.tolist())

    def _set(self, name: str, *values: float) -> None:
        world = self._core.world
        if name == "gravity":
            world.gravity = (world.gravity.x, *values)
            return
        for fixture in self._fixtures():
            self._frictions.setdefault(hash(fixture), fixture.friction)
            (fixture.friction,) = values
        for contact in world.contacts:
            contact.ResetFriction()


class LanderSimulation(Box2DSimulation):
    """Of Gymnasium's lander, or any subclass. It has wind and engines too."""

    _WIND = ("enable_wind", "wind_power", "turbulence_power")

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        #: Gymnasium keeps them in its module, so they are put there for each step.
        self._powers = tuple(self._nominal["engine_power"].tolist())

    def nominal(self) -> Fields:
        # Its first fixture is the ground's, which has Box2D's default.
        return self._nominal | {"friction": np.array([b2FixtureDef().friction])}

    def step(self, action: object, changes: Fields) -> Readings:
        self._change(changes)
        nominal = lunar_lander.MAIN_ENGINE_POWER, lunar_lander.SIDE_ENGINE_POWER
        lunar_lander.MAIN_ENGINE_POWER, lunar_lander.SIDE_ENGINE_POWER = self._powers
        try:
            return Simulation.step(self, action, changes)
        finally:
            lunar_lander.MAIN_ENGINE_POWER, lunar_lander.SIDE_ENGINE_POWER = nominal

    def _settings(self) -> Fields:
        powers = np.array([lunar_lander.MAIN_ENGINE_POWER, lunar_lander.SIDE_ENGINE_POWER])
        kept = ("gravity", *self._WIND)
        settings = {name: np.array([getattr(self._core, name)], float) for name in kept}
        return settings | {"engine_power": powers}

    def _set(self, name: str, *values: float) -> None:
        core = self._core
        if name == "enable_wind" and values[0] and not core.enable_wind:
            core.wind_idx = core.np_random.integers(-9999, 9999)
            core.torque_idx = core.np_random.integers(-9999, 9999)
        if name in ("gravity", *self._WIND):
            setattr(core, name, *values)
        if name == "engine_power":
            self._powers = values
        elif name not in self._WIND:
            super()._set(name, *values)


def box2d_simulation(env: gymnasium.Env) -> Simulation:
    """CarRacing is seen from above and has a tyre model, so no edit of its world does anything."""
    if isinstance(env.unwrapped, CarRacing):
        return Simulation(env)
    is_lander = isinstance(env.unwrapped, lunar_lander.LunarLander)
    return LanderSimulation(env) if is_lander else Box2DSimulation(env)
