"""The fast engine: builds the symbolic step once and evaluates it on lanes."""

import math
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.errors import InputError
from rbench_jax.physics.engine import Params, Pattern, Physics, doubt_of_range
from rbench_jax.physics.fast import support
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.forward import Carry, ControlStep, Solver, make_problem
from rbench_jax.physics.fast.integrate import INTEGRATORS
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import READINGS, forces_between_bodies, read
from rbench_jax.physics.fast.solver import Solution, solve_constraints, solve_smoothly
from rbench_jax.physics.in_jax import EngineInJax
from rbench_jax.symbolic import (
    Kernel,
    LaneFunction,
    Scalar,
    as_function,
    free_variables,
    gather,
    less,
    loop,
)

Arrays = dict[str, Array]


class FastEngine(EngineInJax):
    """MuJoCo's step, specialised to one model and to the fields that its lanes differ in."""

    name = "fast"
    is_cacheable = True

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, pattern, dtype, reads)
        symbolic = SymbolicModel(model, self.pattern_with_constants, dtype)
        state = symbolic.inputs("state", model.nq + model.nv)
        ctrl = symbolic.inputs("ctrl", model.nu)
        self._problem = make_problem(symbolic, state, ctrl)
        self.warm_start_size = len(self._problem.constraints.rows)
        self._integrator = INTEGRATORS[model.opt.integrator]
        passes = symbolic.inputs("substeps", 1)[0] * self._integrator.passes
        self._control_step = ControlStep(symbolic, reads, ctrl, passes)
        data = mujoco.MjData(model)
        self._shapes = {name: getattr(data, name).shape for name in reads}
        self._start = Carry(
            state=state,
            warm_start=symbolic.inputs("warm_start", self.warm_start_size),
            doubt=zeros(1),
            readings=zeros(sum(map(math.prod, self._shapes.values()))),
            scratch=self._integrator.begin(symbolic, state),
        )
        #: How much of the flattened carry outlives a control step.
        self._kept = sum(map(len, self._start)) - len(self._start.scratch)

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        unread = [f"the field {name}" for name in reads if name not in READINGS]
        return support.lacks(model) + unread

    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        # One kernel is fastest, but reverse mode needs each pass's carry, which only a scan keeps.
        advance = jax.custom_jvp(lambda arrays: self._whole_step(arrays))
        advance.defjvp(partial(jax.jvp, partial(self._pass_by_pass, most)))
        arrays = _arrays(params, state, ctrl) | {"substeps": substeps[:, None].astype(self.dtype)}
        cuts = np.cumsum([self.model.nq, self.model.nv, self.warm_start_size, 1])
        qpos, qvel, warm_start, doubt, readings = jnp.split(advance(arrays), cuts, axis=1)
        after = Physics(qpos, qvel, warm_start, state.readings | self._named(self.reads, readings))
        return after, jnp.maximum(lax.stop_gradient(doubt[:, 0]), doubt_of_range(self.model, after))

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        forces = self._contact_forces(_arrays(params, state, ctrl))
        return forces.reshape(len(forces), self.model.nbody, self.model.nbody, 3)

    def _read(self, params: Params, state: Physics, ctrl: Array) -> Arrays:
        return self._named(self._forward_reads, self._readings(_arrays(params, state, ctrl)))

    def _named(self, names: tuple[str, ...], readings: Array) -> Arrays:
        cuts = np.cumsum([math.prod(self._shapes[name]) for name in names], dtype=int)
        parts = zip(names, jnp.split(readings, cuts, axis=1), strict=False)
        return {name: part.reshape(len(part), *self._shapes[name]) for name, part in parts}

    @cached_property
    def _whole_step(self) -> LaneFunction:
        step = self._control_step
        end = loop(
            step.model.graph,
            lambda count, *_: less(count, step.passes),
            partial(step.one_pass, solve_constraints),
            *self._start,
        )
        return as_function(list(np.concatenate(end)[: self._kept]))

    @cached_property
    def _one_pass(self) -> Kernel:
        """Its inputs are the pass's number, the carry, and what stays fixed through the step."""
        ends = np.cumsum(list(map(len, self._start)))
        moving = self._control_step.model.inputs("carry", 1 + ends[-1])
        parts = np.split(moving[1:], ends[:-1])

        def outputs(solver: Solver) -> list[Scalar]:
            return list(np.concatenate(self._control_step.one_pass(solver, moving[0], *parts)))

        exact = outputs(solve_constraints)
        fixed = [variable for variable in free_variables(exact) if variable.source.name != "carry"]
        return Kernel([*moving, *fixed], exact, partial(outputs, solve_smoothly))

    def _pass_by_pass(self, most: int | None, arrays: Arrays) -> Array:
        if most is None:
            raise InputError(
                "a step of varying length (latency/substep) cannot be differentiated. "
                "Remove that shift"
            )
        # The first carry is made of inputs and zeros alone, so it needs no kernel.
        start = gather(list(np.concatenate(self._start)), arrays)
        # Outside the scan, since undoing a gather costs the backward pass an operation per entry.
        fixed = gather(self._one_pass.inputs[1 + len(start) :], arrays)

        def advance(carry: Array, count: Array) -> tuple[Array, None]:
            number = jnp.full_like(carry[:1], count)
            return self._one_pass(jnp.concatenate([number, carry, fixed])), None

        counts = jnp.arange(most * self._integrator.passes, dtype=self.dtype)
        end, _ = lax.scan(advance, start, counts)
        return end[: self._kept].T

    @cached_property
    def _solution(self) -> Solution:
        return solve_constraints(self._problem, self._start.warm_start, 1.0)

    @cached_property
    def _readings(self) -> LaneFunction:
        return as_function(list(read(self._forward_reads, self._problem, self._solution)))

    @cached_property
    def _contact_forces(self) -> LaneFunction:
        return as_function(list(forces_between_bodies(self._problem, self._solution).flat))


def _arrays(params: Params, state: Physics, ctrl: Array) -> Arrays:
    """The kernels' inputs by name."""
    joined = jnp.hstack([state.qpos, state.qvel])
    return {**params, "state": joined, "warm_start": state.warm_start, "ctrl": ctrl}
