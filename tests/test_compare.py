"""Comparing two policies, and the gates."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import grid_of, make_run, scale

import rbench_jax
import rbench_jax.eval
from rbench_jax import InputError, ProtocolWarning, Result
from rbench_jax.compare import main
from rbench_jax.comparison.comparison import OVERALL
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

SAMPLE = Path(__file__).parent / "fixtures/stored/parquet/sample.json"
#: What a seed does to any policy's score. Pairing takes it out.
LUCK = np.random.default_rng(0).normal(0, 20, 20)
NOISE = np.tile([-1, 1, 0.5, -0.5], 5)
BASE = {"nominal": 100 + LUCK, "heavy": 60 + LUCK, "slippery": 50 + LUCK}
SKIPPED = {"skipped": "the attack needs gradients"}
DIVERGED = {"returns": [None] + [50.0] * 19, "n_episodes": 20, "diverged": 1, "score": None}


def stored(name, scores, task=None, shifts=(), **header):
    """A result file whose returns are twice these scores. A dict is an entry as it stands."""
    data = json.loads(SAMPLE.read_text()) | {"episodes": 20, "warnings": []} | header
    data["task"] |= {"score": {"min": 0, "max": 200}} | (task or {})
    data["provenance"]["checkpoint_digests"] = [name]
    data["provenance"]["grid"]["grid"] = [{"name": key, "shifts": list(shifts)} for key in scores]
    data["conditions"] = {
        key: entry
        if isinstance(entry, dict)
        else {"returns": list(2.0 * entry), "n_episodes": len(entry), "score": entry.mean()}
        for key, entry in scores.items()
    }
    Path(f"{name}.json").write_text(json.dumps(data))
    return f"{name}.json"


def changed(**changes):
    return {name: scores + changes.get(name, 0) + NOISE for name, scores in BASE.items()}


def test_differences_are_paired_in_points_and_worst_first():
    b = stored("b", changed(slippery=-8, heavy=2))
    comparison = rbench_jax.compare_policies(stored("a", BASE), Result.load(b))
    rows = comparison.differences
    assert [(name, round(row.change, 9), row.finding) for name, row in rows.items()] == [
        ("slippery", -8, "worse"),
        (OVERALL, -3, "worse"),
        ("nominal", 0, "unclear"),
        ("heavy", 2, "better"),
    ]
    assert -9 < rows["slippery"].interval.low < -8 < rows["slippery"].interval.high < -7
    assert rows["heavy"].a == pytest.approx(BASE["heavy"].mean())
    assert "surely worse than A in 1 of 3 conditions, and surely better in 1" in str(comparison)
    assert "two policies, not two methods" in str(comparison)


@pytest.mark.parametrize(
    ("gate", "status", "said"),
    [
        ("", 0, "worse"),
        ("--fail-on-drop 5", 1, "slippery: the change is -8.0"),
        ("--fail-on-drop 7.9", 0, "may be chance"),
        ("--fail-on-drop 5 --ignore slippery", 0, "Left out on request: slippery"),
        ("--fail-under 10", 0, "PASSED"),
        ("--fail-on-drop 9 --fail-under 70", 1, "slippery: the score is"),
    ],
)
def test_a_gate_fails_only_where_it_is_sure(gate, status, said, capsys):
    assert main([stored("a", BASE), stored("b", changed(slippery=-8)), *gate.split()]) == status
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("in_a", "in_b", "reason"),
    [
        (LUCK, DIVERGED, "diverged in B"),
        (DIVERGED, LUCK, "diverged in A"),
        (SKIPPED, SKIPPED, "was skipped in A and was skipped in B"),
        (LUCK, None, "is missing in B"),
        (None, LUCK, "is missing in A"),
        (LUCK, {"score": 50.0, "n_episodes": 20}, "lacks its returns in B"),
    ],
)
def test_a_condition_without_a_difference_never_passes(in_a, in_b, reason):
    a = stored("a", BASE | ({} if in_a is None else {"odd": in_a}))
    b = stored("b", BASE | ({} if in_b is None else {"odd": in_b}))
    comparison = rbench_jax.compare_policies(a, b)
    assert comparison.lacking == {"odd": reason}
    assert OVERALL not in comparison.differences
    verdict = comparison.fail_on_drop(1000)
    assert not verdict and list(verdict.failures) == ["odd"]
    assert bool(comparison.fail_under(-1000)) == ("in B" not in reason)
    assert rbench_jax.compare_policies(a, b, ignore=["odd"]).fail_on_drop(0)


def test_fail_under_misses_no_condition_of_the_grid():
    result = Result.load(stored("a", BASE | {"attack": SKIPPED, "broken": DIVERGED}))
    del result.data["conditions"]["heavy"]
    assert list(rbench_jax.fail_under(result, 0).failures) == ["heavy", "attack", "broken"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": {"env_id": "Walker2d-v5"}}, "task: Hopper-v5 against Walker2d-v5"),
        ({"task": {"score": {"min": 0, "max": 1}}}, "score range"),
        ({"task": {"env_kwargs": {"healthy_reward": 2.0}}}, "env_kwargs"),
        ({"task": {"episode_end": "goal"}}, "episode_end"),
        ({"horizon": 50}, "horizon: 1000 against 50"),
        ({"seed": 10020}, "seeds"),
        ({"shifts": [scale("gravity", 2)]}, "what the condition 'nominal' does"),
    ],
)
def test_results_of_different_things_are_refused(changes, message):
    with pytest.raises(
        InputError, match=f"cannot compare a.json and b.json: they differ in {message}"
    ):
        main([stored("a", BASE), stored("b", BASE, **changes), "--fail-on-drop", "5"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.json other.json", "no condition is in both"),
        ("a.json foreign.json", "foreign.json: another tool wrote"),
        ("a.json few.json --fail-on-drop 5", "at least 10 episodes .* but has 5"),
        ("a.json a.json --fail-on-drop -5", "Give 5, not -5"),
        ("a.json a.json --episodes 50", "leave out --episodes"),
        ("a.json a.json --ignore hevy", "Did you mean 'heavy'"),
        ("a.json a.json --ignore heavy nominal slippery", "leaves no condition"),
        ("a.json b.json", "b.json: No such file"),
        ("a.json b.zip", "b.zip: no such file"),
        ("a.json runs", "holds 2 runs"),
        ("a.json eval", "a folder of results. Name one, such as eval/g.json"),
        ("zero random --normalizer n.pkl", "both policies"),
    ],
)
def test_bad_input(line, message):
    stored("a", BASE)
    stored("other", {"other": LUCK})
    stored("few", {name: scores[:5] for name, scores in BASE.items()}, episodes=5)
    Path("foreign.json").write_text('{"conditions": {"nominal": {"score": 1}}}')
    Path("eval/g").mkdir(parents=True)
    for name in ("g.json", "g/eval_results.json"):
        Path("eval", name).touch()
    for seed in range(2):
        Path(f"runs/seed{seed}/ckpt").mkdir(parents=True)
    with pytest.raises(InputError, match=message):
        main(line.split())


def test_no_gate_takes_a_limit_that_nothing_is_under():
    with pytest.raises(SystemExit, match="2"):
        main(["a.json", "b.json", "--fail-on-drop", "nan"])
    with pytest.raises(InputError, match="finite"):
        rbench_jax.fail_under(Result.load(stored("a", BASE)), float("nan"))


def test_a_closed_pipe_passes_no_gate(monkeypatch):
    def write(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr("builtins.print", write)
    with pytest.raises(InputError, match="before the gate's verdict"):
        main([stored("a", BASE), stored("b", changed(heavy=-50)), "--fail-on-drop", "5"])


def test_only_shared_seeds_count_and_pooled_checkpoints_are_averaged():
    later = np.append(LUCK[5:], [999] * 5)
    b = stored("b", {"nominal": np.append(later, later + 4)}, seed=10005, checkpoint=["1", "2"])
    (row,) = rbench_jax.compare_policies(stored("a", {"nominal": LUCK}), b).differences.values()
    assert (row.episodes, row.change, *row.interval) == pytest.approx((15, 2, 2, 2))


def test_few_episodes_show_the_differences_and_claim_nothing():
    a = stored("a", {"nominal": LUCK[:5]})
    comparison = rbench_jax.compare_policies(a, stored("b", {"nominal": LUCK[:5] - 50}))
    assert comparison.summary == "The episodes are too few to be sure of any difference."
    assert "-50.0" in str(comparison)


def test_a_time_limit_that_is_spelt_out_leaves_the_task_the_same():
    """A policy is scored on the other side's card, which records the limit."""
    cards = [{"env_id": "CartPole-v1"}, {"env_id": "CartPole-v1", "max_episode_steps": 500}]
    plain, spelt_out = (task_of(load_card(card)).model_digest for card in cards)
    assert plain == spelt_out


def test_another_engine_is_a_warning():
    with pytest.warns(ProtocolWarning, match=r"differ in engine \(fast against mujoco\)"):
        rbench_jax.compare_policies(stored("a", BASE), stored("b", BASE, engine="mujoco"))


def test_markdown_leads_with_the_verdict_and_keeps_names_as_text(capsys):
    line = [stored("a", {"a|<b>": LUCK}), stored("b", {"a|<b>": LUCK - 9}), "--fail-on-drop", "5"]
    assert main([*line, "--markdown"]) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("**FAILED: no score may surely drop by more than 5**")
    assert "\n| a\\|\\<b\\> | " in printed
    assert main([*line, "--markdown", "comment.md"]) == 1
    assert Path("comment.md").read_text() + "\n" == printed


@pytest.mark.slow
def test_stored_results_are_compared_without_jax():
    call = f"main({[stored('a', BASE), stored('b', BASE), '--fail-on-drop', '1']})"
    script = f"import sys; from rbench_jax.compare import main; {call}; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "PASSED" in done.stdout
    assert not {"jax", "mujoco", "matplotlib"} & set(done.stdout.split())


@pytest.mark.slow
def test_runs_and_policies_are_scored_as_the_other_side_was(npz, capsys):
    run = make_run("runs/ppo/seed0", npz(), steps=(0, 400))
    Path("g.yaml").write_text(json.dumps(grid_of({"nominal": [], "low": [scale("gravity", 0.8)]})))
    flags = "--grid g.yaml --episodes 12 --seed 7 --horizon 60 --no-track_metrics"
    line = f"--policy {npz()} --task hopper --out base {flags} --fail-under"
    assert rbench_jax.eval.main([*line.split(), "0"]) == 0
    assert rbench_jax.eval.main([*line.split(), "50"]) == 1
    assert "low: the score is" in capsys.readouterr().out

    for same in (npz(), run / "ckpt/step_0.npz"):
        with pytest.warns(ProtocolWarning, match="the same policy"):
            rows = rbench_jax.compare_policies("base/g.json", same).differences
        assert [(row.interval, row.episodes) for row in rows.values()] == [((0, 0), 12)] * 2

    for name, task in (("earlier", "Hopper-v4"), ("untold", None)):
        other = make_run(f"runs/{name}/seed0", npz(), steps=(0,), task=task)
        assert main(["base/g.json", str(other), "--fail-on-drop", "0"]) == 0
        assert "Scores on Hopper-v5" in capsys.readouterr().out

    # Only the run knows the task.
    comparison = rbench_jax.compare_policies(
        npz(), run, grid="g.yaml", episodes=12, seed=7, horizon=60
    )
    assert comparison.a.scores == Result.load("base/g.json").scores
    assert comparison.b.checkpoints == [str(run / "ckpt/step_400.npz")]
    assert not (run / "eval").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fail-under 5 --episodes 3", "at least 8 episodes"),
        ("--fail-under 5 --ignore nomnal", "Did you mean 'nominal'"),
        ("--ignore nominal", "Add --fail-under"),
    ],
)
def test_a_gate_on_eval_is_checked_before_the_rollout(flags, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.eval.main(f"--policy zero --task hopper --grid nominal {flags}".split())
    assert not Path("zero_eval").exists()
