"""The flags and keywords that are made from the options, and what they need to import."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import rbench_jax
import rbench_jax.eval
import rbench_jax.probe
from rbench_jax.config.options import Options
from rbench_jax.config.probe_options import PROBE_OPTIONS
from rbench_jax.probes.catalogue import PROBES


def parsed(command, line):
    return vars(command.parser().parse_args(line.split()))


def test_every_option_is_a_keyword_and_all_but_two_are_flags():
    assert Options.model_fields.keys() < inspect.signature(rbench_jax.evaluate).parameters.keys()
    flags = {action.dest for action in rbench_jax.eval.parser()._actions}
    assert Options.model_fields.keys() - flags == {"memory", "statistics"}


def test_flags_take_the_types_of_their_options():
    given = parsed(
        rbench_jax.eval,
        "-c c.yaml --episodes 3 --time-feature --attack-recurrent --no-track_ee_metrics "
        "--no-save_episode_json --step_episodes 0 2 --step_conditions 7 --collision off",
    )
    options = Options(**{name: given[name] for name in given.keys() & Options.model_fields})
    assert options.model_dump(exclude_unset=True) == {
        "config": Path("c.yaml"),
        "episodes": 3,
        "time_feature": True,
        "attack_recurrent": True,
        "track_ee_metrics": False,
        "save_episode_json": False,
        "step_episodes": {0, 2},
        "step_conditions": {"7"},
        "collision": "off",
    }
    given = parsed(rbench_jax.probe, "margin --threshold 2.5 --axes gear gravity --seed 4")
    assert (given["threshold"], given["axes"], given["seed"]) == (2.5, ["gear", "gravity"], 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--checkpoint best --ckpt x", "not allowed with"),
        ("--engine fsat", "invalid choice"),
        ("--collision yes", "invalid choice"),
        ("--episodes many", "invalid int value"),
    ],
)
def test_a_bad_flag_is_one_line(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(rbench_jax.eval, line)
    (printed,) = capsys.readouterr().err.splitlines()
    assert message in printed


def test_the_flags_cover_the_probes():
    assert list(PROBE_OPTIONS) == list(PROBES)


@pytest.mark.parametrize(
    ("script", "unwanted"),
    [
        (
            "import rbench_jax.eval as e, rbench_jax.probe as p; e.parser(); p.parser()",
            ["numpy", "jax"],
        ),
        ("import rbench_jax.results.store", ["jax", "rbench_jax.evaluation", "rbench_jax.config"]),
    ],
    ids=["help", "results"],
)
def test_what_is_not_imported(script, unwanted):
    line = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    loaded = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted) & set(loaded)


def test_names_for_the_type_checker_alone_are_never_evaluated():
    """JAX asks for the signatures of the functions that it transforms."""
    for path in Path(rbench_jax.__file__).parent.rglob("[a-z]*.py"):
        source = path.read_text()
        assert "if TYPE_CHECKING:" not in source or "import annotations" in source, path
