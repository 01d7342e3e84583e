"""Why an engine's step may not be what C MuJoCo would give."""

import enum


class Doubt(enum.IntEnum):
    """Where several apply, the largest is reported."""

    NONE = 0
    CAPPED_SOLVE = 1
    AMBIGUOUS_CONTACT = 2
    OUT_OF_RANGE = 3
    ILL_CONDITIONED = 4


#: By the name that results record.
EXPLANATIONS = {
    "capped_solve": "the contact solver reached its iteration cap",
    "ambiguous_contact": (
        "geoms touched in a way that C may resolve otherwise, or in too many places at once"
    ),
    "out_of_range": "the state blew up, or grew too large for the precision",
    "ill_conditioned": "the model is too ill-conditioned for the precision",
}

TOO_ILL_CONDITIONED = (
    "the shifted model is too ill-conditioned for {}: "
    "it has very low friction, or extreme ratios of mass or length"
)
