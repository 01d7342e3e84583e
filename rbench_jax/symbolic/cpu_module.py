"""The LLVM module for a CPU: a loop that hands a routine one vector of lanes at a time."""

from typing import NamedTuple

from rbench_jax.symbolic import llvm_ir, xla_ffi
from rbench_jax.symbolic.ir import Routine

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


def _mover(routine: Routine, width: int, inwards: bool) -> str:
    """`@move_in` or `@move_out`: copy the listed entries between an array and a staged vector.

    Places past the last lane repeat it, so they do no work that a real lane does not.
    """
    element = llvm_ir.element_type(routine.dtype)

    def copy(kind: str, name: str, in_array: str, in_stage: str) -> str:
        source, target = (in_array, in_stage) if inwards else (in_stage, in_array)
        aligned = f"align {routine.dtype.itemsize}"
        return f"""
  %{name} = load {kind}, ptr {source}, {aligned}
  store {kind} %{name}, ptr {target}, {aligned}"""

    lane_stride, entry_stride = ("%size", "1") if routine.lane_axis == 0 else ("1", "%lanes")
    offsets = "".join(
        f"""
  %place{place} = add i64 %first, {place}
  %lane{place} = call i64 @llvm.umin.i64(i64 %place{place}, i64 %last)
  %offset{place} = mul i64 %lane{place}, {lane_stride}"""
        for place in range(width)
    )
    one_by_one = "".join(
        f"""
  %in_array{place} = getelementptr {element}, ptr %row, i64 %offset{place}
  %in_stage{place} = getelementptr {element}, ptr %vector, i64 {place}"""
        + copy(element, f"number{place}", f"%in_array{place}", f"%in_stage{place}")
        for place in range(width)
    )
    return f"""
define internal void @move_{"in" if inwards else "out"}(ptr noalias %array, ptr noalias %stage,
    ptr %entries, i64 %count, i64 %size, i64 %first, i64 %lanes) {_ATTRIBUTES} {{
begin:
  %last = sub i64 %lanes, 1{offsets}
  %span = sub i64 %offset{width - 1}, %offset0
  %is_dense = icmp eq i64 {lane_stride}, 1
  %is_whole = icmp eq i64 %span, {width - 1}
  %is_adjacent = and i1 %is_dense, %is_whole
  br label %each
each:
  %done = phi i64 [0, %begin], [%next, %moved]
  %listed = getelementptr i64, ptr %entries, i64 %done
  %entry = load i64, ptr %listed
  %start = mul i64 %entry, {entry_stride}
  %row = getelementptr {element}, ptr %array, i64 %start
  %vector = getelementptr <{width} x {element}>, ptr %stage, i64 %entry
  br i1 %is_adjacent, label %together, label %apart
together:
  %in_array = getelementptr {element}, ptr %row, i64 %first
  {copy(f"<{width} x {element}>", "numbers", "%in_array", "%vector")}
  br label %moved
apart:{one_by_one}
  br label %moved
moved:
  %next = add i64 %done, 1
  %is_more = icmp ult i64 %next, %count
  br i1 %is_more, label %each, label %end
end:
  ret void
}}"""


def _step(routine: Routine, name: str, instructions: str) -> str:
    arrays = ", ".join(f"ptr noalias {array}" for array in llvm_ir.array_names(routine))
    return f"""
define internal void @{name}({arrays}, i64 %lane, i64 %lanes) {_ATTRIBUTES} {{
{instructions}
  ret void
}}"""


def _staged_step(routine: Routine, width: int) -> str:
    """`@step`: move a vector of lanes in, call `@staged` on it, and move the results out."""
    vector = f"<{width} x {llvm_ir.element_type(routine.dtype)}>"
    sizes = [len(array) for array in (*routine.operands, *routine.results)]
    moved = [*routine.entries_read, *(range(len(result)) for result in routine.results)]
    tables = []
    stages = []
    moves: dict[str, list[str]] = {"in": [], "out": []}
    for number, array in enumerate(llvm_ir.array_names(routine)):
        stages.append(f"  %stage{number} = alloca {vector}, i64 {sizes[number]}")
        if entries := moved[number]:
            listed = ", ".join(f"i64 {entry}" for entry in entries)
            tables.append(f"@entries{number} = private constant [{len(entries)} x i64] [{listed}]")
            way = "in" if number < len(routine.operands) else "out"
            moves[way].append(
                f"  call void @move_{way}(ptr {array}, ptr %stage{number}, ptr @entries{number}, "
                f"i64 {len(entries)}, i64 {sizes[number]}, i64 %lane, i64 %lanes)"
            )
    arguments = ", ".join(f"ptr %stage{number}" for number in range(len(sizes)))
    call = f"  call void @staged({arguments}, i64 0, i64 {width})"
    step = _step(routine, "step", "\n".join([*stages, *moves["in"], call, *moves["out"]]))
    return "\n".join([*tables, _mover(routine, width, True), _mover(routine, width, False), step])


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
        steps = _step(routine, "step", body.text)
    else:
        body = llvm_ir.one_vector(routine, width)
        steps = _step(routine, "staged", body.text) + "\n" + _staged_step(routine, width)
    staged = sum(map(len, (*routine.operands, *routine.results)))
    stack_bytes = (body.size + staged) * width * routine.dtype.itemsize + _SPARE_STACK
    handler = xla_ffi.handler(len(routine.operands), len(routine.results) + 1, routine.lane_axis)
    return Module("\n".join([steps, _run(routine, width, stack_bytes), handler]), stack_bytes)
