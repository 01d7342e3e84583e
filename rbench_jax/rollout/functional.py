"""The public environment: the evaluator's own, driven by JAX random keys."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError, listed, require_type
from rbench_jax.hosted.task import require_compiled
from rbench_jax.physics.choose import REFERENCE_ENGINE, engine_class
from rbench_jax.physics.doubt import TOO_ILL_CONDITIONED
from rbench_jax.rollout.environment import Episode, Outcome, State
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.shifts.draws import draw_with_key
from rbench_jax.shifts.modes import parse_shifts
from rbench_jax.shifts.observation import lacks_ref_std
from rbench_jax.shifts.pipeline import StageValues
from rbench_jax.tasks.card import TaskCard, TaskSource, load_card
from rbench_jax.tasks.registry import task_of
from rbench_jax.tasks.task import all_hold

#: Start states are Gymnasium's for these seeds, which stop short of the protocol's first.
START_SEEDS = range(4096)

Actor = Callable[[Array], Array]


class EnvState(NamedTuple):
    """The state of one episode or, with leading axes, of many."""

    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    #: The physics blew up or cannot be trusted, or the action was not finite.
    #: The observation and reward are not valid.
    diverged: Array
    #: The reward's terms before any shift, any shifted cost and, with a goal, `success`.
    info: dict[str, Array]
    key: Array
    episode: Episode
    inner: State

    @property
    def done(self) -> Array:
        """Whether the episode is over, for any reason."""
        return self.terminated | self.truncated | self.diverged

    @property
    def qpos(self) -> Array:
        """The true joint positions."""
        return self.inner.physics.qpos

    @property
    def qvel(self) -> Array:
        """The true joint velocities."""
        return self.inner.physics.qvel


def refuse_unmeasured(scenarios: Sequence[Scenario]) -> None:
    """Only scoring measures the spread that `relative` noise leaves out."""
    if any(lacks_ref_std(shift.params) for scenario in scenarios for shift in scenario.shifts):
        raise InputError(
            "mode 'relative' needs 'ref_std' here, as there is no frozen policy to measure it with"
        )


def step_info(outcome: Outcome) -> dict[str, Array]:
    """The reward's terms before any shift, any shifted cost, and whether a goal is met."""
    result = outcome.step_result
    success = {"success": jax.vmap(all_hold)(result.health | result.goals)} if result.goals else {}
    return result.reward_terms | outcome.info | success


class ShiftedEnv:
    """Pure `reset` and `step`, for `jit` and `vmap`. Each reset picks a scenario at random.

    Both also take a batch directly, which is faster than `vmap`. There is no automatic reset.
    """

    def __init__(self, scenarios: Sequence[Scenario], engine: str = "auto") -> None:
        require_type("engine", engine, str, "an engine's name")
        self.task = scenarios[0].task
        if any(scenario.task != self.task for scenario in scenarios):
            raise InputError(
                "one environment needs one model and observation, but the conditions have several"
            )
        require_compiled(self.task, "a functional or vector environment", "Use make_env")
        refuse_unmeasured(scenarios)
        chosen = engine_class(engine, [self.task.model], self.task.reads)
        dtype = jax.dtypes.canonicalize_dtype(float)
        if any(scenario.needs_more_than(chosen, dtype) for scenario in scenarios):
            if engine != "auto":
                raise InputError(f"{TOO_ILL_CONDITIONED.format(dtype)}. Leave the engine on 'auto'")
            chosen = REFERENCE_ENGINE
        conditions = ConditionBatch.of(scenarios, chosen, dtype)
        self._environment = conditions.environment
        self._settings = jax.tree.map(lambda *values: np.array(values, dtype), *conditions.settings)
        tasks = {id(scenario.task): scenario.task for scenario in scenarios}
        self._starts = np.array(
            [[task.start(seed) for seed in START_SEEDS] for task in tasks.values()], dtype
        )
        self._start_table = np.array(
            [list(tasks).index(id(scenario.task)) for scenario in scenarios]
        )
        self.observation_size = self.task.observation_size
        self.action_size = self.task.action_size
        self.action_low = self.task.action_low
        self.action_high = self.task.action_high

    def reset(self, key: Array, actor: Actor | None = None) -> EnvState:
        """Start one episode per key. Only the adversarial observation shift needs `actor`."""
        require_type("key", key, Array | np.ndarray, "a JAX random key")
        typed = (
            key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
        )
        keys, episode = jax.vmap(self._draw_episode)(typed.reshape(-1))
        inner = self._environment.reset(episode, _for_lanes(actor))
        zero = jnp.zeros_like(inner.t)
        no = jnp.zeros_like(inner.model.possible)
        state = EnvState(
            observation=inner.observation,
            reward=zero,
            terminated=no,
            truncated=no,
            diverged=no,
            info={},
            key=keys,
            episode=episode,
            inner=inner,
        )
        info = jax.eval_shape(
            lambda: self._step(state, jnp.zeros((len(zero), self.action_size)), actor).info
        )
        return _reshaped(state._replace(info=jax.tree.map(jnp.zeros_like, info)), 1, typed.shape)

    def step(self, state: EnvState, action: Array, actor: Actor | None = None) -> EnvState:
        """One control step of every episode in `state`."""
        require_type("state", state, EnvState, "what `reset` or `step` gave")
        batch = state.reward.shape
        if jnp.shape(action) != (*batch, self.action_size):
            raise InputError(
                f"the action has shape {jnp.shape(action)}, "
                f"but should have {(*batch, self.action_size)}"
            )
        flat, action = _reshaped((state, jnp.asarray(action)), len(batch), (state.reward.size,))
        return _reshaped(self._step(flat, action, actor), 1, batch)

    def _draw_episode(self, key: Array) -> tuple[Array, Episode]:
        key, for_scenario, for_start, for_episode, for_reset = jax.random.split(key, 5)
        scenario = jax.random.randint(for_scenario, (), 0, len(self._start_table))
        setting = jax.tree.map(lambda values: jnp.asarray(values)[scenario], self._settings)
        start = jax.random.choice(for_start, jnp.arange(len(START_SEEDS)))
        return key, Episode(
            setting=setting,
            start=jnp.asarray(self._starts)[jnp.asarray(self._start_table)[scenario], start],
            episode_draws=self._draw(setting.shifts, for_episode, per_step=False),
            reset_draws=self._draw(setting.shifts, for_reset),
        )

    def _draw(self, values: StageValues, key: Array, per_step: bool = True) -> Array:
        return draw_with_key(
            self._environment.pipeline, values, key, self._environment.dtype, per_step
        )

    def _step(self, state: EnvState, action: Array, actor: Actor | None) -> EnvState:
        keys = jax.vmap(jax.random.fold_in)(state.key, state.inner.t.astype(jnp.uint32))
        draws = jax.vmap(self._draw)(state.episode.setting.shifts, keys)
        inner, outcome = self._environment.step(
            state.episode, state.inner, action, draws, ~state.diverged, _for_lanes(actor)
        )
        return state._replace(
            observation=inner.observation,
            reward=outcome.reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            diverged=state.diverged | outcome.diverged,
            info=step_info(outcome),
            inner=inner,
        )


def _for_lanes(actor: Actor | None) -> Callable[[Array, Array], Array] | None:
    return None if actor is None else lambda observation, _lane: actor(observation)


def _reshaped[Tree](tree: Tree, axes: int, batch: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape((*batch, *leaf.shape[axes:])), tree)


def scenario_of(card: TaskCard, shifts: Sequence[Mapping[str, object]]) -> Scenario:
    """The card's task under a list of shifts, written as in a grid file."""
    return Scenario.bind(
        task_of(card),
        parse_shifts(listed("shifts", shifts, object, "dicts")),
        time_limit=card.max_episode_steps,
        collision=card.collision,
    )


def make(
    task: TaskSource,
    shifts: Sequence[Mapping[str, object]] = (),
    *,
    engine: str = "auto",
) -> ShiftedEnv:
    """A task under a list of shifts, written as in a grid file."""
    return ShiftedEnv([scenario_of(load_card(task), shifts)], engine)
