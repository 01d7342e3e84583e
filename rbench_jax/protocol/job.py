"""One subject on one grid, with every check made that can be made before compiling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rbench_jax.errors import InputError, located
from rbench_jax.files.names import file_name
from rbench_jax.physics.choose import engine_class
from rbench_jax.policies.policy import family
from rbench_jax.protocol.grid import MAX_EPISODES
from rbench_jax.protocol.options import Options
from rbench_jax.protocol.plan import Plan
from rbench_jax.protocol.subject import Subject
from rbench_jax.rollout.hardware import Hardware
from rbench_jax.shifts.observation import Attack

RECURRENT_ATTACK = (
    "the observation attack is not defined for a recurrent policy; --attack-recurrent attacks its next action"
)


@dataclass(frozen=True, eq=False)
class Job:
    subject: Subject
    plan: Plan
    options: Options
    seeds: range
    hardware: Hardware
    out: Path | None

    @classmethod
    def prepare(cls, subject: Subject, plan: Plan, options: Options, out: Path | None) -> "Job":
        first = plan.grid.seed if options.seed is None else options.seed
        seeds = range(first, first + (options.episodes or plan.grid.episodes))
        if (total := len(seeds) * len(plan.scenarios) * len(subject.policies)) > MAX_EPISODES:
            raise InputError(
                f"{total:,} episodes is past the limit of {MAX_EPISODES:,} for one result. Lower --episodes, "
                "or split the grid"
            )
        tasks = {
            scenario.task: condition for scenario, condition in zip(plan.scenarios, plan.grid.conditions, strict=True)
        }
        for label, policy in zip(subject.checkpoints, subject.policies, strict=True):
            for task, condition in tasks.items():
                with located(label), located(label if task == plan.nominal.task else f"condition {condition.name!r}"):
                    policy.check_fit(task.env_id, task.observation_size, task.action_size)
            if policy.env_id and family(policy.env_id).lower() != family(plan.card.env_id).lower():
                raise InputError(
                    f"its env_id says {policy.env_id}, but the task is {plan.card.env_id}. Check --task", label
                )
        engine = engine_class(options.engine, [task.model for task in tasks])
        return cls(subject, plan, options, seeds, Hardware.choose(engine, options.device, options.precision), out)

    @property
    def path(self) -> Path | None:
        return self.out and self.out / f"{file_name(self.plan.grid.name)}.json"

    @property
    def is_diagnostic(self) -> bool:
        return self.subject.hand_picked or self.plan.nominal.horizon != self.plan.nominal.time_limit

    @cached_property
    def skipped(self) -> dict[int, str]:
        """Why a condition, by its position, cannot apply to this policy."""
        if self.options.attack_recurrent or not any(policy.network.memory_size for policy in self.subject.policies):
            return {}
        attacked = (
            any(isinstance(shift.params, Attack) for shift in scenario.shifts) for scenario in self.plan.scenarios
        )
        return {position: RECURRENT_ATTACK for position, is_attacked in enumerate(attacked) if is_attacked}

    @cached_property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self._policy_warnings(), *self.plan.warnings()]))

    def _policy_warnings(self) -> Iterator[str]:
        scored_on, policy = self.plan.nominal.task.env_id, self.subject.policies[-1]
        yield from (f"{self.subject.label}: {note}" for note in policy.notes)
        for trained_on in {self.plan.card.env_id, policy.env_id or policy.path_env_id or scored_on} - {scored_on}:
            detail = (
                "; Walker2d had another foot friction before v5"
                if family(trained_on) == family(scored_on) == "Walker2d"
                else ""
            )
            yield (
                f"{self.subject.label}: seems to have been trained on {trained_on}, "
                f"but is scored on {scored_on}{detail}"
            )
