"""Find a policy's observation normaliser among the files around it, whatever its format.

Statistics are used only if they are clearly this policy's. In any doubt the load stops, since a
lost or a foreign normaliser gives a wrong score and no other sign.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import nearby
from rbench_jax.policies.formats.normalizers import Statistics, read_statistics
from rbench_jax.policies.nearby import Surroundings
from rbench_jax.policies.normalizer_signs import (
    due_by_config,
    has_likely_name,
    looks_like_statistics,
)
from rbench_jax.policies.policy import Evidence, Policy

_REMEDY = (
    "Name it with --normalizer PATH, or pass --normalizer none if observations were not normalised"
)

#: Statistics count the first observations too, so they run a little ahead of the steps.
_SAME_STEPS = 1.02
_NOT_A_POLICY = re.compile(r"critic|value|optim|buffer|eval|discrim|(?<![a-z])(qf?|vf)\d?(?![a-z])")


@dataclass(frozen=True)
class _Candidate:
    path: Path
    #: None if it looks like statistics, but cannot be read as a normaliser.
    statistics: Statistics | None


def with_normalizer(policy: Policy, around: Surroundings) -> Policy:
    """The policy with the normaliser that goes with it, or as it is if nothing points to one."""
    if policy.normalizer is not None:
        return policy
    path = around.checkpoint
    evidence = policy.evidence
    files = [file for folder in around.near for file in around.files_in(folder)]
    due = evidence.due or (None if evidence.settled else due_by_config(files))
    sizes = {policy.frame_size, policy.input_size}
    near = [
        file
        for file in files
        if not file.samefile(path) and any(looks_like_statistics(file, size) for size in sizes)
    ]
    found = near or _statistics_further_off(around, sizes)
    candidates = [_Candidate(file, _statistics_or_none(file)) for file in found]
    others = _other_checkpoints(around, candidates) if candidates else []
    if evidence.absent and not due:
        candidates = [each for each in candidates if not _is_ruled_out(each, path, evidence)]
    if not candidates:
        if due and not evidence.built_in:
            raise InputError(
                f"an observation normaliser is due ({due}), but none was found, and without it the "
                f"score would be wrong. {_REMEDY}"
            )
        return policy

    chosen = next((each for each in candidates if _saved_together(each, evidence)), None)
    if chosen is None and near:
        chosen = _choose(candidates, around, others)
    if chosen is None or chosen.statistics is None:
        if all(_is_built_in(policy, each) for each in candidates):
            return policy
        raise _unclear(candidates)
    normalizer = chosen.statistics.normalizer
    if normalizer is None or _is_built_in(policy, chosen):
        return policy
    doubt = evidence.built_in or (None if due else evidence.absent or evidence.doubt)
    if doubt:
        raise InputError(f"{chosen.path} may be its normaliser, but {doubt}. {_REMEDY}")
    notes = policy.notes
    if _saved_later(chosen, around, others, evidence):
        notes += (
            f"{chosen.path} seems to hold statistics from later in training than this checkpoint, "
            "which may score differently with its own. If you have them, pass --normalizer",
        )
    return replace(policy, normalizer=normalizer, notes=notes)


def _statistics_further_off(around: Surroundings, sizes: set[int]) -> list[Path]:
    """Further off lie other runs too, so a file must fit by its content and by its name."""
    ours = frozenset().union(*map(nearby.words, [around.checkpoint, *around.near]))
    return [
        file
        for folder in around.further
        for file in around.files_in(folder)
        if has_likely_name(file)
        and nearby.label(file) <= ours
        and any(looks_like_statistics(file, size, trust_name=False) for size in sizes)
    ]


def _unclear(candidates: list[_Candidate]) -> InputError:
    listed = ", ".join(str(each.path) for each in candidates[:3])
    problem = f"{listed} may hold its normaliser, but that is not clear. {_REMEDY}"
    if not all(each.statistics for each in candidates):
        problem += ". To name statistics in another form, save `obs_mean` and `obs_std` in an .npz"
    return InputError(problem)


def _statistics_or_none(file: Path) -> Statistics | None:
    try:
        return read_statistics(file)
    except InputError:
        return None


def _is_ruled_out(candidate: _Candidate, path: Path, evidence: Evidence) -> bool:
    """Whether statistics must be another's, given that the policy is recorded as having none."""
    if nearby.is_named_after(candidate.path, path):
        return False
    # Stable-Baselines3 and RL Zoo know of VecNormalize only, and not of Gymnasium's wrapper.
    return not evidence.in_zip or bool(
        candidate.statistics and candidate.statistics.is_vec_normalize
    )


def _other_checkpoints(around: Surroundings, candidates: list[_Candidate]) -> list[Path]:
    """What else the statistics might belong to."""
    path = around.checkpoint
    statistics = {candidate.path for candidate in candidates}
    alike = (
        file
        for folder in around.near
        for file in [*around.files_in(folder), *around.folders_in(folder)]
        if file.suffix == ".zip" or (file.suffix == path.suffix and file.is_dir() == path.is_dir())
    )
    return [
        file
        for file in alike
        if file not in statistics
        and file not in around.near
        and not file.samefile(path)
        and not _NOT_A_POLICY.search(file.name.lower())
    ]


def _choose(
    candidates: list[_Candidate], around: Surroundings, others: list[Path]
) -> _Candidate | None:
    """The statistics that are clearly this checkpoint's, by their names and places."""
    path = around.checkpoint
    is_alone = all(other.parent != path.parent for other in others)
    fitting = [each for each in candidates if _name_fits(each.path, path, others)]
    if not fitting:
        return None

    def closeness(candidate: _Candidate) -> tuple[bool, int, bool]:
        file = candidate.path
        is_beside = is_alone and file.parent == path.parent
        return nearby.is_named_after(file, path), len(nearby.label(file)), is_beside

    closest = max(map(closeness, fitting))
    best, *rivals = (each for each in fitting if closeness(each) == closest)
    if not all(_are_equal(best, rival) for rival in rivals):
        return None
    is_named_after, _, is_beside = closest
    if is_named_after or is_beside or around.is_its_folder(best.path.parent):
        return best
    claimants = [other for other in others if nearby.label(best.path) <= nearby.words(other)]
    return best if _are_one_run(path, claimants) else None


def _name_fits(statistics: Path, path: Path, others: list[Path]) -> bool:
    """Whether its name says nothing that this checkpoint's does not, and is not after another."""
    ours = nearby.words(path)
    if not nearby.label(statistics) <= ours:
        return False
    owners = (
        other
        for other in others
        if other.suffix == path.suffix and nearby.is_named_after(statistics, other)
    )
    return all(nearby.words(owner) <= ours for owner in owners)


def _are_one_run(path: Path, others: list[Path]) -> bool:
    """A name like `best_model` or `model_1000` goes with any other, but a bare `model` does not."""
    named = {
        nearby.series(other)
        for other in others
        if nearby.series(other) or nearby.stage(other) == np.inf
    }
    ours = nearby.series(path)
    return named <= {ours} if ours else len(named) <= 1


def _are_equal(first: _Candidate, second: _Candidate) -> bool:
    if first.statistics is None or second.statistics is None:
        return False
    one = first.statistics.normalizer
    other = second.statistics.normalizer
    if one is None or other is None:
        return one is other
    return all(map(np.array_equal, one.numbers, other.numbers))


def _saved_together(candidate: _Candidate, evidence: Evidence) -> bool:
    """A VecNormalize keeps its last raw observation, and a zip keeps the same one normalised."""
    if candidate.statistics is None or candidate.statistics.normalizer is None:
        return False
    mean, std, clip = candidate.statistics.normalizer.numbers
    raw = candidate.statistics.last_observation
    seen = evidence.last_observation
    if not isinstance(raw, np.ndarray) or seen is None or raw.shape != seen.shape:
        return False
    if not raw.shape[-1:] == np.shape(mean) == np.shape(std):
        return False
    return np.allclose(np.clip((raw - mean) / std, -clip, clip), seen, atol=1e-5)


def _is_built_in(policy: Policy, candidate: _Candidate) -> bool:
    """Whether a graph that rescales its input has this very mean among its weights."""
    normalizer = candidate.statistics.normalizer if candidate.statistics else None
    if not policy.evidence.built_in or normalizer is None:
        return False
    mean = np.asarray(normalizer.mean)
    leaves = (
        np.ravel(leaf) for leaf in jax.tree.leaves(policy.parameters) if np.size(leaf) == mean.size
    )
    return any(np.allclose(leaf, mean, atol=1e-6) for leaf in leaves)


def _saved_later(
    chosen: _Candidate, around: Surroundings, others: list[Path], evidence: Evidence
) -> bool:
    """Whether statistics that several checkpoints share went on changing after this one."""
    path = around.checkpoint
    is_numbered = any(map(str.isdecimal, nearby.label(chosen.path)))
    if is_numbered or nearby.is_named_after(chosen.path, path) or _saved_together(chosen, evidence):
        return False
    if chosen.statistics and chosen.statistics.samples and evidence.steps:
        return chosen.statistics.samples > _SAME_STEPS * evidence.steps
    stage = nearby.stage(path)
    if stage == np.inf and path.parent not in chosen.path.parents:
        # The count may be in its folder's name, as in `step_1000/policy.onnx`.
        stage = nearby.stage(path.parent)
        beside = around.folders_in(path.parent.parent)
        others = [
            folder for folder in beside if nearby.series(folder) == nearby.series(path.parent)
        ]
    return stage == 0 or any(nearby.stage(other) > stage for other in others)
