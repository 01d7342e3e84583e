"""Engines by name, and what `auto` means."""

import mujoco

from rbench_jax.errors import InputError, unknown
from rbench_jax.physics.c_mujoco import MujocoEngine
from rbench_jax.physics.engine import Engine
from rbench_jax.physics.fast.engine import FastEngine


def engine_class(name: str, models: list[mujoco.MjModel], reads: tuple[str, ...] = ()) -> type[Engine]:
    """`auto` is `fast` where that covers every model, and otherwise C, which is faithful by definition."""
    if name == "auto":
        name = "mujoco" if any(FastEngine.lacks(model, reads) for model in models) else "fast"
    engines: dict[str, type[Engine]] = {"fast": FastEngine, "mujoco": MujocoEngine}
    if name == "mjx":
        from rbench_jax.physics.stock_mjx import MjxEngine  # importing MJX takes over a second

        engines[name] = MjxEngine
    if name not in engines:
        raise InputError(unknown("engine", name, ("auto", "fast", "mjx", "mujoco")))
    for missing in filter(None, (engines[name].lacks(model, reads) for model in models)):
        remedy = "" if name == "mujoco" else ". Leave the engine on 'auto'"
        raise InputError(f"the {name} engine does not implement {', '.join(missing)}, which this model has{remedy}")
    return engines[name]
