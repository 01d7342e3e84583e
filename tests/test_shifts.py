"""Every shift, against a plain Gymnasium loop that applies it in NumPy."""

import warnings
from pathlib import Path

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from gymnasium_loop import Loop, NumpyPolicy
from helpers import grid_of, returns, scale, shift

import rbench_jax
from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.rollout.program import SEGMENT
from rbench_jax.shifts import audit, consistent
from rbench_jax.shifts.modes import MODES
from rbench_jax.tasks.card import load_card

HORIZON = SEGMENT + 6  # past one segment, so that buffers and streams cross the host
RAMP = {"type": "linear", "start": 0, "end": 1.2, "t0": 5, "t1": 30}
WAVE = {"type": "sine", "start": 0.7, "end": 1.2, "period": 17}
NOISE = shift("action/gauss", sigma=0.3)
DELAY = shift("latency/fixed", steps=3)
BLUR = shift("observation/gauss", sigma=0.03)
LAG = shift("latency/interp", low=0.01, high=0.03)

BENCHMARK = {
    "gravity": [scale("gravity", 1.1, WAVE)],
    "overlap": [scale("body_mass", 1.5, index="all"), scale("body_mass", 0.6, index="leg")],
    "gear_step": [
        scale("actuator_gear", 1, {"type": "step", "start": 1, "end": 0.4, "t1": 9}, index="all")
    ],
    "size": [
        scale("geom_size_xyz", 0.85, index="foot_geom"),
        scale("geom_friction", 0.1, index="all"),
    ],
    "dry": [shift("dynamics/set", param="dof_frictionloss", index="thigh_joint", value=30)],
    "moved": [
        shift("dynamics/translate", param="body_pos_xyz", index="foot", offset=[0.03, 0, 0.02])
    ],
    "drawn": [shift("dynamics/gauss", param="actuator_gear", index="all", sigma=0.2)],
    "redrawn": [
        shift("dynamics/loguniform", WAVE, param="body_mass", index="torso", low=1, high=3)
    ],
    "absolute": [
        shift(
            "dynamics/uniform",
            WAVE,
            param="dof_damping",
            index=5,
            low=9,
            high=30,
            operation="set",
            nominal=1,
        )
    ],
    "pushes": [
        shift("dynamics/push", interval=9, duration=4, force=90),
        shift("dynamics/push", RAMP, interval=7, duration=9, direction="random_x") | {"seed": 1},
        shift("dynamics/push", interval=11, body="leg", direction=[-2, 0, 1]) | {"seed": 2},
    ],
    "obs_noise": [
        shift("observation/uniform", RAMP, low=-0.02, high=0.08),
        shift("observation/shift", value=0.02),
    ],
    "obs_relative": [
        shift("observation/relative", frac=0.1, ref_std=np.linspace(0.1, 2, 11).tolist())
    ],
    "obs_bias": [
        shift("observation/bias", WAVE, sigma=0.03),
        shift("observation/bias") | {"seed": 1},
    ],
    "attack": [shift("observation/adversarial", RAMP, eps=0.02, steps=3)],
    "act_noise": [
        shift("action/uniform", WAVE, range=0.4, clip_first=True),
        shift("action/shift", shift=0.2),
    ],
    "oppose": [shift("action/oppose", RAMP, eps=0.6)],
    "process": [shift("transition/gauss", RAMP, q_sigma=0.002, v_sigma=0.1)],
    "process_v": [shift("transition/gauss", v_sigma=0.1)],
    "buffer": [shift("latency/buffer", low=1, high=2)],
    "jitter": [shift("latency/buffer", low=0, high=4, resample="step")],
    "obs_jitter": [shift("latency/interp", WAVE, low=0, high=0.04, resample="step")],
    "period": [shift("latency/substep", lambda_low=200, lambda_high=400)],
    "reward": [
        shift("reward/gauss", mu=0.1, sigma=0.5),
        shift("reward/uniform"),
        shift("reward/shift", shift=1),
    ],
    "noise_delay": [NOISE, DELAY],
    "delay_noise": [DELAY, NOISE],
    "blur_lag": [BLUR, LAG],
    "lag_blur": [LAG, BLUR],
}
OURS = {
    "limbs": [scale("limb_length", 1.15)],
    "dense": [scale("body_density", 1.4)],
    "slope": [shift("dynamics/set", param="ground_slope", value=6)],
    "blind": [shift("observation/drop", index=[5, 6, 7])],
    "frozen": [shift("observation/stuck", index="all", probability=0.7)],
    "limp": [shift("action/drop", index="leg_joint")],
    "jammed": [shift("action/stuck", index=[0, 1, 2])],
    "scripted": [
        shift("observation/sequence", values=[[0.05] * 11] * 9),
        shift("action/sequence", values=[[0.5, 0, -1]], repeat=True),
    ],
    "shoved": [shift("dynamics/sequence", values=[[90, 0, 0]] * 9)],
    "steered": [shift("action/adversarial", eps=0.5)],
}
ZERO = {
    "scale": [
        scale("body_mass", 1, index="all"),
        scale("limb_length", 1),
        scale("body_density", 1),
    ],
    "set": [
        shift("dynamics/set", param=name, index=0, value=0)
        for name in ("dof_frictionloss", "ground_slope")
    ],
    "translate": [shift("dynamics/translate", param="body_pos_xyz", index="leg", offset=0)],
    "gauss": [shift("dynamics/gauss", param="actuator_gear", index=0, sigma=0)],
    "uniform": [shift("dynamics/uniform", param="actuator_gear", index=0, low=1, high=1)],
    "loguniform": [shift("dynamics/loguniform", param="actuator_gear", index=0, low=1, high=1)],
    "push": [shift("dynamics/push", force=0)],
    "noise": [
        shift(f"{target}/gauss", sigma=0)
        for target in ("observation", "action", "transition", "reward")
    ],
    "range": [
        shift(f"{target}/uniform", range=0) for target in ("observation", "action", "reward")
    ],
    "offset": [shift(f"{target}/shift", shift=0) for target in ("observation", "action", "reward")],
    "relative": [
        shift("observation/relative", frac=0, ref_std=[1] * 11),
        shift("observation/bias", low=0, high=0),
    ],
    "attack": [
        shift("observation/adversarial", eps=0),
        shift("action/oppose", eps=0),
        shift("action/adversarial", eps=0),
    ],
    "faults": [
        shift(f"{t}/{mode}", index="all", probability=0)
        for t in ("observation", "action")
        for mode in ("drop", "stuck")
    ],
    "latency": [
        shift("latency/fixed", steps=0),
        shift("latency/buffer", high=0),
        shift("latency/interp", high=0),
    ],
    "period": [shift("latency/substep", {"start": 0})],
}
INERT = {
    "scales a value of zero": scale("dof_frictionloss", 2, index="all"),
    "larger of its two": scale("geom_friction", 0.5, index="floor"),
    "out of the robot's plane": shift("dynamics/set", param="gravity", index="y", value=3),
    "does not depend": scale("body_inertia", 3, index="thigh"),
    "the motion": shift("dynamics/push", direction=[0, 1, 0]),
    "fluid": shift("dynamics/set", param="wind", value=9),
    "changes only the reward": shift("reward/delay", steps=7),
    "frozen policy": shift("latency/delay", steps=7, release="shift"),
    "changes only the cost": shift("cost/gauss"),
}
EVERYTHING = (
    {"nominal": []}
    | BENCHMARK
    | OURS
    | {f"zero {name}": shifts for name, shifts in ZERO.items()}
    | {why: [one] for why, one in INERT.items()}
)


def score(policy, conditions, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rbench_jax.ProtocolWarning)
        return returns(
            rbench_jax.evaluate(
                policy, task="hopper", grid=grid_of(conditions), horizon=HORIZON, **settings
            )
        )


@pytest.fixture(scope="module", params=["fast", "mujoco"])
def scored(request, npz):
    return score(npz(), EVERYTHING, engine=request.param)


def findings(shifts):
    return [
        finding.text
        for finding in Plan.bind(load_card("hopper"), load_grid(grid_of({"c": shifts}))).findings[0]
    ]


def test_every_mode_is_covered():
    # Those that need a goal or a 2-D action are in test_tasks.py.
    covered = {(one["target"], one["mode"]) for shifts in EVERYTHING.values() for one in shifts}
    elsewhere = {
        ("action", "rotate"),
        ("action", "oppose_goal"),
        ("cost", "uniform"),
        ("cost", "shift"),
    }
    assert {(target, mode) for target in MODES for mode in MODES[target]} - covered == elsewhere


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARK)
def test_episodes_are_the_gymnasium_loops(name, scored, npz):
    loop = Loop("Hopper-v5", NumpyPolicy(npz()))
    episodes = [loop.rewards(BENCHMARK[name], seed, HORIZON) for seed in range(10000, 10003)]
    assert max(map(len, episodes)) > SEGMENT
    np.testing.assert_allclose(scored[name], list(map(sum, episodes)), rtol=2e-4)


@pytest.mark.slow
def test_stock_mjx_follows_c_under_every_shift_that_reaches_the_engine(npz):
    grid = grid_of(
        {
            name: shifts
            for name, shifts in EVERYTHING.items()
            if any(one["target"] == "dynamics" or one["mode"] == "substep" for one in shifts)
            and not any(one["mode"] == "adversarial" for one in shifts)
        }
    )
    settings = {"task": "hopper", "grid": grid, "horizon": 15, "episodes": 1}
    with warnings.catch_warnings(action="ignore"), jax.numpy_rank_promotion("allow"):
        mjx, c = (rbench_jax.evaluate(npz(), engine=name, **settings) for name in ("mjx", "mujoco"))
    for name, expected in returns(c).items():
        np.testing.assert_allclose(returns(mjx)[name], expected, rtol=2e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARK | OURS)
def test_a_shift_with_strength_changes_the_return(name, scored):
    assert np.abs(scored[name] - scored["nominal"]).max() > 0.01


@pytest.mark.parametrize("name", [name for name in BENCHMARK | OURS if name != "reward"])
def test_a_shift_with_strength_is_not_flagged(name):
    assert not findings(EVERYTHING[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ZERO)
def test_zero_strength_equals_nominal(name, scored):
    np.testing.assert_allclose(scored[f"zero {name}"], scored["nominal"], rtol=1e-5)


@pytest.mark.parametrize("why", INERT)
def test_an_inert_shift_is_flagged(why):
    assert why in findings([INERT[why]])[0]


@pytest.mark.slow
@pytest.mark.parametrize("why", INERT)
def test_a_flagged_shift_really_is_inert(why, scored):
    np.testing.assert_allclose(scored[why], scored["nominal"], rtol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "starts"),
    [
        ({"type": "step", "t1": 999}, True),
        ({"type": "step", "t1": 1000}, False),
        ({"type": "linear", "t0": 998, "t1": 5000}, True),
        ({"type": "linear", "t0": 2000, "t1": 3000}, False),
    ],
)
def test_a_schedule_that_never_starts_is_pointed_out(schedule, starts):
    found = findings([shift("action/gauss", schedule)])
    assert ["never starts" in text for text in found] == ([] if starts else [True])


def test_a_schedule_is_held_to_the_horizon_that_is_scored():
    grid = load_grid(grid_of({"c": [shift("action/gauss", {"type": "step", "t1": 500})]}))
    (finding,) = Plan.bind(load_card("hopper"), grid, 100).findings[0]
    assert "an episode has 100 steps" in finding.text


def test_nominal_is_pointed_out_where_it_changes_nothing():
    params = {"param": "gravity", "operation": "set", "low": -9, "high": -8, "nominal": -9.81}
    (found,) = findings([shift("dynamics/uniform", **params)])
    assert "whatever 'nominal' is" in found


def test_other_findings():
    assert findings([shift("action/gauss", {"start": 0})]) == [audit.NEUTRAL]
    assert any(
        "later one wins" in text for text in findings([scale("gravity", 0.5), scale("gravity", 2)])
    )
    assert not findings(
        [scale("geom_friction", 0.1, index="all"), scale("geom_friction", 0.5, index="floor")]
    )


@pytest.mark.slow
def test_a_condition_does_not_depend_on_the_others_or_their_order(scored, npz):
    some = ["lag_blur", "period", "pushes", "redrawn", "delay_noise", "attack"]
    alone = score(npz(), {name: EVERYTHING[name] for name in some}, engine="mujoco")
    for name in some:
        np.testing.assert_allclose(alone[name], scored[name], rtol=2e-4)


@pytest.mark.slow
def test_slope_is_gravity_leaning_back(scored, npz):
    lean = -9.81 * np.array([np.sin(np.radians(6)), np.cos(np.radians(6))])
    tilted = [
        shift("dynamics/set", param="gravity", index=axis, value=value)
        for axis, value in zip((0, 2), lean, strict=True)
    ]
    expected = sum(Loop("Hopper-v5", NumpyPolicy(npz())).rewards(tilted, 10000, HORIZON))
    assert scored["slope"][0] == pytest.approx(expected, rel=2e-4)


def test_limb_length_gives_the_recompiled_model():
    """The leg goes from 0.5 m to 0.65 m and the foot from 0.39 m to 0.312 m, from their joints."""
    spec = mujoco.MjSpec.from_file(
        str(Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml")
    )
    nominal = spec.compile()
    spec.geom("leg_geom").size[1] = 0.325
    spec.geom("leg_geom").pos[2] = -0.075
    spec.geom("foot_geom").size[1] = 0.156
    spec.geom("foot_geom").pos[0] = -0.13 + 0.8 * 0.065
    spec.body("foot").pos[2] -= 0.15
    spec.body("torso").pos[2] += 0.15
    recompiled = spec.compile()
    fields = {name: getattr(nominal, name) for name in consistent.DERIVED["limb_length"].writes}
    for name, values in consistent.real_fields(
        nominal, fields | {"limb_length": np.array([1, 1, 1, 1.3, 0.8])}
    ).items():
        np.testing.assert_allclose(values, getattr(recompiled, name), atol=1e-9, err_msg=name)


@pytest.mark.slow
def test_env_kwargs_and_env_id_per_condition(npz):
    cases = {
        "weights": (
            "Walker2d-v5",
            {"forward_reward_weight": 2, "ctrl_cost_weight": 0.5, "healthy_reward": 0.1},
        ),
        "strict": ("Walker2d-v5", {"healthy_angle_range": [-0.03, 0.03]}),
        "lenient": (
            "Walker2d-v5",
            {"healthy_angle_range": [-0.03, 0.03], "terminate_when_unhealthy": False},
        ),
        "start": ("Walker2d-v5", {"reset_noise_scale": 0.05, "frame_skip": 6}),
        "other": ("HalfCheetah-v5", {}),
    }
    grid = [
        {"name": name, "env_id": env_id, "env_kwargs": kwargs}
        for name, (env_id, kwargs) in cases.items()
    ]
    result = rbench_jax.evaluate(
        npz("walker2d"), task="walker2d", grid={"grid": grid}, episodes=1, horizon=12
    )
    for name, (env_id, kwargs) in cases.items():
        rewards = Loop(env_id, NumpyPolicy(npz("walker2d")), **kwargs).rewards([], 10000, 12)
        assert result[name]["returns"][0] == pytest.approx(sum(rewards), abs=5e-3)
        assert result[name]["episode_length_mean"] == len(rewards)


@pytest.mark.slow
def test_a_missing_ref_std_is_measured_on_nominal_and_recorded(npz):
    def entry(**params):
        grid = grid_of({"c": [shift("observation/relative", frac=0.3, **params)]})
        return rbench_jax.evaluate(
            npz(), task="hopper", grid=grid, horizon=HORIZON, engine="mujoco"
        )["c"]

    seen = []
    policy = NumpyPolicy(npz())
    loop = Loop("Hopper-v5", lambda observation: seen.append(observation) or policy(observation))
    for seed in range(10000, 10020):
        loop.rewards([], seed, HORIZON)
    measured = entry()
    np.testing.assert_allclose(measured["ref_std"], np.std(seen, axis=0), rtol=1e-3)
    assert measured["returns"] == entry(ref_std=measured["ref_std"])["returns"]
