"""Whether two engines' scores of one job agree within sampling error.

Whole episodes are chaotic, so from one start two faithful engines give two draws from one
distribution, and either is as likely to be the larger. The test rests on that alone, so it holds
for returns of any shape.
"""

import math

import numpy as np

from rbench_jax.results.model import Comparison, Verification

#: The largest chance of a false alarm anywhere in the grid.
FALSE_ALARM = 0.01
#: Rounding alone moves a mean return by about this share, even where episodes barely differ.
ROUNDING = 0.003
#: The test has little power on fewer episodes.
_FEWEST_EPISODES = 20
#: These bound the cost of the test, which is exact for any values of them.
_MOST_TERMS = 64
_LEVELS = 1000


def _level(conditions: int) -> float:
    """For one condition and one direction."""
    return FALSE_ALARM / (2 * max(conditions, 1))


def episodes_needed(conditions: int) -> int:
    """With this many, a difference can show even if a few pairs of episodes point the other way."""
    return max(_FEWEST_EPISODES, math.ceil(-math.log2(_level(conditions))) + 7)


def _chance_of_sum(gaps: np.ndarray) -> float:
    """The chance of a sum as large as theirs, if the sign of each gap were a coin toss."""
    terms = np.array([part.sum() for part in np.array_split(gaps, min(len(gaps), _MOST_TERMS))])
    sizes = np.ceil(np.abs(terms) / np.abs(terms).max() * _LEVELS).astype(int)
    # Entry k is the chance that the sizes of the positive terms add up to k.
    chances = np.zeros(sizes.sum() + 1)
    chances[0] = 1
    for size in sizes:
        chances = (chances + np.roll(chances, size)) / 2
    return float(chances[sizes[terms > 0].sum() :].sum())


def _agrees(gaps: np.ndarray, allowed: float, level: float) -> bool | None:
    if abs(gaps.mean()) <= allowed:
        return True
    if 0.5**gaps.size > level:
        return None
    return _chance_of_sum(gaps * np.sign(gaps.mean()) - allowed) > level


def _compare(
    ours: np.ndarray, reference: np.ndarray, scored: int | None, level: float, typical: float
) -> Comparison:
    mean = float(reference[..., :scored].mean())
    untested = Comparison(
        return_mean=None if math.isnan(mean) else mean, n_episodes=ours.size, t=None, agrees=None
    )
    diverged = {"ours": int(np.isnan(ours).sum()), "reference": int(np.isnan(reference).sum())}
    if any(diverged.values()):
        return untested.updated(agrees=None if all(diverged.values()) else False, diverged=diverged)
    gaps = (ours - reference).ravel()
    allowed = ROUNDING * max(typical, abs(reference.mean())) + 1e-6
    error = gaps.std(ddof=1) / np.sqrt(gaps.size) if gaps.size > 1 else 0.0
    t = float(gaps.mean() / np.hypot(error, allowed))
    return untested.updated(t=t, agrees=_agrees(gaps, allowed, level))


def compare_engines(
    returns: dict[str, np.ndarray], reference: dict[str, np.ndarray], scored: int | None = None
) -> Verification:
    """Compare returns by condition, with episodes of the same seeds along the last axis.

    `agrees` is false too where only one engine diverged. It is null where both did, or where the
    episodes are too few to tell. `return_mean` is the reference's over the first `scored` seeds.
    """
    valid = np.ma.masked_invalid(np.array(list(reference.values()))).compressed()
    typical = float(np.abs(valid).mean()) if valid.size else 0.0
    level = _level(len(returns))
    conditions = {
        str(name): _compare(ours, reference[name], scored, level, typical)
        for name, ours in returns.items()
    }
    return Verification(engine="mujoco", precision="float64", conditions=conditions)
