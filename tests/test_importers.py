"""Each importer against the actions that fixtures/generate.py recorded from the framework."""

import os
import pickle
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium_loop import Loop
from helpers import FIXTURES, command, grid_of, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.networks import BestOfSamples

EXPECTED = {
    name.replace(":", "/"): value for name, value in np.load(FIXTURES / "expected.npz").items()
}
OBSERVATIONS = EXPECTED.pop("observations")
LATENTS = EXPECTED.pop("latents")
RFQI = Hints(hparams={"phi": 0.1})
HINTS = {
    "cleanrl_ppo": Hints(normalizer="none"),
    "bare_double_head.pt": Hints(activation="silu", squash="tanh"),
}


def stepper(policy, limit=1.0):
    """The policy as a stateful function of one observation after another."""
    weights = policy.weights(np.full(3, -limit), np.full(3, limit), np.dtype(np.float32))
    state = {"memory": np.zeros(policy.memory_size, np.float32), "t": 0}

    def act(seen):
        action, state["memory"] = policy.architecture.actor(
            weights, seen, state["memory"], 1 - state["t"] / 1000, None
        )
        state["t"] += 1
        return np.asarray(policy.architecture.bounded(weights, action))

    return act


def upstream_run(algorithm, file, **hparams):
    (ckpt := Path("run/ckpt")).mkdir(parents=True)
    shutil.copy(
        FIXTURES / file,
        ckpt / ("best.pt" if algorithm == "rfqi" else f"update_10{Path(file).suffix}"),
    )
    rule = "best" if algorithm == "rfqi" else "last"
    Path("run/config.yaml").write_text(
        f"name: {algorithm}_hopper\nalgorithm: "
        f"{{name: {algorithm}, class: 'a.b:C', checkpoint: {rule}, hparams: {hparams}}}\n"
        "task: {env_id: Hopper-v5, dataset: medium, score: {min: -20.27, max: 3234.3}}\ntrain: "
        "{seed: 0, updates: 1e6}\n"
        "eval: {name: mine, episodes: 2, seed: 7, grid: [{name: nominal, shifts: []}]}\n"
    )
    return "run"


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"rfqi.pt"}))
def test_actions_match_the_source_framework(name):
    actions = list(
        map(stepper(load_policy(FIXTURES / name, HINTS.get(name, Hints()))), OBSERVATIONS)
    )
    np.testing.assert_allclose(actions, EXPECTED[name], atol=2e-5)
    assert "torch" not in sys.modules


def test_rfqi_picks_the_same_action_from_the_same_latents():
    weights = load_policy(FIXTURES / "rfqi.pt", RFQI).parameters
    np.testing.assert_allclose(
        [BestOfSamples.choose(weights, seen, LATENTS) for seen in OBSERVATIONS],
        EXPECTED["rfqi.pt"],
        atol=1e-5,
    )


@pytest.mark.slow
def test_a_sampling_policy_is_seeded_by_its_episode():
    run = upstream_run("rfqi", "rfqi.pt", phi=0.1)
    first, later = (
        rbench_jax.evaluate(run, seed=seed, horizon=10, engine="mujoco") for seed in (7, 8)
    )
    assert first.data["checkpoint_rule"] == "best"
    assert first["nominal"]["returns"][1] == later["nominal"]["returns"][0]


def test_a_squashed_action_fills_the_tasks_box():
    narrow = stepper(load_policy(FIXTURES / "sb3_sac.zip"), 0.4)
    np.testing.assert_allclose(narrow(OBSERVATIONS[0]), 0.4 * EXPECTED["sb3_sac.zip"][0], atol=1e-5)


@pytest.mark.slow
def test_a_recurrent_policy_keeps_its_state_and_skips_the_attack():
    run = upstream_run("atla_sa", "atla_sa.pt", history_length=100)
    grid = grid_of({"nominal": [], "mad": [shift("observation/adversarial")]})
    result = rbench_jax.evaluate(run, grid=grid, horizon=40, engine="mujoco")
    expected = sum(
        Loop("Hopper-v5", stepper(load_policy(FIXTURES / "atla_sa.pt"))).rewards([], 10001, 40)
    )
    assert result["nominal"]["returns"][1] == pytest.approx(expected, rel=1e-4)
    assert list(result["mad"]) == ["skipped"]
    asked = rbench_jax.evaluate(run, grid=grid, horizon=40, engine="mujoco", attack_recurrent=True)
    assert asked["mad"]["returns"] != asked["nominal"]["returns"]


@pytest.mark.slow
def test_the_time_feature_counts_to_the_tasks_limit_whatever_the_horizon():
    result = rbench_jax.evaluate(
        FIXTURES / "zoo/Hopper-v5.zip", task="hopper", grid="nominal", horizon=6, engine="mujoco"
    )
    expected = sum(
        Loop("Hopper-v5", stepper(load_policy(FIXTURES / "zoo/Hopper-v5.zip"))).rewards(
            [], 10000, 6
        )
    )
    assert result["nominal"]["returns"][0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_upstream_flags_and_the_runs_own_grid():
    run = upstream_run("iql", "iql.pt")
    assert command("eval", "--run", run, "--device", "cpu", "--engine", "mujoco").returncode == 0
    assert rbench_jax.Result.load("run/eval/mine.json").data["seed"] == 7
    assert (
        command(
            "eval", "-c", "run/config.yaml", "--eval", "nominal", "--engine", "mujoco"
        ).returncode
        == 0
    )
    assert Path("run/eval/nominal.json").exists()
    assert all(
        text in command("inspect", run).stdout
        for text in ("11-8-8-3", "relu", "x 0.8", "stored in the checkpoint")
    )


def test_a_lost_normaliser_stops_the_job():
    shutil.copy(FIXTURES / "zoo/Hopper-v5.zip", "alone.zip")
    for path in ("alone.zip", FIXTURES / "cleanrl_ppo"):
        with pytest.raises(InputError, match="--normalizer none"):
            load_policy(path)
    assert load_policy("alone.zip", Hints(normalizer="none")).normalizer is None
    named = load_policy(
        "alone.zip",
        Hints(normalizer=FIXTURES / "zoo/Hopper-v5/vecnormalize.pkl", time_feature=True),
    )
    assert named.digest == load_policy(FIXTURES / "zoo/Hopper-v5.zip").digest
    with pytest.raises(InputError, match="normaliser is due"):
        rbench_jax.evaluate(upstream_run("sac", "sb3_sac.zip", normalize=True))


@pytest.mark.parametrize(
    ("name", "hints", "message"),
    [
        ("bare_double_head.pt", Hints(), "--activation"),
        ("whole_module.pt", Hints(activation="relu"), "activation is silu"),
        ("layer_norm.pt", Hints(activation="relu", squash="none"), "another kind of layer"),
        ("rfqi.pt", Hints(), "hparams.phi"),
        (
            "sb3_ppo.zip",
            Hints(normalizer=FIXTURES / "zoo/Hopper-v5/vecnormalize.pkl"),
            "has 12 features",
        ),
        ("sb3_ppo.zip", Hints(normalizer="absent.pkl"), "absent.pkl: No such file"),
    ],
)
def test_what_cannot_be_read_faithfully_is_refused(name, hints, message):
    with pytest.raises(InputError, match=message):
        load_policy(FIXTURES / name, hints)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w1": np.full((64, 64), np.nan)}, "non-finite"),
        ({"w1": np.zeros((5, 64))}, "gives 64 values, but the next takes 5"),
        ({"obs_var": np.ones(11)}, "unknown entry 'obs_var'"),
        ({"obs_std": np.zeros(11)}, "above zero"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"env_id": "Walker2d-v5"}, "env_id says Walker2d-v5"),
        (
            {"w2": np.zeros((64, 4)), "b2": np.zeros(4)},
            "11 observations to 4 actions, but Hopper-v5 has 11 and 3",
        ),
    ],
)
def test_a_bad_npz_is_refused_before_compiling(change, message, npz, compiles):
    np.savez("bad.npz", **dict(np.load(npz())) | change)
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        rbench_jax.evaluate("bad.npz", task="hopper")
    assert not compiles


class Payload:
    def __reduce__(self):
        return os.system, ("touch ran",)


def test_a_pickle_runs_nothing():
    Path("evil.pt").write_bytes(pickle.dumps({"actor": Payload()}))
    with zipfile.ZipFile("evil.zip", "w") as archive:
        archive.writestr("data", "{}")
        archive.write("evil.pt", "policy.pth")
    np.savez("evil.npz", w0=np.array([Payload()]))
    for path, hints in [
        *((name, Hints()) for name in ("evil.pt", "evil.zip", "evil.npz")),
        (FIXTURES / "sb3_ppo.zip", Hints("evil.pt")),
    ]:
        with pytest.raises(InputError):
            load_policy(path, hints)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["iql.pt", "td3_legacy_actor", "sb3_ppo.zip", "noisy.onnx"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.97])
def test_a_truncated_file_is_called_that(name, share):
    content = (FIXTURES / name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match="truncated"):
        load_policy(name)


def test_a_zip_that_inflates_past_the_limit_is_refused():
    content = bytearray((FIXTURES / "sb3_ppo.zip").read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, 3 << 30)
    Path("bomb.zip").write_bytes(content)
    with pytest.raises(InputError, match="past the limit of 2 GB"):
        load_policy("bomb.zip")


def test_orbax_round_trip_and_damage():
    layers = {
        f"Dense_{i}": {
            "kernel": np.full((11, 11 if i < 10 else 3), i / 50),
            "bias": np.zeros(11 if i < 10 else 3),
        }
        for i in range(11)
    }
    rbench_jax.save_checkpoint("step_1", {"params": layers}, activation="elu", squash="tanh")
    assert [layer.kernel[0, 0] for layer in load_policy("step_1").parameters] == pytest.approx(
        np.arange(11) / 50
    )
    Path("step_1/manifest.ocdbt").write_bytes(b"oops")
    with pytest.raises(InputError, match="damaged"):
        load_policy("step_1")
