"""How many cores this process may use, which on a cluster is fewer than the machine has."""

import os


def cores() -> int:
    """The cores that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
