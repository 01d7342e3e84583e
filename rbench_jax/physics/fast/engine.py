"""The fast engine: builds the symbolic step once and evaluates it on lanes."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.errors import InputError
from rbench_jax.physics.engine import Engine, Params, Pattern, Physics, doubt_of_range
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.conditioning import Conditioning
from rbench_jax.physics.fast.constants import InverseWeights
from rbench_jax.physics.fast.graph import Vector, less
from rbench_jax.physics.fast.integrate import Carry, Solver, blank_stages, make_problem, one_pass, passes_per_substep
from rbench_jax.physics.fast.kernel import Kernel, as_function, free_variables, gathered
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import READINGS, forces_between_bodies, read
from rbench_jax.physics.fast.solver import Solution, solve_constraints, solve_smoothly
from rbench_jax.physics.fast.support import step_gaps

Arrays = dict[str, Array]


class FastEngine(Engine):
    name = "fast"

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()) -> None:
        super().__init__(model, pattern, dtype, reads)
        self._inverse_weights = InverseWeights(model, pattern, dtype)
        with_weights = {**pattern, **self._inverse_weights.pattern}
        self._conditioning = Conditioning(model, with_weights, dtype)
        self._symbolic = symbolic = SymbolicModel(model, with_weights, dtype)
        state, self._ctrl = symbolic.inputs("state", model.nq + model.nv), symbolic.inputs("ctrl", model.nu)
        self._problem = make_problem(symbolic, state, self._ctrl)
        self.warm_start_size = len(self._problem.constraints.rows)
        self._passes = symbolic.inputs("substeps", 1)[0] * passes_per_substep(model)
        data = mujoco.MjData(model)
        self._shapes = {name: getattr(data, name).shape for name in reads}
        kept = [
            state,
            symbolic.inputs("warm_start", self.warm_start_size),
            zeros(1),
            zeros(sum(map(math.prod, self._shapes.values()))),
        ]
        self._start, self._kept = Carry(*kept, *blank_stages(symbolic, state)), sum(map(len, kept))

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        return step_gaps(model) + [f"the field {name}" for name in reads if name not in READINGS]

    def set_const(self, params: Params) -> Params:
        return self._inverse_weights(params)

    def is_ill_conditioned(self, params: Params, lanes: int) -> Array:
        return self._conditioning.is_ill(params, lanes)

    def step(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> tuple[Physics, Array]:
        return self.differentiable_step(params, state, ctrl, substeps, None)

    def differentiable_step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None
    ) -> tuple[Physics, Array]:
        # One kernel is fastest, but reverse mode needs the carry of every pass, which only a scan can keep.
        advance = jax.custom_jvp(lambda arrays: self._whole_step(arrays))
        advance.defjvp(partial(jax.jvp, partial(self._pass_by_pass, most)))
        end = advance(self._arrays(params, state, ctrl) | {"substeps": substeps[:, None].astype(self.dtype)})
        qpos, qvel, warm_start, doubt, readings = jnp.split(
            end, np.cumsum([self.model.nq, self.model.nv, self.warm_start_size, 1]), axis=1
        )
        after = Physics(qpos, qvel, warm_start, state.readings | self._named(self.reads, readings))
        return after, jnp.maximum(lax.stop_gradient(doubt[:, 0]), doubt_of_range(self.model, after))

    def _read(self, params: Params, state: Physics, ctrl: Array) -> Arrays:
        return self._named(self._forward_reads, self._readings(self._arrays(params, state, ctrl)))

    def _named(self, names: tuple[str, ...], readings: Array) -> Arrays:
        parts = jnp.split(readings, np.cumsum([math.prod(self._shapes[name]) for name in names], dtype=int), axis=1)
        return {name: part.reshape(len(part), *self._shapes[name]) for name, part in zip(names, parts, strict=False)}

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        forces = self._contact_forces(self._arrays(params, state, ctrl))
        return forces.reshape(len(forces), self.model.nbody, self.model.nbody, 3)

    @staticmethod
    def _arrays(params: Params, state: Physics, ctrl: Array) -> Arrays:
        return {**params, "state": jnp.hstack([state.qpos, state.qvel]), "warm_start": state.warm_start, "ctrl": ctrl}

    def _pass(self, solver: Solver, count: Any, *carry: Vector) -> Carry:
        return one_pass(self._symbolic, self.reads, self._ctrl, self._passes, solver, count, Carry(*carry))

    @cached_property
    def _whole_step(self) -> Callable[[Arrays], Array]:
        end = self._symbolic.graph.loop(
            lambda count, *_: less(count, self._passes), partial(self._pass, solve_constraints), *self._start
        )
        return as_function(list(np.concatenate(end)[: self._kept]))

    @cached_property
    def _one_pass(self) -> Kernel:
        """Its inputs are the pass's number, the carry, and then whatever stays fixed through a control step."""
        sizes = np.cumsum(list(map(len, self._start)))
        moving = self._symbolic.inputs("carry", 1 + sizes[-1])

        def outputs(solver: Solver) -> list[Any]:
            return list(np.concatenate(self._pass(solver, moving[0], *np.split(moving[1:], sizes[:-1]))))

        exact = outputs(solve_constraints)
        fixed = [term for term in free_variables(exact) if term.detail[0] != "carry"]
        return Kernel([*moving, *fixed], exact, partial(outputs, solve_smoothly))

    def _pass_by_pass(self, most: int | None, arrays: Arrays) -> Array:
        if most is None:
            raise InputError("a step of varying length (latency/substep) cannot be differentiated. Remove that shift")
        blank, state = jnp.zeros_like(arrays["substeps"]), arrays["state"]
        given = {"state": state, "warm_start": arrays["warm_start"], "base": state[:, : len(self._start.base)]}
        start = jnp.hstack(
            [given.get(name, blank.repeat(len(part), axis=1)) for name, part in self._start._asdict().items()]
        )
        counts = jnp.arange(most * passes_per_substep(self.model), dtype=self.dtype)
        # Gathered once, outside the scan: undoing a gather costs the backward pass an operation per entry.
        fixed = gathered(self._one_pass.inputs[1 + start.shape[1] :], arrays)

        def advance(carry: Array, count: Array) -> tuple[Array, None]:
            return self._one_pass(jnp.concatenate([blank.T + count, carry, fixed])), None

        return lax.scan(advance, start.T, counts)[0][: self._kept].T

    @cached_property
    def _solution(self) -> Solution:
        return solve_constraints(self._problem, self._start.warm_start, 1.0)

    @cached_property
    def _readings(self) -> Callable[[Arrays], Array]:
        return as_function(list(read(self._forward_reads, self._problem, self._solution)))

    @cached_property
    def _contact_forces(self) -> Callable[[Arrays], Array]:
        return as_function(list(forces_between_bodies(self._problem, self._solution).flat))
