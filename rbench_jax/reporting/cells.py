"""What the tables of one result and those of a report have in common."""

from collections.abc import Collection, Iterable, Mapping

#: RobustRLlib's symbols for the channels through which a shift acts.
CHANNELS = {
    "theta_o": "observation",
    "theta_a": "action",
    "theta_p": "dynamics",
    "theta_tau": "timing",
}


def with_meaning(name: str) -> str:
    """A name that the user may have to type, with the word for it if it is a symbol."""
    return f"{name} ({CHANNELS[name]})" if name in CHANNELS else name


def spelt_out[Value](named: Mapping[str, Value]) -> dict[str, Value]:
    """With words in place of the symbols. A symbol stays beside a word that is already a name."""
    return {
        with_meaning(name) if CHANNELS.get(name) in named else CHANNELS.get(name, name): value
        for name, value in named.items()
    }


def columns_of(rows: Iterable[Collection[str]]) -> list[str]:
    """Every column that some row has. The fullest row sets their order."""
    fullest_first = sorted(rows, key=len, reverse=True)
    return list(dict.fromkeys(column for row in fullest_first for column in row))


def fall_text(rate: float, causes: Mapping[str, float | None], width: int = 1) -> str:
    """The share of episodes that fell, padded to `width`, then that of each cause that occurred."""
    text = f"{rate:{width}.0%}"
    listed = ", ".join(f"{name} {share:.0%}" for name, share in causes.items() if share)
    return f"{text} ({listed})" if listed else text
