"""`mj_contactParam`: how the contacts of a pair behave, from its listing or from its two geoms."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.pairs import Pair, checked_pairs
from rbench_jax.symbolic import Scalar, Vector, maximum, vector

_LEAST_FRICTION = 1e-5  # MuJoCo's mjMINMU
# From a geom's sliding, spinning and rolling friction to the five of a contact.
_FRICTION_AXES = [0, 0, 1, 2, 2]


class Material(NamedTuple):
    """What is the same in every lane."""

    condim: int
    solref: tuple[float, ...]
    solimp: tuple[float, ...]


class ContactParameters(NamedTuple):
    """What a shift can change."""

    margin: Scalar  # within which a contact pushes
    gap: Scalar  # how much farther C looks for contacts
    inverse_mass: Scalar
    #: One for each dimension but the normal: along the tangents, about the normal, about them.
    friction: Vector


def _averaged(solref: np.ndarray, solimp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stiffness and damping that are given directly, as negative numbers, take the larger."""
    is_direct = (solref[:, 0] <= 0).any()
    return solref.min(axis=0) if is_direct else solref.mean(axis=0), solimp.mean(axis=0)


def _compliance_and_damping_ratio(solref: np.ndarray) -> tuple[float, float]:
    if solref[0] > 0:
        time_constant, damping_ratio = solref
        return (time_constant * damping_ratio) ** 2, damping_ratio
    stiffness, damping = -solref
    return 1 / stiffness, damping / (2 * np.sqrt(stiffness))


def _in_series(solref: np.ndarray, solimp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean compliance, and the damping ratio of each geom by its share of that."""
    compliances, ratios = np.transpose(list(map(_compliance_and_damping_ratio, solref)))
    stiffness = 1 / compliances.mean()
    ratio = np.average(ratios, weights=compliances)
    damping = 2 * ratio * np.sqrt(stiffness)
    mixed = [-stiffness, -damping] if (solref[:, 0] <= 0).any() else [2 / damping, ratio]
    impedances = 1 / (1 / solimp[:, :2]).mean(axis=0)
    return np.array(mixed), np.concatenate([impedances, solimp[:, 2:].mean(axis=0)])


_SERIES = int(mujoco.mjtSolMix.mjSOLMIX_SERIES)
#: By the option `solmix`, from the solref and solimp of two geoms to those of their contacts.
MIXES: dict[int, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    int(mujoco.mjtSolMix.mjSOLMIX_AVERAGE): _averaged,
    _SERIES: _in_series,
}


def _deciding_geoms(mj: mujoco.MjModel, pair: Pair) -> list[int]:
    """The one of higher priority, or both."""
    highest = mj.geom_priority[list(pair.geoms)].max()
    return [geom for geom in pair.geoms if mj.geom_priority[geom] == highest]


def condim_of(mj: mujoco.MjModel, pair: Pair) -> int:
    """How many dimensions the pair's contact forces have."""
    if pair.listed is not None:
        return int(mj.pair_dim[pair.listed])
    return int(mj.geom_condim[_deciding_geoms(mj, pair)].max())


def material_of(mj: mujoco.MjModel, pair: Pair) -> Material:
    """The pair's condim, solref and solimp."""
    geoms = _deciding_geoms(mj, pair)
    if pair.listed is not None:
        solref = mj.pair_solref[pair.listed]
        solimp = mj.pair_solimp[pair.listed]
    elif len(geoms) == 1:
        solref = mj.geom_solref[geoms[0]]
        solimp = mj.geom_solimp[geoms[0]]
    else:
        solref, solimp = MIXES[mj.opt.solmix](mj.geom_solref[geoms], mj.geom_solimp[geoms])
    return Material(condim_of(mj, pair), tuple(solref.tolist()), tuple(solimp.tolist()))


def parameters_of(model: SymbolicModel, pair: Pair) -> ContactParameters:
    """The pair's margin, gap, inverse mass and friction."""
    mj = model.mj
    geoms = list(pair.geoms)
    if pair.listed is not None:
        margin = model["pair_margin"][pair.listed]
        gap = model["pair_gap"][pair.listed]
        friction = model["pair_friction"][pair.listed]
    else:
        margin = model["geom_margin"][geoms].sum()
        gap = model["geom_gap"][geoms].sum()
        deciding = model["geom_friction"][_deciding_geoms(mj, pair)]
        friction = vector(map(maximum, deciding[0], deciding[-1]))[_FRICTION_AXES]
    used = friction[: condim_of(mj, pair) - 1]
    return ContactParameters(
        margin=margin,
        gap=gap,
        inverse_mass=model["body_invweight0"][mj.geom_bodyid[geoms], 0].sum(),
        friction=vector(maximum(coefficient, _LEAST_FRICTION) for coefficient in used),
    )


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The parameters that no row follows, and those that cannot be mixed."""
    for name in ("geom_adhesion", "geom_surfacevel", "pair_adhesion"):
        if getattr(mj, name).any():
            yield name
    if mj.opt.solmix not in MIXES:
        yield "option solmix"
    for pair in checked_pairs(mj):
        geoms = _deciding_geoms(mj, pair)
        if mj.opt.solmix == _SERIES and pair.listed is None and len(geoms) == 2:
            solref = mj.geom_solref[geoms]
            if (solref.prod(axis=1) <= 0).any() or (mj.geom_solimp[geoms, :2] <= 0).any():
                yield "geoms in series that have no stiffness, damping or impedance"
