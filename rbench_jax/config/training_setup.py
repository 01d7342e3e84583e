"""Bring a task card into line with what a checkpoint records of the task that it was trained on."""

from dataclasses import replace
from typing import cast

from rbench_jax.errors import InputError, located
from rbench_jax.files.schema import validate
from rbench_jax.policies.policy import Policy, Setup
from rbench_jax.spec import CONTINUOUS_ACTIONS, Box
from rbench_jax.tasks.card import Observation, TaskCard, beside
from rbench_jax.tasks.registry import TASKS, checked_arguments, is_hosted, task_of
from rbench_jax.tasks.walk import Walk


def card_for(card: TaskCard, setup: Setup) -> TaskCard:
    """The card with the policy's arguments, time limit and observation entries."""
    if setup.observation_keys:
        card = _with_observation_keys(card, setup.observation_keys)
    if setup.image_shape:
        card = _with_channels_first(card, setup.image_shape)
    with located(setup.source or "its settings"):
        return _with_time_limit(_with_env_kwargs(card, setup), setup.time_limit)


def _with_observation_keys(card: TaskCard, keys: tuple[str, ...]) -> TaskCard:
    entries = task_of(card).entries if card.observation_keys else None
    card = card.model_copy(update={"observation": Observation(keys=keys)})
    try:
        task_of(card)
    except InputError:
        raise InputError(
            f"the policy takes a dict of {', '.join(keys)}, but {card.env_id} gives "
            f"{', '.join(entries) if entries else 'no such entries'}. Check --task, or export to "
            "ONNX an actor that takes the task's observation"
        ) from None
    return card


def _with_channels_first(card: TaskCard, shape: tuple[int, ...]) -> TaskCard:
    """Stable-Baselines3 turns an image that has its channels last, as a stack of one does."""
    channels, *size = shape
    if card.frames or task_of(card).spec.observation_shape != (*size, channels):
        return card
    return card.model_copy(update={"observation": Observation(frames=1)})


def _with_env_kwargs(card: TaskCard, setup: Setup) -> TaskCard:
    if not setup.env_kwargs or setup.source is None:
        return card
    trained = beside(setup.env_kwargs, setup.source.parent)
    for name in sorted(trained.keys() & card.env_kwargs.keys()):
        on_card = card.env_kwargs[name]
        as_trained = checked_arguments(card.env_id, {name: trained[name]})
        if as_trained != checked_arguments(card.env_id, {name: on_card}):
            raise InputError(
                f"the policy was trained with {name}={trained[name]!r}, but the task card says "
                f"{on_card!r}. Make the card agree. To score on another value, set it in a "
                "condition's env_kwargs"
            )
    card = card.model_copy(
        update={"env_kwargs": checked_arguments(card.env_id, trained) | card.env_kwargs}
    )
    task_of(card)  # here, so that a model file that is missing is blamed on these settings
    return card


def _with_time_limit(card: TaskCard, limit: int | None) -> TaskCard:
    if limit is None:
        return card
    if card.max_episode_steps not in (None, limit):
        raise InputError(
            f"the policy was trained with max_episode_steps={limit}, but the task card says "
            f"{card.max_episode_steps}. Pass --task a card with max_episode_steps: {limit}"
        )
    checked = validate(TaskCard, {"env_id": card.env_id, "max_episode_steps": limit})
    return card.model_copy(update={"max_episode_steps": checked.max_episode_steps})


def policy_on(card: TaskCard, policy: Policy) -> Policy:
    """The policy with the card's action box, which it keeps under conditions that have another."""
    notes = policy.notes
    if policy.setup.env_kwargs:
        applied = [
            f"{name}={value!r}"
            for name, value in card.env_kwargs.items()
            if name in policy.setup.env_kwargs
        ]
        if applied:
            notes += (f"the task has {', '.join(applied)}, as in {policy.setup.source}",)
    if policy.trained_box is None:
        return replace(policy, notes=notes)
    box = _action_box(card)
    if len(box.low) != len(policy.trained_box.low):
        return policy  # refused later, with both sizes
    if not box.matches(policy.trained_box) and not policy.setup.rescaled:
        _refuse_ambiguous_box(card, policy)
        notes += (f"its action box {policy.trained_box} is mapped onto {box}, as by RescaleAction",)
    return replace(policy, task_box=box, notes=notes)


def _action_box(card: TaskCard) -> Box:
    with located(f"task {card.name or card.env_id!r}"):
        spec = task_of(card).spec
        spec.require([CONTINUOUS_ACTIONS], "this policy", "Check --task")
    return cast(Box, spec.action_space)


def _refuse_ambiguous_box(card: TaskCard, policy: Policy) -> None:
    """With the stock model's box, it was trained either on that model or behind RescaleAction."""
    if "xml_file" not in card.env_kwargs or "xml_file" in (policy.setup.env_kwargs or {}):
        return
    if is_hosted(card) or issubclass(TASKS[card.env_id], Walk):
        return  # there is no stock model
    stock = _action_box(card.model_copy(update={"env_kwargs": {}}))
    if policy.trained_box and stock.matches(policy.trained_box):
        raise InputError(
            f"its actions lie in {stock}, but the card's xml_file has {_action_box(card)}. "
            "If it was trained on the stock model, move xml_file to a condition's env_kwargs. "
            "If it was trained behind RescaleAction, put "
            "`env_wrapper: gymnasium.wrappers.RescaleAction` in a config.yml beside it"
        )
