"""ONNX operators in JAX, and the sizes of their results."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.onnx_recurrent import RECURRENT

#: Shapes, axes and indices, which a graph gives as an attribute or as a constant input.
_Integers = Sequence[int] | np.ndarray

_ZERO = np.zeros(1, np.float32)

#: These pick from or rearrange their first input. Further inputs are shapes, axes or settings.
REARRANGING = {
    "Identity",
    "Dropout",
    "Flatten",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Slice",
    "Split",
}


def _gemm(
    a: Array,
    b: Array,
    c: Array | float | None = 0,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    return alpha * (a.T if transA else a) @ (b.T if transB else b) + beta * (0 if c is None else c)


def _clip(x: Array, low: Array | None = None, high: Array | None = None, **bounds: float) -> Array:
    return jnp.clip(x, bounds.get("min", low), bounds.get("max", high))


def _slice(
    x: Array,
    starts: _Integers,
    ends: _Integers,
    axes: _Integers | None = None,
    steps: _Integers | None = None,
) -> Array:
    index = [slice(None)] * x.ndim
    for number, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(
            int(starts[number]), int(ends[number]), 1 if steps is None else int(steps[number])
        )
    return x[tuple(index)]


def _split(
    x: Array, split: _Integers | None = None, *, axis: int = 0, num_outputs: int = 2
) -> list[Array]:
    return jnp.split(x, num_outputs if split is None else np.cumsum(split)[:-1].tolist(), axis)


def _reduce(
    reduction: Callable[..., Array],
    x: Array,
    axes: _Integers | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = () if axes is None else tuple(map(int, axes))
    axis = chosen if chosen or noop_with_empty_axes else None
    return reduction(x, axis=axis, keepdims=bool(keepdims))


def _along_last_axis(function: Callable[[Array], Array], x: Array, axis: int = 1) -> Array:
    """Versions of ONNX differ on what any other axis means."""
    if axis not in (-1, x.ndim - 1):
        raise InputError("its softmax is not along the last axis. Transpose it, and export again")
    return function(x)


def _convolve(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    auto_pad: bytes = b"NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    axes = x.ndim - 2
    given = list(zip(pads[:axes], pads[axes:], strict=True)) or "VALID"
    y = jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=strides or [1] * axes,
        padding={b"NOTSET": given, b"SAME_UPPER": "SAME"}.get(auto_pad, auto_pad.decode()),
        rhs_dilation=dilations or [1] * axes,
        feature_group_count=group,
    )
    return y if bias is None else y + _per_channel(bias, y)


def _per_channel(values: Array, x: Array) -> Array:
    """Channels lie along the second axis."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    **settings: float,
) -> Array:
    if settings.get("training_mode"):
        raise InputError(
            "its BatchNormalization is in training mode. Call eval(), and export again"
        )
    scale, bias, mean, var = (_per_channel(values, x) for values in (scale, bias, mean, var))
    return (x - mean) / jnp.sqrt(var + epsilon) * scale + bias


def _layer_norm(
    x: Array,
    scale: Array,
    bias: Array | float = 0,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / jnp.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + bias


def _on_shapes_or_values(name: str) -> Callable[..., Array]:
    """Shape arithmetic stays in NumPy, so that it is known when the graph is traced."""

    def apply(*args: object, **options: object) -> Array:
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(args))
        return getattr(jnp if traced else np, name)(*args, **options)

    return apply


def _divide(a: Array, b: Array) -> Array:
    return a // b if np.issubdtype(a.dtype, np.integer) else a / b


def _hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return jnp.clip(alpha * x + beta, 0, 1)


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceMean": lambda x, **options: x.mean(**options),
    "ReduceSum": jnp.sum,
    "ReduceMax": jnp.max,
    "ReduceMin": jnp.min,
    "ReduceL2": jnp.linalg.vector_norm,
    "ReduceLogSumExp": jax.nn.logsumexp,
}

OPERATORS: dict[str, Callable[..., object]] = {
    **{
        op: getattr(jnp, op.lower())
        for op in (
            *("Tanh", "Exp", "Log", "Sqrt", "Abs", "Sin", "Cos", "Reciprocal", "MatMul"),
            *("Greater", "Less", "IsNaN"),
        )
    },
    **{op: getattr(jax.nn, op.lower()) for op in ("Relu", "Sigmoid", "Softplus", "Mish")},
    **{
        op: _on_shapes_or_values(name)
        for op, name in (
            ("Add", "add"),
            ("Sub", "subtract"),
            ("Mul", "multiply"),
            ("Neg", "negative"),
            ("Equal", "equal"),
            ("GreaterOrEqual", "greater_equal"),
            ("LessOrEqual", "less_equal"),
            ("Not", "logical_not"),
            ("And", "logical_and"),
            ("Or", "logical_or"),
            ("Where", "where"),
            ("Tile", "tile"),
        )
    },
    **{op: functools.partial(_reduce, reduction) for op, reduction in _REDUCTIONS.items()},
    **RECURRENT,
    "Div": _divide,
    "Pow": jnp.power,
    "Erf": jax.lax.erf,
    "Min": lambda *xs: functools.reduce(jnp.minimum, xs),
    "Max": lambda *xs: functools.reduce(jnp.maximum, xs),
    "Elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * jax.nn.elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Gelu": lambda x, approximate=b"none": jax.nn.gelu(x, approximate == b"tanh"),
    "Celu": jax.nn.celu,
    "Softsign": jax.nn.soft_sign,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": jax.nn.hard_swish,
    "Softmax": functools.partial(_along_last_axis, jax.nn.softmax),
    "LogSoftmax": functools.partial(_along_last_axis, jax.nn.log_softmax),
    "Conv": _convolve,
    "Gemm": _gemm,
    "Clip": _clip,
    "Slice": _slice,
    "Split": _split,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "Constant": lambda **value: np.asarray(*value.values()),
    "Cast": lambda x, to, **_: x.astype(
        jax.dtypes.canonicalize_dtype(to) if isinstance(x, jax.Array) else to
    ),
    "CastLike": lambda x, like, **_: x.astype(like.dtype),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end]),
    "Gather": lambda x, indices, axis=0: _on_shapes_or_values("take")(x, indices, axis=axis),
    "Concat": lambda *xs, axis: _on_shapes_or_values("concatenate")(xs, axis=axis),
    "Flatten": lambda x, axis=1: x.reshape(int(np.prod(x.shape[:axis])), -1),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(
        [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
    ),
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: _on_shapes_or_values("expand_dims")(x, tuple(map(int, axes))),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Expand": lambda x, shape: x * np.ones(shape, x.dtype),
    "ConstantOfShape": lambda shape, value=_ZERO: np.full(shape, value.item(), value.dtype),
    "Sign": jnp.sign,
    "PRelu": lambda x, slope: jnp.where(x < 0, slope * x, x),
}


def _count(shape: _Integers) -> int:
    """An empty axis counts as one, since a mean along it gives a value for all the others."""
    return math.prod(max(int(size), 1) for size in shape)


def result_size(operator: str, inputs: list[np.ndarray], attributes: dict[str, object]) -> int:
    """At most how many values an operator gives, found without computing them."""
    if operator in ("Constant", "Shape"):  # no more than the file holds
        return 0
    if operator in REARRANGING or operator in _REDUCTIONS:
        return _count(inputs[0].shape)
    if operator == "ConstantOfShape":
        return _count(np.broadcast_shapes(tuple(inputs[0])))
    if operator == "Expand":
        shape = tuple(inputs[1])
        return max(_count(np.broadcast_shapes(inputs[0].shape, shape)), _count(shape))
    if operator == "Tile":
        return _count(inputs[0].shape) * _count(np.broadcast_shapes(tuple(inputs[1])))
    if operator in RECURRENT:
        steps_and_rows = inputs[0].shape[:2]
        directions_and_gates = inputs[2].shape[:2]
        return _count([*steps_and_rows, *directions_and_gates])
    function = functools.partial(OPERATORS[operator], **attributes)
    return _count(jax.eval_shape(function, *inputs).shape)
