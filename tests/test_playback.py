"""Choosing an episode to replay, and rebuilding its job."""

import shutil
from pathlib import Path

import pytest

from rbench_jax import InputError, Result
from rbench_jax.playback.files import choose_episode, sim_env_of
from rbench_jax.playback.rebuild import job_of

STORED = Path(__file__).parent / "fixtures/stored/ppo_hopper/seed0"


def load(**conditions):
    path = shutil.copytree(STORED, "moved") + "/eval/sample.json"
    data = Result.load(path).data
    data["conditions"] |= conditions
    return Result(data, Path(path))


def test_the_worst_episode_is_the_lowest_or_one_that_diverged():
    result = load(calm={"returns": [3, 1, 2]}, wild={"returns": [3, 1, None]})
    assert choose_episode(result, "calm", "worst") == 1
    assert choose_episode(result, "wild", "worst") == 2
    assert choose_episode(result, "wild", "0") == 0


@pytest.mark.parametrize(
    ("condition", "episode", "message"),
    [
        ("calm", "2", "from 0 to 1"),
        ("calm", "-1", "from 0 to 1"),
        ("clam", "0", "unknown condition"),
        ("attack", "0", "was skipped"),
    ],
)
def test_an_episode_that_is_not_there_is_refused(condition, episode, message):
    result = load(calm={"returns": [1, 2]}, attack={"skipped": "why"})
    with pytest.raises(InputError, match=message):
        choose_episode(result, condition, episode)


def test_the_job_of_a_moved_run_is_rebuilt():
    result = load()
    job = job_of(result, 0)
    assert (job.seeds.start, len(job.seeds)) == (result.data["seed"], result.data["episodes"])
    assert [condition.name for condition in job.plan.grid.conditions] == list(result.conditions)


def test_a_policy_that_has_changed_is_refused():
    result = load()
    result.data["provenance"]["checkpoint_digests"] = ["another"]
    with pytest.raises(InputError, match="has changed since it was scored"):
        job_of(result, 0)


def test_a_video_goes_with_its_episodes_whatever_the_order_of_the_keys():
    result = load()
    numbers = {record["condition"]: record["sim_env_idx"] for record in result.episodes()}
    data = result.data | {"conditions": dict(reversed(result.data["conditions"].items()))}
    reordered = Result(data, result.path)
    assert len(numbers) > 1
    assert {name: sim_env_of(reordered, name, 0) for name in numbers} == numbers
