"""One subject on one grid, with every check made that can be made before compiling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rbench_jax.config.grid import MAX_EPISODES
from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, located, unknown
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.files.names import family, file_name
from rbench_jax.metrics.statistics import EndEffector
from rbench_jax.metrics.tracker import MetricsTracker
from rbench_jax.physics.choose import REFERENCE_ENGINE, engine_class
from rbench_jax.rollout.runner import Runner
from rbench_jax.shifts.observation import Attack
from rbench_jax.shifts.selection import names_of, select
from rbench_jax.tasks.task import Task

RECURRENT_ATTACK = "the observation attack is not defined for a recurrent policy; --attack-recurrent attacks its next action"


def _check_tracking(plan: Plan, options: Options, episodes: int, out: Path | None) -> None:
    if plan.card.end_effector:
        with located("end_effector"):
            select(names_of(plan.nominal.task.model, "body"), plan.card.end_effector, "body")
    if (options.step_conditions or options.step_episodes) and not options.save_step_metrics:
        raise InputError(
            "--step_conditions and --step_episodes choose among step traces. Add --save_step_metrics"
        )
    if options.save_step_metrics and out is None:
        raise InputError("step traces are written to files. Give `out`")
    names = [condition.name for condition in plan.grid.conditions]
    for name in sorted((options.step_conditions or frozenset()) - set(names)):
        raise InputError(unknown("condition", name, names), "--step_conditions")
    if max(options.step_episodes or [0]) >= episodes:
        raise InputError(f"episodes are numbered from 0 to {episodes - 1}", "--step_episodes")


@dataclass(frozen=True, eq=False)
class Job:
    subject: PolicySet
    plan: Plan
    options: Options
    seeds: range
    runner: Runner
    out: Path | None

    @classmethod
    def prepare(cls, subject: PolicySet, plan: Plan, options: Options, out: Path | None) -> "Job":
        first = plan.grid.seed if options.seed is None else options.seed
        seeds = range(first, first + (options.episodes or plan.grid.episodes))
        if (total := len(seeds) * len(plan.scenarios) * len(subject.policies)) > MAX_EPISODES:
            raise InputError(
                f"{total:,} episodes is past the limit of {MAX_EPISODES:,} for one result. Lower --episodes, "
                "or split the grid"
            )
        tasks = {
            scenario.task: condition
            for scenario, condition in zip(plan.scenarios, plan.grid.conditions, strict=True)
        }
        for label, policy in zip(subject.checkpoints, subject.policies, strict=True):
            for task, condition in tasks.items():
                with (
                    located(label),
                    located(
                        label if task == plan.nominal.task else f"condition {condition.name!r}"
                    ),
                ):
                    policy.check_fit(task.env_id, task.observation_size, task.action_size)
            if policy.env_id and family(policy.env_id).lower() != family(plan.card.env_id).lower():
                raise InputError(
                    f"its env_id says {policy.env_id}, but the task is {plan.card.env_id}. Check --task",
                    label,
                )
        _check_tracking(plan, options, len(seeds), out)
        engine = engine_class(
            options.engine,
            [task.model for task in tasks],
            tuple({name: 0 for task in tasks for name in task.reads}),
        )
        if options.verify and engine is REFERENCE_ENGINE:
            raise InputError(
                "--verify compares an engine with C MuJoCo, and this job runs on C MuJoCo already. Leave it out"
            )
        return cls(
            subject,
            plan,
            options,
            seeds,
            Runner.choose(engine, options.device, options.precision),
            out,
        )

    @property
    def path(self) -> Path | None:
        return self.out and self.out / f"{file_name(self.plan.grid.name)}.json"

    def tracker(self, task: Task) -> MetricsTracker:
        body = self.plan.card.end_effector or task.end_effector
        tracked = self.options.tracks_end_effector and body in names_of(task.model, "body")
        return MetricsTracker(
            (*self.options.families, *[EndEffector(str(body))] * tracked),
            self.options.save_step_metrics,
        )

    def traces(self, condition: int, episode: int) -> bool:
        conditions, episodes = self.options.step_conditions, self.options.step_episodes
        return (not conditions or self.plan.grid.conditions[condition].name in conditions) and (
            not episodes or episode in episodes
        )

    @property
    def is_diagnostic(self) -> bool:
        return (
            self.subject.hand_picked
            or self.plan.grid.diagnostic
            or self.plan.nominal.horizon != self.plan.nominal.time_limit
        )

    @cached_property
    def skipped(self) -> dict[int, str]:
        """Why a condition, by its position, cannot apply to this policy."""
        if self.options.attack_recurrent or not any(
            policy.network.memory_size for policy in self.subject.policies
        ):
            return {}
        attacked = (
            any(isinstance(shift.params, Attack) for shift in scenario.shifts)
            for scenario in self.plan.scenarios
        )
        return {
            position: RECURRENT_ATTACK
            for position, is_attacked in enumerate(attacked)
            if is_attacked
        }

    @cached_property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self._policy_warnings(), *self.plan.warnings()]))

    def _policy_warnings(self) -> Iterator[str]:
        scored_on, policy = self.plan.nominal.task.env_id, self.subject.policies[-1]
        if self.subject.run and self.subject.rule.startswith("last"):
            for path in self.subject.run.unnumbered():
                if str(path) not in self.subject.checkpoints:
                    yield f"{path} has no number, so the rule {self.subject.rule} passes over it"
        for label, checkpoint in zip(self.subject.checkpoints, self.subject.policies, strict=True):
            yield from (f"{label}: {note}" for note in checkpoint.notes)
        for trained_on in {
            self.plan.card.env_id,
            policy.env_id or policy.path_env_id or scored_on,
        } - {scored_on}:
            detail = (
                "; Walker2d had another foot friction before v5"
                if family(trained_on) == family(scored_on) == "Walker2d"
                else ""
            )
            yield (
                f"{self.subject.label}: seems to have been trained on {trained_on}, "
                f"but is scored on {scored_on}{detail}"
            )
