"""How episodes end, and how near they come to each health limit."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rbench_jax.explanation.data import Approach, Bound, Ending, Pair, Sides, Times
from rbench_jax.playback.trace import Trace

Side = Literal["low", "high"]


def endings(pairs: Sequence[Pair]) -> list[Ending]:
    """The commonest under the shift comes first."""
    shifted = [pair.shifted for pair in pairs]
    nominal = [pair.nominal for pair in pairs]
    causes = {trace.ending: trace.causes for trace in (*shifted, *nominal)}
    found = []
    for ending in causes:
        times = [trace.ending_time for trace in shifted if trace.ending == ending]
        counts = Sides(shifted=len(times), nominal=sum(trace.ending == ending for trace in nominal))
        spread = None
        if times:
            spread = Times(first=min(times), median=float(np.median(times)), last=max(times))
        found.append(Ending(ending=ending, causes=causes[ending], episodes=counts, times=spread))
    return sorted(found, key=lambda ending: -ending["episodes"]["shifted"])


def _approach(traces: Sequence[Trace], predicate: str, side: Side) -> Approach | None:
    """An episode that goes on after its fall counts only up to it."""
    limit = traces[0].limits.get(predicate)
    if limit is None:
        return None
    bound, inwards = (limit.low, 1) if side == "low" else (limit.high, -1)
    if math.isinf(bound):
        return None
    margins = []
    for trace in traces:
        steps = None if trace.fall_step is None else trace.fall_step + 1
        margins.append(inwards * (trace.limits[predicate].values[:steps].astype(float) - bound))
    least = float(min(map(np.min, margins)))
    usual = float(np.concatenate(margins).mean())
    if not math.isfinite(usual):  # a task's own margin, to a range that is open
        return None
    # At a fall, rounding can leave the quantity just inside. It is then still at this end.
    half_width = (limit.high - limit.low) / 2
    falls = sum(
        predicate in trace.causes and margin[-1] < half_width
        for trace, margin in zip(traces, margins, strict=True)
    )
    return Approach(
        bound=float(f"{bound:.6g}"),  # as it was written, before float32
        closest=bound + inwards * least,
        margin=least,
        share_used=1 - least / usual if usual > 0 else 1.0,
        falls=int(falls),
    )


def bounds(pairs: Sequence[Pair]) -> list[Bound]:
    """Each finite bound: first those that end the most episodes, and then the nearest."""
    shifted = [pair.shifted for pair in pairs]
    nominal = [pair.nominal for pair in pairs]
    found = [
        Bound(
            predicate=predicate,
            quantity=limit.quantity,
            side=side,
            shifted=approach,
            nominal=_approach(nominal, predicate, side),
        )
        for predicate, limit in shifted[0].limits.items()
        for side in ("low", "high")
        if (approach := _approach(shifted, predicate, side))
    ]
    return sorted(
        found, key=lambda bound: (-bound["shifted"]["falls"], -bound["shifted"]["share_used"])
    )
