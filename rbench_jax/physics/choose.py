"""Engines by name, and what `auto` means."""

import functools
from collections.abc import Sequence

import mujoco

from rbench_jax.errors import InputError, unknown
from rbench_jax.physics.c_mujoco import MujocoEngine
from rbench_jax.physics.engine import Engine
from rbench_jax.physics.fast.engine import FastEngine

#: Faithful by definition.
REFERENCE_ENGINE: type[Engine] = MujocoEngine
DIFFERENTIABLE_ENGINE: type[Engine] = FastEngine


def _named(name: str) -> type[Engine]:
    if name == "mjx":
        from rbench_jax.physics.stock_mjx import MjxEngine  # importing MJX takes over a second

        return MjxEngine
    for engine in (FastEngine, MujocoEngine):
        if engine.name == name:
            return engine
    raise InputError(unknown("engine", name, ("auto", "fast", "mjx", "mujoco", "gymnasium")))


@functools.lru_cache(64)
def _lacks(engine: type[Engine], model: mujoco.MjModel, reads: tuple[str, ...]) -> list[str]:
    """A task's model never changes, and every run of a study asks about it."""
    return engine.lacks(model, reads)


def engine_class(
    name: str, models: Sequence[mujoco.MjModel], reads: tuple[str, ...] = ()
) -> type[Engine]:
    """`auto` is `fast` where that covers every model, and otherwise C."""
    if name == "auto" and not any(_lacks(FastEngine, model, reads) for model in models):
        return FastEngine
    engine = REFERENCE_ENGINE if name == "auto" else _named(name)
    for model in models:
        if missing := _lacks(engine, model, reads):
            remedy = "" if engine is REFERENCE_ENGINE else ". Leave the engine on 'auto'"
            raise InputError(
                f"the {engine.name} engine does not implement {', '.join(missing)}, "
                f"which this model has{remedy}"
            )
    return engine
