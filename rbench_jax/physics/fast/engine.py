"""The fast engine: builds the symbolic step once and evaluates it on lanes."""

import math
from dataclasses import replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.errors import InputError
from rbench_jax.physics.engine import Params, Pattern, Physics
from rbench_jax.physics.fast import support
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.constants import derive_constants
from rbench_jax.physics.fast.dynamics import make_dynamics, split_state
from rbench_jax.physics.fast.forward import Carry, ControlStep, Solver
from rbench_jax.physics.fast.integrate import INTEGRATORS
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import forces_between_bodies, read
from rbench_jax.physics.fast.solver import Solution, solve_constraints, solve_smoothly
from rbench_jax.physics.in_jax import EngineInJax, doubt_of_range
from rbench_jax.physics.named_readings import take_reading
from rbench_jax.symbolic import (
    Kernel,
    LaneFunction,
    Routine,
    Variable,
    Vector,
    as_function,
    as_matrix,
    less,
    loop,
    maximum,
)

Arrays = dict[str, Array]

#: How many physics steps a kernel takes when it is checked on a new kind of card.
_TEST_SUBSTEPS = 3


class FastEngine(EngineInJax):
    """MuJoCo's step, specialised to one model and to the fields that its lanes differ in."""

    name = "fast"
    is_cacheable = True

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, pattern, dtype, reads)
        symbolic = SymbolicModel(model, self.pattern_with_constants, dtype, rounds_as_shifted=True)
        if not self._inverse_weights.pattern:
            derive_constants(symbolic)
        qpos = symbolic.inputs("qpos", model.qpos0)
        qvel = symbolic.inputs("qvel", np.zeros(model.nv))
        ctrl = symbolic.inputs("ctrl", np.zeros(model.nu))
        (substeps,) = symbolic.inputs("substeps", np.array([_TEST_SUBSTEPS]), spread=0.0)
        state = np.concatenate([qpos, qvel, symbolic.inputs("act", np.zeros(model.na))])
        self._graph = symbolic.graph
        self._dynamics = make_dynamics(symbolic, state, ctrl)
        self._problem = self._dynamics.problem
        rows = len(self._problem.constraints.rows)
        self.warm_start_size = rows + model.na  # the activations travel after the residuals
        self._integrator = INTEGRATORS[model.opt.integrator]
        self._control_step = ControlStep(symbolic, reads, ctrl, substeps * self._integrator.passes)
        data = mujoco.MjData(model)
        self._shapes = {name: take_reading(model, data, name).shape for name in reads}
        self._start = Carry(
            state=state,
            warm_start=symbolic.inputs("warm_start", np.zeros(rows)),
            doubt=zeros(1),
            readings=zeros(sum(map(math.prod, self._shapes.values()))),
            scratch=self._integrator.begin(symbolic, state),
        )

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        return support.lacks(model, reads)

    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        # One kernel is fastest, but reverse mode needs each pass's carry, which only a scan keeps.
        advance = jax.custom_jvp(lambda arrays: self._whole_step(arrays))
        advance.defjvp(partial(jax.jvp, partial(self._pass_by_pass, most)))
        arrays = self._arrays(params, state, ctrl) | {"substeps": substeps.astype(self.dtype)}
        qpos, qvel, warm_start, doubt, *readings = advance(arrays)
        fresh = dict(zip(self.reads, readings, strict=True))
        return Physics(qpos, qvel, warm_start, state.readings | fresh), lax.stop_gradient(doubt)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        return self._contact_forces(self._arrays(params, state, ctrl))[0]

    def _read(self, params: Params, state: Physics, ctrl: Array) -> Arrays:
        readings = self._readings(self._arrays(params, state, ctrl))
        return dict(zip(self._forward_reads, readings, strict=True))

    def _shaped(self, readings: Vector) -> list[np.ndarray]:
        """Each of the readings that a carry joins, in MuJoCo's shape."""
        ends = np.cumsum([math.prod(self._shapes[name]) for name in self.reads], dtype=int)
        parts = zip(self.reads, np.split(readings, ends), strict=False)
        return [part.reshape(self._shapes[name]) for name, part in parts]

    def _outcome(self, end: Carry) -> LaneFunction:
        """qpos, qvel, the warm start, the doubt and each reading, after a control step."""
        qpos, qvel, act = split_state(self._control_step.model, end.state)
        doubt = maximum(end.doubt[0], doubt_of_range(self.model, self.dtype, qpos, qvel))
        readings = self._shaped(end.readings)
        warm_start = np.concatenate([end.warm_start, act])
        results = [qpos, qvel, warm_start, np.array(doubt, object), *readings]
        return as_function(self._graph, *results)

    @cached_property
    def _whole_step(self) -> LaneFunction:
        step = self._control_step
        end = loop(
            self._graph,
            lambda count, *_: less(count, step.passes),
            partial(step.one_pass, solve_constraints),
            *self._start,
        )
        return self._outcome(Carry(*end))

    @cached_property
    def _carry(self) -> Carry:
        """As an input array, for a step that is taken one pass at a time."""
        start = np.concatenate(self._start)
        typical = [entry.typical.mean if isinstance(entry, Variable) else 0.0 for entry in start]
        flat = self._control_step.model.inputs("carry", np.array(typical))
        return Carry(*np.split(flat, np.cumsum(list(map(len, self._start)))[:-1]))

    @cached_property
    def _first_carry(self) -> LaneFunction:
        return as_function(self._graph, np.concatenate(self._start))

    @cached_property
    def _last_carry(self) -> LaneFunction:
        return self._outcome(self._carry)

    @cached_property
    def _one_pass(self) -> tuple[list[str], Kernel]:
        """The names of its operands, and a kernel. Lanes come last, to save transposing them."""
        (count,) = self._control_step.model.inputs("count", np.zeros(1), spread=0.0)

        def next_carry(solver: Solver) -> list[Vector]:
            return [np.concatenate(self._control_step.one_pass(solver, count, *self._carry))]

        exact = next_carry(solve_constraints)
        operands = self._graph.arrays_read(exact)
        routine = Routine(list(operands.values()), exact, lane_axis=1)
        kernel = Kernel(routine, lambda: replace(routine, results=next_carry(solve_smoothly)))
        return list(operands), kernel

    def _pass_by_pass(self, most: int | None, arrays: Arrays) -> list[Array]:
        if most is None:
            raise InputError(
                "a step of varying length (latency/substep) cannot be differentiated. "
                "Remove that shift"
            )
        names, kernel = self._one_pass
        fixed = {name: as_matrix(arrays[name]).T for name in names if name in arrays}

        def advance(carry: Array, count: Array) -> tuple[Array, None]:
            operands = fixed | {"carry": carry, "count": jnp.full((1, carry.shape[1]), count)}
            return kernel(*(operands[name] for name in names))[0], None

        (start,) = self._first_carry(arrays)
        counts = jnp.arange(most * self._integrator.passes, dtype=self.dtype)
        end, _ = lax.scan(advance, start.T, counts)
        return self._last_carry({"carry": end.T})

    @cached_property
    def _solution(self) -> Solution:
        return solve_constraints(self._problem, self._start.warm_start, 1.0)

    @cached_property
    def _readings(self) -> LaneFunction:
        readings = (
            read(name, self._dynamics, self._solution).reshape(self._shapes[name])
            for name in self._forward_reads
        )
        return as_function(self._graph, *readings)

    @cached_property
    def _contact_forces(self) -> LaneFunction:
        return as_function(self._graph, forces_between_bodies(self._problem, self._solution))

    def _arrays(self, params: Params, state: Physics, ctrl: Array) -> Arrays:
        """The kernels' inputs by name."""
        warm_start, act = jnp.split(state.warm_start, [self.warm_start_size - self.model.na], -1)
        moving = {"qpos": state.qpos, "qvel": state.qvel, "act": act, "warm_start": warm_start}
        return params | moving | {"ctrl": ctrl}
