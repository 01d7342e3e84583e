"""Which checkpoints the rules take, by their names."""

from pathlib import Path

import pytest

from rbench_jax import InputError
from rbench_jax.config.run_directory import Run


def taken(names, rule="last"):
    Path("run/ckpt").mkdir(parents=True)
    Path("run/config.yaml").write_text("task: hopper")
    for name in names.split():
        Path("run/ckpt", name).touch()
    return " ".join(path.name for path in Run.open(Path("run")).checkpoints(rule))


@pytest.mark.parametrize(
    "names",
    [
        "step_9 step_20 step_100",
        "0 9 10",
        "model_0.zip model_500k.zip model_1M.zip model_1.25M.zip model_1.5M.zip",
        "ppo_900ksteps ppo_1Msteps",
        "step_500000 step_1e6 step_2.5e6",
        "step_500 step_900_000 step_1_000_000",
        "step_900,000 step_1,000,000",
        "model_500000 model_1_000_000 model_1500k",
        "avgret3100_1000 avgret2900_2000",
        "step_100.pkl step_200.pkl",
        "step_100.pt step_200.pkl",
        "step_1.pt step_2.pkl step_3.pt",
        "ppo_vecnorm_100.zip ppo_vecnorm_200.zip",
        "critic_free_100.pt critic_free_200.pt",
        "2023-12-31_23-59-59 2024-01-02_10-30-15",
        "td3_100.pt td3_900.pt td3_1000.pt",
        "step_1000_ret3100 step_2000_ret2900 step_3000_ret-50.5",
        "ret3100_step1000 ret2900_step2000",
        "model_1000_3100.pt model_2000_2900.pt",
        "update_100_seed0 update_200_seed0",
        "seed7_update_100 seed7_update_200",
        "Hopper-v5_50000_steps.zip Hopper-v5_100000_steps.zip",
        "epoch=1-step=900.ckpt epoch=2-step=10.ckpt epoch=2-step=20.ckpt",
        "weights.9-0.51.h5 weights.10-0.35.h5",
        "step_100.pth.tar step_200_best.pth.tar step_300_final.pth.tar",
    ],
)
def test_training_order(names):
    assert taken(names, f"last:{len(names.split())}") == names


@pytest.mark.parametrize(
    ("names", "last"),
    [
        ("td3_100 td3_final", "td3_final"),
        ("step_100.pt step_200.pt latest.pt", "latest.pt"),
        ("td3_100_seed0 td3_final_seed0", "td3_final_seed0"),
        ("init.pt step_5.pt model_best.pt best_step_9.pt", "step_5.pt"),
        (
            "step_5.pt step_9.pt Thumbs.db README optimizer.pt "
            "events.out.tfevents.99 step_12.pt.tmp",
            "step_9.pt",
        ),
        ("model.zip vecnorm.pkl", "model.zip"),
        ("actor_5.pt actor_9.pt critic_9.pt actor_9_obs_rms.npz", "actor_9.pt"),
        ("best.pt", "best.pt"),
        ("best.pt best_obs_rms_9.npz", "best.pt"),
        ("step_5.pt obs_rms_9.npz", "step_5.pt"),
        ("step_1.pt step_1.pkl step_2.pkl", "step_1.pt"),
        ("step_1.pkl step_2.pkl args.pkl vecnormalize_3.pkl", "step_2.pkl"),
        ("step_1.pt final.pkl", "final.pkl"),
        ("actor_5.pt critic_target_9.pt extras.pkl", "actor_5.pt"),
    ],
)
def test_last(names, last):
    assert taken(names) == last


@pytest.mark.parametrize(
    "names",
    [
        "model.zip model_1000_steps.zip",
        "td3.zip td3_100.zip",
        "final.pt latest.pt step_5.pt",
        "step_100_final step_200",
        "step_100.pt step_100.onnx step_50.pt",
        "epoch_50 step_1000",
        "ppo_100.pt sac_200.pt",
        "seed0_step900 seed1_step100",
        "ret2900 ret3100",
        "model_0.35.pt model_0.5.pt",
        "model_30min model_2h",
        "model_500k model_1_5M",
        "model_500k model_1p5M_steps",
        "0105_step900 0106_step100",
        "31-12-2025 01-01-2026",
        "ckpt_12-31-23 ckpt_01-02-24",
        "ckpt_01-02-2024 ckpt_01-03-2023",
        "ppo_100.zip ppo_vecnorm_200.zip",
        "eval_3100_at_1000 eval_2900_at_2000",
        "model_900_310 model_1000",
    ],
)
def test_names_that_leave_the_order_in_doubt_are_refused(names):
    with pytest.raises(InputError, match="Rename the checkpoints"):
        taken(names)


def test_a_final_checkpoint_is_not_pooled_with_what_it_may_repeat():
    with pytest.raises(InputError, match="may repeat"):
        taken("step_1 step_2 final", "last:2")


def test_a_link_is_no_further_checkpoint():
    taken("step_1 step_2")
    Path("run/ckpt/latest").symlink_to("step_2")
    assert [path.name for path in Run.open(Path("run")).checkpoints("last:2")] == [
        "step_1",
        "step_2",
    ]


def test_best_may_be_any_word_of_the_name():
    assert taken("step_1.pt model_best.pt", "best") == "model_best.pt"


def test_a_folder_without_checkpoints_says_so():
    with pytest.raises(InputError, match="holds no checkpoint"):
        taken("vecnormalize.pkl critic_5.pt")
