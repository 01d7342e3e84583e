"""The settings that RL Zoo saves beside a policy, read through allow-lists."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rbench_jax.errors import InputError, located
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import read_file, reading
from rbench_jax.policies.frames import Stack
from rbench_jax.policies.nearby import Surroundings
from rbench_jax.policies.normalizer_signs import says_normalized
from rbench_jax.policies.policy import Policy
from rbench_jax.spec import Box

#: A mapping from one of RL Zoo's YAML files.
_Settings = dict[str, Any]

_ENVIRONMENT_KEYS = {"env_wrapper", "vec_env_wrapper", "frame_stack", "env_kwargs", "n_timesteps"}
#: Other trainers write `frame_stack` and `env_kwargs` too, among keys of their own.
_ONLY_IN_ZOO = {"env_wrapper", "vec_env_wrapper", "n_timesteps"}
# Settings of the learning algorithms. What `policy` and `policy_kwargs` say is read from the zip.
_TRAINING_KEYS = """
    action_noise alive_bonus_offset batch_size buffer_size callback cg_damping cg_max_steps
    clip_range clip_range_vf delta_std device ent_coef gae_lambda gamma gradient_steps
    learning_rate learning_starts line_search_max_iter line_search_shrinking_factor max_grad_norm
    monitor_kwargs n_critic_updates n_delta n_envs n_episodes_rollout n_epochs n_eval_episodes
    n_steps n_top noise_std noise_type normalize_advantage optimize_memory_usage policy
    policy_delay policy_kwargs replay_buffer_class replay_buffer_kwargs rms_prop_eps
    rollout_buffer_class rollout_buffer_kwargs sde_sample_freq seed stats_window_size
    sub_sampling_factor target_entropy target_kl target_noise_clip target_policy_noise
    target_update_interval tau tensorboard_log top_quantiles_to_drop_per_net train_freq
    use_rms_prop use_sde use_sde_at_warmup verbose vf_coef zero_policy
    goal_selection_strategy max_episode_length model_class n_sampled_goal online_sampling
"""
_KNOWN_KEYS = {*_ENVIRONMENT_KEYS, *_TRAINING_KEYS.split(), "normalize"}
_SIGN_OF_ZOO = re.compile("|".join([*_ENVIRONMENT_KEYS, "OrderedDict", "normalize"]).encode())
_ORDERED_DICT = b"!!python/object/apply:collections.OrderedDict"
# These record, check or change rewards. Actions are clipped to the box in any case.
_HARMLESS_WRAPPERS = {
    *("Monitor", "VecMonitor", "RecordEpisodeStatistics", "RecordVideo", "VecVideoRecorder"),
    *("VecCheckNan", "OrderEnforcing", "PassiveEnvChecker", "ClipAction"),
    *("NormalizeReward", "TransformReward", "ClipReward", "DelayedRewardWrapper"),
}


class _Loader(yaml.CSafeLoader):
    """Gives a class as its dotted name, and any other Python object as its data."""

    def construct_data(self, _kind: str, node: yaml.Node) -> object:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_Loader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda _, name, node: name)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.construct_data)


def read_settings(path: Path) -> _Settings:
    """A file's settings. Other tools use these file names too, and theirs give none."""
    if not path.is_file():
        return {}
    with reading(path):
        text = read_file(path)
        if path.stem != "env_kwargs" and not _SIGN_OF_ZOO.search(text):
            return {}
        budget.require_unshared(read_yaml(path))  # with its limits and its messages
        try:
            content = yaml.load(text, _Loader)
        except yaml.YAMLError as error:
            raise InputError(f"not valid YAML: {error}") from None
        # An OrderedDict is saved as its one argument, a list of pairs.
        if isinstance(content, list) and content and isinstance(content[0], list):
            return dict(content[0])
        return content if isinstance(content, dict) else {}


def _config_in(folder: Path) -> Path:
    """Any trainer may write a `config.yaml`, so that counts only in RL Zoo's own form."""
    usual = folder / "config.yml"
    renamed = folder / "config.yaml"
    if usual.is_file() or not renamed.is_file():
        return usual
    with reading(renamed):
        text = read_file(renamed)
    return renamed if text.startswith(_ORDERED_DICT) and b"n_timesteps" in text else usual


def with_zoo_settings(policy: Policy, around: Surroundings) -> Policy:
    """The policy with what RL Zoo's `config.yml`, `args.yml` and `env_kwargs.yml` say of it."""
    for folder in around.near:
        config_path = _config_in(folder)
        config = read_settings(config_path)
        arguments = read_settings(folder / "args.yml")
        uploaded = read_settings(folder / "env_kwargs.yml")
        is_zoo_config = bool(config) and (
            config.keys() <= _KNOWN_KEYS or bool(config.keys() & _ENVIRONMENT_KEYS)
        )
        if not (is_zoo_config or "env_kwargs" in arguments or uploaded):
            continue
        if is_zoo_config:
            with located(config_path):
                policy = _configured(policy, config)
        # The command line overrides the config, as it does in RL Zoo.
        sources = {
            "args.yml": arguments.get("env_kwargs"),
            config_path.name: config.get("env_kwargs"),
            "env_kwargs.yml": uploaded,
        }
        name = next((name for name, env_kwargs in sources.items() if env_kwargs), None)
        if name:
            policy = _with_env_kwargs(policy, sources[name], folder / name)
        env_id = arguments.get("env")
        return replace(policy, path_env_id=env_id) if isinstance(env_id, str) else policy
    return policy


def _with_env_kwargs(policy: Policy, env_kwargs: object, source: Path) -> Policy:
    if not isinstance(env_kwargs, dict):
        raise InputError("env_kwargs should be a mapping of arguments to values", str(source))
    env_kwargs = dict(env_kwargs)
    limit = env_kwargs.pop("max_episode_steps", None)
    setup = policy.setup._replace(
        env_kwargs=env_kwargs, time_limit=policy.setup.time_limit or limit, source=source
    )
    return replace(policy, setup=setup)


def _configured(policy: Policy, config: _Settings) -> Policy:
    strange = [key for key in config if key not in _KNOWN_KEYS]
    if strange and config.keys() & _ONLY_IN_ZOO:
        raise InputError(
            f"the setting {strange[0]!r} is not understood, and could change the actions. "
            "If it bears on training only, delete it from this file"
        )
    wrappers = [*_wrappers(config.get("env_wrapper")), *_wrappers(config.get("vec_env_wrapper"))]
    policy = _wrapped(policy, wrappers)
    if config.get("frame_stack"):
        # RL Zoo uses VecFrameStack. Another trainer's config does not tell how it pads.
        policy = _stacked(policy, config["frame_stack"], None if strange else "zero")

    declared = config.get("normalize")
    evidence = policy.evidence
    if says_normalized("normalize", declared):
        evidence = evidence._replace(due="its config says `normalize`")
    elif declared and re.search(r"norm_obs\W+False", str(declared)):
        evidence = evidence._replace(due=None, absent="its config says `norm_obs: false`")
    elif "n_timesteps" in config or declared is not None:
        evidence = evidence._replace(absent="its config does not say `normalize`")
    return replace(policy, evidence=evidence)


def _wrappers(listed: object) -> list[tuple[str, _Settings]]:
    """Each wrapper's class name and arguments, innermost first."""
    if listed is None:
        return []
    wrappers = []
    for entry in listed if isinstance(listed, list) else [listed]:
        named = entry if isinstance(entry, dict) else {str(entry): None}
        for name, arguments in named.items():
            wrappers.append((str(name).rpartition(".")[2], arguments or {}))
    return wrappers


def _wrapped(policy: Policy, wrappers: list[tuple[str, _Settings]]) -> Policy:
    time_limit = None
    for name, arguments in wrappers:
        if name == "TimeLimit":
            time_limit = arguments.get("max_episode_steps")
        elif name == "TimeFeatureWrapper" and not arguments.get("test_mode"):
            keys = policy.setup.observation_keys
            if policy.stack.frames > 1 or (keys and keys[-1] != "observation"):
                raise InputError("only a time feature that is each frame's last input is supported")
            policy = replace(
                policy, time_feature=True, setup=policy.setup._replace(time_limit=time_limit)
            )
        elif name == "RescaleAction":
            box = policy.trained_box or _rescaled_box(arguments, policy)
            policy = replace(policy, trained_box=box, setup=policy.setup._replace(rescaled=True))
        elif name == "VecFrameStack":
            policy = _stacked(policy, arguments.get("n_stack"), "zero")
        elif name in ("FrameStack", "FrameStackObservation"):
            frames = arguments.get("stack_size", arguments.get("num_stack"))
            policy = _stacked(policy, frames, _gymnasium_padding(arguments))
        elif name == "FlattenObservation" and policy.stack.frames > 1:
            continue
        elif name not in _HARMLESS_WRAPPERS:
            described = f"{name} with {arguments}" if arguments else name
            raise InputError(
                f"the policy was trained behind {described}, which is not reproduced here, so its "
                "score would be wrong. If it changes neither observations nor actions, delete it "
                "from this file"
            )
    return policy


def _gymnasium_padding(arguments: _Settings) -> str:
    padding_type = arguments.get("padding_type", "reset")
    if padding_type not in ("reset", "zero"):
        raise InputError(
            "a stack that is padded with an observation of your own is not reproduced here. "
            "Pass the policy as a function with `memory`"
        )
    return "repeat" if padding_type == "reset" else "zero"


def _stacked(policy: Policy, frames: object, padding: str | None) -> Policy:
    if not isinstance(frames, int) or frames < 1:
        raise InputError(f"a stack's size should be a whole number of frames, not {frames!r}")
    if frames == 1:
        return policy
    if policy.stack.frames > 1:
        raise InputError(
            "a stack of stacks is not reproduced here. Pass the policy as a function with `memory`"
        )
    return replace(policy, stack=Stack(frames, padding))


def _rescaled_box(arguments: _Settings, policy: Policy) -> Box | None:
    """The box that the policy acted in. One that maps ±1 onto the task's box needs none."""
    size = policy.output_size
    if not (isinstance(arguments, dict) and arguments.keys() >= {"min_action", "max_action"}):
        if isinstance(policy.scale, str):
            return None
        raise InputError(
            "RescaleAction lacks min_action or max_action, and the checkpoint does not record its "
            "action box. Write it as "
            "`env_wrapper: {gymnasium.wrappers.RescaleAction: {min_action: -1, max_action: 1}}`, "
            "with the bounds that it was trained with"
        )
    low = np.broadcast_to(np.asarray(arguments["min_action"], np.float32), size)
    high = np.broadcast_to(np.asarray(arguments["max_action"], np.float32), size)
    return Box(low, high)
