"""A task under shifts as a `gymnasium.Env`: one lane of the environment that scoring plays."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jax import Array

from rbench_jax.callbacks import original_errors
from rbench_jax.errors import InputError
from rbench_jax.hosted import spaces
from rbench_jax.hosted.assignment import assignment_of
from rbench_jax.hosted.engine import HostedEngine
from rbench_jax.hosted.host import LocalHost
from rbench_jax.hosted.simulation import simulation_of
from rbench_jax.hosted.task import HostedTask, made
from rbench_jax.physics.choose import REFERENCE_ENGINE
from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Episode, State
from rbench_jax.rollout.functional import step_info
from rbench_jax.rollout.packing import Packing
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.rollout.tables import EpisodeDraws, Member, episode_shapes
from rbench_jax.shifts.pipeline import LaneActor

_DTYPE = np.dtype(np.float64)
Info = dict[str, Any]


class ShiftedGymEnv(gymnasium.Wrapper):
    """Around a hosted task's own environment. A task that is only compiled runs on C MuJoCo.

    `previous_seed` is as in a `Request`. Only the observation attack needs the `policy`.
    """

    def __init__(
        self,
        scenario: Scenario,
        previous_seed: Callable[[int], int | None],
        first_seed: int | None = None,
        policy: Policy | None = None,
        render_mode: str | None = None,
    ) -> None:
        task = scenario.task
        self._host = None
        if isinstance(task, HostedTask):
            rendering = {"render_mode": render_mode} if render_mode else {}
            super().__init__(made(partial(task.make, **rendering)))
            self._host = LocalHost(simulation_of(self.env))
        elif render_mode:
            raise InputError(f"{task.env_id} exists only as a compiled task, which cannot render")
        else:
            super().__init__(gymnasium.Env())
            self.action_space = task.env.action_space
        is_shifted = any(effect.stage.signal == "observation" for effect in scenario.effects)
        self.observation_space = (
            spaces.unbounded(task.input_space) if is_shifted else task.input_space
        )
        self.metadata = self.env.metadata | {"render_modes": list(filter(None, [self.render_mode]))}
        self._scenario = scenario
        self._previous_seed = previous_seed
        self._first_seed = first_seed
        self._policy = policy
        self._seeds = np.random.default_rng()
        engine = HostedEngine if self._host else REFERENCE_ENGINE
        self._conditions = ConditionBatch.of([scenario], engine, _DTYPE)
        self._reset = jax.jit(self._reset_lane)
        self._step = jax.jit(self._step_lane)
        self._state: State | None = None

    @property
    def spec(self) -> EnvSpec:
        """With which Gymnasium can make another."""
        settings = self._scenario, self._previous_seed, self._first_seed, self._policy
        return EnvSpec(
            "Shifted-v0",
            entry_point=lambda **rendering: ShiftedGymEnv(*settings, **rendering),
            max_episode_steps=self._scenario.horizon,
        )

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Without a seed, the next of a sequence that follows from the last seed given."""
        seed = self._first_seed if seed is None else seed
        self._first_seed = None
        if seed is None:
            seed = int(self._seeds.integers(2**32))
        else:
            self._seeds = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        if self._host:
            previous_seed = self._previous_seed(seed)
            self._host.assign(0, assignment_of(self._scenario, seed, previous_seed, options))
            start = np.array([self._host.number])
        else:
            self.env.reset(seed=seed)
            start = self._scenario.task.start(seed)
        self._draws = EpisodeDraws(Member(self._conditions, 0), seed)
        self._episode = self._draws.episode(start)[None], np.array([seed % 2**32], np.uint32)
        self._state = self._run(self._reset)
        return self._observation(), dict(self._host.simulation.info) if self._host else {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, Info]:
        """A step that diverges truncates the episode, pays nothing and sets `info["diverged"]`."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        flat = np.asarray(action, _DTYPE).reshape(1, -1)
        if flat.size != self._scenario.task.action_size:
            raise InputError(
                f"the action has {flat.size} numbers, but is one of {self.action_space}"
            )
        state, numbers, extras = self._run(self._step, self._state, flat, self._draws.take(1))
        reward, terminated, truncated, diverged = np.asarray(numbers).tolist()
        if diverged:
            return self._observation(), 0.0, False, True, {"diverged": True}
        self._state = state
        info: Info = dict(self._host.simulation.info) if self._host else {}
        for name, values in extras.items():
            value = np.asarray(values).item()
            info[name] = info[name] + value if name in info else value
        return self._observation(), reward, bool(terminated), bool(truncated), info

    def _run[Result](self, program: Callable[..., Result], *arguments: object) -> Result:
        def in_float64() -> Result:
            with jax.enable_x64(True), original_errors():
                return jax.block_until_ready(program(*self._episode, *arguments))

        return self._host.run(in_float64) if self._host else in_float64()

    def _observation(self) -> Any:
        flat = np.array(cast(State, self._state).observation)[0]
        return gymnasium.spaces.unflatten(self.observation_space, flat)

    def _unpacked(self, row: Array, seeds: Array, t: Array) -> tuple[Episode, LaneActor | None]:
        """The episode, and the policy as it will act at step `t`."""
        environment = self._conditions.environment
        episode = Packing(episode_shapes(self._conditions), _DTYPE).unpack(row)
        if self._policy is None:
            return episode, None
        weights = self._policy.bind(environment.task.spec, _DTYPE)
        agent = Agent(environment, self._policy.architecture, weights, episode, seeds)
        return episode, agent.lane_actor(jnp.zeros((1, 0)), t)

    def _reset_lane(self, row: Array, seeds: Array) -> State:
        return self._conditions.environment.reset(*self._unpacked(row, seeds, jnp.zeros(1)))

    def _step_lane(
        self, row: Array, seeds: Array, state: State, action: Array, draws: Array
    ) -> tuple[State, Array, dict[str, Array]]:
        episode, actor = self._unpacked(row, seeds, state.t + 1)
        step = partial(self._conditions.environment.step, episode, state, action, draws)
        state, outcome = step(jnp.ones(1, bool), actor)
        numbers = outcome.reward, outcome.terminated, outcome.truncated, outcome.diverged
        return state, jnp.concatenate(numbers), outcome.info if self._host else step_info(outcome)
