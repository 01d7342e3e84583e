"""Which few parameters of a worst case do its damage."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import MeanAndError

_MOST_NAMED = 6
#: Parameters are named until they do this share of the worst case's damage.
_ENOUGH = 0.9
_EPISODES = 8
#: After the first round, only so many of its leaders are tried.
_SHORTLIST = 30


class Culprit(TypedDict):
    """One parameter, moved as in the worst case."""

    parameter: str
    label: str
    move: str
    #: With this one and those before it moved, and the others left nominal.
    score: MeanAndError
    #: The share of the worst case's drop that they cause.
    share: float


def only(point: np.ndarray, coordinates: Sequence[int]) -> np.ndarray:
    """The point with all its other coordinates at nominal."""
    return np.where(np.isin(np.arange(len(point)), coordinates), point, 0)


def suspects(context: ProbeContext, box: Box, point: np.ndarray) -> list[int]:
    """Starting from nominal, each in turn is the move that lowers the score most."""
    seeds = context.fresh_seeds(_EPISODES)

    def means(subsets: list[list[int]]) -> np.ndarray:
        conditions = [box.shifts(only(point, subset)) for subset in subsets]
        return np.nan_to_num(context.scores(conditions, seeds).mean(axis=1), nan=np.inf)

    others = np.flatnonzero(point).tolist()
    chosen: list[int] = []
    while others and len(chosen) < _MOST_NAMED:
        scores = means([[*chosen, other] for other in others])
        worst, *others = (others[place] for place in np.argsort(scores, kind="stable")[:_SHORTLIST])
        chosen.append(worst)
    return chosen


def culprits(
    box: Box,
    point: np.ndarray,
    order: Sequence[int],
    scores: Sequence[MeanAndError],
    nominal: MeanAndError,
    worst: MeanAndError,
) -> list[Culprit]:
    """The first suspects that do enough, given the held-out score as each joins those before it."""
    if nominal["mean"] is None or worst["mean"] is None:
        return []
    damage = nominal["mean"] - worst["mean"]
    if damage <= 2 * math.hypot(nominal["standard_error"] or 0, worst["standard_error"] or 0):
        return []
    named = []
    for coordinate, score in zip(order, scores, strict=True):
        if score["mean"] is None:
            break
        share = (nominal["mean"] - score["mean"]) / damage
        move = box.move(coordinate, point[coordinate])
        named.append(
            Culprit(
                parameter=box.names[coordinate],
                label=box.labels[coordinate],
                move=move,
                score=score,
                share=share,
            )
        )
        if share >= _ENOUGH:
            break
    return named


def culprits_note(named: Sequence[Culprit]) -> str:
    """What they do together."""
    if not named:
        return "The worst case does no clear damage, so no parameter is named."
    share = named[-1]["share"]
    subject = (
        "This parameter alone does" if len(named) == 1 else f"These {len(named)} parameters do"
    )
    text = f"{subject} {share:.0%} of the damage"
    return f"{text}." if share >= _ENOUGH else f"{text}; the rest is spread over many."
