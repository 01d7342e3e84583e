"""A short trial of whether environments can take turns in one process."""

import copy
import itertools
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import closing

import gymnasium
import numpy as np

from rbench_jax.hosted.simulation import Start, simulation_of

_STEPS = 10


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))


def _episode(env: gymnasium.Env, seed: int) -> Iterator[bytes]:
    """The readings of its first steps under random actions."""
    simulation = simulation_of(env)
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield pickle.dumps(simulation.reset(Start(seed, {})))
    for _ in range(_STEPS):
        readings = simulation.step(actions.sample(), {})
        yield pickle.dumps(readings)
        if readings["terminated"] or readings["truncated"]:
            return


def are_independent(make: Callable[[], gymnasium.Env]) -> bool:
    """Whether an episode is the same beside another, and leaves the global generators alone."""
    with closing(make()) as first, closing(make()) as second:
        generators = _global_generators()
        alone = list(_episode(first, 0))
        in_turns = itertools.zip_longest(_episode(first, 0), _episode(second, 1))
        beside = [readings for readings, _ in in_turns if readings]
        return beside == alone and _global_generators() == generators
