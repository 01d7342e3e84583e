"""From a runner's batches to the files. The runner is scripted, so nothing is compiled."""

import errno
import io
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import make_run, shift

import rbench_jax
from rbench_jax import InputError, Result
from rbench_jax.evaluation import job, recorder
from rbench_jax.files import arrow
from rbench_jax.metrics import spool
from rbench_jax.metrics.tracker import Names, Predicates, Summary, Sums
from rbench_jax.results import store
from rbench_jax.rollout.request import EpisodeBatch, StepBatch
from rbench_jax.rollout.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")

UPRIGHT = Names(("goal_conj_a", "goal_conj_b", "goal_success", "x"), ("a", "b"), ())
FREE = Names(("x", "y"), (), ())
MASS = shift("dynamics/uniform", param="body_mass", index="all")
GRID = {
    "name": "g",
    "episodes": 7,
    "grid": [
        {"name": "nominal"},
        {"name": ',"drawn_shifts":null\né', "shifts": [MASS, shift("observation/bias", sigma=0.1)]},
        {"name": "other task", "env_id": "HalfCheetah-v5"},
        {"name": "last"},
    ],
}
DIVERGED = (3, 2)  # condition, episode


def summary_of(names, values):
    """Every statistic of an episode is its value. Predicate `a` fails in odd episodes."""
    held = values.astype(int) % 2 == 0
    flags = np.stack([held, np.ones_like(held), held], axis=1)[:, : names.predicates]
    others = np.tile(values[:, None], (1, len(names.statistics) - names.predicates))
    row = np.hstack([flags, others], dtype=np.float32)
    always = np.ones(flags.shape, np.float32)
    predicates = Predicates(always, always, flags.astype(np.float32))
    return Summary(Sums(row, row, row, row), np.stack(predicates, axis=1), (), names)


def play(request, condition, episodes):
    names = FREE if request.conditions[condition].task.env_id == "HalfCheetah-v5" else UPRIGHT
    conditions = np.full(len(episodes), condition)
    values = 100 * condition + episodes + 0.1
    summary = summary_of(names, values)
    if names.predicates:
        # Each is first played to another end, as one that the engine doubts would be.
        for fails_at in (np.ones_like(episodes), np.where(episodes % 2, 2, 3)):
            bits = np.full((4, len(episodes), 1), -1.0)
            bits[0] = 0b111
            bits[fails_at, np.arange(len(episodes))] = 0b010
            steps = np.full_like(episodes, 3)
            request.on_steps(StepBatch(conditions, episodes, 0 * steps, steps, bits, summary))
    is_lost = (conditions == DIVERGED[0]) & (episodes == DIVERGED[1])
    return EpisodeBatch(
        request,
        conditions,
        episodes,
        returns=np.where(is_lost, np.nan, values),
        lengths=np.full_like(episodes, 3),
        doubt=np.zeros_like(episodes),
        summary=summary,
    )


@pytest.fixture(autouse=True)
def scripted_runner(monkeypatch):
    def run(_runner, requests, _progress=None):
        generator = np.random.default_rng(0)
        for request in requests:
            thirds = np.array_split(generator.permutation(len(request.seeds)), 3)
            *batches, last = (
                play(request, condition, episodes)
                for episodes in thirds
                for condition in reversed(request.played)
            )
            yield from batches
            yield last._replace(completes_request=True)

    monkeypatch.setattr(Runner, "run", run)


@pytest.fixture
def score(npz):
    rule = {"checkpoint": "last:2"}
    run = make_run("run", npz("walker2d"), steps=(1, 2), task="walker2d", algorithm=rule)
    return lambda **options: rbench_jax.evaluate(run, **{"grid": GRID} | options)


def test_each_episode_has_its_own_record(score):
    result = score()
    records = list(result.episodes())
    assert [(record["sim_env_idx"], record["seed"]) for record in records] == [
        (sim_env, 10000 + episode) for sim_env in range(8) for episode in range(7)
    ]
    even, odd = records[14 + 7 + 4 : 14 + 7 + 6]
    assert (odd["condition"], odd["checkpoint"]) == (GRID["grid"][1]["name"], "run/ckpt/step_2.npz")
    assert (odd["return"], odd["stats/x/max"]) == (105.1, float(np.float32(105.1)))
    assert (even["fail_cause/a"], odd["fail_cause/a"], odd["fail_cause/b"]) == (0, 1, 0)
    assert [entry["trace"] for entry in odd["goal_progress"]] == [[[1, 1], [3, 0]], [[1, 1]]]
    assert (even["goal_success_trace"], odd["goal_success_trace"]) == ([[1, 1]], [[1, 1], [3, 0]])
    assert result["nominal"]["fall_causes"] == {"a": round(3 / 7, 12), "b": 0}


def test_drawn_shifts_follow_the_seed(score):
    records = list(score().episodes())[14:28]
    later = list(score(seed=10003).episodes())[14]
    mass, bias = later["drawn_shifts"]
    assert mass.keys() == {"shift", "target", "mode", "param", "value"}
    assert (bias["shift"], bias["mode"], len(bias["bias"])) == (2, "bias", 17)
    same = [record["drawn_shifts"] == later["drawn_shifts"] for record in records]
    assert np.flatnonzero(same).tolist() == [3, 10]


def test_what_a_task_lacks_or_an_episode_loses_is_missing(score):
    result = score()
    records = list(result.episodes())
    other, lost = records[28], records[42 + DIVERGED[1]]
    assert (other["fail_cause/a"], other["goal_progress"]) == (None, [])
    assert (records[0]["stats/y/mean"], other["stats/y/mean"]) == (None, pytest.approx(200.1 / 3))
    assert lost["diverged"]
    assert {lost[name] for name in result.metrics()} == {None}
    assert (result["last"]["diverged"], result["last"]["fall_rate"]) == (2, None)
    assert result.metrics("last")["return"]["count"] == 12


@pytest.mark.parametrize("chunk", [5, 14, 30])
@pytest.mark.parametrize("with_json", [True, False])
def test_files_hold_the_same_however_they_are_cut(chunk, with_json, score, monkeypatch):
    whole = score()
    records = list(whole.episodes())
    monkeypatch.setattr(recorder, "CHUNK", chunk)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 700)
    saved = Result.load(score(out="out", save_episode_json=with_json).path)
    assert saved.conditions == whole.conditions
    assert list(saved.episodes()) == records
    for condition in (None, *whole.conditions):
        expected = whole.metrics(condition)
        assert saved.metrics(condition) == {
            name: pytest.approx(row, abs=1e-9) for name, row in expected.items()
        }
    summary = json.loads(Path("out/g/eval_results.json").read_text())
    assert Path("out/g/eval_episodes.json").exists() == ("per_episode" in summary) == with_json
    if with_json:
        assert summary["per_episode"] == {
            name: [record[name] for record in records] for name in whole.metrics()
        }


def test_json_is_written_up_to_the_limit_and_past_it_on_request(score, monkeypatch):
    def resumed(**options):
        (result,) = rbench_jax.evaluate_runs("run", grids=[GRID], **options).results
        return sorted(path.name for path in result.path.with_suffix("").glob("eval_episodes.*"))

    both = ["eval_episodes.json", "eval_episodes.parquet"]
    monkeypatch.setattr(job, "MAX_JSON_EPISODES", 56)
    assert resumed() == both
    monkeypatch.setattr(job, "MAX_JSON_EPISODES", 55)
    assert resumed(overwrite=True) == ["eval_episodes.parquet"]
    assert resumed(save_episode_json=True) == both


@pytest.mark.parametrize("with_json", [True, False])
def test_a_video_is_linked_in_every_file(with_json, score):
    result = score(out="out", save_episode_json=with_json)
    expected = list(result.episodes())
    for sim_env, episode in ((1, 2), (7, 6)):
        store.link_video(result, sim_env, episode, Path(f"{sim_env}.mp4"))
        expected[7 * sim_env + episode]["video_path"] = f"{sim_env}.mp4"
    assert list(result.episodes()) == expected
    Path("out/g/eval_episodes.json").unlink(missing_ok=True)
    assert list(result.episodes()) == expected


def test_a_parquet_file_that_is_cut_short_or_anothers_is_refused(score):
    result = score(out="out", save_episode_json=False)
    path = Path("out/g/eval_episodes.parquet")
    content = path.read_bytes()
    for damaged in (b"", content[:-9], content[:4] + bytes(400) + content[404:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"eval_episodes\.parquet: not .*Parquet"):
            list(result.episodes())
    score(out="out", episodes=5, save_episode_json=False, overwrite=True)
    with pytest.raises(InputError, match="does not hold the episodes"):
        list(result.episodes())


def test_a_result_whose_conditions_are_all_skipped_is_saved(score, monkeypatch):
    monkeypatch.setattr(job.Job, "skipped", dict.fromkeys(range(4), "why"))
    result = score(out="out")
    assert (result["last"], result.metrics()) == ({"skipped": "why"}, {})
    assert list(result.episodes()) == list(arrow.read_parquet(Path("out/g/eval_episodes.parquet")))
    assert json.loads(Path("out/g/eval_episodes.json").read_text()) == []


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failure_while_writing_parquet_is_raised_as_it_is(error):
    class Failing(io.BytesIO):
        def write(self, _):
            raise error

    batch = arrow.table({"x": arrow.column(np.arange(3))})
    with pytest.raises(type(error)):
        arrow.write_parquet(Failing(), [batch, batch])


def test_parquet_of_several_row_groups_reads_back():
    values = np.arange(50_000.0)
    values[::7] = np.nan
    with Path("x.parquet").open("wb") as file:
        parts = np.array_split(values, 9)
        arrow.write_parquet(file, (arrow.table({"x": arrow.nullable(part)}) for part in parts))
    found = [x for batch in arrow.read_parquet(Path("x.parquet")) for x in batch["x"].to_pylist()]
    assert found == [None if number % 7 == 0 else number for number in range(50_000)]
