"""A mean over episodes, with its standard error."""

from typing import TypedDict

import numpy as np


class MeanAndError(TypedDict):
    """Both are None if an episode diverged, and the error is None for a single episode."""

    mean: float | None
    standard_error: float | None


def mean_and_error(scores: np.ndarray) -> MeanAndError:
    """Summarise one condition's episodes."""
    if np.isnan(scores).any():
        return MeanAndError(mean=None, standard_error=None)
    error = float(scores.std(ddof=1) / np.sqrt(len(scores))) if len(scores) > 1 else None
    return MeanAndError(mean=float(scores.mean()), standard_error=error)


def shown(estimate: MeanAndError | None, decimals: int = 1) -> str:
    """The estimate as a table's cell."""
    if estimate is None:
        return ""
    if estimate["mean"] is None:
        return "diverged"
    text = f"{estimate['mean']:.{decimals}f}"
    if estimate["standard_error"] is not None:
        text += f" ± {estimate['standard_error']:.{decimals}f}"
    return text
