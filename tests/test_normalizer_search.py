"""A normaliser is used if it is clearly the policy's, and any doubt stops the load."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import (
    MEAN,
    placed,
    stored_array,
    write_npz,
    write_onnx,
    write_pickle,
    write_vec_normalize,
    write_zip,
)
from helpers import FIXTURES

import rbench_jax
from rbench_jax import InputError
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy

RAW = np.linspace(0, 3, 11)[None]
TRAINED_WITH = {
    "_last_obs": stored_array(((RAW - MEAN) / 2).astype("f")),
    "_last_original_obs": stored_array(RAW),
}
LINEAR = {"0.weight": np.ones((3, 11)), "0.bias": np.zeros(3)}


def write_orbax(name):
    layers = {"Dense_0": {"kernel": np.ones((11, 3)), "bias": np.zeros(3)}}
    rbench_jax.save_checkpoint(name, layers, activation="relu", squash="none")


def source_of(path, hints=Hints()):  # noqa: B008
    normalizer = load_policy(path, hints).normalizer
    return normalizer and Path(normalizer.source).resolve().relative_to(Path.cwd()).as_posix()


def assert_asks(path, hints=Hints()):  # noqa: B008
    with pytest.raises(InputError, match="--normalizer PATH, or pass --normalizer none"):
        load_policy(path, hints)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("policy.onnx", write_onnx),
        ("policy.npz", write_npz),
        ("step_1", write_orbax),
        ("actor.pt", lambda name: shutil.copy(FIXTURES / "cleanrl_td3", name)),
        ("sac.zip", lambda name: write_zip(name, "sb3_sac.zip")),
    ],
)
def test_every_format_finds_the_statistics_beside_it(name, write):
    write(name)
    assert source_of(name) is None
    write_vec_normalize("vecnormalize.pkl")
    np.testing.assert_allclose(load_policy(name).normalizer[:2], [MEAN, np.full(11, 2)])


@pytest.mark.parametrize(
    ("policy", "statistics", "others"),
    [
        (
            "best_model",
            "best_model_vecnorm.pkl",
            ["final_model", "final_model_vecnorm.pkl", "vecnormalize.pkl"],
        ),
        (
            "rl_model_100_steps",
            "rl_model_vecnormalize_100_steps.pkl",
            ["rl_model_vecnormalize_1000_steps.pkl"],
        ),
        ("ppo_0100", "vec_normalize_100.pkl", ["ppo_0200", "vec_normalize_200.pkl"]),
        ("ppo_seed1", "VecNormalize-ppo-seed1.pkl", ["ppo_seed2", "VecNormalize-ppo-seed2.pkl"]),
        ("model", "model.pkl", ["agent", "agent.pkl"]),
        ("ppo_norm", "ppo_norm_stats.pkl", ["ppo"]),
        ("hopper", "env.pkl", []),
        ("hopper", "obs_rms.pkl", ["ret_rms.pkl"]),
        ("hopper", "obs_reward_rms.pkl", []),
        ("lr0.5", "lr0.5_vecnormalize", []),
        ("run/ckpt/step_5", "run/vecnorm.pkl", []),
        ("run/actor", "run/stats/vecnormalize.pkl", []),
        ("run/ckpt/step_1", "run/stats/obs_rms.pkl", []),
        ("run/ckpt/step_1", "run/stats/step_1.pkl", []),
        ("export/policy", "vecnormalize.pkl", []),
        ("policies/policy", "vecnormalize.pkl", []),
        ("final_model/policy", "vecnormalize.pkl", []),
        ("trained_models/policy", "vecnormalize.pkl", []),
        ("checkpoints/step_1000/policy", "vecnormalize.pkl", []),
        ("ckpt/1000/policy", "vecnormalize.pkl", []),
        ("ckpt/step_1/policy", "ckpt/step_1/vecnormalize.pkl", ["vecnormalize.pkl"]),
        ("policy", "Hopper-v3/vecnormalize.pkl", []),
        ("exported/policy", "Hopper-v3/vecnormalize.pkl", ["Hopper-v3"]),
    ],
)
def test_statistics_are_matched_to_their_checkpoint(policy, statistics, others):
    write_vec_normalize(statistics)
    for other in others:
        if other.endswith(".pkl"):
            write_vec_normalize(other, -MEAN)
        else:
            write_npz(f"{other}.npz")
    assert source_of(write_npz(f"{policy}.npz")) == statistics
    assert not load_policy(f"{policy}.npz").notes


@pytest.mark.parametrize(
    ("policy", "others"),
    [
        ("ppo", ["sac", "vecnormalize.pkl"]),
        ("ppo", ["model", "vecnormalize.pkl"]),
        ("ppo", ["sac_vecnorm.pkl"]),
        ("ppo", ["ppo_norm", "ppo_norm_stats.pkl"]),
        ("agent", ["model", "model_vecnorm.pkl"]),
        ("ppo_seed1", ["ppo_seed2", "vecnormalize.pkl"]),
        ("rl_model_100_steps", ["rl_model_vecnormalize_200_steps.pkl"]),
        ("ppo", ["vecnorm.pkl", "vec_normalize.pkl"]),
        ("ppo", ["env/vecnormalize.pkl"]),
        ("ckpt/step_1", ["stats/step_1/obs_rms.pkl"]),
        ("for_the_paper/ppo", ["vecnormalize.pkl"]),
        ("for_the_paper/ppo", ["stats/obs_rms.pkl"]),
        ("policies/ppo", ["policies/sac", "vecnormalize.pkl"]),
        ("policy", ["Hopper-v3/vecnormalize.pkl", "Hopper-v4/vecnormalize.pkl"]),
    ],
)
def test_statistics_that_may_be_anothers_stop_the_load(policy, others):
    for number, other in enumerate(others):
        if other.endswith(".pkl"):
            write_vec_normalize(other, MEAN + number)
        else:
            write_npz(f"{other}.npz")
    assert_asks(write_npz(f"{policy}.npz"))
    assert source_of(f"{policy}.npz", Hints(normalizer="none")) is None


@pytest.mark.parametrize(
    "write",
    [
        lambda: np.save("mean.npy", MEAN),
        lambda: write_pickle("stats.pkl", (MEAN, MEAN**2)),
        lambda: np.savez("extras.npz", state_mean=MEAN, state_std=MEAN**2),
        lambda: Path("vecnormalize.pkl").write_text("a Git LFS pointer"),
        lambda: np.savetxt("obs_mean.csv", MEAN),
        lambda: np.savetxt("mean.txt", MEAN),
        lambda: np.savetxt("normalization.csv", [MEAN, MEAN**2], delimiter=","),
        lambda: np.savetxt("inputs.csv", np.c_[MEAN, MEAN**2], delimiter=",", header="mean,std"),
        lambda: np.save("obs_mu.npy", MEAN),
        lambda: Path("config.yaml").write_text(f"obs_mean: {MEAN.tolist()}"),
        lambda: Path("config.yaml").write_text("normalize: true"),
        lambda: Path("config.yaml").write_text("obs_rms: true"),
        lambda: Path("config.yaml").write_text("normalized_obs: true"),
        lambda: Path("config.yaml").write_text("standardize_obs: true"),
        lambda: Path("config.yaml").write_text("observation_filter: MeanStdFilter"),
        lambda: Path("config.yaml").write_text("wrappers: [NormalizeObservation]"),
        lambda: Path("config.yaml").write_text("wrappers: [{gym.NormalizeObservation: {}}]"),
        lambda: Path("config.toml").write_text("[env]\nnormalize = true"),
        lambda: Path("args.json").write_text('{"env": {"norm_obs": true}}'),
        lambda: write_pickle("actor.pt", [LINEAR, {"mean": MEAN, "var": MEAN**2}]),
        lambda: write_pickle("actor.pt", {"actor": LINEAR, "obs_mean": MEAN.tolist()}),
        lambda: write_pickle("actor.pt", {"actor": LINEAR, "config": {"normalize_obs": True}}),
    ],
)
def test_any_other_sign_of_a_normaliser_stops_the_load(write):
    write_pickle("actor.pt", LINEAR)
    write()
    assert_asks("actor.pt", Hints(squash="none"))


def test_the_other_files_of_a_run_are_no_sign():
    np.savez("evaluations.npz", timesteps=np.arange(11), results=np.ones((11, 5)))
    Path("stats.json").write_text(json.dumps({"mean": 3000.0, "std": 20.0}))
    Path("config.yaml").write_text(
        "{normalize_advantage: true, reward: {normalize: true}, normalize: false}"
    )
    Path("config.yml").write_text("not: [yaml")
    Path("params.yaml").write_text(
        "{observation_filter: NoFilter, wrappers: [NormalizeReward], obs_rms: {value: false}}"
    )
    Path("obs_sigma.yaml").write_text(f"sweep: {MEAN.tolist()}")
    np.savetxt("stats.csv", np.c_[MEAN, MEAN], delimiter=",", header="step,mean")
    Path("train_vecnorm.py").write_text("pass")
    write_zip("ppo_vecnorm.zip")
    shutil.copy(FIXTURES / "rorl.pt", "obs_norm_policy.pt")
    write_vec_normalize("rewards_only.pkl", np.zeros(5))
    assert source_of(write_npz("policy.npz")) is None


@pytest.mark.parametrize(
    ("source", "data"),
    [
        ("sb3_ppo.zip", TRAINED_WITH | {"_last_obs": None}),
        ("sb3_ars.zip", TRAINED_WITH),
        ("sb3_sac.zip", TRAINED_WITH),
    ],
)
def test_a_zip_shows_that_it_had_a_normaliser(source, data):
    assert_asks(write_zip("model.zip", source, **data))


def test_zips_in_one_folder_are_told_apart_by_their_last_observations():
    write_vec_normalize("vecnormalize.pkl", old_obs=RAW)
    write_zip("a.zip", **TRAINED_WITH)
    write_zip("b.zip", _last_obs=stored_array(RAW))
    write_zip("c.zip", **TRAINED_WITH | {"_last_obs": stored_array(RAW.astype("f"))})
    assert source_of("a.zip") == "vecnormalize.pkl"
    assert source_of("b.zip") is None
    assert_asks("c.zip")


def test_a_zoo_runs_statistics_go_with_its_own_saves_only():
    write_vec_normalize("Hopper-v5/vecnormalize.pkl")
    Path("Hopper-v5/config.yml").write_text("{n_timesteps: 1000, normalize: true}")
    for name in ("Hopper-v5.zip", "best_model.zip", "rl_model_10_steps.zip"):
        assert source_of(write_zip(name, "sb3_sac.zip")) == "Hopper-v5/vecnormalize.pkl"
    assert source_of(write_onnx("policy.onnx")) == "Hopper-v5/vecnormalize.pkl"
    assert_asks(write_zip("finetuned.zip", "sb3_sac.zip"))


def test_a_link_finds_the_statistics_beside_its_target():
    write_vec_normalize("run/vecnormalize.pkl")
    Path("latest.npz").symlink_to(write_npz("run/ppo.npz"))
    assert source_of("latest.npz") == "run/vecnormalize.pkl"


def test_a_zip_knows_nothing_of_gymnasiums_normaliser():
    write_pickle("obs_rms.pkl", {"mean": MEAN, "var": MEAN**2})
    assert_asks(write_zip("ppo.zip", _last_obs=stored_array(RAW)))


def test_later_statistics_are_pointed_out():
    write_vec_normalize("zips/vecnormalize.pkl", count=1001.0)
    write_vec_normalize("vecnormalize.pkl")
    earlier = [write_zip("zips/rl_model_500_steps.zip", num_timesteps=500), write_npz("step_1.npz")]
    final = [write_zip("zips/rl_model_1000_steps.zip", num_timesteps=1000), write_npz("step_2.npz")]
    assert all("from later in training" in load_policy(path).notes[0] for path in earlier)
    assert not any(load_policy(path).notes for path in final)


def test_a_graph_that_normalises_is_not_normalised_twice():
    first = [("Sub", "observation mean", "x")]
    write_onnx("policy.onnx", first=first, mean=MEAN.astype("f"))
    placed("config.yaml").write_text("normalize: true")
    assert source_of("policy.onnx") is None
    write_vec_normalize("vecnormalize.pkl")
    assert source_of("policy.onnx") is None
    write_vec_normalize("vecnormalize.pkl", MEAN + 1)
    assert_asks("policy.onnx")


def test_a_normalisers_settings_are_read_or_refused():
    moments = {"mean": MEAN, "var": np.ones(11)}
    named = Hints(normalizer=write_pickle("named/rms.pkl", moments | {"clip_max": 5.0, "eps": 3.0}))
    normalizer = load_policy(write_npz("policy.npz"), named).normalizer
    assert (normalizer.std[0], normalizer.clip[0]) == (2, 5)
    write_pickle("named/rms.pkl", moments | {"clip_range": 5.0})
    with pytest.raises(InputError, match="'clip_range' is not understood"):
        load_policy("policy.npz", named)


@pytest.mark.parametrize(
    ("policy", "other"),
    [
        ("runs/a/ckpt/step_1", "runs/b/ckpt/step_1"),
        ("runs/seed0/policy", "runs/seed1/policy"),
        ("policy", "another/policy"),
        ("runs/raw/policy", "runs/norm/policy"),
        ("Walker2d-v3", "Hopper-v3/model"),
    ],
)
def test_another_runs_statistics_are_left_alone(policy, other):
    write_vec_normalize(Path(write_npz(f"{other}.npz")).with_name("vecnormalize.pkl"))
    assert source_of(write_npz(f"{policy}.npz")) is None


def test_other_arrays_in_a_statistics_folder_are_no_policy():
    write_vec_normalize("stats/vecnormalize.pkl")
    np.savez("stats/evaluations.npz", results=np.ones((3, 5)))
    assert source_of(write_npz("ckpt/step_1.npz")) == "stats/vecnormalize.pkl"


def test_statistics_in_yaml_are_read():
    Path("stats.yaml").write_text(json.dumps({"obs_mean": MEAN.tolist(), "obs_std": [2] * 11}))
    normalizer = load_policy(write_npz("policy.npz")).normalizer
    np.testing.assert_array_equal(normalizer[:2], [MEAN, np.full(11, 2)])


@pytest.mark.parametrize("name", ["exported/policy.onnx", "checkpoints/x.zip"])
def test_a_zoo_runs_files_reach_its_subfolders(name):
    write_vec_normalize("Hopper-v3/vecnormalize.pkl")
    config = "{n_timesteps: 1000, normalize: true, env_kwargs: {frame_skip: 8}}"
    Path("Hopper-v3/config.yml").write_text(config)
    path = write_onnx(name) if name.endswith(".onnx") else write_zip(name, "sb3_sac.zip")
    assert source_of(path) == "Hopper-v3/vecnormalize.pkl"
    assert load_policy(path).setup.env_kwargs == {"frame_skip": 8}


def test_another_trainers_config_is_not_held_to_rl_zoos_keys():
    Path("config.yml").write_text("{lr: 0.1, frame_stack: 1, hidden: 64}")
    assert source_of(write_npz("export/policy.npz")) is None


def test_final_statistics_above_an_earlier_steps_folder_are_pointed_out():
    write_vec_normalize("vecnormalize.pkl")
    earlier, final = (write_npz(f"checkpoints/step_{step}/policy.npz") for step in (900, 1000))
    assert "from later in training" in load_policy(earlier).notes[0]
    assert not load_policy(final).notes


def test_few_of_thousands_of_files_are_opened(monkeypatch):
    for step in range(1000):
        for name in (f"step_{step}.npz", f"obs_rms_{step}.pkl", f"episode_{step}.json"):
            Path(name).touch()
    write_vec_normalize("obs_rms_500.pkl")
    write_npz("step_500.npz")
    opened = set()
    open_path = Path.open

    def counting(path, *args, **options):
        opened.add(path)
        return open_path(path, *args, **options)

    monkeypatch.setattr(Path, "open", counting)
    assert source_of("step_500.npz") == "obs_rms_500.pkl"
    assert len(opened) < 20
