"""Which geoms of a model can touch."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco

GeomPair = tuple[int, int]

_NO_CONTACTS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(
    mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
)


class Pair(NamedTuple):
    """Two geoms that `mj_collision` tests."""

    geoms: GeomPair
    #: Its place among the model's listed pairs, whose parameters replace those of the geoms.
    listed: int | None = None


def colliding_pairs(model: mujoco.MjModel) -> Iterator[GeomPair]:
    """Those that pass MuJoCo's filters: matching bits, and not welded, related or excluded."""
    if model.opt.disableflags & _NO_CONTACTS:
        return
    filters_parents = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    excluded = {frozenset(divmod(code, 1 << 16)) for code in model.exclude_signature.tolist()}
    has_bits = (model.geom_contype | model.geom_conaffinity).nonzero()[0].tolist()
    for first, second in itertools.combinations(has_bits, 2):
        bodies = model.geom_bodyid[[first, second]]
        one, other = model.body_weldid[bodies]
        parents = model.body_weldid[model.body_parentid[[one, other]]]
        related = one and other and (parents[0] == other or parents[1] == one)
        filtered = one == other or (filters_parents and related) or frozenset(bodies) in excluded
        compatible = model.geom_contype[[first, second]] & model.geom_conaffinity[[second, first]]
        if compatible.any() and not filtered:
            yield first, second


def checked_pairs(model: mujoco.MjModel) -> list[Pair]:
    """The pairs that the model lists, after the colliding pairs that it does not."""
    if model.opt.disableflags & _NO_CONTACTS:
        return []
    listed = list(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    replaced = set(map(frozenset, listed))
    return [
        *(Pair(geoms) for geoms in colliding_pairs(model) if frozenset(geoms) not in replaced),
        *(Pair(geoms, number) for number, geoms in enumerate(listed)),
    ]


def possible_pairs(model: mujoco.MjModel) -> list[GeomPair]:
    """The colliding pairs, and those that the model lists."""
    return [pair.geoms for pair in checked_pairs(model)]
