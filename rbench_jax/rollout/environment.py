"""The shifted environment: pure `reset` and `step` on lanes, with random draws as arguments."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Physics, diverged
from rbench_jax.policies.frames import stacked_frames
from rbench_jax.rollout.precision import full_precision
from rbench_jax.shifts import consistent, parameters
from rbench_jax.shifts.pipeline import Inputs, LaneActor, Pipeline, StageValues
from rbench_jax.shifts.stage import Signal
from rbench_jax.tasks import bystanders
from rbench_jax.tasks.task import Arguments, StepResult, Task


class Setting(NamedTuple):
    """A condition as data."""

    arguments: Arguments
    frame_skip: Array | int
    horizon: Array | int
    time_limit: Array | int  # the task's own, whatever the horizon
    collision: Array | int
    shifts: StageValues


class Episode(NamedTuple):
    """All that stays fixed through an episode."""

    setting: Setting
    start: Array  # qpos, qvel, then any readings of the task
    episode_draws: Array
    reset_draws: Array


class ShiftedModel(NamedTuple):
    """Each lane's model after its edits."""

    params: Params
    possible: Array  # false once a draw has made a mass or a size negative
    ill_conditioned: Array


class State(NamedTuple):
    """All that changes from step to step, lanes first."""

    physics: Physics
    observation: Array
    t: Array
    model: ShiftedModel
    memory: list[Array]


class Outcome(NamedTuple):
    """What one control step gave, lanes first."""

    reward: Array
    terminated: Array
    truncated: Array
    #: The physics blew up, the model was impossible, the action was not finite, or the engine
    #: doubts the step. Nothing else here is then valid.
    diverged: Array
    doubt: Array  # the engine's `Doubt`, as a number
    dt: Array
    ctrl: Array  # what the actuators were given
    params: Params  # the model and pushes that the step ran with
    physics: Physics  # before any process noise
    step_result: StepResult
    info: dict[str, Array]


def choose_lanes[Tree](mask: Array, yes: Tree, no: Tree) -> Tree:
    """Each leaf of `yes` in the lanes where `mask` holds, and of `no` in the others."""
    return jax.tree.map(
        lambda a, b: jnp.where(mask.reshape(-1, *(1,) * (a.ndim - 1)), a, b), yes, no
    )


class _Controls(NamedTuple):
    """What a step hands to the physics, after all shifts."""

    model: ShiftedModel
    params: Params  # the model's, and the pushes
    substeps: Array
    action: Array
    ctrl: Array
    valid: Array  # false where the model is impossible or the action is not finite


class _Motion(NamedTuple):
    """What came of a step's controls."""

    physics: Physics
    step_result: StepResult
    dt: Array
    diverged: Array
    doubt: Array


@dataclass(frozen=True)
class Environment:
    """Its fields are the compile key: structure only, with no strength, seed or weight."""

    task: Task
    pipeline: Pipeline
    #: Each field that lanes may differ in, with the flat positions where it can be non-zero.
    pattern: tuple[tuple[str, tuple[int, ...]], ...]
    engine_class: type[Engine]
    #: The most physics steps in a control step, unless the period varies. Gradients need it.
    most_substeps: int | None
    dtype: np.dtype

    @cached_property
    def engine(self) -> Engine:
        """The engine for this model, specialised to the fields that lanes differ in."""
        model = self.task.model
        masks = {}
        for field, positions in self.pattern:
            is_push = field == APPLIED_FORCE
            shape = (model.nbody, 6) if is_push else parameters.nominal(model, field).shape
            masks[field] = np.zeros(shape, bool)
            masks[field].flat[list(positions)] = True
        return self.engine_class(model, masks, self.dtype, self.task.reads)

    @full_precision
    def reset(self, episode: Episode, actor: LaneActor | None = None) -> State:
        """Each lane's first state. Only the adversarial observation shift needs `actor`."""
        lanes = len(episode.start)
        t = jnp.zeros(lanes, self.dtype)
        inputs = self._inputs(episode, episode.reset_draws, t, running=jnp.ones(lanes, bool))
        memory = self.pipeline.blank_memory(lanes, self.dtype)
        physics = self.engine.start(*self.task.split_starts(episode.start))
        model = self._shifted_model(physics, inputs, memory)
        physics = self._placed(physics, inputs, memory)
        if self.pipeline.positions("model") or self.pipeline.positions("start"):
            no_ctrl = jnp.zeros((lanes, self.task.model.nu), self.dtype)
            physics = self.engine.forward(model.params, physics, no_ctrl)
        if self.task.bystanders:
            physics = jax.vmap(partial(bystanders.watching, self.task))(physics)
        observation = self._observe(episode.setting, physics, inputs, memory, actor)
        return State(physics=physics, observation=observation, t=t, model=model, memory=memory)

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
        """One control step. Lanes that are not `running` cost no physics, and mean nothing."""
        setting = episode.setting
        memory = list(state.memory)  # the stages replace their entries as they run
        inputs = self._inputs(episode, draws, state.t, running)
        controls = self._shifted_controls(setting, state, action, inputs, memory)
        motion = self._simulate(setting, state.physics, controls, running)

        # The remaining shifts act on the step's outcome, so they see the time after it.
        t = state.t + 1
        terminated = jnp.asarray(motion.step_result.terminated)
        truncated = (t >= setting.horizon) | jax.vmap(self.task.is_cut_short)(motion.physics)
        inputs = inputs._replace(t=t, dt=motion.dt, last=terminated | truncated)
        observation = self._observe(
            setting, motion.physics, inputs, memory, actor, state.observation
        )
        reward = self._shifted_reward(motion.step_result, inputs, memory)
        outcome = Outcome(
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            info=self._shifted_costs(inputs, memory),
            diverged=motion.diverged | ~jnp.isfinite(reward),
            doubt=motion.doubt,
            dt=motion.dt,
            ctrl=motion.physics.readings.get("ctrl", controls.ctrl),
            params=controls.params,
            physics=motion.physics,
            step_result=motion.step_result,
        )
        physics = jax.vmap(self.task.after_step)(setting.arguments, motion.physics)
        physics = self._with_process_noise(physics, controls, inputs, memory)
        after = State(
            physics=physics, observation=observation, t=t, model=controls.model, memory=memory
        )
        return after, outcome

    def _inputs(self, episode: Episode, draws: Array, t: Array, running: Array) -> Inputs:
        """What the stages read before the physics has stepped."""
        return Inputs(
            values=episode.setting.shifts,
            episode_draws=episode.episode_draws,
            step_draws=draws,
            t=t,
            dt=episode.setting.frame_skip * self.task.model.opt.timestep,
            last=~running,
            running=running,
        )

    def _shifted_controls(
        self, setting: Setting, state: State, action: Array, inputs: Inputs, memory: list[Array]
    ) -> _Controls:
        """Run the shifts of the model, the pushes, the control period and the action."""
        model = self._rescheduled_model(state, inputs, memory)
        params = dict(model.params)
        if self.pipeline.positions("push"):
            no_forces = jnp.zeros((len(action), self.task.model.nbody, 6), self.dtype)
            params[APPLIED_FORCE] = self.pipeline.run("push", no_forces, inputs, memory)
        substeps = self.pipeline.run("period", jnp.asarray(setting.frame_skip), inputs, memory)
        inputs = inputs._replace(to_goal=jax.vmap(self.task.towards_goal)(state.physics))
        shifted = self.pipeline.run("action", action.astype(self.dtype), inputs, memory)
        ctrl = jax.vmap(self.task.control)(state.physics, shifted).astype(self.dtype)
        valid = model.possible & jnp.isfinite(action).all(axis=1) & jnp.isfinite(ctrl).all(axis=1)
        return _Controls(
            model=model, params=params, substeps=substeps, action=shifted, ctrl=ctrl, valid=valid
        )

    def _simulate(
        self, setting: Setting, physics: Physics, controls: _Controls, running: Array
    ) -> _Motion:
        """Step the physics, and let the task evaluate the step."""
        task = self.task
        # Step from the origin, where float32 is finest, and add the distance travelled back after.
        is_travelling = np.isin(np.arange(task.model.nq), task.travelling)
        travelled = jnp.where(is_travelling[None], physics.qpos, 0)
        before = jax.vmap(task.before_step)(physics._replace(qpos=physics.qpos - travelled))
        before = jax.vmap(task.move_mocap)(controls.params, before, controls.action)

        substeps = jnp.where(running & controls.valid, controls.substeps, 0).astype(jnp.int32)
        after, doubt = self.engine.step(
            controls.params, before, controls.ctrl, substeps, self.most_substeps
        )
        doubt = jnp.where(controls.model.ill_conditioned, int(Doubt.ILL_CONDITIONED), doubt)
        doubt = doubt * controls.valid
        broken = ~controls.valid | diverged(after) | (doubt > 0)

        dt = controls.substeps * task.model.opt.timestep
        result = jax.vmap(task.evaluate_step)(setting.arguments, before, after, controls.action, dt)
        result = jax.vmap(task.with_ending)(result)
        after = jax.vmap(task.record_step)(before, after, controls.action, dt)
        after = after._replace(qpos=after.qpos + travelled)
        if task.bystanders:
            score = jax.vmap(partial(bystanders.scored, task))
            after, result = score(jnp.asarray(setting.collision), after, result)
        return _Motion(physics=after, step_result=result, dt=dt, diverged=broken, doubt=doubt)

    def _shifted_reward(self, result: StepResult, inputs: Inputs, memory: list[Array]) -> Array:
        """The sum of the reward's terms, which stages see as a vector of one number."""
        total = jnp.asarray(sum(result.reward_terms.values()))
        return self.pipeline.run("reward", total[:, None], inputs, memory).squeeze(1)

    def _shifted_costs(self, inputs: Inputs, memory: list[Array]) -> dict[str, Array]:
        """The `info` entries that cost shifts name. No task has a cost, so they start at zero."""
        blank = jnp.zeros((len(inputs.t), 1), self.dtype)
        costs = self.pipeline.run("cost", dict.fromkeys(self._keys("cost"), blank), inputs, memory)
        return {key: cost.squeeze(1) for key, cost in costs.items()}

    def _keys(self, signal: Signal) -> list[str]:
        return [self.pipeline.stages[position].key for position in self.pipeline.positions(signal)]

    def _observe(
        self,
        setting: Setting,
        physics: Physics,
        inputs: Inputs,
        memory: list[Array],
        actor: LaneActor | None,
        earlier: Array | None = None,
    ) -> Array:
        """Shifts act on all that the task observes. The policy then takes its entries of that."""
        spec = self.task.spec
        taken = spec.policy_input
        observed = jax.vmap(self.task.observe)(setting.arguments, physics)
        on_whole = actor and (lambda observed, lane: actor(taken(observed), lane))
        shifted = self.pipeline.run("observation", observed, inputs, memory, on_whole)
        return stacked_frames(spec, shifted, earlier) if spec.frames else taken(shifted)

    def _placed(self, physics: Physics, inputs: Inputs, memory: list[Array]) -> Physics:
        """Apply the shifts of free bodies' start positions."""
        if not self.pipeline.positions("start"):
            return physics
        model = self.task.model
        bodies = np.flatnonzero(parameters.free_bodies(model))
        addresses = model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)
        places = jnp.zeros((len(physics.qpos), model.nbody, 3), self.dtype)
        places = places.at[:, bodies].set(physics.qpos[:, addresses])
        shifted = self.pipeline.run("start", {parameters.START: places}, inputs, memory)
        places = shifted[parameters.START]
        return physics._replace(qpos=physics.qpos.at[:, addresses].set(places[:, bodies]))

    def _shifted_model(self, physics: Physics, inputs: Inputs, memory: list[Array]) -> ShiftedModel:
        """Always from the nominal model and what the reset drew, so that edits never compound."""
        model = self.task.model
        lanes = len(inputs.t)
        edited = set(self._keys("model"))
        nominal = {
            name: parameters.nominal(model, name).astype(self.dtype)
            for name in sorted(consistent.fields_for(edited))
        }
        fields = {
            name: jnp.broadcast_to(values, (lanes, *values.shape))
            for name, values in nominal.items()
        }
        fields |= {
            name: physics.readings[name] for name, _ in self.pattern if name in physics.readings
        }
        fields = self.pipeline.run("model", fields, inputs, memory)
        possible = jnp.ones(lanes, bool)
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
        """Rebuild the models of lanes with a scheduled edit. Blocks without one pay nothing."""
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
            lambda: choose_lanes(
                due, self._shifted_model(state.physics, inputs, list(memory)), current
            ),
            lambda: current,
        )

    def _with_process_noise(
        self, physics: Physics, controls: _Controls, inputs: Inputs, memory: list[Array]
    ) -> Physics:
        """Shift qpos and qvel in the lanes that go on, and bring their readings up to date."""
        positions = self.pipeline.positions("state")
        if not positions:
            return physics
        joined = jnp.concatenate([physics.qpos, physics.qvel], axis=1)
        joined = self.pipeline.run("state", joined, inputs, memory)
        qpos, qvel = jnp.split(joined, [self.task.model.nq], axis=1)
        noisy = physics._replace(qpos=qpos, qvel=qvel)
        noisy = self.engine.forward(controls.params, noisy, controls.ctrl)
        active = jnp.stack([inputs.values[position]["active"] > 0 for position in positions])
        return choose_lanes(active.any(axis=0) & ~inputs.last, noisy, physics)
