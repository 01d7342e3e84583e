"""Whether two engines' scores of one job agree within sampling error."""

from typing import Any

import numpy as np

#: The chance of a false alarm anywhere in the grid.
FALSE_ALARM = 0.01
#: Rounding alone moves a mean return by about this share, even where episodes barely differ.
ROUNDING = 0.003


def _compare(ours: np.ndarray, reference: np.ndarray, level: float, typical: float) -> dict[str, Any]:
    """Welch's test. Whole episodes are chaotic, so two engines give different samples of one distribution."""
    from scipy import special

    if np.isnan(ours).any() or np.isnan(reference).any():
        return {
            "return_mean": None if np.isnan(reference).any() else float(reference.mean()),
            "t": None,
            "agrees": None,
        }
    gap, count, floor = ours.mean() - reference.mean(), len(ours), (ROUNDING * typical) ** 2 + 1e-12
    variances = np.array([ours.var(ddof=1), reference.var(ddof=1)]) / count if count > 1 else np.zeros(2)
    t = float(gap / np.sqrt(variances.sum() + floor))
    freedom = (variances.sum() + floor) ** 2 * max(count - 1, 1) / max((variances**2).sum(), 1e-30)
    agrees = bool(2 * special.stdtr(freedom, -abs(t)) > level)
    return {"return_mean": float(reference.mean()), "t": t, "agrees": agrees if agrees or count > 1 else None}


def verification(returns: dict[str, np.ndarray], reference: dict[str, np.ndarray]) -> dict[str, Any]:
    """`agrees` is null where it cannot be told: an episode diverged, or there is only one."""
    valid = np.ma.masked_invalid(np.array(list(reference.values()))).compressed()
    typical, level = float(np.abs(valid).mean()) if valid.size else 0.0, FALSE_ALARM / max(len(returns), 1)
    conditions = {name: _compare(returns[name], reference[name], level, typical) for name in returns}
    return {"engine": "mujoco", "precision": "float64", "conditions": conditions}
