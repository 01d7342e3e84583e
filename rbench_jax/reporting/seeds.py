"""Which of a method's results are training seeds of their own."""

from pathlib import Path

from rbench_jax.errors import InputError
from rbench_jax.reporting.collect import Entry


def _checkpoint_names(entry: Entry) -> list[str]:
    return [Path(checkpoint).name for checkpoint in entry.result.checkpoints]


def _digests(entry: Entry) -> list[str]:
    return entry.provenance.checkpoint_digests if entry.provenance else []


def _same_run(first: Entry, second: Entry) -> bool:
    """A folder may have been used again, for another seed."""
    seeds = {first.train_seed, second.train_seed} - {None}
    return first.run is not None and first.run == second.run and len(seeds) < 2


def _same_policy(first: Entry, second: Entry) -> bool:
    if _digests(first) and _digests(second):
        return _digests(first) == _digests(second)
    # RobustRLlib records no digest. Its result is matched by its run and checkpoint, or as a copy.
    if _same_run(first, second):
        first_names = _checkpoint_names(first)
        second_names = _checkpoint_names(second)
        return not first_names or not second_names or first_names == second_names
    return first.result.data == second.result.data


def _shared_origin(first: Entry, second: Entry) -> str | None:
    """Why two different policies cannot count as two seeds, if they cannot."""
    if _same_run(first, second) or set(_digests(first)) & set(_digests(second)):
        return "one run. Report only one of the two results"
    if first.train_seed is not None and first.train_seed == second.train_seed:
        return (
            f"one training seed ({first.train_seed}). If they are two methods, give each its own "
            "name (in its config, or with --name); if they are two seeds, give each its own "
            "train.seed. Then score them again"
        )
    return None


def _precedence(entry: Entry) -> tuple[bool, bool]:
    """Of two results of one policy, ours goes before RobustRLlib's, and the newer layout first."""
    if entry.provenance is None:
        return True, True
    return False, entry.provenance.source is None


def distinct_seeds(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """A policy that was scored twice counts once, and two policies of one seed are refused."""
    kept: list[Entry] = []
    for entry in sorted(entries, key=_precedence):
        if earlier := next((other for other in kept if _same_policy(other, entry)), None):
            notes.append(f"left out {entry.path}: it scores the same policy as {earlier.path}")
            continue
        for other in kept:
            if origin := _shared_origin(other, entry):
                pair = f"{other.path} and {entry.path}"
                raise InputError(f"cannot pool {pair}: they score two policies of {origin}")
        kept.append(entry)
    unknown = [entry for entry in kept if entry.train_seed is None]
    if unknown and len(kept) > 1:
        notes.append(
            f"warning: {len(unknown)} of the {len(kept)} results of {kept[0].method} on "
            f"{kept[0].task} record no training seed, such as {unknown[0].path}. Each is counted "
            "as a seed of its own, which is wrong if they are settings of a sweep. To have that "
            "checked, give train.seed in each run's config, and score it again"
        )
    return kept
