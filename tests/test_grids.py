"""Grid files and task cards, as people write them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from helpers import command, scale, shift
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rbench_jax import InputError
from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.shifts.modes import MODES
from rbench_jax.shifts.parameters import PARAMETERS
from rbench_jax.tasks.card import load_card

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)

CLEAN = """\
episodes: 20
seed: 1000000
grid:
  - {name: "1.10", shifts: [{target: action, mode: gauss, params: {sigma: 0.001}}]}
  - {name: "no", shifts: [{target: action, mode: gauss, params: {sigma: 0.5}}]}
  - {name: "schwer wiegend ü 重", shifts: [{target: latency, mode: fixed, params: {steps: 10}}]}
  - {name: nominal, shifts: []}
"""
TYPED = """\
\ufeff# my grid
episodes: 20.0
seed: 1e6   # a comment
grid:
  - name: 1.10
    shifts: [&noise {target: action, mode: gauss, params: {sigma: 1e-3}, seed: 4}]
  - name: no
    shifts:
      - <<: *noise
        params: {sigma: .5}
  - name: schwer wiegend ü 重
    shifts: [{target: latency, mode: fixed, params: {steps: 010}, schedule: null}]
  - name: nominal
    shifts:
""".replace("\n", "\r\n")


def plan(content, encoding="utf-8"):
    Path("g.yaml").write_bytes(
        (content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)).encode(
            encoding
        )
    )
    return Plan.bind(load_card("hopper"), load_grid("g.yaml"))


def one(*shifts, **keys):
    return {"grid": [{"name": "c", "shifts": list(shifts), **keys}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_typed_file_equals_a_clean_one(encoding):
    clean, typed = plan(CLEAN).grid, plan(TYPED, encoding).grid
    assert (typed.written, typed.digest, typed.episodes, typed.seed) == (
        clean.written,
        clean.digest,
        20,
        10**6,
    )


def test_no_break_spaces_are_spaces():
    assert plan(CLEAN.replace(" ", "\N{NO-BREAK SPACE}")).grid.written == plan(CLEAN).grid.written


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)
)
HUGE = {"from": 0.5, "to": 1.5, "count": 10000}
BAD = [
    (
        one(scale("body_mas", 2)),
        "condition 'c', shift 1: unknown param 'body_mas'. Did you mean 'body_mass'?",
    ),
    (one(shift("action/gauss", sigm=1)), "shift 1: unknown key 'sigm'. Did you mean 'sigma'?"),
    (
        one(shift("action/gauss", {"perod": 3})),
        "schedule: unknown key 'perod'. Did you mean 'period'?",
    ),
    (one(shift("action/gaus")), "Did you mean 'gauss'?"),
    (one(shift("appearance/tint")), "change only images"),
    (
        one(shift("action/gauss", sigma=float("nan"))),
        "condition 'c', shift 1: 'sigma' should be a finite number",
    ),
    (one(shift("action/gauss", sigma=True)), "'sigma' should be a number"),
    (one(scale("body_mass", -1, index="leg")), "must be positive. Check 'factor'"),
    (one(scale("body_mass", 2, {"start": 0}, index="leg")), "Check 'factor' and the schedule"),
    (one(scale("body_mass", 2, index="lge")), "unknown body 'lge'. Did you mean 'leg'?"),
    (one(scale("body_mass", 2, index=9)), "body numbers run from 0 to 4"),
    (one(shift("latency/fixed", steps=-1)), "'steps' should be greater than or equal to 0"),
    (one(shift("latency/fixed", steps=10**6)), "'steps' should be less than or equal to 1000"),
    (one(shift("latency/interp", high=16)), "It is in seconds"),
    (one(shift("latency/buffer", low=3, high=1)), "low is above high"),
    (
        one(shift("observation/relative", ref_std=[1, 2])),
        "'ref_std' has 2 values, but Hopper-v5 observes 11",
    ),
    (one(shift("action/rotate")), "needs a 2-D action"),
    (one(shift("dynamics/push", direction="random")), "Did you mean 'random_x'?"),
    (
        one(env_kwargs={"healthy_rewrd": 1}),
        "env_kwargs: unknown key 'healthy_rewrd'. Did you mean 'healthy_reward'?",
    ),
    (one(env_kwargs={"healthy_z_range": [2, 1]}), "healthy_z_range: low is above high"),
    (one(env_id="Hoper-v5"), "Did you mean 'Hopper-v5'?"),
    (one(shift=[]), "Did you mean 'shifts'?"),
    ({"grid": [{"name": "a"}, {"name": "a"}]}, "duplicate condition name 'a'"),
    ({"grid": [{"shifts": []}]}, "condition 1: the key 'name' is missing"),
    (one() | {"episodes": 2.5}, "'episodes' should be a valid integer"),
    (
        "grid:\n- name: a\n  shifts:\n  - params: {sigma: 1, sigma: 2}",
        "line 4, condition 'a': duplicate key 'sigma'",
    ),
    ("grid: [", "not valid YAML"),
    ("", "a grid should be a mapping"),
    (BOMB, "past the limit"),
    ("grid: &a [*a]", "past the limit"),
    ("[" * 60 + "]" * 60, "past the limit"),
    (
        one(scale("gravity", "$a"), scale("wind", "$b"), sweep={"a": HUGE, "b": HUGE}),
        "100,000,000 conditions is past",
    ),
    (one(scale("gravity", "$b"), sweep={"a": [1]}), "unknown sweep axis '$b'"),
    (one(sweep={"a": [1]}), "never used"),
    (
        one(scale("gravity", "$a"), sweep={"a": {"from": 0, "to": 1, "step": 0.3}}),
        "do not land on 1",
    ),
]


@pytest.mark.parametrize(("content", "message"), BAD, ids=[message for _, message in BAD])
def test_errors_name_the_file_the_place_and_the_cause(content, message):
    with pytest.raises(InputError, match=rf"^g\.yaml.*{re.escape(message)}"):
        plan(content)


def test_sweeps_equal_the_conditions_written_out():
    axes = {
        "g": {"from": 0.5, "to": 1.5, "count": 21},
        "f": {"from": 0.1, "to": 10, "count": 3, "spacing": "log"},
    }
    grid = plan(
        one(scale("gravity", "$g"), scale("geom_friction", "$f", index="all"), sweep=axes)
    ).grid
    assert len(grid.conditions) == 63
    written = plan(
        one(scale("gravity", 0.55), scale("geom_friction", 10, index="all"))
    ).grid.written[0]
    assert grid.written[5] == written | {"name": "c_g=0.55_f=10"}
    line = plan(
        one(shift("latency/fixed", steps="$n"), sweep={"n": {"from": 0, "to": 4, "step": 2}})
    ).grid
    assert [(c.name, c.labels["axis"], c.labels["severity"]) for c in line.conditions] == [
        (f"c_{n}", "c", n) for n in (0, 2, 4)
    ]


def test_bundled_grids():
    part1 = load_grid("part1")
    assert (part1.name, len(part1.conditions), part1.episodes, part1.seed) == (
        "part1_mujoco",
        25,
        20,
        10000,
    )
    assert part1.conditions[16].labels == {"axis": "morphology", "quartile": 4, "severity": 1.4}
    assert load_grid("part1_mujoco").digest == part1.digest
    assert [len(load_grid(name).conditions) for name in ("nominal", "part2", "part3")] == [1, 21, 5]


def test_cards_ignore_training_keys_but_not_typos():
    assert load_card({"env_id": "Hopper-v5", "dataset": "x"}).score is None
    assert load_card("HOPPER-V5") == load_card("Hopper")
    with pytest.raises(InputError, match="Did you mean 'max_episode_steps'"):
        load_card({"env_id": "Hopper-v5", "max_episode_step": 5})
    with pytest.raises(InputError, match="observation: unknown key 'stack'"):
        load_card({"env_id": "Hopper-v5", "observation": {"stack": 4}})


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-3, 12)
    | st.floats()
    | st.sampled_from(["all", "leg", "x", "step", "", "$a"])
)
values = scalars | st.floats(0, 3) | st.lists(scalars, max_size=3)


@st.composite
def any_shift(draw):
    target = draw(st.sampled_from(list(MODES)))
    mode = draw(st.sampled_from(list(MODES[target])))
    params = draw(
        st.dictionaries(st.sampled_from(list(MODES[target][mode].model_fields)), values, max_size=2)
    )
    if "param" in MODES[target][mode].model_fields:
        params["param"] = draw(st.sampled_from(list(PARAMETERS)))
    return {
        "target": target,
        "mode": mode,
        "params": params,
        "schedule": draw(st.none() | st.just({"type": "sine", "start": 0.5})),
    }


@pytest.mark.slow
@seeded
@given(st.lists(any_shift(), min_size=1, max_size=2))
def test_any_shift_is_either_refused_in_words_or_survives_a_round_trip(shifts):
    try:
        bound = plan(one(*shifts))
    except InputError as error:
        assert str(error).startswith("g.yaml, condition 'c', shift ")
    else:
        assert len(bound.findings) == 1
        assert plan(json.dumps({"grid": bound.grid.written})).grid.digest == bound.grid.digest


@pytest.mark.slow
@seeded
@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.text(max_size=4))
def test_a_damaged_file_is_read_or_refused_in_words(place, length, text):
    try:
        assert plan(CLEAN[:place] + text + CLEAN[place + length :]).grid.conditions
    except InputError as error:
        assert str(error).startswith("g.yaml")


@pytest.mark.slow
def test_grid_check_and_list():
    plan(one(scale("body_mass", 2, index="leg"), scale("geom_friction", 0.5, index="floor")))
    checked = command("grid", "check", "g.yaml", "--task", "hopper").stdout
    assert "body_mass[leg]: 2.781 -> 5.563" in checked
    assert "never applies" in checked
    assert all(
        word in command("grid", "list").stdout
        for word in ("part2", "walker2d", "loguniform", "limb_length", "foot_geom")
    )
