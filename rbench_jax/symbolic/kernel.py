"""A symbolic computation as one JAX primitive, which can be jitted, mapped and differentiated.

Being a primitive lets it be lowered differently for each platform, fold a `vmap` into its
lanes, and have derivatives that are kernels as fast as itself.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from rbench_jax.symbolic import derivative, xla_cpu
from rbench_jax.symbolic.ir import Scalar, Source, Variable, needed_for
from rbench_jax.symbolic.jax_backend import evaluate

LaneFunction = Callable[[Mapping[str, Array]], Array]

_ZERO = Source("zero", (0,))


class Kernel:
    """From a matrix of inputs by lanes to one of outputs by lanes.

    `smooth` builds the same outputs in a form that can be differentiated, if `outputs` cannot be.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Scalar],
        smooth: Callable[[], Sequence[Scalar]] | None = None,
        is_derivative: bool = False,
    ) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.is_derivative = is_derivative
        self._smooth = smooth or (lambda: outputs)

    def __call__(self, rows: Array) -> Array:
        return _apply.bind(rows, kernel=self)

    def _derived(self, differentiate: Callable[..., list[Scalar]], seeds: int) -> "Kernel":
        extra = [Variable(self.inputs[0].graph) for _ in range(seeds)]
        outputs = differentiate(self._smooth(), self.inputs, extra)
        return Kernel([*self.inputs, *extra], outputs, is_derivative=True)

    @cached_property
    def tangent(self) -> "Kernel":
        return self._derived(derivative.tangents, len(self.inputs))

    @cached_property
    def adjoint(self) -> "Kernel":
        return self._derived(derivative.cotangents, len(self.outputs))

    def evaluate(self, rows: Array, on_cpu: bool) -> Array:
        if on_cpu:
            on_block = xla_cpu.one_kernel(
                partial(evaluate, self.inputs, self.outputs, True), self.is_derivative
            )
            return xla_cpu.in_blocks(on_block, rows)
        return evaluate(self.inputs, self.outputs, False, rows)

    @cached_property
    def jitted(self) -> Callable[[Array], Array]:
        return jax.jit(partial(_apply.bind, kernel=self))

    def __repr__(self) -> str:
        return f"Kernel({len(self.inputs)} to {len(self.outputs)})"


def free_variables(outputs: Sequence[Scalar]) -> list[Variable]:
    """The inputs that `outputs` depend on."""
    return [term for term in needed_for(outputs, lambda _: False) if isinstance(term, Variable)]


def gather(entries: Sequence[Scalar], arrays: Mapping[str, Array]) -> Array:
    """One row per entry, which is a variable with a source among the arrays, or else zero."""
    like = next(iter(arrays.values()))
    arrays = {**arrays, _ZERO.name: jnp.zeros((len(like), 1), like.dtype)}
    sources = [entry.source if isinstance(entry, Variable) else _ZERO for entry in entries]
    names = list(dict.fromkeys(source.name for source in sources))
    tables = [arrays[name].reshape(len(like), -1).T for name in names]
    starts = dict(zip(names, itertools.accumulate(map(len, tables), initial=0), strict=False))
    rows = [
        starts[name] + np.ravel_multi_index(entry, arrays[name].shape[1:])
        for name, entry in sources
    ]
    # One gather, since a slice for each row would be a kernel each, to compile and to dispatch.
    selection = jnp.concatenate(tables).at[np.array(rows)]
    return selection.get(mode="promise_in_bounds", unique_indices=len(set(rows)) == len(rows))


def as_function(outputs: Sequence[Scalar]) -> LaneFunction:
    """A function from named arrays, lanes first, to `outputs` as an array of lanes by outputs."""
    kernel = Kernel(free_variables(outputs), outputs)

    def apply(arrays: Mapping[str, Array]) -> Array:
        if not kernel.inputs:  # everything folded to constants
            like = next(iter(arrays.values()))
            return jnp.tile(jnp.array([outputs], like.dtype), (len(like), 1))
        return kernel(gather(kernel.inputs, arrays)).T

    return apply


def _shape(rows: Any, *_: Any, kernel: Kernel) -> Any:
    return rows.update(shape=(len(kernel.outputs), rows.shape[1]), weak_type=False)


def _as_more_lanes(
    primitive: Primitive, args: Sequence[Array], axes: Sequence[int | None], *, kernel: Kernel
) -> tuple[Array, int]:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    stacked = [
        jnp.repeat(arg[:, None], size, 1) if axis is None else jnp.moveaxis(arg, axis, 1)
        for arg, axis in zip(args, axes, strict=True)
    ]
    result = primitive.bind(*(rows.reshape(len(rows), -1) for rows in stacked), kernel=kernel)
    return result.reshape(len(result), size, -1), 1


def _push_forward(rows: Array, changes: Array, *, kernel: Kernel) -> Array:
    return _apply.bind(jnp.concatenate([rows, changes]), kernel=kernel.tangent)


def _pull_back(weights: Any, rows: Array, _changes: Any, *, kernel: Kernel) -> tuple[None, Array]:
    return None, _apply.bind(
        jnp.concatenate([rows, ad.instantiate_zeros(weights)]), kernel=kernel.adjoint
    )


def _lowering(on_cpu: bool) -> Any:
    return mlir.lower_fun(
        lambda rows, *, kernel: kernel.evaluate(rows, on_cpu), multiple_results=False
    )


_apply, _linearised = Primitive("rbench_kernel"), Primitive("rbench_kernel_tangent")
for _primitive in (_apply, _linearised):
    _primitive.def_abstract_eval(_shape)
    batching.primitive_batchers[_primitive] = partial(_as_more_lanes, _primitive)
_apply.def_impl(lambda rows, *, kernel: kernel.jitted(rows))
mlir.register_lowering(_apply, _lowering(on_cpu=False))
mlir.register_lowering(_apply, _lowering(on_cpu=True), platform="cpu")
ad.defjvp(_apply, lambda changes, rows, *, kernel: _linearised.bind(rows, changes, kernel=kernel))
_linearised.def_impl(_push_forward)
mlir.register_lowering(_linearised, mlir.lower_fun(_push_forward, multiple_results=False))
ad.primitive_transposes[_linearised] = _pull_back
