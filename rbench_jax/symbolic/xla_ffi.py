"""XLA's side of a call into machine code on a CPU, as `xla/ffi/api/c_api.h` lays it out."""

import contextlib
import ctypes
import functools
from ctypes import POINTER, Structure, c_int, c_int64, c_size_t, c_void_p

import jax
import numpy as np

from rbench_jax.symbolic.apart import run_apart

#: The version of the interface that the structures below follow.
_MAJOR = 0
_MINOR = 3
_HEADER = (("struct_size", c_size_t), ("extension", c_void_p))
_Handler = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class _Buffer(Structure):
    _fields_ = (
        *_HEADER,
        ("dtype", c_int),
        ("data", c_void_p),
        ("rank", c_int64),
        ("dims", POINTER(c_int64)),
    )


class _Buffers(Structure):
    _fields_ = (
        *_HEADER,
        ("size", c_int64),
        ("types", c_void_p),
        ("buffers", POINTER(POINTER(_Buffer))),
    )


class _CallFrame(Structure):
    _fields_ = (
        *_HEADER,
        ("api", c_void_p),
        ("context", c_void_p),
        ("stage", c_int),
        ("operands", _Buffers),
        ("results", _Buffers),
    )


class _Metadata(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("version_struct_size", c_size_t),
        ("version_extension", c_void_p),
        ("major", c_int),
        ("minor", c_int),
    )


class _MetadataExtension(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


def _field(name: str, owner: str, offset: int, kind: str = "ptr") -> str:
    """Instructions that load a field into `%name`."""
    return f"""
  %{name}.at = getelementptr i8, ptr %{owner}, i64 {offset}
  %{name} = load {kind}, ptr %{name}.at"""


def handler(operands: int, results: int, lane_axis: int) -> str:
    """The LLVM function `@handler`, which calls `@run` with the buffers' addresses and the lanes.

    XLA first calls it with an extension, to ask which version it follows.
    """
    pointer_size = ctypes.sizeof(c_void_p)
    places = [("operands", place) for place in range(operands)]
    places += [("results", place) for place in range(results)]
    collected = "".join(
        _field(f"buffer{number}", side, place * pointer_size)
        + _field(f"data{number}", f"buffer{number}", _Buffer.data.offset)
        + f"\n  %slot{number} = getelementptr ptr, ptr %arrays, i64 {number}"
        + f"\n  store ptr %data{number}, ptr %slot{number}"
        for number, (side, place) in enumerate(places)
    )
    return f"""
define ptr @handler(ptr %frame) nounwind {{
  %arrays = alloca ptr, i64 {len(places)}
  {_field("extension", "frame", _CallFrame.extension.offset)}
  %is_question = icmp ne ptr %extension, null
  br i1 %is_question, label %answer, label %execute
answer:
  {_field("metadata", "extension", _MetadataExtension.metadata.offset)}
  %version = getelementptr i8, ptr %metadata, i64 {_Metadata.major.offset}
  store [2 x i32] [i32 {_MAJOR}, i32 {_MINOR}], ptr %version
  ret ptr null
execute:
  {_field("operands", "frame", _CallFrame.operands.offset + _Buffers.buffers.offset)}
  {_field("results", "frame", _CallFrame.results.offset + _Buffers.buffers.offset)}
  {collected}
  {_field("dims", "buffer0", _Buffer.dims.offset)}
  {_field("lanes", "dims", lane_axis * ctypes.sizeof(c_int64), "i64")}
  call void @run(ptr %arrays, i64 %lanes)
  ret ptr null
}}"""


def register(name: str, address: int) -> None:
    """Make the handler at `address` the target of calls by that name."""
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_Handler(address)), platform="cpu")


def _only_buffer(buffers: _Buffers) -> _Buffer | None:
    """Each structure gives its own size first, so no pointer is followed before that matches."""
    if buffers.struct_size != ctypes.sizeof(_Buffers) or buffers.size != 1:
        return None
    buffer = buffers.buffers[0].contents
    return buffer if buffer.struct_size == ctypes.sizeof(_Buffer) and buffer.rank == 1 else None


@_Handler
def _echo(address: int) -> None:
    """A handler that copies bytes, if the frame looks as it should."""
    frame = _CallFrame.from_address(address)
    if frame.extension:
        question = _MetadataExtension.from_address(frame.extension)
        if question.struct_size == ctypes.sizeof(_MetadataExtension):
            question.metadata.contents.major = _MAJOR
            question.metadata.contents.minor = _MINOR
        return
    operand = _only_buffer(frame.operands)
    result = _only_buffer(frame.results)
    if operand and result:
        ctypes.memmove(result.data, operand.data, operand.dims[0])


def _echoes() -> bool:
    message = np.frombuffer(b"the frame is as expected", np.uint8)
    with contextlib.suppress(RuntimeError):
        jax.ffi.register_ffi_target("rbench_echo", jax.ffi.pycapsule(_echo), platform="cpu")
        call = jax.ffi.ffi_call("rbench_echo", jax.ShapeDtypeStruct(message.shape, message.dtype))
        on_cpu = jax.device_put(message, jax.local_devices(backend="cpu")[0])
        return np.array_equal(call(on_cpu), message)
    return False


@functools.cache
def is_as_expected() -> bool:
    """Whether this release of XLA lays out its calls as `handler` reads them."""
    return run_apart(_echoes)
