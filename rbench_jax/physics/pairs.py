"""Which geoms of a model can touch."""

import itertools
from collections.abc import Iterator

import mujoco

GeomPair = tuple[int, int]


def colliding_pairs(model: mujoco.MjModel) -> Iterator[GeomPair]:
    """The pairs that pass MuJoCo's filters: matching bits, not welded, not parent and child."""
    for first, second in itertools.combinations(range(model.ngeom), 2):
        one, other = model.body_weldid[model.geom_bodyid[[first, second]]]
        parents = model.body_weldid[model.body_parentid[[one, other]]]
        related = one == other or (one and other and (parents[0] == other or parents[1] == one))
        compatible = model.geom_contype[[first, second]] & model.geom_conaffinity[[second, first]]
        if compatible.any() and not related:
            yield first, second


def possible_pairs(model: mujoco.MjModel) -> list[GeomPair]:
    """The colliding pairs, and those that the model lists."""
    listed = zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)
    return [*colliding_pairs(model), *listed]
