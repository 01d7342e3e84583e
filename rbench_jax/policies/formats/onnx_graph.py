"""Feed-forward ONNX actors, evaluated node by node in JAX."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.archive import refuse_too_large
from rbench_jax.policies.function import function_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy

_ACTION_NAMES = ("action", "actions", "continuous_actions", "mean", "mu")


def _gemm(
    a: Array, b: Array, c: Any = 0, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    return alpha * (a.T if transA else a) @ (b.T if transB else b) + beta * (0 if c is None else c)


def _clip(x: Array, low: Any = None, high: Any = None, **bounds: float) -> Array:
    return jnp.clip(x, bounds.get("min", low), bounds.get("max", high))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for number, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[number]), int(ends[number]), 1 if steps is None else int(steps[number]))
    return x[tuple(index)]


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 2) -> list[Array]:
    return jnp.split(x, num_outputs if split is None else np.cumsum(split)[:-1].tolist(), axis)


def _layer_norm(
    x: Array, scale: Array, bias: Any = 0, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return (x - x.mean(axes, keepdims=True)) / jnp.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + bias


def _on_shapes_or_values(name: str) -> Callable[..., Any]:
    """Shape arithmetic stays in NumPy, so that it is known when the graph is traced."""

    def apply(*args: Any, **options: Any) -> Any:
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(args))
        return getattr(jnp if traced else np, name)(*args, **options)

    return apply


def _divide(a: Any, b: Any) -> Any:
    return a // b if np.issubdtype(a.dtype, np.integer) else a / b


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        op: getattr(jnp, op.lower())
        for op in ("Tanh", "Exp", "Log", "Sqrt", "Abs", "MatMul", "Where", "Greater", "Less", "Reciprocal")
    },
    **{op: getattr(jax.nn, op.lower()) for op in ("Relu", "Sigmoid", "Softplus", "Mish")},
    **{
        op: _on_shapes_or_values(name)
        for op, name in (("Add", "add"), ("Sub", "subtract"), ("Mul", "multiply"), ("Neg", "negative"))
    },
    "Div": _divide,
    "Pow": jnp.power,
    "Erf": jax.lax.erf,
    "Min": lambda *xs: functools.reduce(jnp.minimum, xs),
    "Max": lambda *xs: functools.reduce(jnp.maximum, xs),
    "Elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * jax.nn.elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Gelu": lambda x, approximate=b"none": jax.nn.gelu(x, approximate == b"tanh"),
    "ReduceMean": lambda x, axes=None, keepdims=1, **_: x.mean(
        None if axes is None else tuple(axes), keepdims=bool(keepdims)
    ),
    "Gemm": _gemm,
    "Clip": _clip,
    "Slice": _slice,
    "Split": _split,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": lambda x, scale, bias, mean, var, epsilon=1e-5, **_: (
        (x - mean) / jnp.sqrt(var + epsilon) * scale + bias
    ),
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "Constant": lambda **value: np.asarray(*value.values()),
    "Cast": lambda x, to, **_: x.astype(jax.dtypes.canonicalize_dtype(to) if isinstance(x, jax.Array) else to),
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
}


def _read(path: Path) -> Any:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise InputError("reading ONNX needs the extra: pip install 'rbench-jax[onnx]'") from None
    refuse_too_large(path.stat().st_size)
    try:
        return onnx.load(path, format="protobuf").graph
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(f"this ONNX model is truncated or damaged ({error}). Copy or export it again") from None


def _attributes(node: Any) -> dict[str, Any]:
    from onnx import TensorProto, helper, numpy_helper

    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    values |= {name: numpy_helper.to_array(value) for name, value in values.items() if isinstance(value, TensorProto)}
    if node.op_type == "Split":
        values["num_outputs"] = len(node.output)
    return values | ({"to": helper.tensor_dtype_to_np_dtype(values["to"])} if node.op_type == "Cast" else {})


def _nodes_for(graph: Any, output: str) -> list[Any]:
    needed, nodes = {output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            if node.op_type not in _OPERATORS:
                raise InputError(
                    f"the ONNX operator {node.op_type} is not supported. Export a deterministic feed-forward actor"
                )
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def load(path: Path, _hints: Hints) -> Policy:
    graph = _read(path)
    from onnx import numpy_helper

    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {given.name: [size.dim_value or 1 for size in given.type.tensor_type.shape.dim] for given in graph.input}
    inputs = [name for name in shapes if name not in stored and "noise" not in name]
    if len(inputs) != 1:
        raise InputError(
            f"expected one observation input, and perhaps `noise`, but found {', '.join(inputs) or 'none'}"
        )
    outputs = [output.name for output in graph.output]
    action = next((name for name in _ACTION_NAMES if name in outputs), outputs[0])
    nodes = [(node, _attributes(node)) for node in _nodes_for(graph, action)]
    weights = {name: array.astype(np.float32) for name, array in stored.items() if array.dtype.kind == "f"}

    def actor(weights: dict[str, Array], observation: Array) -> Array:
        values: dict[str, Any] = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        values |= stored | weights | {inputs[0]: observation.reshape(shapes[inputs[0]]), "": None}
        for node, attributes in nodes:
            with jax.numpy_rank_promotion("allow"):
                result = _OPERATORS[node.op_type](*(values[name] for name in node.input), **attributes)
            values |= dict(zip(node.output, result if isinstance(result, list) else [result], strict=False))
        return values[action].ravel()

    actor.__name__ = (
        f"{' '.join(node.op_type for node, _ in nodes if node.op_type != 'Constant')}, to the output {action!r}"
    )
    return function_policy(actor, weights, int(np.prod(shapes[inputs[0]])), "ONNX")
