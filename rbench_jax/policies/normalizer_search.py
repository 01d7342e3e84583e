"""Find a policy's observation normaliser among the files around it, whatever its format.

Statistics are used only if they are clearly this policy's. In any doubt the load stops, since a
lost or a foreign normaliser gives a wrong score and no other sign.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies import budget, nearby
from rbench_jax.policies.formats.archive import read_file, reading
from rbench_jax.policies.formats.normalizers import Statistics, read_statistics, read_tree
from rbench_jax.policies.formats.tensors import walk
from rbench_jax.policies.policy import Evidence, Policy

_REMEDY = (
    "Name it with --normalizer PATH, or pass --normalizer none if observations were not normalised"
)

_DATA_SUFFIXES = {"", ".pkl", ".pickle", ".p", ".joblib", ".npz", ".npy", ".pt", ".pth", ".json"}
_OTHER_SUFFIXES = {".py", ".pyc", ".ipynb", ".sh", ".md", ".log", ".html", ".onnx"}
_OTHER_SUFFIXES |= {".png", ".jpg", ".svg", ".pdf", ".gif", ".mp4"}
_SURE_NAME = re.compile(
    r"vec_?(env_?)?norm|normali[sz]er|scaler|z_?filter|(?<![a-z])rms(?![a-z])|"
    r"(?<![a-z])(obs?|observations?|states?|running)[_-]?(norm|stat|rms|mean|std|var|filter)"
)
_LIKELY_NAME = re.compile(r"norm|stat(s|istics)|moments|filter|mean|std|var")
_REWARD_NAME = re.compile(r"(?<![a-z])(ret|returns?|rew|rewards?|value)[_-]?(rms|norm|scaler|stat)")
_MEAN_KEY = re.compile(r"(^|\.)((obs?|observations?|states?|running)?_?mean_?|_M)$")
_SIGN_OF_WEIGHTS = re.compile(rb"\.weight|w0\.npy|kernel|policy\.pth")
#: A file is opened to see what it is only up to this size.
_LARGEST_STATISTICS = 1 << 20
#: Statistics count the first observations too, so they run a little ahead of the steps.
_SAME_STEPS = 1.02
_NOT_A_POLICY = re.compile(r"critic|value|optim|buffer|eval|discrim|(?<![a-z])(qf?|vf)\d?(?![a-z])")

_CONFIG_NAME = re.compile(
    r"(.*[_.-])?(config|cfg|args|params|hparams|hyperparam(eter)?s|variant|settings)\.(ya?ml|json)"
)
_NORMALIZE_KEY = re.compile(
    r"(use_)?((vec_?|empirical_)?normali[sz](e|ation)|vec_?norm|"
    r"norm(ali[sz]e)?_(obs?|observations?|states?|inputs?|env)|"
    r"(actor_)?(obs?|observations?|states?)_norm(ali[sz](e|ation))?)"
)
_OTHER_QUANTITY = re.compile(r"reward|return|advantage|score|value|action")


def says_normalized(name: str, value: object) -> bool:
    """Whether a setting, by its dotted name, says that observations were normalised."""
    owner, _, key = name.lower().rpartition(".")
    if not _NORMALIZE_KEY.fullmatch(key) or _OTHER_QUANTITY.search(owner):
        return False
    if isinstance(value, str):
        return not re.search(r"^(false|none|no|0|)$|^(layer|batch)|norm_obs\W+false", value.lower())
    if isinstance(value, dict):
        return bool(value) and bool(value.get("norm_obs", value.get("enabled", True)))
    return isinstance(value, int) and bool(value)


@dataclass(frozen=True)
class _Candidate:
    path: Path
    #: None if it looks like statistics, but cannot be read as a normaliser.
    statistics: Statistics | None


def with_normalizer(policy: Policy, path: Path) -> Policy:
    """The policy with the normaliser that goes with it, or as it is if nothing points to one."""
    if policy.normalizer is not None:
        return policy
    evidence = policy.evidence
    folders = nearby.folders_around(path)
    due = evidence.due or (None if evidence.settled else _due_by_config(folders))
    candidates = [
        _Candidate(file, _statistics_or_none(file))
        for folder in folders
        for file in nearby.files_in(folder)
        if not file.samefile(path) and _looks_like_statistics(file, policy.input_size)
    ]
    others = _other_checkpoints(path, folders, candidates) if candidates else []
    if evidence.absent and not due:
        candidates = [each for each in candidates if not _is_ruled_out(each, path, evidence)]
    if not candidates:
        if due and not evidence.built_in:
            raise InputError(
                f"an observation normaliser is due ({due}), but none was found, and without it the "
                f"score would be wrong. {_REMEDY}"
            )
        return policy

    chosen = _choose(candidates, path, others, evidence)
    if chosen is None or chosen.statistics is None:
        listed = ", ".join(str(each.path) for each in candidates[:3])
        raise InputError(f"{listed} may hold its normaliser, but that is not clear. {_REMEDY}")
    normalizer = chosen.statistics.normalizer
    if normalizer is None or _holds(policy, np.asarray(normalizer.mean)):
        return policy
    doubt = evidence.built_in or (None if due else evidence.absent or evidence.doubt)
    if doubt:
        raise InputError(f"{chosen.path} may be its normaliser, but {doubt}. {_REMEDY}")
    notes = policy.notes
    if _saved_later(chosen, path, others, evidence):
        notes += (
            f"{chosen.path} seems to hold statistics from later in training than this checkpoint, "
            "which may score differently with its own. If you have them, pass --normalizer",
        )
    return replace(policy, normalizer=normalizer, notes=notes)


def _due_by_config(folders: list[Path]) -> str | None:
    configs = (file for folder in folders for file in nearby.files_in(folder))
    for config in configs:
        if _CONFIG_NAME.fullmatch(config.name.lower()):
            for name, value in _settings(config):
                if says_normalized(name, value):
                    return f"{config} says `{name}`"
    return None


def _settings(config: Path) -> list[tuple[str, object]]:
    """Another tool's config is no input of ours, so one that cannot be read says nothing."""
    try:
        with reading(config):
            content = read_tree(config) if config.suffix == ".json" else read_yaml(config)
            budget.require_unshared(content)
            return list(walk(content))
    except InputError:
        return []


def _statistics_or_none(file: Path) -> Statistics | None:
    try:
        return read_statistics(file)
    except InputError:
        return None


def _looks_like_statistics(file: Path, input_size: int) -> bool:
    """By its name, or by a mean of the observation's size in it."""
    name = file.name.lower()
    suffix = file.suffix.lower()
    is_named = bool(_SURE_NAME.search(name)) and not _REWARD_NAME.search(name)
    if suffix in _OTHER_SUFFIXES or not (is_named or suffix in _DATA_SUFFIXES):
        return False
    try:
        if file.stat().st_size > _LARGEST_STATISTICS:
            return is_named and suffix == ".pkl"
        with reading(file):
            raw = read_file(file)
            if _SIGN_OF_WEIGHTS.search(raw):
                return False
            is_likely = bool(_LIKELY_NAME.search(name))
            if is_named or not (is_likely or b"mean" in raw or b"RunningStat" in raw):
                return is_named
            vectors = _vectors(read_tree(file), input_size)
            return any(is_likely or _MEAN_KEY.search(key) for key in vectors)
    except InputError:
        return is_named


def _vectors(content: object, size: int) -> Iterator[str]:
    """The names of the entries that have one number, or two, for each input."""
    for name, value in walk(content):
        is_list = isinstance(value, list) and len(value) == size and isinstance(value[0], float)
        is_array = isinstance(value, np.ndarray) and value.shape in ((size,), (1, size), (2, size))
        if is_list or is_array:
            yield name


def _is_ruled_out(candidate: _Candidate, path: Path, evidence: Evidence) -> bool:
    """Whether statistics must be another's, given that the policy is recorded as having none."""
    if nearby.is_named_after(candidate.path, path):
        return False
    # Stable-Baselines3 and RL Zoo know of VecNormalize only, and not of Gymnasium's wrapper.
    return not evidence.in_zip or bool(
        candidate.statistics and candidate.statistics.is_vec_normalize
    )


def _other_checkpoints(path: Path, folders: list[Path], candidates: list[_Candidate]) -> list[Path]:
    """What else the statistics might belong to."""
    statistics = {candidate.path for candidate in candidates}
    alike = (
        file
        for folder in folders
        for file in folder.glob("[!.]*")
        if file.suffix == ".zip" or (file.suffix == path.suffix and file.is_dir() == path.is_dir())
    )
    return [
        file
        for file in alike
        if file not in statistics and file != path and not _NOT_A_POLICY.search(file.name.lower())
    ]


def _choose(
    candidates: list[_Candidate], path: Path, others: list[Path], evidence: Evidence
) -> _Candidate | None:
    """The statistics that are clearly this checkpoint's."""
    for candidate in candidates:
        if _saved_together(candidate, evidence):
            return candidate
    fitting = [each for each in candidates if _name_fits(each.path, path, others)]
    if not fitting:
        return None

    def closeness(candidate: _Candidate) -> tuple[bool, int]:
        return nearby.is_named_after(candidate.path, path), len(nearby.label(candidate.path))

    closest = max(map(closeness, fitting))
    best, *rivals = (each for each in fitting if closeness(each) == closest)
    if not all(_are_equal(best, rival) for rival in rivals):
        return None
    if nearby.is_named_after(best.path, path) or nearby.is_own_folder(best.path.parent, path):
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


def _holds(policy: Policy, mean: np.ndarray) -> bool:
    """Whether a graph that rescales its input has this very mean among its weights."""
    if not policy.evidence.built_in:
        return False
    leaves = (
        np.ravel(leaf) for leaf in jax.tree.leaves(policy.parameters) if np.size(leaf) == mean.size
    )
    return any(np.allclose(leaf, mean, atol=1e-6) for leaf in leaves)


def _saved_later(chosen: _Candidate, path: Path, others: list[Path], evidence: Evidence) -> bool:
    """Whether statistics that several checkpoints share went on changing after this one."""
    is_numbered = any(map(str.isdecimal, nearby.label(chosen.path)))
    if is_numbered or nearby.is_named_after(chosen.path, path) or _saved_together(chosen, evidence):
        return False
    if chosen.statistics and chosen.statistics.samples and evidence.steps:
        return chosen.statistics.samples > _SAME_STEPS * evidence.steps
    stage = nearby.stage(path)
    return stage == 0 or any(nearby.stage(other) > stage for other in others)
