"""Recognise a checkpoint by its content, and load it."""

import re
from dataclasses import replace
from pathlib import Path

from rbench_jax.policies.formats import containers, npz, onnx_graph, sb3, trees
from rbench_jax.policies.formats.archive import reading
from rbench_jax.policies.formats.normalizers import read_statistics
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.nearby import Surroundings
from rbench_jax.policies.normalizer_search import with_normalizer
from rbench_jax.policies.normalizer_signs import says_normalized
from rbench_jax.policies.policy import Policy
from rbench_jax.policies.rsl_rl import with_agent_settings
from rbench_jax.policies.stacking import with_stack
from rbench_jax.policies.zoo import with_zoo_settings

_ENV_ID = re.compile(r"[A-Z][A-Za-z0-9]+-v\d")
#: The formats that hold one actor in a fixed place. Any other is read as a tree.
_FIXED = {containers.SB3: sb3.load, containers.ONNX: onnx_graph.load, containers.NPZ: npz.load}


def _read(path: Path, hints: Hints) -> Policy:
    kind = containers.kind_of(path)
    if kind not in _FIXED:
        return trees.load(path, hints)
    hints.refuse_actor(kind)
    return _FIXED[kind](path, hints)


def _with_run_settings(policy: Policy, hints: Hints) -> Policy:
    """A run's `hparams.normalize` says whether a normaliser is due, unless the file settles it."""
    declared = hints.hparams.get("normalize")
    evidence = policy.evidence
    if declared is None or evidence.settled:
        return policy
    if says_normalized("normalize", declared):
        evidence = evidence._replace(due="its config says `normalize`")
    else:
        evidence = evidence._replace(absent="its config says not to normalise observations")
        if isinstance(declared, str | dict) and "norm_obs" in declared:
            evidence = evidence._replace(due=None)  # the VecNormalize was for rewards only
    return replace(policy, evidence=evidence)


def load_policy(path: str | Path, hints: Hints = Hints()) -> Policy:  # noqa: B008
    """The policy in a file or an Orbax folder, with all that the files around it say about it."""
    path = Path(path).expanduser()
    with reading(path):
        policy = _read(path, with_agent_settings(hints, path))
        in_path = _ENV_ID.findall("/".join(path.parts[-3:]))
        policy = replace(
            policy, time_feature=hints.time_feature, path_env_id=in_path[-1] if in_path else None
        )
        around = Surroundings(path)
        policy = with_stack(with_zoo_settings(policy, around), hints)
        if hints.normalizer is None:
            policy = with_normalizer(_with_run_settings(policy, hints), around)
        elif str(hints.normalizer).lower() == "none":
            policy = replace(policy, normalizer=None)
        else:
            statistics = read_statistics(Path(hints.normalizer).expanduser())
            policy = replace(policy, normalizer=statistics.normalizer)
        return policy.validated()
