"""Policies, grids and the catalogue of shifts, in words."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from rbench_jax.cli.terminal import table
from rbench_jax.config.grid import SHORT_NAMES, load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.files import bundled
from rbench_jax.policies.policy import Policy
from rbench_jax.shifts import audit, parameters
from rbench_jax.shifts.modes import MODES, Shift
from rbench_jax.shifts.selection import names_of
from rbench_jax.shifts.stage import Effect
from rbench_jax.tasks.card import TaskCard, load_card
from rbench_jax.tasks.registry import task_of
from rbench_jax.tasks.task import Task

_TEXT_COLUMNS = range(4)


def _numbers(values: ArrayLike) -> str:
    shown = ", ".join(f"{value + 0.0:.4g}" for value in np.ravel(values))
    return shown if np.size(values) == 1 else f"[{shown}]"


def _action_scaling(policy: Policy) -> str:
    if policy.discrete:
        return f"none: the largest of {policy.output_size} outputs is chosen"
    if isinstance(policy.scale, str):
        return "±1 mapped onto the task's action box"
    scaling = f"x {_numbers(policy.scale)}"
    if np.any(policy.offset):
        scaling += f" + {_numbers(policy.offset)}"
    if policy.trained_box:
        scaling += f", then {policy.trained_box} mapped onto the task's action box"
    return scaling


def describe_policy(label: str, policy: Policy) -> str:
    """A table of all that was recognised in a checkpoint."""
    normalizer = "none"
    if policy.normalizer:
        normalizer = f"{policy.normalizer.source}, clipped to ±{_numbers(policy.normalizer.clip)}"
    inputs = f"{policy.frame_size - policy.time_feature} observations"
    if policy.input_shape:
        inputs = f"images of {' x '.join(map(str, policy.input_shape))}, channels first"
    if policy.setup.observation_keys:
        inputs += f" ({', '.join(policy.setup.observation_keys)})"
    if policy.time_feature:
        inputs += ", then the time feature 1 - t/T"
    if policy.stack.frames > 1:
        inputs += f"; the last {policy.stack.frames} of these, with {policy.stack.padding} padding"
    trained_on = policy.env_id or "not recorded"
    if policy.path_env_id and not policy.env_id:
        trained_on = f"{policy.path_env_id}, to judge by its path or args.yml"
    is_clipped = policy.clipped and not policy.discrete
    rows = [
        ["checkpoint", label],
        ["format", policy.format],
        ["layers", policy.network.describe(policy.parameters)],
        ["inputs", inputs],
        ["normaliser", normalizer],
        ["action scaling", _action_scaling(policy)],
        ["action clipping", "to the task's action box" if is_clipped else "none"],
        ["trained on", trained_on],
    ]
    if policy.setup.env_kwargs:
        rows.append(["env_kwargs", _settings(policy.setup.env_kwargs)])
    rows.append(["digest", policy.digest[:16]])
    rows += [["note", note] for note in policy.notes]
    return table(rows, _TEXT_COLUMNS)


def _settings(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if value is not None)


def _model_changes(task: Task, shift: Shift, effects: list[Effect]) -> Iterator[str]:
    """Each value that the last of `effects` selects: nominal, and the ends of what it becomes."""
    parameter = parameters.find(shift.params.model_dump()["param"], task.model)
    ends = itertools.product((0, 1), (0, -1))
    reached = np.stack(
        [audit.edited_fields(task.model, effects, *end)[parameter.field] for end in ends]
    )
    nominal = parameters.nominal(task.model, parameter.field)
    selected = effects[-1].values["selected"]
    for row, name in enumerate(names_of(task.model, parameter.rows)):
        old, least, most = (
            _numbers(values[row][selected[row]])
            for values in (nominal, reached.min(axis=0), reached.max(axis=0))
        )
        if not old == least == most:
            becomes = least if least == most else f"{least} to {most}"
            yield f"{parameter.field}[{name or row}]: {old} -> {becomes}"


def _describe_shift(task: Task, shift: Shift, effects: list[Effect]) -> Iterator[str]:
    """`effects` are those of the condition's shifts, up to and including this one."""
    effect = effects[-1]
    settings = _settings(shift.params.model_dump(mode="json"))
    if effect.schedule:
        settings += f"; schedule {_settings(effect.schedule.model_dump())}"
    yield f"  {len(effects)}. {shift.target}/{shift.mode}: {settings}"
    if effect.stage.signal == "model":
        for change in _model_changes(task, shift, effects):
            yield f"     {change}"
    else:
        yield f"     {shift.params.__doc__}"


def describe_plan(plan: Plan) -> Iterator[str]:
    """Lines that say what each shift of each condition does, and flag those that do nothing."""
    grid = plan.grid
    for condition, scenario, findings in zip(
        grid.conditions, plan.scenarios, plan.findings, strict=True
    ):
        yield condition.name if condition.shifts else f"{condition.name}: no shift"
        if condition.env_kwargs:
            yield f"  on {scenario.task.env_id} with {_settings(condition.env_kwargs)}"
        elif condition.env_id:
            yield f"  on {scenario.task.env_id}"
        for number, shift in enumerate(condition.shifts, 1):
            yield from _describe_shift(scenario.task, shift, scenario.effects[:number])
            for finding in findings:
                if finding.shift == number:
                    yield f"     warning: this shift {finding.text}"
    flagged = sum(map(bool, plan.findings))
    yield ""
    yield (
        f"{len(grid.conditions)} conditions x {grid.episodes} episodes from seed {grid.seed} on "
        f"{plan.nominal.task.env_id}; {flagged} flagged"
    )


def catalogue(card: TaskCard) -> Iterator[str]:
    """Tables of what a grid can name: grids, tasks, modes, parameters and the model's parts."""
    task = task_of(card)
    short = {stem: name for name, stem in SHORT_NAMES.items()}
    grids = (
        [short.get(stem, stem), stem, len(load_grid(stem).conditions)]
        for stem in bundled.names(bundled.GRIDS)
    )
    yield table([["grid", "result name", "conditions"], *grids], left=(0, 1))
    tasks = ([name, load_card(name).env_id] for name in bundled.names(bundled.TASKS))
    yield table([["task", "env_id"], *tasks], _TEXT_COLUMNS)
    modes = (
        [target, name, ", ".join(mode.model_fields)]
        for target, by_name in MODES.items()
        for name, mode in by_name.items()
    )
    yield table([["target", "mode", "params"], *modes], _TEXT_COLUMNS)
    known = (
        [name, parameter.rows, parameter.about]
        for name, parameter in parameters.of_model(task.model).items()
    )
    yield table([["dynamics param", "index", "meaning"], *known], _TEXT_COLUMNS)
    kinds = {kind: names_of(task.model, kind) for kind in ("body", "dof", "geom", "actuator")}
    named = (
        [kind, ", ".join(f"{number} {name}".strip() for number, name in enumerate(names))]
        for kind, names in kinds.items()
    )
    yield table([["index", f"numbers and names in {task.env_id}"], *named], _TEXT_COLUMNS)
