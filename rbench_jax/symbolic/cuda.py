"""The CUDA back end: a routine as a PTX kernel, with one thread to a lane."""

import functools
import json
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from rbench_jax.symbolic import llvm, llvm_ir
from rbench_jax.symbolic.apart import run_apart
from rbench_jax.symbolic.ir import Graph, Routine
from rbench_jax.symbolic.store import stored

# The driver compiles PTX for the card that it has, so this names the oldest that JAX supports.
_TARGET = llvm.Target("nvptx64-nvidia-cuda", "sm_52", "+ptx70")
# One warp to a block: threads share nothing, and a few thousand lanes then reach every core.
_THREADS = 32
# Internal to XLA, so `is_available` tries it first.
_ENTRY = "__gpu$xla.gpu.ptx"


def _module(routine: Routine) -> str:
    """The number of lanes is an argument, so that the code that was checked serves any number."""
    arrays = ", ".join(f"ptr noalias {array}" for array in llvm_ir.array_names(routine))
    body = llvm_ir.one_lane(routine)
    return f"""{body.constants}
define ptx_kernel void @step(ptr %count, {arrays}) "nvvm.maxntid"="{_THREADS}" {{
{body.frame}
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %first = mul i32 %block, {_THREADS}
  %lane32 = add i32 %first, %thread
  %lanes32 = load i32, ptr %count
  %lane = zext i32 %lane32 to i64
  %lanes = zext i32 %lanes32 to i64
  %is_lane = icmp ult i64 %lane, %lanes
  br i1 %is_lane, label %work, label %end
work:
{body.text}
  br label %end
end:
  ret void
}}"""


class CudaKernel:
    """A routine, compiled for any NVIDIA card."""

    def __init__(self, routine: Routine) -> None:
        text = _module(routine)
        description = [llvm.VERSION, *_TARGET, text]
        self._routine = routine
        self.ptx = stored(description, lambda: llvm.assembly(text, _TARGET).encode()).decode()

    def __call__(self, *operands: Array) -> Sequence[Array]:
        """Call it from a JAX program."""
        lanes = operands[0].shape[self._routine.lane_axis]
        shapes = self._routine.result_shapes(operands[0].shape)
        arguments = [np.array([lanes], np.int32), *operands]
        launch = {
            "name": "step",
            "kernel_type": "ptx",
            "kernel_data": self.ptx,
            "grid_x": -(-lanes // _THREADS),
            "grid_y": 1,
            "grid_z": 1,
            "block_x": _THREADS,
            "block_y": 1,
            "block_z": 1,
            "shared_mem_bytes": 0,
            "output_indices": list(range(len(arguments), len(arguments) + len(shapes))),
        }
        # An MLIR dictionary, whose values are written as in JSON.
        config = ", ".join(f"{key} = {json.dumps(value)}" for key, value in launch.items())
        call = jax.ffi.ffi_call(
            _ENTRY, shapes, custom_call_api_version=2, legacy_backend_config=f"{{{config}}}"
        )
        return call(*arguments)

    def on_card(self, card: jax.Device, *operands: np.ndarray) -> list[np.ndarray]:
        """Call it by itself, even while another program is being lowered."""

        def run() -> list[np.ndarray]:
            with jax.enable_x64(self._routine.dtype == np.float64):
                return jax.device_get(list(jax.jit(self)(*jax.device_put(operands, card))))

        return run_apart(run)


@functools.cache
def local_cards() -> list[jax.Device]:
    """One of each kind. There are none where a program is only compiled, to be run elsewhere."""
    try:
        cards = jax.local_devices(backend="cuda")
    except RuntimeError:
        return []
    return list({card.device_kind: card for card in reversed(cards)}.values())


@functools.cache
def is_available(card: jax.Device) -> bool:
    """Whether this release of XLA launches a PTX kernel at all."""
    operand = Graph(np.dtype(np.float32)).inputs("x", np.ones(1, bool))
    try:
        CudaKernel(Routine([operand], [operand])).on_card(card, np.ones((1, 1), np.float32))
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string == "RESOURCE_EXHAUSTED":  # which says nothing about XLA
            raise
        return False
    return True
