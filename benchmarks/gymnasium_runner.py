"""Time the Gymnasium runner beside a plain loop, and a host policy beside mujoco.batch.

python benchmarks/gymnasium_runner.py lunarlander carracing hopper
"""

import argparse
import json
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import yaml
from common import ROOT, bundled_as_npz, print_heading, print_row, rate, timed_process

FIRST_SEED = 10000
GRIDS = ROOT / "configs/grids"
#: The task, its grid and, to keep the plain loop within a minute, its episodes and horizon.
JOBS = {
    "lunarlander": ("lunarlander_medium", "part1", 20, 1000),
    "carracing": ("carracing", "nominal", 8, 300),
    "hopper": ("hopper", "part1", 20, 1000),
}


def lander_policy():
    """Gymnasium's controller, which takes one observation."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env = gymnasium.make("LunarLanderContinuous-v3").unwrapped
    return lambda observation: heuristic(env, observation)


def car_policy(stack):
    """Steers towards the side that has more road ahead, which is darker than grass."""
    is_road = stack[-1, 50:64] < 120
    return np.float32([is_road[:, 48:].mean() - is_road[:, :48].mean(), 0.05, 0])


def played(env, act, seed):
    """One episode's number of steps."""
    observation, _ = env.reset(seed=seed)
    steps = 0
    terminated = truncated = False
    while not (terminated or truncated):
        observation, _, terminated, truncated, _ = env.step(act(observation))
        steps += 1
    return steps


def landers(horizon):
    """Gymnasium's own environment, set up for each condition of Part 1 in turn."""
    from gymnasium.envs.box2d import lunar_lander

    for condition in yaml.safe_load((GRIDS / "part1_lunarlander.yaml").read_text())["grid"]:
        values = {condition.get("axis"): condition.get("severity")}
        env = gymnasium.make("LunarLanderContinuous-v3", max_episode_steps=horizon)
        env.unwrapped.gravity = -10 * values.get("gravity", 1)
        env.unwrapped.enable_wind = "wind" in values
        env.unwrapped.wind_power = values.get("wind", 0)
        env.unwrapped.turbulence_power = 0
        lunar_lander.MAIN_ENGINE_POWER = 13 * values.get("engine_power", 1)
        lunar_lander.SIDE_ENGINE_POWER = 0.6 * values.get("engine_power", 1)
        yield env


def cars(horizon):
    """Gymnasium's own environment and wrappers."""
    env = gymnasium.make("CarRacing-v3", max_episode_steps=horizon)
    yield gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.GrayscaleObservation(env), 4)


def plain_loop(name, episodes, horizon):
    """One episode after another."""
    envs, act = (landers, lander_policy()) if name == "lunarlander" else (cars, car_policy)
    seeds = range(FIRST_SEED, FIRST_SEED + episodes)
    started = time.perf_counter()
    steps = sum(played(env, act, seed) for env in envs(horizon) for seed in seeds)
    seconds = time.perf_counter() - started
    return {"env_steps": steps, "rollout_seconds": seconds, "compile_seconds": 0}


def ours(name, episodes, horizon, npz):
    """The same policy, as a host policy."""
    import rbench_jax

    if name == "hopper":
        from gymnasium_loop import NumpyPolicy

        policy = rbench_jax.host_policy(NumpyPolicy(npz), batched=True)
    else:
        policy = rbench_jax.host_policy(lander_policy() if name == "lunarlander" else car_policy)
    task, grid, *_ = JOBS[name]
    result = rbench_jax.evaluate(policy, task=task, grid=grid, episodes=episodes, horizon=horizon)
    return result.record.timing.model_dump()


def measure(name, episodes, npz, folder):
    """Each tool's timing, from a process of its own."""
    if name == "hopper" and not npz:
        npz = bundled_as_npz("hopper", f"{folder}/policy.npz", width=256)
    here = [__file__, name, "--episodes", episodes, "--npz", npz, "--one"]
    tools = {"rbench-jax": [*here, "ours"], "plain loop": [*here, "plain"]}
    if name == "hopper":
        grid = GRIDS / "part1_mujoco.yaml"
        peer = [Path(__file__).with_name("peers.py"), "mujoco.batch", "Hopper-v5", npz, grid]
        tools = {"rbench-jax": tools["rbench-jax"], "mujoco.batch": [*peer, episodes]}
    for tool, arguments in tools.items():
        printed, wall, memory = timed_process(arguments, OPENBLAS_NUM_THREADS="1")
        yield tool, json.loads(printed.splitlines()[-1]) | {"wall": wall, "memory": memory}


def main():
    """Print a row for each job and tool."""
    flags = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("jobs", nargs="+", choices=JOBS)
    flags.add_argument("--episodes", type=int)
    flags.add_argument("--one", choices=("ours", "plain"), help=argparse.SUPPRESS)
    flags.add_argument(
        "--npz", default="", help="Hopper's policy (default: the bundled one, widened)"
    )
    given = flags.parse_args()
    if given.one:
        warnings.simplefilter("ignore")
        (name,) = given.jobs
        job = name, given.episodes, JOBS[name][3]
        print(json.dumps(ours(*job, given.npz) if given.one == "ours" else plain_loop(*job)))
        return
    columns = "live steps/s", "ours is", "compile s", "process s", "peak MB"
    print_heading("task", "tool", *columns, text_columns=2)
    for name in given.jobs:
        with tempfile.TemporaryDirectory() as folder:
            rows = dict(measure(name, given.episodes or JOBS[name][2], given.npz, folder))
        for tool, timing in rows.items():
            ratio = (
                "" if tool == "rbench-jax" else f"{rate(rows['rbench-jax']) / rate(timing):.1f}x"
            )
            seconds = (f"{timing[key]:.1f}" for key in ("compile_seconds", "wall"))
            print_row(
                name, tool, f"{rate(timing):,.0f}", ratio, *seconds, f"{timing['memory']:.0f}"
            )


if __name__ == "__main__":
    main()
