"""How many cores this process may use, which on a cluster is fewer than the machine has."""

import loky


def cores() -> int:
    """The cores that it may be scheduled on, or its container's CPU quota if that is less."""
    return loky.cpu_count()
