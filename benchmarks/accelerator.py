"""On whatever device JAX finds: check the engines against C MuJoCo, and time them at 500, 5,000 and 50,000 lanes."""

import argparse

import jax
import numpy as np
from common import rate

import rbench_jax

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--task", default="hopper")
flags.add_argument("--engines", nargs="+", default=["fast", "mjx", "mujoco"])
flags.add_argument("--lanes", nargs="+", type=int, default=[500, 5000, 50000])
flags.add_argument("--horizon", type=int, default=100, help="of the timed episodes")
given = flags.parse_args()


def short_returns(engine):
    result = rbench_jax.evaluate(task=given.task, grid="part1", horizon=20, engine=engine)
    return np.array([entry["returns"] for entry in result.conditions.values()]), result.data[
        "timing"
    ]["compile_seconds"]


print(
    jax.devices(),
    "\n\n| engine | 20-step returns that match C | lanes | compile s | live steps/s |\n|---|--:|--:|--:|--:|",
)
reference, _ = short_returns("mujoco")
for engine in given.engines:
    returns, compile_seconds = short_returns(engine)
    matching = np.isclose(returns, reference, rtol=5e-4, atol=5e-3).mean()
    for lanes in given.lanes:
        result = rbench_jax.evaluate(
            task=given.task,
            grid="part1",
            horizon=given.horizon,
            episodes=lanes // 25,
            engine=engine,
        )
        timing = result.data["timing"]
        compile_seconds = max(compile_seconds, timing["compile_seconds"])
        print(
            f"| {engine} | {matching:.1%} | {lanes:,} | {compile_seconds:.1f} | {rate(timing):,.0f} |",
            flush=True,
        )
