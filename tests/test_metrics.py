"""Every statistic, recomputed from a Gymnasium rollout; and the files and replays built on them."""

import copy
import csv
import ctypes.util
import json
import os
from pathlib import Path

import imageio
import jax
import mujoco
import numpy as np
import pytest
from gymnasium_loop import Loop, NumpyPolicy
from helpers import command, grid_of, make_run, returns, scale, shift

import rbench_jax
from rbench_jax.results.aggregates import Aggregates

HORIZON = 45
SHIFTS = [
    scale("body_pos_xyz", 0.95, index="all"),
    shift("dynamics/uniform", param="actuator_gear", index="all"),
]
STRICT = {"healthy_z_range": [1.24, 9]}
GRID = {
    "name": "g",
    "episodes": 2,
    "grid": [
        {"name": "=odd/name", "shifts": SHIFTS},
        {"name": "falls", "env_kwargs": STRICT},
        {"name": "carries on", "env_kwargs": STRICT | {"terminate_when_unhealthy": False}},
    ],
}


def lean(step):
    return step.position("torso")[0] - step.position("foot")[0]


def strict_json(path):
    return json.loads(
        Path(path).read_text(), parse_constant=lambda name: pytest.fail(f"{name} in {path}")
    )


def contact_statistics(model, data, counts):
    forces, wrench = np.zeros((model.nbody, model.nbody, 3)), np.zeros(6)
    for number, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, number, wrench)
        first, second = model.geom_bodyid[contact.geom]
        forces[second, first] += contact.frame.reshape(3, 3).T @ wrench[:3]
        forces[first, second] -= contact.frame.reshape(3, 3).T @ wrench[:3]
    net, touching = (
        np.linalg.norm(forces.sum(axis=1)[1:], axis=1),
        np.linalg.norm(forces, axis=2) > 1e-3,
    )
    counts += touching[1:, 0].sum(), touching[1:, 1:].sum() / 2
    row = {"contact_force_norm": net.sum(), "bodies_in_contact": (net > 1e-3).sum()}
    row |= {"env_collision_count": counts[0], "self_collision_count": counts[1]}
    for body, other in np.ndindex(model.nbody, model.nbody):
        for axis, letter in enumerate("xyz"):
            row[f"contact_force/{model.body(body).name}/{letter}"] = forces[body, :, axis].sum()
            row[f"contact_pair/{model.body(body).name}/{model.body(other).name}/{letter}"] = forces[
                body, other, axis
            ]
    return row


def recomputed(policy, shifts, seed, **env_kwargs):
    loop, rows, counts = Loop("Hopper-v5", NumpyPolicy(policy), **env_kwargs), [], np.zeros(2)
    env, model = loop.env, loop.env.model
    for _, _, info in loop.steps(shifts, seed, HORIZON):
        data = copy.copy(env.data)
        if not rows:
            start = Loop("Hopper-v5", None).env
            start.reset(seed=seed)
            data.qpos = start.data.qpos
            mujoco.mj_kinematics(model, data)
            last_qvel, last_foot, last_speed = (
                start.data.qvel,
                data.body("foot").xpos.copy(),
                np.zeros(3),
            )
            data.qpos = env.data.qpos
        mujoco.mj_forward(model, data)
        foot = data.body("foot")
        speed = (foot.xpos - last_foot) / env.dt
        joints = {
            "pos": data.qpos,
            "vel": data.qvel,
            "accel": (data.qvel - last_qvel) / env.dt,
            "effort": data.qfrc_actuator,
        }
        health = {
            "height": env._healthy_z_range[0] < data.qpos[1],
            "pitch": abs(data.qpos[2]) < 0.2,
            "state_range": True,
        }
        row = {name: value for name, value in info.items() if name.startswith("reward_")}
        row |= {f"goal_conj_{name}": held for name, held in health.items()} | {
            "goal_success": all(health.values())
        }
        row |= {f"joint_{name}_norm": np.linalg.norm(values[3:]) for name, values in joints.items()}
        row |= {
            f"joint_{name}/{model.joint(j).name}": values[j]
            for name, values in joints.items()
            for j in (3, 4, 5)
        }
        row |= dict(
            zip(
                [f"ee_pos_{a}" for a in "xyz"] + [f"ee_quat_{a}" for a in "wxyz"],
                [*foot.xpos, *foot.xquat],
                strict=True,
            )
        )
        row |= {
            "ee_vel_norm": np.linalg.norm(speed),
            "ee_accel_norm": np.linalg.norm(speed - last_speed) / env.dt,
        }
        rows.append(
            row
            | contact_statistics(model, data, counts)
            | {"lean": data.body("torso").xpos[0] - foot.xpos[0]}
        )
        last_qvel, last_foot, last_speed = data.qvel, foot.xpos.copy(), speed
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]}


@pytest.fixture(scope="module", params=["fast", "mujoco", "mjx"])
def tracked(request, npz, tmp_path_factory):
    settings = {
        "track_contact_metrics": True,
        "save_step_metrics": True,
        "statistics": lean,
        "precision": "float64",
    }
    with jax.numpy_rank_promotion("allow" if request.param == "mjx" else "raise"):
        out = tmp_path_factory.mktemp("tracked")
        return rbench_jax.evaluate(
            npz(),
            task="hopper",
            grid=GRID,
            horizon=HORIZON,
            engine=request.param,
            out=out,
            **settings,
        )


@pytest.mark.slow
@pytest.mark.parametrize("condition", range(3))
def test_steps_and_summaries_match_gymnasium(condition, tracked, npz):
    written = GRID["grid"][condition]
    expected = recomputed(npz(), written.get("shifts", []), 10001, **written.get("env_kwargs", {}))
    record = list(tracked.episodes())[2 * condition + 1]
    with (
        tracked.path.parent / f"g/step_metrics/env{record['sim_env_idx']}_episode_0001.csv"
    ).open() as file:
        names, *rows = csv.reader(file)
    columns = dict(zip(names, np.array(rows, float).T, strict=True))
    assert columns.pop("step").tolist() == list(range(len(expected["lean"])))
    assert {
        name for name in expected if not name.startswith(("contact_pair", "contact_force/world"))
    } < columns.keys()
    for name, values in columns.items():
        want, close = (
            expected[name],
            {"rtol": 1e-3, "atol": 1e-4 * (1 + np.abs(expected[name]).max()), "err_msg": name},
        )
        np.testing.assert_allclose(values, want, **close)
        summaries = [record[f"stats/{name}/{part}"] for part in ("mean", "min", "max", "final")]
        np.testing.assert_allclose(
            summaries, [want.mean(), want.min(), want.max(), want[-1]], **close
        )
    healthy = expected["goal_conj_height"]
    changes = [
        [1, healthy[0]],
        *([step + 2, healthy[step + 1]] for step in np.flatnonzero(np.diff(healthy))),
    ]
    assert record["goal_progress"][0]["trace"] == record["goal_success_trace"] == changes
    assert (record["fail_once"], record["fail_at_end"]) == (not healthy.all(), not healthy[-1])
    assert record["reward"] * record["episode_len"] == pytest.approx(
        tracked[written["name"]]["returns"][1]
    )


@pytest.mark.slow
def test_falls_files_and_aggregates(tracked):
    assert (tracked["falls"]["fall_rate"], tracked["falls"]["fall_causes"]) == (
        1,
        {"height": 1, "pitch": 0, "state_range": 0},
    )
    assert (
        tracked["falls"]["episode_length_mean"]
        < HORIZON
        == tracked["carries on"]["episode_length_mean"]
    )
    records, summary = (
        strict_json(tracked.path.parent / "g" / name)
        for name in ("eval_episodes.json", "eval_results.json")
    )
    assert records == list(tracked.episodes())
    assert summary["num_episodes"] == len(records) == 6
    assert "success_once" not in records[0]
    assert records[0]["partial_progress"] is summary["metrics"]["partial_progress"]["mean"] is None
    assert 0.8 < records[0]["drawn_shifts"][0]["value"] < 1.2
    leans = summary["per_episode"]["stats/lean/max"]
    assert leans == [record["stats/lean/max"] for record in records]
    whole = {
        "mean": np.mean(leans),
        "std": np.std(leans),
        "min": min(leans),
        "max": max(leans),
        "count": 6,
    }
    assert tracked.metrics()["stats/lean/max"] == pytest.approx(whole)
    assert tracked.metrics("falls")["stats/lean/max"]["mean"] == pytest.approx(np.mean(leans[2:4]))


def test_aggregates_join_chunks_and_leave_out_missing_values():
    values = np.random.default_rng(0).normal(1e6, 1, (2, 60))
    values[1, :30] = np.nan
    aggregates = Aggregates()
    for chunk in np.split(values[:, :50], [7, 20, 41], axis=1):
        aggregates.add(["long"], ["a", "b"], chunk)
    aggregates.add(["x", "y"], ["a", "b"], values[:, 50:])
    for found, kept in (
        (aggregates.of_condition("long"), values[1, 30:50]),
        (aggregates.of_condition("y"), values[1, 55:]),
        (aggregates.overall(), values[1, 30:]),
    ):
        expected = [kept.mean(), kept.std(), kept.min(), kept.max(), len(kept)]
        assert list(found["b"].values()) == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
def test_tracking_changes_no_return_and_traces_can_be_chosen(npz):
    def score(**settings):
        return rbench_jax.evaluate(npz(), task="hopper", grid=GRID, horizon=HORIZON, **settings)

    off, on = (
        score(track_metrics=False),
        score(save_step_metrics=True, step_conditions=["falls"], step_episodes=[1], out="out"),
    )
    np.testing.assert_allclose(list(returns(off).values()), list(returns(on).values()), rtol=1e-6)
    assert not any(name.startswith(("stats/joint", "stats/ee")) for name in off.metrics())
    assert next(off.episodes())["return"] == off["=odd/name"]["returns"][0]
    assert sorted(map(str, Path("out").rglob("*.csv"))) == [
        "out/g/step_metrics/env1_episode_0001.csv"
    ]
    with pytest.raises(rbench_jax.InputError, match="one number per step"):
        score(statistics={"all": lambda step: step.qpos})


@pytest.mark.slow
def test_verify_and_wandb_on_a_batch(npz):
    for seed in (0, 1):
        make_run(f"runs/m/seed{seed}", npz(), steps=(seed,))
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {
        f"WANDB_{name}_DIR": str(Path("client").resolve()) for name in ("CACHE", "CONFIG", "DATA")
    }
    done = command(
        "eval",
        "--run",
        "runs",
        "--grid",
        "nominal",
        "--horizon",
        60,
        "--verify",
        "--wandb",
        env=offline,
    )
    assert done.returncode == 0, done.stderr
    assert (
        strict_json("runs/m/seed1/eval/nominal.json")["verification"]["conditions"]["nominal"][
            "agrees"
        ]
        is True
    )
    (logged,) = Path("wandb").glob("offline-run-*")
    tables = {
        path.name.split("_")[0]: json.loads(path.read_text())
        for path in logged.rglob("*.table.json")
    }
    assert (len(tables["episodes"]["data"]), len(tables["scores"]["data"])) == (40, 2)
    assert "stats/ee_pos_x/mean" in [row[3] for row in tables["aggregates"]["data"]]


@pytest.fixture
def scored_run(npz):
    run = make_run("run", npz(), steps=(1, 2), algorithm={"checkpoint": "last:2"})
    grid = grid_of(
        {"../weak": [scale("actuator_gear", 0.3, index="all"), shift("action/gauss", sigma=0.3)]}
    )
    Path("g.yaml").write_text(json.dumps(grid))
    assert "fell" in command("eval", "--run", run, "--grid", "g.yaml", "--horizon", 250).stdout
    return run.rename("moved") / "eval/g.json"


@pytest.mark.slow
def test_a_replay_is_the_scored_episode_or_says_that_it_is_not(scored_run):
    def replay(episode):
        return command(
            "replay", scored_run, "--condition", "../weak", "--episode", episode, "--no-video"
        )

    data = strict_json(scored_run)
    assert (
        f"return {data['conditions']['../weak']['return_min']:.2f}, as recorded"
        in replay("worst").stdout
    )
    assert len(list(Path("moved/eval/g/replays").glob("*.png"))) == 1
    data["conditions"]["../weak"]["returns"][4] += 1
    scored_run.write_text(json.dumps(data))
    assert (differing := replay(4)).returncode == 1
    assert "not the scored episode" in differing.stderr
    Path("moved/ckpt/step_2.npz").write_bytes(Path("moved/ckpt/step_1.npz").read_bytes())
    assert "has changed since it was scored" in replay(4).stderr


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_the_video_shows_two_robots_that_part_ways(scored_run):
    assert command("replay", scored_run, "--condition", "../weak", "--episode", 4).returncode == 0
    record = list(rbench_jax.Result.load(scored_run).episodes())[4]
    with imageio.get_reader(record["video_path"]) as video:
        first, last = (
            video.get_data(index)[80:].astype(int) for index in (0, video.count_frames() - 1)
        )
    gaps = [np.abs(np.subtract(*np.hsplit(frame, 2))).mean() for frame in (first, last)]
    assert gaps[1] > 3 * gaps[0]
    assert (
        first[..., 0] > first[..., 2] + 50
    ).sum() > 300  # the robot is brown, and nothing else is
