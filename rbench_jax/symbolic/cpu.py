"""The CPU back end: a routine as SIMD machine code, which XLA calls by a digest of it."""

import ctypes
import re
import threading
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax import Array

from rbench_jax.files.digest import digest
from rbench_jax.symbolic import cpu_module, llvm, xla_ffi
from rbench_jax.symbolic.ir import Routine
from rbench_jax.symbolic.store import stored

_NAME = re.compile(r"rbench_kernel_[0-9a-f]{64}")
_Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

#: By name. XLA cannot forget a target, so none is ever unloaded.
_libraries: dict[str, llvm.Library] = {}
_loading = threading.Lock()


def vector_width(target: llvm.Target, dtype: np.dtype) -> int:
    """How many lanes the processor takes at once."""
    features = target.features.split(",")
    register_bytes = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
    return register_bytes // dtype.itemsize


def load_kernels(code: Mapping[str, bytes]) -> None:
    """Make object files callable by their names, as a stored executable needs before it loads."""
    with _loading:
        for name in code.keys() - _libraries.keys():
            _libraries[name] = llvm.Library(code[name])
            xla_ffi.register(name, _libraries[name].address("handler"))


def kernels_called_in(text: str) -> dict[str, bytes]:
    """The object files that a program calls, from its HLO text."""
    return {name: _libraries[name].code for name in _NAME.findall(text)}


class CpuKernel:
    """A routine, compiled for this processor."""

    def __init__(self, routine: Routine) -> None:
        target = llvm.host()
        module = cpu_module.build(routine, vector_width(target, routine.dtype))
        description = [llvm.VERSION, *target, module.text]
        self._routine = routine
        self._stack = jax.ShapeDtypeStruct((module.stack_bytes,), np.uint8)
        self._name = f"rbench_kernel_{digest(description)}"
        if self._name not in _libraries:
            code = stored([self._name], lambda: llvm.object_file(module.text, target))
            load_kernels({self._name: code})

    def __call__(self, *operands: Array) -> Sequence[Array]:
        """Call it from a JAX program."""
        shapes = [*self._routine.result_shapes(operands[0].shape), self._stack]
        return jax.ffi.ffi_call(self._name, shapes)(*operands)[:-1]

    def on_host(self, *operands: np.ndarray) -> list[np.ndarray]:
        """Call it without XLA, which may have been started without its CPU."""
        routine = self._routine
        shapes = [*routine.result_shapes(operands[0].shape), self._stack]
        written = [np.empty(shape.shape, shape.dtype) for shape in shapes]
        arrays = [*(np.ascontiguousarray(operand, routine.dtype) for operand in operands), *written]
        addresses = np.array([array.ctypes.data for array in arrays], np.uintp)
        run = _Run(_libraries[self._name].address("run"))
        run(addresses.ctypes.data, operands[0].shape[routine.lane_axis])
        return written[:-1]
