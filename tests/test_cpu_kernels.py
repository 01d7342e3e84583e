"""Machine code for CPUs: any width, any number of lanes, any thread, and other processors."""

import ctypes
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from symbolic_programs import interpret, random_kernel, random_rows

from rbench_jax.symbolic import Graph, Routine, cpu, cpu_module, llvm, vector, xla_ffi

ARM = llvm.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
APPLE = llvm.Target("arm64-apple-darwin", "apple-m1", "+neon")
AVX2 = llvm.Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2")
AVX512 = llvm.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f")


@pytest.mark.parametrize("lane_axis", [0, 1])
def test_a_lane_depends_on_neither_the_width_nor_its_neighbours(lane_axis, monkeypatch):
    rows = random_rows(0, 37, np.float32)
    (expected,) = random_kernel(1, np.float32)(rows)
    rows[5] = np.nan
    for width in (1, 2, 4, 8, 16):
        monkeypatch.setattr(cpu, "vector_width", lambda *_, width=width: width)
        run = cpu.CpuKernel(random_kernel(1, np.float32, lane_axis=lane_axis).routine).on_host
        for lanes in ([3], [36, 0, 7], range(37), range(36, 4, -1)):
            (found,) = run(np.moveaxis(rows[lanes], 0, lane_axis))
            is_sound = np.array(lanes) != 5
            found = np.moveaxis(found, lane_axis, 0)
            np.testing.assert_array_equal(found[is_sound], np.asarray(expected)[lanes][is_sound])


def test_there_may_be_no_lanes():
    kernel = random_kernel(0, np.float32, smooth=True)
    rows = random_rows(0, 0, np.float32)
    outputs = len(kernel.routine.outputs)
    assert kernel(rows)[0].shape == (0, outputs)
    assert jax.vmap(kernel)(np.stack([rows] * 2))[0].shape == (2, 0, outputs)
    assert jax.grad(lambda rows: kernel(rows)[0].sum())(rows).shape == rows.shape


def test_threads_compile_and_call_kernels_at_once():
    def results(seed):
        kernel = random_kernel(20 + seed % 2, np.float32)
        return [kernel(random_rows(0, 2000, np.float32))[0] for _ in range(5)]

    with ThreadPoolExecutor(6) as threads:
        found = np.array(list(threads.map(results, range(6))))
    np.testing.assert_array_equal(found, [results(0), results(1)] * 3)


def test_a_kernel_may_need_more_stack_than_its_thread_has():
    # The staged operand alone takes 0.3 MB at the narrowest width.
    operand = Graph(np.dtype(np.float32)).inputs("x", np.ones(20_000, bool))
    kernel = cpu.CpuKernel(Routine([operand], [vector([operand[0] + operand[-1]])]))
    before = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as thread:
            (total,) = thread.submit(kernel.on_host, np.ones((3, 20_000))).result()
    finally:
        threading.stack_size(before)
    np.testing.assert_array_equal(total, [[2]] * 3)


@pytest.mark.parametrize(
    ("target", "dtype", "width", "product"),
    [
        (ARM, "float32", 4, r"fmul\s+v\d+\.4s"),
        (ARM, "float64", 2, r"fmul\s+v\d+\.2d"),
        (APPLE, "float32", 4, r"fmul\.4s"),
        (AVX2, "float32", 8, r"vmulps.*ymm"),
        (AVX512, "float64", 8, r"vmulpd.*zmm"),
    ],
)
def test_other_processors_get_whole_vectors_and_fuse_nothing(target, dtype, width, product):
    routine = random_kernel(1, dtype).routine
    assert cpu.vector_width(target, routine.dtype) == width
    assembly = llvm.assembly(cpu_module.build(routine, width).text, target)
    assert re.search(product, assembly)
    assert not re.search(r"fml[as]|fn?m(add|sub)", assembly)


def test_an_xla_whose_calls_are_laid_out_otherwise_gets_plain_operations(monkeypatch):
    class Longer(xla_ffi._Buffer):
        _fields_ = (("added", ctypes.c_int64),)

    assert xla_ffi.is_as_expected()
    monkeypatch.setattr(xla_ffi, "_Buffer", Longer)
    monkeypatch.setattr(xla_ffi, "is_as_expected", xla_ffi.is_as_expected.__wrapped__)
    kernel = random_kernel(0, np.float32, smooth=True)
    rows = random_rows(0, 8, np.float32)
    with pytest.warns(UserWarning, match="cannot call native kernels on cpu"):
        (found,) = kernel(rows)
    np.testing.assert_allclose(found, interpret(kernel, rows), atol=1e-5)


SHARDED = """
import jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
from rbench_jax.symbolic import Graph, Kernel, Routine
from symbolic_programs import random_kernel, random_rows

mesh = jax.sharding.Mesh(jax.devices("cpu"), "lanes")
rows = random_rows(0, 40, np.float32)
looping = random_kernel(1, np.float32)
spread = jax.shard_map(looping, mesh=mesh, in_specs=P("lanes"), out_specs=P("lanes"))
np.testing.assert_allclose(jax.jit(spread)(rows), looping(rows), atol=1e-5)
placed = jax.device_put(rows, NamedSharding(mesh, P("lanes")))
np.testing.assert_allclose(jax.jit(looping)(placed), looping(rows), atol=1e-5)

graph = Graph(np.dtype(np.float32))
x, y = (graph.inputs(name, np.ones(5, bool)) for name in "xy")
product = Kernel(Routine([x, y], [x * y]))
spread = jax.shard_map(product, mesh=mesh, in_specs=(P(), P("lanes")), out_specs=P("lanes"))
by_shared, by_rows = jax.grad(lambda *both: spread(*both)[0].sum(), (0, 1))(rows[:10], rows)
np.testing.assert_allclose(by_shared, rows.reshape(4, 10, 5).sum(axis=0), atol=1e-5)
np.testing.assert_array_equal(by_rows, np.tile(rows[:10], (4, 1)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["native", "jax"])
def test_kernels_and_their_gradients_spread_over_devices(kernels):
    settings = {
        "JAX_NUM_CPU_DEVICES": "4",
        "JAX_PLATFORMS": "cpu",
        "RBENCH_JAX_KERNELS": kernels,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", SHARDED]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


FRAGMENTED = """
import ctypes, mmap
from rbench_jax.symbolic import llvm

constants = ", ".join(f"i32 {index}" for index in range(64))
text = f'''
@table = private constant [64 x i32] [{constants}]
define i32 @entry(i64 %index) {{
  %padding = alloca i32
  {'store volatile i32 1, ptr %padding ' * 5_000}
  %address = getelementptr i32, ptr @table, i64 %index
  %value = load i32, ptr %address
  ret i32 %value
}}'''
code = llvm.object_file(text, llvm.host())

def address(block):
    return ctypes.addressof(ctypes.c_char.from_buffer(block))

# Fill the address space, but for single pages that lie 3 GB from any room for the code.
holes = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(8)]
wall = mmap.mmap(-1, 3 << 30, flags=mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
filling = [mmap.mmap(-1, mmap.PAGESIZE)]
while address(filling[-1]) > address(wall):
    filling.append(mmap.mmap(-1, mmap.PAGESIZE))
del holes[::2]
library = llvm.Library(code)
assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64)(library.address("entry"))(42) == 42
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it lays out memory as Linux does")
def test_a_kernel_loads_where_free_memory_lies_far_apart():
    subprocess.run([sys.executable, "-c", FRAGMENTED], check=True, timeout=120)
