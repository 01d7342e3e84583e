"""Tasks under shifts, as the environments that other libraries train on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from rbench_jax.config.grid import DEFAULT_SEED
from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, require_type, unknown
from rbench_jax.evaluation.job import why_no_attack
from rbench_jax.evaluation.sources import PolicySource, find_policies
from rbench_jax.files.schema import validate
from rbench_jax.hosted.shifted_env import ShiftedGymEnv
from rbench_jax.rollout.functional import make, refuse_unmeasured, scenario_of
from rbench_jax.rollout.vector_env import CompiledVectorEnv
from rbench_jax.shifts.observation import Attack
from rbench_jax.tasks.card import HostedCard, TaskSource, load_card
from rbench_jax.tasks.registry import is_hosted, is_in_gymnasium

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

Shifts = Sequence[Mapping[str, object]]


def make_env(
    task: TaskSource,
    shifts: Shifts = (),
    seed: int | None = None,
    *,
    render_mode: str | None = None,
    policy: PolicySource = None,
    params: object = None,
) -> gymnasium.Env:
    """A task under a list of shifts, written as in a grid file.

    `reset(seed=s)` starts the episode that `evaluate` scores for s. `seed` is that of the first
    episode, as there. Only the observation attack needs the `policy`, and any `params`.
    """
    require_type("render_mode", render_mode, str | None, "a name such as 'rgb_array'")
    card = load_card(task)
    seed = validate(Options, {"seed": seed}).seed
    if not is_hosted(card) and is_in_gymnasium(card.env_id):
        card = HostedCard.of(card)
    scenario = scenario_of(card, shifts)
    refuse_unmeasured([scenario])
    attacked = None
    if any(isinstance(shift.params, Attack) for shift in scenario.shifts):
        if policy is None:
            raise InputError(
                "the observation attack needs the policy that it attacks. Give `policy`"
            )
        attacked = find_policies(policy, params, Options(), card).policies[-1]
        if reason := why_no_attack(attacked, attack_recurrent=False):
            raise InputError(reason)
    first = DEFAULT_SEED if seed is None else seed

    def previous_seed(seed: int) -> int | None:
        return None if seed in (first, 0) else seed - 1

    return ShiftedGymEnv(scenario, previous_seed, seed, attacked, render_mode)


def make_vector_env(
    task: TaskSource,
    num_envs: int,
    shifts: Shifts = (),
    seed: int | None = None,
    *,
    engine: str = "auto",
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> VectorEnv:
    """A compiled task under a list of shifts, as a Gymnasium `VectorEnv`."""
    require_type("num_envs", num_envs, Integral, "a whole number")
    seed = validate(Options, {"seed": seed}).seed
    modes = [mode.value for mode in AutoresetMode]
    if autoreset_mode not in [*AutoresetMode, *modes]:
        raise InputError(unknown("autoreset_mode", autoreset_mode, modes))
    env = make(task, shifts, engine=engine)
    return CompiledVectorEnv(env, num_envs, seed, AutoresetMode(autoreset_mode))


def make_sb3_env(
    task: TaskSource,
    num_envs: int,
    shifts: Shifts = (),
    seed: int | None = None,
    *,
    engine: str = "auto",
) -> VecEnv:
    """The same, as Stable-Baselines3's own kind of vector environment."""
    try:
        from rbench_jax.rollout.sb3_vec_env import Sb3VecEnv
    except ImportError:
        raise InputError("make_sb3_env needs the extra: pip install 'rbench-jax[sb3]'") from None
    mode = AutoresetMode.SAME_STEP
    return Sb3VecEnv(
        make_vector_env(task, num_envs, shifts, seed, engine=engine, autoreset_mode=mode)
    )
