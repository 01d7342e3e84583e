"""What the tables of one result and those of a report have in common."""

from collections.abc import Collection, Iterable, Mapping


def columns_of(rows: Iterable[Collection[str]]) -> list[str]:
    """Every column that some row has. The fullest row sets their order."""
    fullest_first = sorted(rows, key=len, reverse=True)
    return list(dict.fromkeys(column for row in fullest_first for column in row))


def fall_text(rate: float, causes: Mapping[str, float | None], width: int = 1) -> str:
    """The share of episodes that fell, padded to `width`, then that of each cause that occurred."""
    text = f"{rate:{width}.0%}"
    listed = ", ".join(f"{name} {share:.0%}" for name, share in causes.items() if share)
    return f"{text} ({listed})" if listed else text
