"""The forms in which a checkpoint holds its own observation normaliser."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.chains import is_beside_the_mean
from rbench_jax.policies.formats.normalizers import from_moments
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.tensors import Tensors, ancestors, under
from rbench_jax.policies.normalizer_signs import says_normalized
from rbench_jax.policies.policy import Normalizer

_STATISTICS = re.compile(
    r"(^|[._])(obs?|observations?|states?|input|running)_?"
    r"(rms|mean|std|var|stats?|filter|norm|scaler)|"
    r"normali[sz]er|vec_?norm|z_?filter|(^|\.)(rms|scaler|mean|var|std|_M)($|\.)",
    re.IGNORECASE,
)
_OF_REWARDS = re.compile(r"(^|[._])(ret|returns?|rew|rewards?)($|[._])")
_OF_OTHERS = re.compile(r"(weight|bias|kernel)$|act(ion)?_|log_?std|reward|return|loss|score")


class Form(NamedTuple):
    """Where statistics lie, and how their library applies them."""

    #: Patterns for the prefix of all the entries, and for the rest of one that marks the form.
    prefix: str
    mark: str
    #: Takes the entries, without the prefix.
    read: Callable[[Tensors], Normalizer]
    note: str | None = None


def _welford_std(squares: np.ndarray, count: float) -> np.ndarray:
    return np.sqrt(np.asarray(squares, float) / max(count - 1, 1)) + 1e-8


def z_filter(saved: Tensors) -> Normalizer:
    """ATLA's `ZFilter`."""
    is_first = saved.get(f"prev_filter.{CLASS}", "Identity").endswith("Identity")
    if not (is_first and saved["center"] and saved["scale"]):
        raise InputError(
            "its state filter does more, or less, than standardise the observation. "
            "Pass the policy as a function"
        )
    std = _welford_std(saved["rs._S"], saved["rs._n"])
    return Normalizer(saved["rs._M"], std, saved["clip"] or np.inf)


def moments(saved: Tensors) -> Normalizer:
    """A `RunningMeanStd`, as Baselines wrote it and as many have copied it."""
    return from_moments(saved, Normalizer._field_defaults["source"])


def mean_and_std(saved: Tensors) -> Normalizer:
    """A mean and a deviation that are applied as they are."""
    return Normalizer(saved["mean"], saved["std"], saved.get("clip") or np.inf)


def empirical(saved: Tensors) -> Normalizer:
    """rsl_rl's `EmpiricalNormalization`."""
    return Normalizer(saved["_mean"], saved["_std"] + 0.01)


def running_scaler(saved: Tensors) -> Normalizer:
    """skrl's `RunningStandardScaler`."""
    return Normalizer(saved["running_mean"], np.sqrt(saved["running_variance"]) + 1e-8, 5.0)


_ASSUMED = (
    "the file does not say where normalised observations were clipped, so {} is assumed. "
    "If that is wrong, pass --normalizer with an .npz of `obs_mean`, `obs_std` and `obs_clip`"
)
_RMS = r"(obs?|state)_rms[._]"

#: What is looked for in a file of no known layout.
HOME_MADE = (
    Form(
        r"z_filter_",
        "m",
        lambda saved: Normalizer(saved["m"], _welford_std(saved["s"], saved["n"]), 5.0),
        _ASSUMED.format("±5"),
    ),
    Form(_RMS, r"clip(_max|_obs)?", moments),
    Form(_RMS, "var", moments, _ASSUMED.format("±10")),
    Form(r"(obs|state)_", "std", mean_and_std),
)


def stored_normalizer(
    tensors: Tensors, forms: Iterable[Form], layer: str
) -> tuple[Normalizer | None, tuple[str, ...]]:
    """The statistics that lie nearest above the actor's first layer, and any note on them."""
    for owner, form in itertools.product(reversed(ancestors(layer)), forms):
        budget.spend(len(tensors))
        pattern = re.compile(f"({re.escape(owner)}{form.prefix})(?:{form.mark})")
        prefixes = [match[1] for match in map(pattern.fullmatch, tensors) if match]
        if len(prefixes) != 1:
            continue
        try:
            normalizer = form.read(under(tensors, prefixes[0]))
        except KeyError:  # some other form, which `sign_of_normalizer` reports
            continue
        if normalizer.mean is not None:
            return normalizer, (form.note,) if form.note else ()
    return None, ()


def says_unused(tensors: Tensors) -> bool:
    """Whether a setting in the file turns normalisation off, so that statistics may be idle."""
    return any(value is False and says_normalized(name, True) for name, value in tensors.items())


def is_statistic(name: str, value: object, input_size: int) -> bool:
    """Whether an entry has a number for each input, and the name of a normaliser's part."""
    if not isinstance(value, list | np.ndarray):
        return False
    if _OF_REWARDS.search(name) or name.endswith((".weight", ".bias")):
        return False
    size = len(value) if isinstance(value, list) else value.size
    # A tuple has no names, so there a vector of the observation's size is sign enough.
    return size == input_size and bool(
        _STATISTICS.search(name) or re.fullmatch(r"\d+(\.\d+)?", name)
    )


def _is_vector(value: object, size: int) -> bool:
    if isinstance(value, list):
        return len(value) == size and all(isinstance(entry, float) for entry in value)
    return isinstance(value, np.ndarray) and value.shape in ((size,), (1, size))


def sign_of_normalizer(entries: Iterable[tuple[str, object]], input_size: int) -> str | None:
    """Statistics or a setting that lie in the file beside the actor, and that no form reads."""
    for name, value in entries:
        if says_normalized(name, value):
            return f"the file says `{name}`"
        # A weight for each input belongs to a LayerNorm or a BatchNorm before the actor.
        is_norm = name.endswith(".weight") and getattr(value, "shape", None) == (input_size,)
        if is_statistic(name, value, input_size) or (is_norm and not is_beside_the_mean(name)):
            return f"the file holds `{name}`"
        if isinstance(value, dict) and not is_beside_the_mean(name):
            vectors = [str(key) for key, entry in value.items() if _is_vector(entry, input_size)]
            # Whatever their names, two of them may be a centre and a spread.
            if len(pair := list(itertools.filterfalse(_OF_OTHERS.search, vectors))) > 1:
                return f"the file holds `{pair[0]}` and `{pair[1]}`, with a number for each input"
    return None
