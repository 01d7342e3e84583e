"""What an episode's record says that a shift drew."""

import numpy as np
import pytest
from helpers import shift

from rbench_jax.shifts.modes import bind_shifts, parse_shifts
from rbench_jax.tasks.registry import make_task

GEAR = {"param": "actuator_gear", "index": "all"}
DRAWN = [
    (shift("dynamics/uniform", low=1, high=3, **GEAR), 1, {"param": "actuator_gear", "value": 3.0}),
    (shift("dynamics/push"), 7, {"first_onset": 7}),
    (shift("latency/buffer", low=2, high=5), 1, {"steps": 3}),
    (shift("latency/interp", low=0.25, high=0.75), 0.5, {"seconds": 0.5}),
    (shift("latency/substep", lambda_low=100, lambda_high=200), 0.5, {"rate": 150.0}),
    (shift("observation/bias", sigma=0.5), 2, {"bias": [1.0] * 11}),
]


@pytest.mark.parametrize(("written", "draw", "record"), DRAWN)
def test_draws_of_many_episodes_give_columns_of_their_records(written, draw, record):
    (effect,) = bind_shifts(parse_shifts([written]), make_task("Hopper-v5", {}).spec)
    draws = np.outer([draw, 0.0], np.ones(effect.stage.episode_draw.size))
    first, second = map(effect.drawn, draws)
    assert repr(first) == repr(record)
    assert effect.drawn(draws) == {name: [first[name], second[name]] for name in record}
