"""The fast engine: builds the symbolic step once and evaluates it on lanes."""

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Engine, Params, Pattern, Physics
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.constants import InverseWeights
from rbench_jax.physics.fast.emit import as_function
from rbench_jax.physics.fast.integrate import Carry, integrate, make_problem
from rbench_jax.physics.fast.model import SymbolicModel, variables
from rbench_jax.physics.fast.support import step_gaps


class FastEngine(Engine):
    name = "fast"
    lacks = staticmethod(step_gaps)

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, platform: str, dtype: np.dtype) -> None:
        super().__init__(model, pattern, platform, dtype)
        self._inverse_weights = InverseWeights(model, pattern, platform, dtype)
        symbolic = SymbolicModel(model, {**pattern, **self._inverse_weights.pattern}, dtype)

        def inputs(name: str, size: int) -> np.ndarray:
            return variables(symbolic.graph, name, np.ones(size, bool))

        state, ctrl = np.concatenate([inputs("qpos", model.nq), inputs("qvel", model.nv)]), inputs("ctrl", model.nu)
        self.warm_start_size = len(make_problem(symbolic, state, ctrl).constraints.rows)
        start = Carry(state, inputs("warm_start", self.warm_start_size), zeros(1))
        end = integrate(symbolic, start, ctrl, inputs("substeps", 1)[0])
        self._step = as_function(list(np.concatenate(end)), platform)

    def set_const(self, params: Params) -> Params:
        return self._inverse_weights(params)

    def step(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> tuple[Physics, Array]:
        end = self._step({**params, **state._asdict(), "ctrl": ctrl, "substeps": substeps[:, None].astype(self.dtype)})
        qpos, qvel, warm_start = jnp.split(end[:, :-1], [self.model.nq, self.model.nq + self.model.nv], axis=1)
        return Physics(qpos, qvel, warm_start), end[:, -1]
