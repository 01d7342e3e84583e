"""The shifted environment: pure `reset` and `step` on a batch of lanes, with random draws as arguments."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Physics, diverged
from rbench_jax.rollout.precision import full_precision
from rbench_jax.shifts import consistent, parameters
from rbench_jax.shifts.pipeline import Inputs, LaneActor, Pipeline, StageValues
from rbench_jax.tasks import bystanders
from rbench_jax.tasks.task import Arguments, StepResult, Task


class Setting(NamedTuple):
    """A condition as data."""

    arguments: Arguments
    frame_skip: Any
    horizon: Any
    time_limit: Any  # the task's own, whatever the horizon
    collision: Any
    shifts: StageValues


class Episode(NamedTuple):
    """All that stays fixed through an episode."""

    setting: Setting
    start: Array  # qpos, qvel, then any readings of the task
    episode_draws: Array
    reset_draws: Array


class ShiftedModel(NamedTuple):
    params: Params
    possible: Array  # false once a draw has made a mass or a size negative
    ill_conditioned: Array


class State(NamedTuple):
    physics: Physics
    observation: Array
    t: Array
    model: ShiftedModel
    memory: list[Array]


class Outcome(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    #: The physics blew up, the model was impossible or the action was not finite. Nothing else here is then valid.
    #: A step that the engine doubts counts too.
    diverged: Array
    doubt: Array  # the engine's `Doubt`, as a number
    dt: Array
    ctrl: Array  # the action after its shifts
    params: Params  # the model and pushes that the step ran with
    physics: Physics  # before any process noise
    step_result: StepResult
    info: dict[str, Array]


def choose_lanes(mask: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(
        lambda a, b: jnp.where(mask.reshape(-1, *(1,) * (a.ndim - 1)), a, b), yes, no
    )


@dataclass(frozen=True)
class Environment:
    """Its fields are the compile key: structure only, with no strength, seed or weight."""

    task: Task
    pipeline: Pipeline
    #: Each field that lanes may differ in, with the flat positions where it can be non-zero.
    pattern: tuple[tuple[str, tuple[int, ...]], ...]
    engine_class: type[Engine]
    #: The most physics steps in a control step, unless the period varies. Only differentiation needs it.
    most_substeps: int | None
    dtype: np.dtype

    @cached_property
    def engine(self) -> Engine:
        model, masks = self.task.model, {}
        for field, positions in self.pattern:
            masks[field] = np.zeros(
                (model.nbody, 6)
                if field == APPLIED_FORCE
                else parameters.nominal(model, field).shape,
                bool,
            )
            masks[field].flat[list(positions)] = True
        return self.engine_class(model, masks, self.dtype, self.task.reads)

    @full_precision
    def reset(self, episode: Episode, actor: LaneActor | None = None) -> State:
        lanes = len(episode.start)
        t, no = jnp.zeros(lanes, self.dtype), jnp.zeros(lanes, bool)
        dt = episode.setting.frame_skip * self.task.model.opt.timestep
        inputs = Inputs(
            episode.setting.shifts, episode.episode_draws, episode.reset_draws, t, dt, no, ~no
        )
        memory = self.pipeline.blank_memory(lanes, self.dtype)
        physics = self.engine.start(*self.task.split_starts(episode.start))
        model = self._shifted_model(inputs, memory)
        physics = self._placed(physics, inputs, memory)
        if self.pipeline.positions("model") or self.pipeline.positions("start"):
            physics = self.engine.forward(
                model.params, physics, jnp.zeros((lanes, self.task.action_size), self.dtype)
            )
        if self.task.bystanders:
            physics = jax.vmap(partial(bystanders.watching, self.task))(physics)
        return State(
            physics,
            self._observe(episode.setting, physics, inputs, memory, actor),
            t,
            model,
            memory,
        )

    @full_precision
    def step(
        self,
        episode: Episode,
        state: State,
        action: Array,
        draws: Array,
        running: Array,
        actor: LaneActor | None = None,
    ) -> tuple[State, Outcome]:
        """One control step. Lanes that are not `running` cost no physics, and their results mean nothing."""
        setting, memory, run = episode.setting, list(state.memory), self.pipeline.run
        timestep = self.task.model.opt.timestep
        inputs = Inputs(
            setting.shifts,
            episode.episode_draws,
            draws,
            state.t,
            setting.frame_skip * timestep,
            ~running,
            running,
        )
        model = self._rescheduled_model(state, inputs, memory)
        pushes = {}
        if self.pipeline.positions("push"):
            pushes[APPLIED_FORCE] = run(
                "push",
                jnp.zeros((len(action), self.task.model.nbody, 6), self.dtype),
                inputs,
                memory,
            )
        substeps = run("period", setting.frame_skip, inputs, memory)
        ctrl = run(
            "action",
            action.astype(self.dtype),
            inputs._replace(to_goal=jax.vmap(self.task.towards_goal)(state.physics)),
            memory,
        )
        valid = model.possible & jnp.isfinite(action).all(axis=1) & jnp.isfinite(ctrl).all(axis=1)

        travelled = jnp.where(
            np.isin(np.arange(self.task.model.nq), self.task.travelling)[None],
            state.physics.qpos,
            0,
        )
        before = jax.vmap(self.task.before_step)(
            state.physics._replace(qpos=state.physics.qpos - travelled)
        )
        taken = jnp.where(running & valid, substeps, 0).astype(jnp.int32)
        after, doubt = self.engine.step(
            model.params | pushes, before, ctrl, taken, self.most_substeps
        )
        doubt = jnp.where(model.ill_conditioned, int(Doubt.ILL_CONDITIONED), doubt) * valid
        broken = ~valid | diverged(after) | (doubt > 0)
        t = state.t + 1
        dt = substeps * timestep
        step_result = jax.vmap(self.task.evaluate_step)(setting.arguments, before, after, ctrl, dt)
        after = after._replace(qpos=after.qpos + travelled)
        if self.task.bystanders:
            after, step_result = jax.vmap(partial(bystanders.scored, self.task))(
                setting.collision, after, step_result
            )
        truncated = t >= setting.horizon

        inputs = inputs._replace(t=t, dt=dt, last=step_result.terminated | truncated)
        observation = self._observe(setting, after, inputs, memory, actor)
        reward = run("reward", sum(step_result.reward_terms.values())[:, None], inputs, memory)[
            :, 0
        ]  # type: ignore[index]
        blank_costs = {
            self.pipeline.stages[i].key: jnp.zeros_like(reward[:, None])
            for i in self.pipeline.positions("cost")
        }
        info = {key: cost[:, 0] for key, cost in run("cost", blank_costs, inputs, memory).items()}
        broken |= ~jnp.isfinite(reward)
        outcome = Outcome(
            reward,
            step_result.terminated,
            truncated,
            broken,
            doubt,
            dt,
            ctrl,
            model.params | pushes,
            after,
            step_result,
            info,
        )
        after = self._with_process_noise(
            jax.vmap(self.task.after_step)(setting.arguments, after), outcome, inputs, memory
        )
        return State(after, observation, t, model, memory), outcome

    def _observe(
        self,
        setting: Setting,
        physics: Physics,
        inputs: Inputs,
        memory: list[Array],
        actor: LaneActor | None,
    ) -> Array:
        """Shifts act on all that the task observes. Of a dict observation, the policy then takes its own entries."""

        def taken(observed: Array) -> Array:
            return (
                observed[..., np.array(self.task.policy_columns)] if self.task.entries else observed
            )

        observed = jax.vmap(self.task.observe)(setting.arguments, physics)
        on_whole = actor and (lambda observed, lane: actor(taken(observed), lane))
        return taken(self.pipeline.run("observation", observed, inputs, memory, on_whole))

    def _placed(self, physics: Physics, inputs: Inputs, memory: list[Array]) -> Physics:
        """Apply the shifts of free bodies' start positions."""
        if not self.pipeline.positions("start"):
            return physics
        model = self.task.model
        bodies = np.flatnonzero(parameters.free_bodies(model))
        addresses = model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)
        places = (
            jnp.zeros((len(physics.qpos), model.nbody, 3), self.dtype)
            .at[:, bodies]
            .set(physics.qpos[:, addresses])
        )
        places = self.pipeline.run("start", {parameters.START: places}, inputs, memory)[
            parameters.START
        ]
        return physics._replace(qpos=physics.qpos.at[:, addresses].set(places[:, bodies]))

    def _shifted_model(self, inputs: Inputs, memory: list[Array]) -> ShiftedModel:
        """Always from the nominal model, so that edits never compound."""
        model, lanes = self.task.model, len(inputs.t)
        edited = {
            self.pipeline.stages[position].key for position in self.pipeline.positions("model")
        }
        nominal = {
            name: parameters.nominal(model, name).astype(self.dtype)
            for name in sorted(consistent.fields_for(edited))
        }
        fields = {
            name: jnp.broadcast_to(values, (lanes, *values.shape))
            for name, values in nominal.items()
        }
        fields, possible = self.pipeline.run("model", fields, inputs, memory), jnp.ones(lanes, bool)
        for name in sorted(edited):
            possible &= jax.vmap(partial(parameters.is_physical, model, name))(fields[name])
        if edited & consistent.DERIVED.keys():
            fields = jax.tree.map(
                lambda values: values.astype(self.dtype),
                jax.vmap(partial(consistent.real_fields, model))(fields),
            )
        params = self.engine.set_const(fields)
        return ShiftedModel(params, possible, self.engine.is_ill_conditioned(params, lanes))

    def _rescheduled_model(self, state: State, inputs: Inputs, memory: list[Array]) -> ShiftedModel:
        """Only lanes with a scheduled edit rebuild their model, and only blocks that hold one pay for it."""
        current = state.model
        scheduled = [
            inputs.values[i]["active"] > 0
            for i in self.pipeline.positions("model")
            if self.pipeline.stages[i].scheduled
        ]
        if not scheduled:
            return current
        due = jnp.stack(scheduled).any(axis=0) & inputs.running
        return lax.cond(
            due.any(),
            lambda: choose_lanes(due, self._shifted_model(inputs, list(memory)), current),
            lambda: current,
        )

    def _with_process_noise(
        self, physics: Physics, step: Outcome, inputs: Inputs, memory: list[Array]
    ) -> Physics:
        if not self.pipeline.positions("state"):
            return physics
        noisy = self.pipeline.run(
            "state", jnp.concatenate([physics.qpos, physics.qvel], axis=1), inputs, memory
        )
        qpos, qvel = jnp.split(noisy, [self.task.model.nq], axis=1)
        shaken = jnp.stack(
            [inputs.values[position]["active"] > 0 for position in self.pipeline.positions("state")]
        ).any(axis=0)
        return choose_lanes(
            shaken & ~inputs.last,
            self.engine.forward(step.params, physics._replace(qpos=qpos, qvel=qvel), step.ctrl),
            physics,
        )
