"""A routine as one JAX primitive, which can be jitted, mapped, sharded and differentiated.

Being a primitive lets it be lowered differently for each platform, fold a `vmap` into its lanes,
and have derivatives that are kernels as fast as itself.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from rbench_jax.symbolic import backends, derivative
from rbench_jax.symbolic.ir import Graph, Routine, Vector

LaneFunction = Callable[[Mapping[str, Array]], list[Array]]


class Kernel:
    """Applies a routine to matrices of lanes and entries.

    If its results cannot be differentiated, `smooth` builds them again in a form that can.
    """

    def __init__(self, routine: Routine, smooth: Callable[[], Routine] | None = None) -> None:
        self.routine = routine
        self._smooth = smooth or (lambda: routine)
        self._implementations: dict[str | None, backends.Implementation] = {}
        self._tangents: dict[tuple[bool, ...], Kernel] = {}
        self._adjoints: dict[tuple[bool, ...], Kernel] = {}

    def __call__(self, *operands: Array) -> list[Array]:
        """The results. Machine code checks nothing, so the operands' shapes are checked here."""
        arrays = [jnp.asarray(operand, self.routine.dtype) for operand in operands]
        expected = self.routine.shapes(self.routine.operands, arrays[0].shape)
        found = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
        if found != expected:
            raise TypeError(f"a kernel takes {expected}, and was given {found}")
        return _apply.bind(*_varying_alike(arrays), kernel=self)

    def tangent(self, moving: tuple[bool, ...]) -> Kernel:
        """From the operands, and changes in the `moving` ones, to the changes in the results."""
        if moving not in self._tangents:
            self._tangents[moving] = Kernel(derivative.tangent(self._smooth_routine, moving))
        return self._tangents[moving]

    def adjoint(self, moving: tuple[bool, ...]) -> Kernel:
        """From the operands, and weights on the results, to the gradients by the `moving` ones."""
        if moving not in self._adjoints:
            self._adjoints[moving] = Kernel(derivative.adjoint(self._smooth_routine, moving))
        return self._adjoints[moving]

    def evaluate(self, platform: str | None, *operands: Array) -> Sequence[Array]:
        """The results, as the platform's back end computes them."""
        if not operands[0].size:
            shapes = self.routine.result_shapes(operands[0].shape)
            return [jnp.zeros(shape.shape, shape.dtype) for shape in shapes]
        if platform not in self._implementations:
            self._implementations[platform] = backends.implement(self.routine, platform)
        return self._implementations[platform](*operands)

    @cached_property
    def jitted(self) -> Callable[..., list[Array]]:
        """For calls outside any `jit`."""
        return jax.jit(partial(_apply.bind, kernel=self))

    @cached_property
    def _smooth_routine(self) -> Routine:
        return self._smooth()

    def __repr__(self) -> str:
        return f"Kernel({self.routine})"


def as_function(graph: Graph, *results: Vector) -> LaneFunction:
    """From the graph's input arrays by name, lanes first, to `results` in their own shapes."""
    operands = graph.arrays_read(results)
    computed = [result.ravel() for result in results if result.size]
    kernel = Kernel(Routine(list(operands.values()), computed)) if operands else None

    def apply(arrays: Mapping[str, Array]) -> list[Array]:
        lanes = len(next(iter(arrays.values())))
        if kernel:
            found = kernel(*(as_matrix(arrays[name]) for name in operands))
        else:  # everything folded to constants
            found = [jnp.tile(graph.numbers(result), (lanes, 1)) for result in computed]
        nothing = jnp.zeros((lanes, 0), graph.dtype)
        matrices = iter(found)
        return [
            (next(matrices) if result.size else nothing).reshape(lanes, *result.shape)
            for result in results
        ]

    return apply


def as_matrix(array: Array) -> Array:
    """Lanes by entries."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Within `shard_map`, a primitive's operands must all vary over the same mesh axes."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    return [
        lax.pcast(array, axes, to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    ]


def _result_types(first: ShapedArray, *_: ShapedArray, kernel: Kernel) -> list[ShapedArray]:
    shapes = kernel.routine.result_shapes(first.shape)
    return [first.update(shape=shape.shape, weak_type=False) for shape in shapes]


def _as_more_lanes(
    bind: Callable[..., list[Array]],
    args: Sequence[Array],
    axes: Sequence[int | None],
    *,
    kernel: Kernel,
    **params: tuple[bool, ...],
) -> tuple[list[Array], list[int]]:
    """The rule for `vmap`: the mapped axis goes just before the lanes, and merges with them."""
    lane_axis = kernel.routine.lane_axis
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    stacked = [
        jnp.repeat(jnp.expand_dims(arg, lane_axis), size, lane_axis)
        if axis is None
        else jnp.moveaxis(arg, axis, lane_axis)
        for arg, axis in zip(args, axes, strict=True)
    ]
    lanes = stacked[0].shape[lane_axis + 1]
    merged = [lax.collapse(array, lane_axis, lane_axis + 2) for array in stacked]
    results = [
        result.reshape(*result.shape[:lane_axis], size, lanes, *result.shape[lane_axis + 1 :])
        for result in bind(*merged, kernel=kernel, **params)
    ]
    return results, [lane_axis] * len(results)


def _jvp(
    operands: Sequence[Array], changes: Sequence[Array | ad.Zero], *, kernel: Kernel
) -> tuple[list[Array], list[Array]]:
    moving = tuple(not isinstance(change, ad.Zero) for change in changes)
    given = [change for change in changes if not isinstance(change, ad.Zero)]
    results = _apply.bind(*operands, kernel=kernel)
    return results, _linearised.bind(*operands, *given, kernel=kernel, moving=moving)


def _push_forward(*args: Array, kernel: Kernel, moving: tuple[bool, ...]) -> list[Array]:
    return kernel.tangent(moving)(*args)


def _pull_back(
    weights: Sequence[Array | ad.Zero], *args: Array, kernel: Kernel, moving: tuple[bool, ...]
) -> list[Array | None]:
    operands = args[: len(moving)]
    gradients = kernel.adjoint(moving)(*operands, *map(ad.instantiate_zeros, weights))
    return [None] * len(operands) + list(gradients)


def _eagerly(*operands: Array, kernel: Kernel) -> list[Array]:
    with jax.disable_jit(False):  # a kernel has no form that is not compiled
        return kernel.jitted(*operands)


def _evaluate(platform: str | None, *operands: Array, kernel: Kernel) -> Sequence[Array]:
    return kernel.evaluate(platform, *operands)


_apply = Primitive("rbench_kernel")
_apply.multiple_results = True
_apply.def_abstract_eval(_result_types)
_apply.def_impl(_eagerly)
batching.primitive_batchers[_apply] = partial(_as_more_lanes, _apply.bind)
ad.primitive_jvps[_apply] = _jvp
for _platform in (None, *backends.NATIVE):
    mlir.register_lowering(_apply, mlir.lower_fun(partial(_evaluate, _platform)), _platform)

# The changes in a kernel's results, from its operands and the changes in the moving ones.
_linearised = Primitive("rbench_kernel_tangent")
_linearised.multiple_results = True
_linearised.def_abstract_eval(lambda *args, kernel, moving: _result_types(*args, kernel=kernel))
_linearised.def_impl(_push_forward)
batching.primitive_batchers[_linearised] = partial(_as_more_lanes, _linearised.bind)
ad.primitive_transposes[_linearised] = _pull_back
mlir.register_lowering(_linearised, mlir.lower_fun(_push_forward))
