"""The options of each probe, from which its flags are made. As in `options`, there is no JAX."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rbench_jax.config.options import CheckpointOptions, Flag
from rbench_jax.errors import located
from rbench_jax.files.schema import Integer, Number, Positive, Schema
from rbench_jax.files.yaml_text import read_yaml

Radius = Annotated[
    Positive, Field(lt=1), Flag("of each value, and of each sensor's std (default: 0.05)", "SHARE")
]


def _content(file: object) -> object:
    """A finding records what the file said, since its path would not tell two sweeps apart."""
    if not isinstance(file, str | Path):
        return file
    with located(file):
        return read_yaml(Path(file).expanduser())


class SensitivityOptions(Schema):
    """Rank every parameter by what a small step in it costs on whole episodes."""

    radius: Radius = 0.05
    confirm: Annotated[
        Integer,
        Field(ge=1, le=1000),
        Flag("the leaders that get all the episodes; any others get a fifth (default: 50)", "N"),
    ] = 50
    gradient: Annotated[
        bool, Flag("add a column of gradients, where there are any (default: on)", negatable=True)
    ] = True


class MarginOptions(Schema):
    """Per axis and direction, find the smallest shift that takes the score under a threshold."""

    threshold: Annotated[Number | None, Flag("default: half of nominal", "SCORE")] = None
    axes: Annotated[
        Annotated[tuple[str, ...], Field(min_length=1)] | None,
        Flag("gravity, pushes, action_delay, ... (default: those that suit the task)", "NAME"),
    ] = None
    shifts: Annotated[
        dict[str, object] | None,
        BeforeValidator(_content),
        Flag("a grid file whose sweeps are searched, in place of the default axes", "FILE"),
    ] = None


class WorstCaseOptions(Schema):
    """Find the most damaging parameters, observation errors or pushes within a bound."""

    over: Annotated[
        Literal["parameters", "observations", "pushes"], Flag("default: parameters")
    ] = "parameters"
    radius: Radius = 0.05
    method: Annotated[
        Literal["population", "gradient", "random"], Flag("for parameters (default: population)")
    ] = "population"
    budget: Annotated[
        Integer, Field(ge=1, le=10**10), Flag("for parameters (default: 3000000)", "STEPS")
    ] = 3_000_000
    eps: Annotated[Positive, Flag("the largest error per feature (default: 0.02)")] = 0.02
    force: Annotated[Positive, Flag("the largest push (default: 20)", "NEWTONS")] = 20.0
    steps: Annotated[
        Integer, Field(ge=1, le=1000), Flag("of a sequence, which then repeats (default: 128)", "N")
    ] = 128


PROBE_OPTIONS: dict[str, type[Schema]] = {
    "sensitivity": SensitivityOptions,
    "margin": MarginOptions,
    "worst-case": WorstCaseOptions,
}
#: The evaluator's options that every probe has a flag for, with its help where that differs.
SHARED_OPTIONS: dict[str, str | None] = {
    "task": None,
    "checkpoint": "the checkpoint rule, which must give one (default: the run's, else last)",
    "episodes": "that confirm each finding (default: 100)",
    "seed": "of the first of those (default: 10000)",
    "horizon": "default: the task's",
    "engine": None,
    "out": "default: as for eval",
    "overwrite": "replace whatever finding is there",
    **dict.fromkeys(CheckpointOptions.model_fields),
}
