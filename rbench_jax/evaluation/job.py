"""One set of policies on one grid, with every check made that can be made before compiling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, located, unknown
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet, may_be
from rbench_jax.files.names import family, file_name
from rbench_jax.hosted.engine import HostedEngine
from rbench_jax.hosted.task import HostedTask
from rbench_jax.limits import MAX_EPISODES, MAX_JSON_EPISODES
from rbench_jax.metrics.statistics import Contacts, Custom, EndEffector, Family, Joints
from rbench_jax.metrics.tracker import MetricsTracker
from rbench_jax.physics.choose import REFERENCE_ENGINE, engine_class
from rbench_jax.playback.headless import require_rendering
from rbench_jax.policies.baselines import BASELINE
from rbench_jax.policies.policy import HOST, Policy
from rbench_jax.rollout.runner import Runner
from rbench_jax.shifts.observation import Attack
from rbench_jax.shifts.selection import names_of, select
from rbench_jax.tasks.task import NEEDS_KEYS, Task
from rbench_jax.tasks.versions import EARLIER


def why_no_attack(policy: Policy, attack_recurrent: bool) -> str | None:
    """Why the observation attack cannot apply to a policy, if it cannot."""
    if policy.is_host:
        return "the observation attack follows gradients, and a policy that runs in Python has none"
    if policy.discrete:
        return "the observation attack is not defined for discrete actions"
    if len(policy.input_shape or ()) > 1:
        return "the observation attack is not defined for a policy of images"
    if policy.memory_size and not attack_recurrent:
        return (
            "the observation attack is not defined for a recurrent policy or a stack of frames; "
            "--attack-recurrent attacks its next action"
        )
    return None


def _check_policies(policy_set: PolicySet, plan: Plan) -> None:
    for label, policy in zip(policy_set.checkpoints, policy_set.policies, strict=True):
        for task, positions in plan.tasks.items():
            condition = plan.grid.conditions[positions[-1]]
            place = label if task == plan.nominal.task else f"condition {condition.name!r}"
            with located(label), located(place):
                policy.bind(task.spec, np.dtype(np.float32))
                takes_any_dict = policy.format in (HOST, BASELINE)
                if task.entries and not (task.spec.policy_keys or takes_any_dict):
                    raise InputError(NEEDS_KEYS.format(task.env_id))
        if policy.env_id and not may_be(plan.card, policy.env_id):
            raise InputError(
                f"its env_id says {policy.env_id}, but the task is {plan.card.env_id}. "
                "Check --task",
                label,
            )


def _check_choice(
    plan: Plan,
    episodes: int,
    flag: str,
    conditions: frozenset[str] | None,
    numbers: frozenset[int] | None,
) -> None:
    """Of the conditions and the episodes that get a file each."""
    names = [condition.name for condition in plan.grid.conditions]
    if absent := set(conditions or ()).difference(names):
        raise InputError(unknown("condition", min(absent), names), f"{flag}_conditions")
    if max(numbers or [0]) >= episodes:
        raise InputError(f"episodes are numbered from 0 to {episodes - 1}", f"{flag}_episodes")


def _check_tracking(plan: Plan, options: Options, episodes: int) -> None:
    if plan.card.end_effector:
        with located("end_effector"):
            select(names_of(plan.nominal.task.model, "body"), plan.card.end_effector, "body")
    if (options.step_conditions or options.step_episodes) and not options.save_step_metrics:
        raise InputError(
            "--step_conditions and --step_episodes choose among step traces. "
            "Add --save_step_metrics"
        )
    _check_choice(plan, episodes, "--step", options.step_conditions, options.step_episodes)


def _check_videos(plan: Plan, options: Options, episodes: int, out: Path | None) -> None:
    if not options.save_video:
        if options.video_conditions or options.video_episodes:
            raise InputError(
                "--video_conditions and --video_episodes choose among videos. Add --save_video"
            )
        return
    if out is None:
        raise InputError("videos are written to files. Give `out`")
    _check_choice(plan, episodes, "--video", options.video_conditions, options.video_episodes)
    require_rendering(plan.nominal.task)


def _check_until_se(policy_set: PolicySet, options: Options) -> None:
    if len(policy_set.policies) > 1:
        raise InputError(
            f"takes one checkpoint, but the rule {policy_set.rule} pools several. "
            "Pass --checkpoint last",
            "--until-se",
        )
    if options.verify or options.save_step_metrics:
        flag = "--verify" if options.verify else "--save_step_metrics"
        raise InputError(f"{flag} needs a fixed number of episodes. Give --episodes", "--until-se")


def _hosted_runner(plan: Plan, options: Options) -> Runner:
    unread = {
        "--engine": options.engine not in ("auto", HostedEngine.name),
        "--precision": options.precision not in (None, "float64"),
        "--device": (options.device or "cpu").lower() not in ("auto", "cpu"),
        "--verify": options.verify,
        "--track_contact_metrics": options.track_contact_metrics,
    }
    for flag, is_given in unread.items():
        if is_given:
            raise InputError(
                f"{plan.card.env_id} is played by the Gymnasium runner, as its own code on the "
                f"CPU. Leave out {flag}"
            )
    for scenario in plan.scenarios:
        cast(HostedTask, scenario.task).packed  # noqa: B018 (this raises if it cannot be sent)
    return Runner.hosted(options.env_timeout)


def _choose_runner(policy_set: PolicySet, plan: Plan, options: Options) -> Runner:
    if plan.is_hosted:
        return _hosted_runner(plan, options)
    models = [task.model for task in plan.tasks]
    reads = dict.fromkeys(name for task in plan.tasks for name in task.reads)
    engine = engine_class(options.engine, models, tuple(reads))
    if options.verify and engine is REFERENCE_ENGINE:
        raise InputError(
            "--verify compares an engine with C MuJoCo, and this job runs on C MuJoCo already. "
            "Leave it out"
        )
    if not any(policy.is_host for policy in policy_set.policies):
        return Runner.choose(engine, options.device, options.precision)
    if (options.device or "cpu").lower() not in ("auto", "cpu"):
        raise InputError("with a policy that runs in Python, the task runs on the CPU", "--device")
    return Runner.choose(engine, "cpu:0", options.precision)


@dataclass(frozen=True, eq=False)
class Job:
    """What one result comes from: every seed, for each checkpoint, under each condition."""

    policy_set: PolicySet
    plan: Plan
    options: Options
    seeds: range
    runner: Runner
    #: The folder that the result goes to, if it is saved.
    out: Path | None
    #: In a further round of `until_se`: the episodes so far, and the conditions that need no more.
    earlier_episodes: int = 0
    settled: frozenset[int] = frozenset()

    @classmethod
    def prepare(cls, policy_set: PolicySet, plan: Plan, options: Options, out: Path | None) -> Job:
        """Check that the policies, the plan and the options fit together, and choose a runner."""
        first = plan.grid.seed if options.seed is None else options.seed
        seeds = range(first, first + (options.episodes or plan.grid.episodes))
        total = len(seeds) * len(plan.scenarios) * len(policy_set.policies)
        if total > MAX_EPISODES:
            raise InputError(
                f"{total:,} episodes is past the limit of {MAX_EPISODES:,} for one result. "
                "Lower --episodes, or split the grid"
            )
        _check_policies(policy_set, plan)
        _check_tracking(plan, options, len(seeds))
        _check_videos(plan, options, len(seeds), out)
        if options.until_se:
            _check_until_se(policy_set, options)
        runner = _choose_runner(policy_set, plan, options)
        return cls(policy_set, plan, options, seeds=seeds, runner=runner, out=out)

    @property
    def path(self) -> Path | None:
        """Of the result file."""
        suffix = "_until_se.json" if self.options.until_se else ".json"
        return self.out and self.out / f"{file_name(self.plan.grid.name)}{suffix}"

    @property
    def first_seed(self) -> int:
        """Of the result's first episode."""
        return self.seeds.start - self.earlier_episodes

    @property
    def identity(self) -> list[object]:
        """What decides its episodes."""
        policies = [policy.digest for policy in self.policy_set.policies]
        models = self.plan.model_digests
        protocol = [self.plan.grid.digest, repr(self.seeds), self.plan.nominal.horizon]
        return [*policies, *models, *protocol, self.runner.engine.name, self.runner.dtype.name]

    @property
    def episodes_per_condition(self) -> int:
        """Over all checkpoints."""
        return len(self.policy_set.policies) * len(self.seeds)

    @property
    def saves_episode_json(self) -> bool:
        """Whether the episodes are written as JSON, beside the Parquet file."""
        if self.options.save_episode_json is not None:
            return self.options.save_episode_json
        if self.options.until_se:  # their number is not known beforehand
            return False
        return len(self.played) * self.episodes_per_condition <= MAX_JSON_EPISODES

    @property
    def is_diagnostic(self) -> bool:
        """Whether it departs from the protocol, so that reports leave it out."""
        return (
            self.policy_set.hand_picked
            or self.options.until_se is not None
            or self.plan.grid.diagnostic
            or self.plan.card.episode_end is not None
            or self.plan.nominal.horizon != self.plan.nominal.time_limit
        )

    def previous_seed(self, checkpoint: int, seed: int) -> int | None:
        """Of the episode before this one, were a condition's played checkpoint by checkpoint."""
        if seed > self.first_seed:
            return seed - 1
        return self.seeds[-1] if checkpoint + self.policy_set.earlier_checkpoints else None

    def tracker(self, task: Task) -> MetricsTracker:
        """What the options ask to be measured, on one of the plan's tasks."""
        options = self.options
        families: list[Family] = []
        if options.tracks_joints and task.spec.model is not None:
            families.append(Joints())
        if options.track_contact_metrics:
            families.append(Contacts())
        for name, function in options.statistics.items():
            families.append(Custom(name, function, options.call_token))
        body = self.plan.card.end_effector or task.end_effector
        if options.tracks_end_effector and body and body in names_of(task.model, "body"):
            families.append(EndEffector(body))
        return MetricsTracker(tuple(families), traces=options.save_step_metrics)

    @cached_property
    def skipped(self) -> dict[int, str]:
        """Why a condition, by its position, cannot apply to these policies."""
        policies = self.policy_set.policies
        reasons = (why_no_attack(policy, self.options.attack_recurrent) for policy in policies)
        reason = next(filter(None, reasons), None)
        if reason is None:
            return {}
        return {
            position: reason
            for position, scenario in enumerate(self.plan.scenarios)
            if any(isinstance(shift.params, Attack) for shift in scenario.shifts)
        }

    @cached_property
    def playable(self) -> list[int]:
        """The positions of the conditions that are not skipped."""
        positions = range(len(self.plan.scenarios))
        return [position for position in positions if position not in self.skipped]

    @cached_property
    def played(self) -> list[int]:
        """The same, less those that are settled."""
        return [position for position in self.playable if position not in self.settled]

    @cached_property
    def warnings(self) -> list[str]:
        """The doubts that can be had before the rollout."""
        return list(dict.fromkeys([*self._policy_warnings(), *self.plan.warnings()]))

    def _policy_warnings(self) -> Iterator[str]:
        found = self.policy_set
        if found.run and found.rule.startswith("last"):
            for path in found.run.unnumbered():
                if str(path) not in found.checkpoints:
                    yield f"{path} has no number, so the rule {found.rule} passes over it"
        for label, policy in zip(found.checkpoints, found.policies, strict=True):
            yield from (f"{label}: {note}" for note in policy.notes)
        scored_on = self.plan.nominal.task.env_id
        latest = found.policies[-1]
        trained_on = found.earlier_version or latest.env_id or latest.path_env_id
        if trained_on and trained_on != scored_on:
            warning = (
                f"{found.label}: seems to have been trained on {trained_on}, "
                f"but is scored on {scored_on}"
            )
            if trained_on in EARLIER and family(trained_on) == family(scored_on):
                warning += f". For its own version, pass --task {trained_on}"
            yield warning
