"""One control step of one episode, as a statistic sees it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import mujoco
from jax import Array

from rbench_jax.physics.engine import Engine, Params, Physics
from rbench_jax.physics.frames import body_frame
from rbench_jax.shifts.selection import names_of, select
from rbench_jax.tasks.task import Limit


@functools.lru_cache(256)
def _frame(engine: Engine, body: int) -> Callable[[Params, Array], Array]:
    return body_frame(engine.model, engine.pattern, engine.dtype, body)


def frame_of(engine: Engine, params: Params, qpos: Array, body: str) -> Array:
    """One lane's xpos and xquat of a body, joined."""
    number = select(names_of(engine.model, "body"), body, "body")[0]
    return _frame(engine, number)(*jax.tree.map(lambda leaf: leaf[None], (params, qpos)))[0]


@dataclass(frozen=True)
class Step:
    """Everything is as it stands at the end of the step. Statistics are JAX functions of it."""

    t: Array  # control steps so far, from 1
    dt: Array
    observation: Array  # what the policy saw, shifts included
    action: Array  # what the policy gave
    ctrl: Array  # what the motors were given, after action shifts and delays
    reward: Array
    limits: dict[str, Limit]  # by health predicate
    physics: Physics
    params: Params
    engine: Engine

    @property
    def qpos(self) -> Array:
        """The joint positions."""
        return self.physics.qpos

    @property
    def qvel(self) -> Array:
        """The joint velocities."""
        return self.physics.qvel

    @property
    def model(self) -> mujoco.MjModel:
        """The nominal model, for names and sizes."""
        return self.engine.model

    def position(self, body: str) -> Array:
        """A body's place in the world."""
        return frame_of(self.engine, self.params, self.qpos, body)[:3]

    def orientation(self, body: str) -> Array:
        """A quaternion: w, x, y, z."""
        return frame_of(self.engine, self.params, self.qpos, body)[3:]

    def contact_forces(self) -> Array:
        """The force on each body from each other, bodies x bodies x 3. It costs another solve."""
        one_lane = jax.tree.map(lambda leaf: leaf[None], (self.params, self.physics, self.ctrl))
        return self.engine.contact_forces(*one_lane)[0]
