"""What the engines that run inside the compiled program share."""

import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.engine import DIVERGENCE_BOUND, Engine, Params, Pattern
from rbench_jax.physics.fast import conditioning
from rbench_jax.physics.fast.constants import InverseWeights
from rbench_jax.symbolic import Scalar, Vector, absolute, less, where

# Past this, float32 resolves a position to no better than half a millimetre.
_FARTHEST_IN_FLOAT32 = 4096.0
# Radians or metres in one physics step. Only a blow-up gets so fast, and C may stop it sooner.
_LONGEST_STRIDE = 4.0


def doubt_of_range(model: mujoco.MjModel, dtype: np.dtype, qpos: Vector, qvel: Vector) -> Scalar:
    """The `Doubt` about a state that an engine other than C has reached, as a number."""
    farthest = _FARTHEST_IN_FLOAT32 if dtype == np.float32 else DIVERGENCE_BOUND
    doubt: Scalar = float(Doubt.NONE)
    for values, bound in ((qpos, farthest), (qvel, _LONGEST_STRIDE / model.opt.timestep)):
        for value in values:
            doubt = where(less(absolute(value), bound), doubt, float(Doubt.OUT_OF_RANGE))
    return doubt


class EngineInJax(Engine):
    """Derives `mj_setConst`'s constants for each lane, and knows where its precision ends."""

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, pattern, dtype, reads)
        self._inverse_weights = InverseWeights(model, pattern, dtype)
        #: The pattern of what `set_const` returns.
        self.pattern_with_constants = {**pattern, **self._inverse_weights.pattern}
        self._conditioning = conditioning.Conditioning(model, self.pattern_with_constants, dtype)

    @staticmethod
    def is_too_weak_for(model: mujoco.MjModel, dtype: np.dtype) -> bool:
        return conditioning.is_ill_conditioned(model, dtype)

    def set_const(self, params: Params) -> Params:
        return self._inverse_weights(params)

    def is_ill_conditioned(self, params: Params, lanes: int) -> Array:
        return self._conditioning.is_ill(params, lanes)
