"""The LLVM module for a CPU: a loop that hands a routine one vector of lanes at a time."""

from typing import NamedTuple

from rbench_jax.symbolic import llvm_ir, xla_ffi
from rbench_jax.symbolic.ir import Routine
from rbench_jax.symbolic.staging import MOVER_PARAMETERS, mover, stage_size

_STACK_ALIGNMENT = 64
# For the small functions' frames, and for a signal handler, which runs on the stack that it finds.
_SPARE_STACK = 1 << 16
# Windows probes only a thread's stack, and the kernel runs on another. Without the last, LLVM
# splits 512-bit vectors on processors that it thinks prefer narrower ones.
_ATTRIBUTES = 'noinline nounwind "no-stack-arg-probe" "min-legal-vector-width"="512"'


class Module(NamedTuple):
    """It defines `@run(ptr arrays, i64 lanes)`, and the `@handler` through which XLA calls that.

    The arrays are the operands, the results, and last `stack_bytes` of memory to work in.
    """

    text: str
    stack_bytes: int


def _function(name: str, parameters: str, instructions: str) -> str:
    return f"""
define internal void @{name}({parameters}) {_ATTRIBUTES} {{
{instructions}
  ret void
}}"""


def _step(routine: Routine, name: str, instructions: str) -> str:
    arrays = ", ".join(f"ptr noalias {array}" for array in llvm_ir.array_names(routine))
    return _function(name, f"{arrays}, i64 %lane, i64 %lanes", instructions)


def _sizes(routine: Routine) -> list[int]:
    return [len(array) for array in (*routine.operands, *routine.results)]


def _staged_step(routine: Routine, width: int) -> str:
    """`@step`: move a vector of lanes in, call `@staged` on it, and move the results out."""
    vector = f"<{width} x {llvm_ir.element_type(routine.dtype)}>"
    arrays = llvm_ir.array_names(routine)
    sizes = dict(zip(arrays, _sizes(routine), strict=True))

    def move(way: str, array: str) -> str:
        arguments = f"ptr {array}, ptr {array}.stage, i64 {sizes[array]}, i64 %lane, i64 %lanes"
        return f"call void @move_{way}({arguments})"

    stages = ", ".join(f"ptr {array}.stage" for array in arrays)
    instructions = [
        *(f"{x}.stage = alloca {vector}, i64 {stage_size(sizes[x], width)}" for x in arrays),
        *(move("in", array) for array in arrays[: len(routine.operands)]),
        f"call void @staged({stages}, i64 0, i64 {width})",
        *(move("out", array) for array in arrays[len(routine.operands) :]),
    ]
    return (
        _function("move_in", MOVER_PARAMETERS, mover(routine, width, inwards=True))
        + _function("move_out", MOVER_PARAMETERS, mover(routine, width, inwards=False))
        + _step(routine, "step", "\n".join(instructions))
    )


def _run(routine: Routine, width: int, stack_bytes: int) -> str:
    """`@run` moves to the stack that it is given: a large kernel could overflow a thread's."""
    names = llvm_ir.array_names(routine)
    loads = "".join(
        f"""
  {array}.at = getelementptr ptr, ptr %arrays, i64 {number}
  {array} = load ptr, ptr {array}.at"""
        for number, array in enumerate(names)
    )
    return f"""
define internal void @all_lanes(ptr %arrays, i64 %lanes) {_ATTRIBUTES} {{
begin:{loads}
  br label %each
each:
  %lane = phi i64 [0, %begin], [%next, %each]
  call void @step({", ".join(f"ptr {array}" for array in names)}, i64 %lane, i64 %lanes)
  %next = add i64 %lane, {width}
  %is_more = icmp ult i64 %next, %lanes
  br i1 %is_more, label %each, label %end
end:
  ret void
}}

define void @run(ptr %arrays, i64 %lanes) {_ATTRIBUTES} "frame-pointer"="all" {{
  %stack.at = getelementptr ptr, ptr %arrays, i64 {len(names)}
  %stack = load ptr, ptr %stack.at
  %end = getelementptr i8, ptr %stack, i64 {stack_bytes - _STACK_ALIGNMENT}
  %top = call ptr @llvm.ptrmask.p0.i64(ptr %end, i64 -{_STACK_ALIGNMENT})
  %callers = call ptr @llvm.stacksave.p0()
  call void @llvm.stackrestore.p0(ptr %top)
  call void @all_lanes(ptr %arrays, i64 %lanes)
  call void @llvm.stackrestore.p0(ptr %callers)
  ret void
}}"""


def build(routine: Routine, width: int) -> Module:
    """For vectors of `width` lanes. At width 1, the step is the very one that a GPU runs."""
    if width == 1:
        body = llvm_ir.one_lane(routine)
        steps = _step(routine, "step", f"{body.frame}\n{body.text}")
    else:
        body = llvm_ir.one_vector(routine, width)
        steps = _step(routine, "staged", f"{body.frame}\n{body.text}")
        steps += _staged_step(routine, width)
    staged = sum(stage_size(size, width) for size in _sizes(routine))
    stack_bytes = (body.size + staged) * width * routine.dtype.itemsize + _SPARE_STACK
    handler = xla_ffi.handler(len(routine.operands), len(routine.results) + 1, routine.lane_axis)
    parts = [body.constants, steps, _run(routine, width, stack_bytes), handler]
    return Module("\n".join(parts), stack_bytes)
