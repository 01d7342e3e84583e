"""LLVM functions that move a vector of lanes between an array and a stage of entries by lanes.

Places past the last lane repeat a real lane, so they cause no work that it does not.
"""

from rbench_jax.symbolic.ir import Routine
from rbench_jax.symbolic.llvm_ir import element_type

#: `%size` counts a lane's entries, and `%first` is the vector's first lane.
MOVER_PARAMETERS = "ptr noalias %array, ptr noalias %stage, i64 %size, i64 %first, i64 %lanes"


def stage_size(entries: int, width: int) -> int:
    """How many vectors a stage holds: whole squares, which is what gets transposed."""
    return -(-entries // width) * width


def mover(routine: Routine, width: int, inwards: bool) -> str:
    """The body of a function of `MOVER_PARAMETERS`."""
    writer = _Writer(routine, width, inwards)
    step, instructions = (1, writer.row()) if routine.lane_axis else (width, writer.square())
    lines = "\n  ".join(instructions)
    return f"""
begin:
  %last = sub i64 %lanes, 1
  br label %each
each:
  %entry = phi i64 [0, %begin], [%next, %each]
  {lines}
  %next = add i64 %entry, {step}
  %is_more = icmp ult i64 %next, %size
  br i1 %is_more, label %each, label %end
end:"""


class _Writer:
    def __init__(self, routine: Routine, width: int, inwards: bool) -> None:
        self._width = width
        self._inwards = inwards
        self._element = element_type(routine.dtype)
        self._vector = f"<{width} x {self._element}>"
        self._suffix = f"v{width}f{8 * routine.dtype.itemsize}.p0"
        self._masked = f"i32 {routine.dtype.itemsize}, <{width} x i1> %mask"

    def row(self) -> list[str]:
        """Where the array has its lanes last: copy one entry of every lane."""
        vector = self._vector
        lines = [
            self._mask("%first", "%lanes"),
            *self._address("%at", "%entry", "%lanes", "%first"),
            f"%staged = getelementptr {vector}, ptr %stage, i64 %entry",
        ]
        if not self._inwards:
            return [
                *lines,
                f"%numbers = load {vector}, ptr %staged",
                self._store("%numbers", "%at"),
            ]
        return [
            *lines,
            f"%number = load <1 x {self._element}>, ptr %at",
            f"%repeated = shufflevector <1 x {self._element}> %number, "
            f"<1 x {self._element}> poison, <{self._width} x i32> zeroinitializer",
            f"%numbers = {self._load('%at', otherwise='%repeated')}",
            f"store {vector} %numbers, ptr %staged",
        ]

    def square(self) -> list[str]:
        """Where it has them first: transpose as many entries as there are lanes."""
        vector = self._vector
        lines = [
            self._mask("%entry", "%size"),
            f"%square = getelementptr {vector}, ptr %stage, i64 %entry",
        ]
        for place in range(self._width):
            staged = f"%staged{place}"
            read = self._load(f"%at{place}") if self._inwards else f"load {vector}, ptr {staged}"
            lines += [
                f"%place{place} = add i64 %first, {place}",
                f"%lane{place} = call i64 @llvm.umin.i64(i64 %place{place}, i64 %last)",
                *self._address(f"%at{place}", f"%lane{place}", "%size", "%entry"),
                f"{staged} = getelementptr {vector}, ptr %square, i64 {place}",
                f"%row0.{place} = {read}",
            ]
        rounds = self._width.bit_length() - 1
        for number in range(rounds):
            lines += self._interleave(f"%row{number}", f"%row{number + 1}")
        for place in range(self._width):
            column = f"%row{rounds}.{place}"
            if self._inwards:
                lines.append(f"store {vector} {column}, ptr %staged{place}")
            else:
                lines.append(self._store(column, f"%at{place}"))
        return lines

    def _interleave(self, old: str, new: str) -> list[str]:
        """Zip each row of the upper half with one of the lower. log2(width) rounds transpose."""
        width = self._width
        half = width // 2
        lines = []
        for place in range(width):
            upper, side = divmod(place, 2)
            picks = (side * half + column + shift for column in range(half) for shift in (0, width))
            listed = ", ".join(f"i32 {pick}" for pick in picks)
            rows = f"{self._vector} {old}.{upper}, {self._vector} {old}.{upper + half}"
            lines.append(f"{new}.{place} = shufflevector {rows}, <{width} x i32> <{listed}>")
        return lines

    def _mask(self, start: str, end: str) -> str:
        function = f"@llvm.get.active.lane.mask.v{self._width}i1.i64"
        return f"%mask = call <{self._width} x i1> {function}(i64 {start}, i64 {end})"

    def _address(self, name: str, row: str, stride: str, column: str) -> list[str]:
        return [
            f"{name}.row = mul i64 {row}, {stride}",
            f"{name}.index = add i64 {name}.row, {column}",
            f"{name} = getelementptr {self._element}, ptr %array, i64 {name}.index",
        ]

    def _load(self, address: str, otherwise: str = "zeroinitializer") -> str:
        arguments = f"ptr {address}, {self._masked}, {self._vector} {otherwise}"
        return f"call {self._vector} @llvm.masked.load.{self._suffix}({arguments})"

    def _store(self, numbers: str, address: str) -> str:
        arguments = f"{self._vector} {numbers}, ptr {address}, {self._masked}"
        return f"call void @llvm.masked.store.{self._suffix}({arguments})"
