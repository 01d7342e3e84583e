"""TorchScript's operators, as steps that are added to the way from observation to action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbench_jax.policies import budget
from rbench_jax.policies.sequential import (
    Step,
    after_last_layer,
    batch_norm,
    elementwise,
    leaky_relu,
    torch_linear,
    width_after,
)

#: TorchScript's values are as varied as Python's.
type Value = Any

_NO_END = 2**63 - 1
_FEATURE_AXES = (1, -1)


@dataclass(eq=False)
class Flow:
    """A vector that some steps make of the observation."""

    steps: tuple[Step, ...] = ()
    #: Whether it shares memory with a slice, so that a change in place would reach both.
    is_shared: bool = False

    def then(self, *steps: Step) -> Flow:
        """The vector after further steps."""
        budget.check_network_size(len(self.steps) + len(steps), 0)
        budget.spend(8 * len(self.steps))
        return Flow((*self.steps, *steps))

    @property
    def width(self) -> int | None:
        """Its size, once a linear layer has shown it."""
        return width_after(self.steps)


@dataclass(frozen=True)
class Unknown:
    """A value that is not followed. That is an error only if the action depends on it."""

    cause: str


def _always(operation: str) -> Callable[..., list[Step]]:
    return lambda *_: [Step(operation)]


def _clamp(min: Value = None, max: Value = None) -> list[Step]:
    return elementwise(at_least=min, at_most=max)


def _batch_norm(weight: Value, bias: Value, *rest: Value) -> list[Step] | None:
    mean, variance, is_training, _momentum, epsilon, _ = rest
    return None if is_training else batch_norm(mean, variance, epsilon, weight, bias)


def _layer_norm(shape: Value, weight: Value, bias: Value, eps: float = 1e-5, *_: Value) -> Value:
    return elementwise(layer_norm=eps, multiply=weight, add=bias) if len(shape) == 1 else None


#: From the arguments after the vector to the steps, or to None if they are not supported.
_STEPS: dict[str, Callable[..., list[Step] | None]] = {
    **{name: _always(name) for name in ("relu", "tanh", "selu", "silu", "mish", "sigmoid")},
    "clone": lambda *_, **__: [],
    "linear": lambda weight, bias=None: [torch_linear(weight, bias)],
    "matmul": lambda kernel: [torch_linear(kernel.T)],
    "elu": lambda *settings: [Step("elu")] if set(settings) <= {1} else None,
    "gelu": lambda approximate="none": [Step("gelu" if approximate == "none" else "gelu_tanh")],
    "softplus": lambda beta=1, threshold=20: [Step("softplus")] if beta == 1 else None,
    "leaky_relu": lambda slope=0.01: leaky_relu(slope),
    "prelu": lambda slope: elementwise(prelu=slope),
    "add": lambda other, alpha=1: elementwise(add=other) if alpha == 1 else None,
    "sub": lambda other, alpha=1: elementwise(subtract=other) if alpha == 1 else None,
    "mul": lambda other: elementwise(multiply=other),
    "div": lambda other: elementwise(divide=other),
    "maximum": lambda bound: elementwise(at_least=bound),
    "minimum": lambda bound: elementwise(at_most=bound),
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": lambda min=-1.0, max=1.0: _clamp(min, max),
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
}
#: These leave a vector as it is, on one device and once training is over.
_IDENTITIES = {"detach", "contiguous", "flatten", "squeeze", "unsqueeze", "dropout", "cpu", "alias"}
#: What is worked out at once when no argument depends on the observation.
_ON_CONSTANTS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "pow": np.power,
    "reciprocal": np.reciprocal,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "gt": np.greater,
}
_FLOAT_TYPES = (6, 7)  # the codes of float32 and float64


def apply(name: str, args: list[Value], keywords: dict[str, Value]) -> Value:
    """The result of `torch.<name>`."""
    if name in ("__is__", "__isnot__") and not any(isinstance(arg, Unknown) for arg in args):
        return (args[0] is args[1]) == (name == "__is__")
    if name == "__not__" and isinstance(args[0], bool | np.bool_):
        return not args[0]
    if name == "broadcast_tensors":
        return args[0]
    if name == "addmm" and set(keywords.values()) <= {1}:
        return apply("linear", [args[1], apply("t", args[2:3], {}), args[0]], {})
    if name in ("add", "mul") and isinstance(args[1], Flow) and len(args) == 2:
        args = args[::-1]
    first, *rest = args or [None]
    if name == "to" and _keeps_floats(rest, keywords):
        return first
    if isinstance(first, Flow):
        result = _on_flow(name, first, rest, keywords)
    else:
        result = None if keywords else _on_constant(name, first, rest)
    return _unknown(name, args) if result is None else result


def _on_constant(name: str, first: Value, rest: list[Value]) -> Value:
    if isinstance(first, np.ndarray) and name in ("t", "detach"):
        return first.T if name == "t" else first
    if not _is_vector(first):  # a matrix would change its meaning with its shape
        return None
    if name == "size" and rest:
        return np.shape(first)[rest[0]]
    if name in ("reshape", "view"):
        return first if rest[0][-1] in (-1, np.size(first)) and set(rest[0][:-1]) <= {1} else None
    if name in _ON_CONSTANTS and all(map(_is_vector, rest)):
        budget.spend(8 * max(map(np.size, [first, *rest])))
        with np.errstate(all="ignore"):
            return _ON_CONSTANTS[name](*(np.asarray(arg, float) for arg in [first, *rest]))
    return first if name in _IDENTITIES else None


def _unknown(name: str, args: list[Value]) -> Unknown:
    return next((arg for arg in args if isinstance(arg, Unknown)), Unknown(f"torch.{name}"))


def _keeps_floats(args: list[Value], keywords: dict[str, Value]) -> bool:
    types = [arg for arg in [*args, keywords.get("dtype")] if type(arg) is int]
    return not types or types[0] in _FLOAT_TYPES


def _is_vector(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == (value.shape[-1] if value.ndim else 1)
    return isinstance(value, int | float | np.number)


def _on_flow(name: str, flow: Flow, args: list[Value], keywords: dict[str, Value]) -> Value:
    if name in _IDENTITIES:
        return flow
    if name in ("reshape", "view"):
        *batch, width = args[0]
        is_one_row = all(size in (1, -1) or isinstance(size, Unknown) for size in batch)
        return flow if is_one_row and (width == -1 or flow.width in (None, width)) else None
    if name == "slice":
        return _slice(flow, *args, **keywords)
    if name in ("chunk", "split"):
        return _halves(name, flow, *args, **keywords)
    if name == "mul" and isinstance(args[0], Flow):
        return _swish(flow, args[0]) or _swish(args[0], flow)
    arguments = [*args, *keywords.values()]
    if name not in _STEPS or any(isinstance(arg, Flow | Unknown) for arg in arguments):
        return None
    try:
        steps = _STEPS[name](*args, **keywords)
    except TypeError:  # an argument that the table does not take, such as `rounding_mode`
        return None
    return None if steps is None else flow.then(*steps)


def _swish(flow: Flow, gate: Flow) -> Flow | None:
    """x * sigmoid(x), as it was written before PyTorch had SiLU."""
    is_gate = len(gate.steps) == len(flow.steps) + 1 and gate.steps[-1].operation == "sigmoid"
    is_same = all(ours is theirs for ours, theirs in zip(flow.steps, gate.steps, strict=False))
    return flow.then(Step("silu")) if is_gate and is_same else None


def _slice(flow: Flow, dim: int = 0, start: Value = 0, end: Value = None, step: int = 1) -> Value:
    if start or step != 1:
        return None
    if end in (_NO_END, None):
        return flow
    return _head(flow, end) if dim in _FEATURE_AXES else None


def _halves(name: str, flow: Flow, size: Value, dim: int = 0) -> Value:
    """A head's mean, and then its deviation, which is not followed."""
    if dim not in _FEATURE_AXES or not flow.width or not isinstance(size, int):
        return None
    first = size if name == "split" else -(-flow.width // size)
    is_halved = 2 * first == flow.width
    return [_head(flow, first), Unknown(f"the second part of torch.{name}")] if is_halved else None


def _head(flow: Flow, size: Value) -> Flow | Unknown:
    """The first values of the vector: the same steps, with a narrower last layer."""
    last = after_last_layer(flow.steps)
    if not flow.width or not isinstance(size, int) or any(step.arrays for step in last):
        return Unknown("a slice")
    *earlier, layer = flow.steps[: len(flow.steps) - len(last)]
    narrowed = Step("linear", tuple(np.asarray(array)[..., :size] for array in layer.arrays))
    flow.is_shared = True
    return Flow((*earlier, narrowed, *last), is_shared=True)
