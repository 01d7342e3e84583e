"""The public environment, and training on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import bundled_as_npz
from gymnasium_loop import Loop, NumpyPolicy
from helpers import ENV_IDS, command, scale, shift

import rbench_jax
from rbench_jax.files import bundled
from rbench_jax.tasks.card import load_card


def rollout(env, key, steps):
    def step(state, _):
        state = env.step(state, jnp.zeros((*key.shape, 3)))
        return state, (state.reward, state.info, state.observation)

    return jax.lax.scan(step, env.reset(key), length=steps)[1]


@pytest.mark.slow
def test_vmap_and_a_direct_batch_agree():
    env = rbench_jax.make(
        "hopper", [shift("dynamics/uniform", param="body_mass", index="all"), shift("action/gauss")]
    )
    keys = jax.random.split(jax.random.key(0), 4)
    mapped = jax.jit(jax.vmap(lambda key: rollout(env, key, 10)[0], out_axes=1))(keys)
    # Keys that are constants of the program must work too.
    np.testing.assert_allclose(mapped, jax.jit(lambda: rollout(env, keys, 10)[0])(), atol=1e-4)
    assert len(np.unique(mapped[-1])) == 4


@pytest.mark.slow
@pytest.mark.parametrize("release", ["interval", "shift"])
def test_reward_delay_moves_reward_and_keeps_the_return(release):
    shifts = [
        shift("reward/delay", steps=3, release=release),
        shift("cost/shift", shift=2, info_key="risk"),
    ]
    env = rbench_jax.make({"env_id": "Hopper-v5", "max_episode_steps": 8}, shifts, engine="mujoco")
    paid, info, _ = rollout(env, jax.random.key(0), 8)
    earned = np.asarray(sum(value for name, value in info.items() if name.startswith("reward")))
    lumps = [0, 0, sum(earned[:3]), 0, 0, sum(earned[3:6]), 0, sum(earned[6:])]
    np.testing.assert_allclose(
        paid, lumps if release == "interval" else [0, 0, 0, *earned[:4], sum(earned[4:])], rtol=1e-5
    )
    assert info["risk"].tolist() == [2] * 8


@pytest.mark.slow
def test_sensors_drop_and_stick_when_their_schedule_says():
    onset = {"type": "step", "t1": 4}
    env = rbench_jax.make(
        "hopper",
        [shift("observation/drop", onset, index=0), shift("observation/stuck", onset, index=6)],
        engine="mujoco",
    )
    seen = np.asarray(rollout(env, jax.random.key(0), 6)[2])
    assert (seen[:, 0] == 0).tolist() == [False] * 3 + [True] * 3
    assert (np.diff(seen[:, 6]) == 0).tolist() == [False] * 2 + [True] * 3


@pytest.mark.slow
def test_misuse_is_named():
    env = rbench_jax.make("hopper", [scale("gravity", 0.9)], engine="mujoco")
    with pytest.raises(rbench_jax.InputError, match=r"should have \(3,\)"):
        env.step(env.reset(jax.random.PRNGKey(0)), jnp.zeros(4))
    with pytest.raises(rbench_jax.InputError, match="pass `actor`"):
        rbench_jax.make("hopper", [shift("observation/adversarial")], engine="mujoco").reset(
            jax.random.key(0)
        )


@pytest.mark.slow
def test_the_trainer_learns_under_shifts_and_writes_a_run(tmp_path):
    (tmp_path / "heavy.yaml").write_text(
        "- {target: dynamics, mode: uniform, params: {param: gravity}}"
    )
    trained = command(
        "train", "--train-shift", "heavy.yaml", "--steps", 600_000, "--checkpoints", 2
    )
    assert trained.returncode == 0, trained.stderr
    result = rbench_jax.evaluate("runs/hopper_ppo_heavy/seed0", grid="nominal", checkpoint="last:2")
    assert result["nominal"]["n_episodes"] == 40
    assert result["nominal"]["return_mean"] > 250  # an untrained policy falls with about 130
    assert "never overwritten" in command("train", "--train-shift", "heavy.yaml").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    sorted(
        f"{path.parent.name}/{path.name}"
        for task in ENV_IDS
        for path in bundled.RUNS.glob(f"{task}_*/seed*")
    ),
)
def test_bundled_runs_are_good_in_plain_gymnasium(run):
    task = run.split("_")[0]
    loop = Loop(ENV_IDS[task], NumpyPolicy(bundled_as_npz(task, "policy.npz", run=run)))
    mean = np.mean([sum(loop.rewards([], seed, 1000)) for seed in range(10000, 10008)])
    assert load_card(task).score.normalise(mean) >= (35 if task == "halfcheetah" else 75)
