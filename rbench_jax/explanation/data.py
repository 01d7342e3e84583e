"""The content of an explanation's JSON file. Times are in its `time_unit`."""

from typing import Literal, NamedTuple, TypedDict

from rbench_jax.playback.trace import Trace


class Pair(NamedTuple):
    """An episode, and the one of the same seed and checkpoint without shifts."""

    #: Its position in the condition's `returns`.
    number: int
    shifted: Trace
    nominal: Trace

    @property
    def has_steps(self) -> bool:
        """False if either diverged at once."""
        return bool(len(self.shifted.seconds) and len(self.nominal.seconds))


class Sides[Value](TypedDict):
    """One figure, with and without the shift."""

    shifted: Value
    nominal: Value


class Times(TypedDict):
    """Over some episodes."""

    first: float
    median: float
    last: float


class Ending(TypedDict):
    """One way in which episodes end."""

    ending: str
    causes: list[str]
    episodes: Sides[int]
    #: Of the shifted episodes, if any end so.
    times: Times | None


class Approach(TypedDict):
    """How near some episodes come to a bound."""

    bound: float
    closest: float
    #: From there to the bound. It is negative past the bound.
    margin: float
    #: How much of the way it has gone from the quantity's mean to the bound.
    share_used: float
    #: The episodes that fall by this bound.
    falls: int


class Bound(TypedDict):
    """One end of a health predicate's range."""

    predicate: str
    quantity: str
    side: Literal["low", "high"]
    shifted: Approach
    #: None if the nominal task has no such bound.
    nominal: Approach | None


class Parting(TypedDict):
    """How a statistic differs between paired episodes, while both are under way."""

    statistic: str
    #: The median time at which they first lie apart. None if most never do.
    parts_at: float | None
    #: Between the two distributions of its values, in standard deviations.
    distance: float
    mean: Sides[float]
    std: Sides[float]


class ExplanationData(TypedDict):
    """All of it."""

    method: str
    env_id: str
    condition: str
    #: Those that were played again, how many of them gave another return, and all in the result.
    episodes: int
    not_as_recorded: int
    scored_episodes: int
    measure: str
    time_unit: str
    #: Means over the episodes. As in a result, there is none if any diverged.
    score: Sides[float | None]
    length: Sides[float | None]
    reward_per_step: Sides[float | None]
    endings: list[Ending]
    bounds: list[Bound]
    #: The earliest to part comes first.
    statistics: list[Parting]
