"""What a pickled `nn.Sequential` computes, from the class names of its parts."""

from collections.abc import Callable

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.chains import is_beside_the_mean
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.tensors import Tensors, ancestors, under
from rbench_jax.policies.networks import ACTIVATIONS, is_one_of
from rbench_jax.policies.sequential import Step, batch_norm, elementwise, leaky_relu, torch_linear

_SEQUENTIAL = "torch.nn.modules.container.Sequential"


def _always(*operations: str) -> Callable[[Tensors], list[Step]]:
    return lambda _: [Step(operation) for operation in operations]


def _clamp(module: Tensors) -> list[Step]:
    return elementwise(at_least=module["min_val"], at_most=module["max_val"])


def _batch_norm(module: Tensors) -> list[Step] | None:
    if not module["track_running_stats"]:
        return None
    moments = module["running_mean"], module["running_var"]
    return batch_norm(*moments, module["eps"], module.get("weight"), module.get("bias"))


#: From a module's attributes to its steps, or to None if its settings are not supported.
_MODULES: dict[str, Callable[[Tensors], list[Step] | None]] = {
    **dict.fromkeys(("Sequential", "Identity", "Dropout", "Flatten"), _always()),
    **{name: _always(name.lower()) for name in ("ReLU", "Tanh", "SELU", "SiLU", "Mish", "Sigmoid")},
    "Linear": lambda module: [torch_linear(module["weight"], module.get("bias"))],
    "ELU": lambda module: [Step("elu")] if module["alpha"] == 1 else None,
    "GELU": lambda module: [Step("gelu_tanh" if module.get("approximate") == "tanh" else "gelu")],
    "Softplus": lambda module: [Step("softplus")] if module["beta"] == 1 else None,
    "LeakyReLU": lambda module: leaky_relu(module["negative_slope"]),
    "PReLU": lambda module: elementwise(prelu=module["weight"]),
    "Hardtanh": _clamp,
    "ReLU6": _clamp,
    "LayerNorm": lambda module: elementwise(
        layer_norm=module["eps"], multiply=module.get("weight"), add=module.get("bias")
    ),
    "BatchNorm1d": _batch_norm,
}


#: The modules that serve only between layers. A Tanh or a Softplus may be for a head.
_HIDDEN = ("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish")


def refuse_other_activation(parts: Tensors, activation: str) -> None:
    """Refuse a flag that is none of the activations which a pickled module has as attributes."""
    held = {}
    for name in (name for name in parts if name.endswith(CLASS)):
        kind = str(parts[name]).removeprefix("torch.nn.modules.activation.")
        if kind in _HIDDEN and not is_beside_the_mean(name):
            steps = _MODULES[kind](under(parts, name.removesuffix(CLASS)))
            held[steps[0].operation if steps else ""] = kind
    if not held or is_one_of(activation, held):
        return
    operation, kind = held.popitem()
    remedy = f"Pass --activation {operation}" if operation in ACTIVATIONS else "Export it to ONNX"
    raise InputError(f"its module has an nn.{kind} that is not --activation {activation}. {remedy}")


def enclosing_sequential(tensors: Tensors, layer: str) -> str | None:
    """The prefix of the outermost `nn.Sequential` that a layer lies in."""
    found = (prefix for prefix in ancestors(layer) if tensors.get(prefix + CLASS) == _SEQUENTIAL)
    return next(found, None)


def sequential_steps(parts: Tensors) -> list[Step]:
    """The steps of the `nn.Sequential` that has these entries."""
    modules: dict[str, Tensors] = {}
    for name, value in parts.items():
        owner, _, attribute = name.rpartition(".")
        modules.setdefault(owner, {})[attribute] = value
    steps = []
    for module in modules.values():
        if CLASS not in module:
            continue
        package, _, name = module[CLASS].rpartition(".")
        is_known = package.startswith("torch.nn.modules.") and name in _MODULES
        found = _MODULES[name](module) if is_known else None
        if found is None:
            raise InputError(
                f"its nn.Sequential has a {module[CLASS]} that is not reproduced here, and code "
                "is never run from a file. Export the actor to ONNX"
            )
        steps += found
    return steps
