"""From an id or a user's function to something that makes environments, in any process."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rbench_jax.errors import InputError

Maker = Callable[..., gymnasium.Env]

#: The limit of an environment that has none. An episode that reaches it has failed.
MOST_STEPS = 100_000
_LANDER = "rbench_jax.hosted.lunar_lander:LunarLander"
_CAR = "rbench_jax.hosted.car_racing:CarRacing"
_DOOR = "rbench_jax.hosted.door_causal:DoorCausal"


def _played_by(entry_point: str, registered: str) -> EnvSpec:
    return replace(gymnasium.spec(registered), entry_point=entry_point)


#: The ids that stand for the benchmark's version of an environment.
BENCHMARK_IDS = {
    "CarRacing-v2": _played_by(_CAR, "CarRacing-v3"),
    "CarRacing-v3": _played_by(_CAR, "CarRacing-v3"),
    "LunarLander-v3": _played_by(_LANDER, "LunarLander-v3"),
    "LunarLanderContinuous-v3": _played_by(_LANDER, "LunarLanderContinuous-v3"),
    **{
        env_id: EnvSpec(env_id, _DOOR, max_episode_steps=300, kwargs={"high_side": side})
        for env_id, side in (("DoorCausalHHL-v0", "left"), ("DoorCausalHHR-v0", "right"))
    },
}


def is_users_own(env_id: str) -> bool:
    """Whether the id is registered, and as anything but a bare environment of Farama's."""
    spec = gymnasium.registry.get(env_id)
    if spec is None:
        return False
    entry_point = spec.entry_point
    home = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    is_stock = home.startswith(("gymnasium.", "gymnasium_robotics."))
    if home.startswith("gymnasium.envs.mujoco."):
        is_stock = f"_v{spec.version}" in home and not spec.kwargs
    return not is_stock or bool(spec.additional_wrappers)


def maker_of(env_id: str, arguments: Mapping[str, object], time_limit: int | None) -> Maker:
    """Of a registered id, or one of the benchmark's."""
    if env_id in BENCHMARK_IDS and not is_users_own(env_id):
        spec = BENCHMARK_IDS[env_id]
    else:
        spec = gymnasium.spec(env_id)
    needs_box2d = spec.entry_point in (_LANDER, _CAR) or ".envs.box2d" in str(spec.entry_point)
    if needs_box2d and not all(map(importlib.util.find_spec, ("Box2D", "pygame"))):
        raise InputError(
            f"{env_id} needs the extra: pip install 'rbench-jax[box2d]'. "
            "That compiles Box2D, which takes SWIG and a C++ compiler"
        )
    if spec.entry_point == _DOOR and not importlib.util.find_spec("robosuite"):
        raise InputError(f"{env_id} needs the extra: pip install 'rbench-jax[robosuite]'")
    if time_limit == spec.max_episode_steps:  # spelling it out must not change the maker's digest
        time_limit = None
    settings = {"max_episode_steps": time_limit, "disable_env_checker": True}
    if is_users_own(env_id):  # so that a digest of the maker covers its code
        spec = _loaded(spec)
    return partial(gymnasium.make, spec, **{**settings, **arguments})


def _loaded(spec: EnvSpec) -> EnvSpec:
    """With the class or the function in place of its name."""
    if not isinstance(spec.entry_point, str):
        return spec
    try:
        return replace(spec, entry_point=load_env_creator(spec.entry_point))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {spec.entry_point!r}: {error}") from error


def packed(make: Maker) -> bytes:
    """For a worker, with the ids that the user registered, since `make` may name them."""
    own = {
        # A worker has another `__main__`, so a class in this one must be sent and not named.
        name: _loaded(spec) if str(spec.entry_point).startswith("__main__:") else spec
        for name, spec in gymnasium.registry.items()
        if is_users_own(name)
    }
    try:
        return cloudpickle.dumps((own, make))
    except Exception as error:  # each object raises its own
        raise InputError(
            f"what makes the environment cannot be sent to a worker process ({error}). "
            "Create that object inside the function or the constructor"
        ) from None


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Its wrappers from the outside in, and then the bare environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


class _MustEnd(gymnasium.Wrapper):
    """Cutting an episode short at a limit that nobody chose would give a wrong return."""

    def reset(self, **arguments: object) -> tuple[Any, ...]:
        self._steps = 0
        return super().reset(**arguments)

    def step(self, action: object) -> tuple[Any, ...]:
        _, _, terminated, truncated, _ = outcome = super().step(action)
        self._steps += 1
        if self._steps == MOST_STEPS and not (terminated or truncated):
            raise TimeoutError(f"no end after {MOST_STEPS:,} steps. Give 'max_episode_steps'")
        return outcome


def must_end(make: Maker, **arguments: object) -> gymnasium.Env:
    """An environment without a time limit, which raises if an episode goes on and on."""
    return _MustEnd(make(**arguments))
