"""The kinds of actuator, and how their gains, strength and limits are worked into a model.

As in `consistent`, the edits take NumPy or JAX arrays, for one lane.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rbench_jax.spec import NumpyOrJax

if TYPE_CHECKING:
    from mujoco import MjModel

    from rbench_jax.shifts.consistent import Fields

#: An actuator's own limit, and those on the total force on a joint and on a tendon.
LIMITS = ("actuator_forcerange", "jnt_actfrcrange", "tendon_actfrcrange")
#: The name of an actuator without force, whose gear is how far an action moves a mocap body.
MOCAP_GAIN = "mocap_gain"
# By kind of gain or bias, the parameters that the force is proportional to.
_PROPORTIONAL = {"NONE": (), "FIXED": (0,), "AFFINE": (0, 1, 2), "MUSCLE": (2, 3)}
# Columns of `actuator_gainprm` and `actuator_biasprm`.
_GAIN = 0
_POSITION = 1
_VELOCITY = 2


def _kinds(model: MjModel, part: str) -> np.ndarray:
    """The name of each actuator's kind of "gain", "bias", "dyn" or "trn", such as "AFFINE"."""
    import mujoco

    enum = getattr(mujoco, f"mjt{part.title()}")
    types = getattr(model, f"actuator_{part}type").tolist()
    return np.array([enum(kind).name.partition("_")[2] for kind in types], str)


def plain_motors(model: MjModel) -> np.ndarray:
    """Which actuators give a force in proportion to their control."""
    is_direct = (_kinds(model, "bias") == "NONE") & (_kinds(model, "dyn") == "NONE")
    return is_direct & (_kinds(model, "gain") == "FIXED")


def affine_biases(model: MjModel) -> np.ndarray:
    """Which actuators have a position bias and a velocity bias, be they zero."""
    return _kinds(model, "bias") == "AFFINE"


def position_servos(model: MjModel) -> np.ndarray:
    """Which actuators pull towards a position with a fixed stiffness."""
    is_stiff = affine_biases(model) & (model.actuator_biasprm[:, _POSITION] != 0)
    return is_stiff & (_kinds(model, "gain") == "FIXED")


def servos(model: MjModel) -> np.ndarray:
    """Which actuators aim at a position or a velocity, which a gear would divide."""
    feeds_back = model.actuator_biasprm[:, [_POSITION, _VELOCITY]].any(axis=1)
    return (affine_biases(model) & feeds_back) | np.isin(_kinds(model, "gain"), ("SO3", "PID"))


def has_mocap_gain(model: MjModel) -> bool:
    """Whether the model's one gear is the gain of an action that moves a mocap body."""
    return model.nactuator == 1 and model.actuator(0).name == MOCAP_GAIN


def scalable(model: MjModel) -> np.ndarray:
    """Which actuators' whole force can be scaled through their parameters."""
    known = list(_PROPORTIONAL)
    return np.isin(_kinds(model, "gain"), known) & np.isin(_kinds(model, "bias"), known)


def _shares(model: MjModel) -> dict[str, np.ndarray]:
    """By limit, rows x actuators: how much each actuator counts towards each row."""
    transmissions = _kinds(model, "trn")
    shares = {"actuator_forcerange": np.diag(model.actuator_forcelimited).astype(float)}
    for part, kinds in (("jnt", ("JOINT", "JOINTINPARENT")), ("tendon", ("TENDON",))):
        is_limited = getattr(model, f"{part}_actfrclimited")
        drives = model.actuator_trnid[:, 0] == np.arange(len(is_limited))[:, None]
        drives &= np.isin(transmissions, kinds) & is_limited[:, None].astype(bool)
        shares[f"{part}_actfrcrange"] = drives / np.maximum(drives.sum(axis=1, keepdims=True), 1)
    return shares


def force_limits(model: MjModel) -> np.ndarray:
    """The size of each actuator's limit, or else of its joint's or tendon's. Zero for none."""
    sizes = np.zeros(model.nactuator)
    for field, shares in _shares(model).items():
        of_rows = np.abs(getattr(model, field)).max(axis=1, initial=0)
        sizes = np.where(sizes > 0, sizes, of_rows @ (shares > 0))
    return sizes


def stiffnesses(model: MjModel) -> np.ndarray:
    """Each position servo's kp."""
    return -model.actuator_biasprm[:, _POSITION] * position_servos(model)


def dampings(model: MjModel) -> np.ndarray:
    """Each servo's kd."""
    return -model.actuator_biasprm[:, _VELOCITY] * affine_biases(model) + 0.0  # never -0


def ratio(values: NumpyOrJax, nominal: np.ndarray) -> NumpyOrJax:
    """values / nominal, and exactly 1 where they are equal, however a compiler divides."""
    xp = values.__array_namespace__()
    divisor = np.where(nominal == 0, 1, nominal)
    # The first form would lose the digits of a small ratio.
    quotient = xp.where(values > nominal / 2, 1 + (values - nominal) / divisor, values / divisor)
    return xp.where(nominal == 0, 1, quotient)


def _scaled(field: NumpyOrJax, entries: np.ndarray, factor: NumpyOrJax) -> NumpyOrJax:
    """The field with `entries` of each row multiplied by that row's factor."""
    return field * factor.__array_namespace__().where(entries, factor[:, None], 1)


def _column(field: NumpyOrJax, column: int) -> np.ndarray:
    return (np.arange(field.shape[1]) == column)[None]


def _scaled_limits(model: MjModel, factor: NumpyOrJax, fields: Fields) -> Fields:
    """A limit that several actuators share moves by the mean of their factors."""
    xp = factor.__array_namespace__()
    scaled = {}
    for name, shares in _shares(model).items():
        of_rows = xp.where(shares.any(axis=1), (shares * factor[None]).sum(axis=1), 1)
        scaled[name] = fields[name] * of_rows[:, None]
    return scaled


def set_stiffness(model: MjModel, kp: NumpyOrJax, fields: Fields) -> Fields:
    """The gain and the position bias move together, so the set point stays."""
    factor = ratio(kp, stiffnesses(model))
    gains = fields["actuator_gainprm"]
    biases = fields["actuator_biasprm"]
    return {
        "actuator_gainprm": _scaled(gains, _column(gains, _GAIN), factor),
        "actuator_biasprm": _scaled(biases, _column(biases, _POSITION), factor),
    }


def set_damping(model: MjModel, kd: NumpyOrJax, fields: Fields) -> Fields:
    """Replace the velocity bias."""
    biases = fields["actuator_biasprm"]
    entries = affine_biases(model)[:, None] & _column(biases, _VELOCITY)
    return {"actuator_biasprm": kd.__array_namespace__().where(entries, -kd[:, None], biases)}


def set_force_limit(model: MjModel, limit: NumpyOrJax, fields: Fields) -> Fields:
    """Every limit on an actuator's force moves in proportion."""
    return _scaled_limits(model, ratio(limit, force_limits(model)), fields)


def strengthen(model: MjModel, factor: NumpyOrJax, fields: Fields) -> Fields:
    """Scale each actuator's gain, bias and limits, and so its force in every state."""
    scaled = _scaled_limits(model, factor, fields)
    for part in ("gain", "bias"):
        name = f"actuator_{part}prm"
        columns = np.arange(fields[name].shape[1])
        entries = [np.isin(columns, _PROPORTIONAL.get(kind, ())) for kind in _kinds(model, part)]
        scaled[name] = _scaled(fields[name], np.reshape(entries, fields[name].shape), factor)
    return scaled
