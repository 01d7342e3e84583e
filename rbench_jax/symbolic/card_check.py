"""Before a kernel is trusted on a kind of card, it must give the CPU's results there.

Both round alike, so they should agree to the bit. The check does not count on that: it allows each
number what a few roundings of the inputs do to it on the CPU, and allows a few lanes anything,
since a contact that closes one step apart changes a lane altogether.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.symbolic.ir import Routine, Variable
from rbench_jax.symbolic.store import stored

Run = Callable[..., Sequence[np.ndarray]]

# Not a whole number of blocks, so that the last block's bounds are tried too.
_LANES = 500
_STRAY_LANES = 10
_NUDGED_RUNS = 8
# In units of the precision's epsilon.
_NUDGE = 16
_LEAST_TOLERANCE = 1024
# The allowance, as a multiple of the most that a nudge changed the number.
_SAFETY = 16
# The share of the CPU's numbers that must be finite.
_LEAST_KNOWN = 0.1


def _samples(routine: Routine, nudge_seed: int | None = None) -> list[np.ndarray]:
    """Operands about their typical values. With a seed, the same but for the last few bits."""
    draws = np.random.default_rng(0)
    nudges = np.random.default_rng(nudge_seed)
    nudge = 0.0 if nudge_seed is None else _NUDGE * np.finfo(routine.dtype).eps
    operands = []
    for entries in routine.operands:
        typical, spread = np.transpose(
            [entry.typical if isinstance(entry, Variable) else (0.0, 0.0) for entry in entries]
        )
        values = draws.normal(typical, spread, (_LANES, len(entries)))
        # What has no spread may be a count, which must stay whole.
        values *= 1 + nudges.uniform(-1, 1, values.shape) * np.where(spread > 0, nudge, 0.0)
        operands.append(np.moveaxis(values.astype(routine.dtype), 0, routine.lane_axis))
    return operands


def stray_lanes(routine: Routine, reference: Run, candidate: Run) -> int:
    """In how many of the sample lanes the candidate differs by more than rounding explains."""

    def outputs(run: Run, nudge_seed: int | None = None) -> np.ndarray:
        results = run(*_samples(routine, nudge_seed))
        return np.hstack([np.moveaxis(result, routine.lane_axis, 0) for result in results])

    expected = outputs(reference)
    nudged = np.array([outputs(reference, seed) for seed in range(1, _NUDGED_RUNS + 1)])
    found = outputs(candidate)
    with np.errstate(invalid="ignore", over="ignore"):
        sensitivity = np.abs(nudged - expected).max(axis=0)
        is_known = np.isfinite(sensitivity)
        size = np.where(is_known, np.abs(expected), 0.0)
        # A number that cancels to nearly nothing is as inexact as the lane's others.
        size += np.median(size, axis=0) + size.mean(axis=1, keepdims=True)
        allowed = _SAFETY * sensitivity + _LEAST_TOLERANCE * np.finfo(routine.dtype).eps * size
        is_stray = is_known & ~(np.abs(found - expected) <= allowed)
    if is_known.mean() < _LEAST_KNOWN:
        raise ValueError("the sample lanes blow up on the CPU, so they can vouch for no kernel")
    return int(is_stray.any(axis=1).sum())


def check_once(
    routine: Routine, code: str, card: str, make_reference: Callable[[], Run], candidate: Run
) -> None:
    """Stop unless `code` works on that kind of card, or has been seen to."""

    def check() -> bytes:
        strays = stray_lanes(routine, make_reference(), candidate)
        if strays > _STRAY_LANES:
            raise InputError(
                f"the physics kernel differs from the CPU's in {strays} of {_LANES} test lanes, "
                "so its scores would be wrong. Use --device cpu, or set RBENCH_JAX_KERNELS=jax "
                "to run slower, plain JAX operations on this card",
                card,
            )
        return b"agrees with the CPU"

    stored([card, code], check)
