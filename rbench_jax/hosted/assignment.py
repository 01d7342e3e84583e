"""What a host must know of an episode."""

from typing import cast

import numpy as np

from rbench_jax.hosted.host import Assignment
from rbench_jax.hosted.simulation import Fields, Start
from rbench_jax.hosted.task import HostedTask
from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts import consistent, dynamics, parameters
from rbench_jax.shifts.schedule import intensity
from rbench_jax.shifts.streams import Stream

#: By signal, what its shifts change before each step.
_CHANGED = {"push": (APPLIED_FORCE,), "period": ("substeps",), "state": ("qpos", "qvel")}


def _first_edits(scenario: Scenario, seed: int) -> Fields:
    """The edited fields at the start of an episode."""
    fields: Fields = {}
    for effect in scenario.effects:
        if effect.stage.signal == "model":
            name = effect.stage.key
            draws = Stream.of(effect).table([seed], steps=0, dtype=np.dtype(float))
            draw = np.array(draws.for_episode.sum() + draws.for_steps.sum())
            k = intensity(effect.schedule.as_array(), np.array(0)) if effect.schedule else 1
            before = fields.get(name, parameters.nominal(scenario.task.model, name))
            fields[name] = dynamics.edited(before, effect.values, np.array(k), draw)
    return fields


def assignment_of(
    scenario: Scenario,
    seed: int,
    previous_seed: int | None,
    options: dict[str, object] | None = None,
) -> Assignment:
    """`previous_seed` is that of the condition's episode before this one, if there is one.

    The benchmark plays them in one environment, so on Box2D an episode's edits last into the step
    that the next reset plays.
    """
    stages = [effect.stage for effect in scenario.effects]
    signals = {stage.signal for stage in stages}
    edits = [stage for stage in stages if stage.signal == "model"]
    model = scenario.task.model
    written = consistent.fields_for({stage.key for stage in edits}) - consistent.DERIVED.keys()
    fields = tuple(name for name in sorted(written) if parameters.nominal(model, name).size)
    changed = tuple(name for signal in signals for name in _CHANGED.get(signal, ()))
    lasting = {}
    if scenario.task.spec.world is not None and previous_seed is not None:
        lasting = _first_edits(scenario, previous_seed)
    return Assignment(
        Start(seed, lasting, options=options),
        after_reset=(*fields, "qpos") if "start" in signals else fields,
        before_steps=changed + fields if any(stage.scheduled for stage in edits) else changed,
        action_space=cast(HostedTask, scenario.task).action_space,
    )
