"""What the engines that run inside the compiled program share."""

import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Engine, Params, Pattern
from rbench_jax.physics.fast import conditioning
from rbench_jax.physics.fast.constants import InverseWeights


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
