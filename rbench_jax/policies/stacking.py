"""Settle how a checkpoint's observations are stacked, from its files and the user's flags."""

from dataclasses import replace

from rbench_jax.errors import InputError
from rbench_jax.policies.frames import Stack
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy


def with_stack(policy: Policy, hints: Hints) -> Policy:
    """The policy behind the stack that its config or `--frame-stack` gives, if any."""
    recorded = policy.stack
    if recorded.frames > 1 and hints.frame_stack not in (None, recorded.frames):
        raise InputError(
            f"its config stacks {recorded.frames} frames, but --frame-stack says "
            f"{hints.frame_stack}. Leave the flag out"
        )
    frames = hints.frame_stack or recorded.frames
    if frames == 1:
        return policy
    if len(policy.setup.observation_keys) > 1:
        raise InputError(
            "a stack of dict observations is not reproduced here. "
            "Pass the policy as a function with `memory`"
        )
    stacked, *rest = policy.input_shape or (policy.input_size,)
    if stacked % frames:
        raise InputError(
            f"its {stacked} {'channels' if rest else 'inputs'} are not {frames} frames of one "
            "size. Check --frame-stack, or the stack in its config"
        )
    if policy.input_shape:
        shape = (stacked // frames, *rest)
        policy = replace(policy, input_shape=shape, setup=policy.setup._replace(image_shape=shape))
    return replace(policy, stack=Stack(frames, _padding(recorded, hints)))


def _padding(recorded: Stack, hints: Hints) -> str:
    """A config's padding is certain. A library's usual one gives way to the flag."""
    padding = hints.frame_padding or recorded.padding
    if padding is None:
        raise InputError(
            "the file does not show what filled its stack when an episode began. Pass "
            "--frame-padding zero (as Stable-Baselines3's VecFrameStack does) or "
            "--frame-padding repeat (as Gymnasium's FrameStackObservation does)"
        )
    if recorded.frames > 1 and recorded.padding not in (None, padding):
        raise InputError(
            f"its config's padding is {recorded.padding}, but --frame-padding says {padding}. "
            "Leave the flag out"
        )
    return padding
