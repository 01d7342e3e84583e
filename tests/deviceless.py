"""Compile for an H100 on a machine without one, and read what the compiled program would launch.

It takes JAX's CUDA plugin, which complains at every start where there is no card. So the plugin
lies in a folder of its own, which `python tests/deviceless.py` fills, and only `in_subprocess` puts
that folder on the path.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from jax.experimental import topologies

PLUGIN = Path(sys.prefix) / f"cuda-plugin-{metadata.version('jaxlib')}"
#: Choosing among matrix products by timing them would need the card.
COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0}

needs_plugin = pytest.mark.skipif(
    not (PLUGIN / "jax_plugins").is_dir(), reason="run `python tests/deviceless.py` first"
)

_H100_SXM = {
    "cuda_compute_capability": "{ major: 9 minor: 0 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "block_dim_limit_x": (1 << 31) - 1,
    "block_dim_limit_y": (1 << 16) - 1,
    "block_dim_limit_z": (1 << 16) - 1,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 80 << 30,
    "memory_bandwidth": 3_350_000_000_000,
}
_COMPUTATION = re.compile(r"(?:ENTRY )?%?([\w.\-]+) \(.*\{$")
_OPERATION = re.compile(r"\s+(?:ROOT )?%?[\w.\-]+ = .*?[\]})] ([a-z][a-z\-]*)\(")
_CALLED = re.compile(r"(?:body|condition|calls|to_apply|(?:true|false)_computation)=%?([\w.\-]+)")
_BRANCHES = re.compile(r"branch_computations=\{(.*?)\}")
# Every other operation is a launch.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_FREE |= {"add-dependency", "opt-barrier"}


def install():
    """Fetch the plugin for the installed JAX, and NVIDIA's compilers."""
    version = metadata.version("jaxlib")
    packages = [f"jax-cuda13-plugin=={version}", f"jax-cuda13-pjrt=={version}"]
    packages += ["nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-runtime", "nvidia-nvjitlink"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
    subprocess.run([*pip, "--target", PLUGIN, *packages], check=True)


def in_subprocess(function, *arguments):
    """What a module's top-level function returns in a process that has the plugin, through JSON."""
    module = Path(inspect.getfile(function))
    script = (
        f"import json, sys; from {module.stem} import {function.__name__} as function; "
        "print(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    path = os.pathsep.join(map(str, [module.parent, *filter(None, sys.path), PLUGIN]))
    run = subprocess.run(
        [sys.executable, "-c", script, json.dumps(arguments)],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    return json.loads(run.stdout.splitlines()[-1])


def h100(count=1):
    """Devices that can be compiled for, and can run nothing."""
    card = " ".join(f"{key}: {value}" for key, value in _H100_SXM.items())
    config = (
        f'gpu_device_info {{ {card} }} platform_name: "CUDA" device_description_str: "NVIDIA H100" '
        "dnn_version_info { major: 9 minor: 20 } runtime_version { major: 13 }"
    )
    shape = f"1x1x{count}"
    return topologies.get_topology_desc("", "cuda", target_config=config, topology=shape).devices


def compile_for_h100(function, *arguments):
    """The compiled program's HLO text. The arguments may be arrays or shapes."""
    card = jax.sharding.make_single_device_sharding(h100()[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card), arguments
    )
    return jax.jit(function).lower(*shapes).compile(COMPILER_OPTIONS).as_text()


def ptxas(ptx):
    """Assemble PTX for an H100, which XLA leaves to the driver. Gives the report on registers."""
    (program,) = PLUGIN.glob("nvidia/*/bin/ptxas")
    command = [program, "--verbose", "--gpu-name=sm_90", "--output-file", os.devnull, "-"]
    run = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr


class Cost(NamedTuple):
    """Of one iteration of a loop, with all that lies within it."""

    launches: int
    #: How often the host waits for the card, to learn which way to go.
    round_trips: int
    #: How many of the launches are our kernels.
    kernels: int


def _sum(costs):
    return Cost(*map(sum, zip(Cost(0, 0, 0), *costs, strict=True)))


def loop_costs(text):
    """The `Cost` of each loop in compiled HLO text that launches one of our kernels, least first.

    So in a rollout, the first is a control step's. An inner loop of unknown length counts once, and
    a conditional as its costliest branch.
    """
    computations = defaultdict(list)
    for line in text.splitlines():
        if header := _COMPUTATION.match(line):
            operations = computations[header[1]]
        elif operation := _OPERATION.match(line):
            operations.append((operation[1], line))

    def called(line):
        branches = re.findall(r"[\w.\-]+", "".join(_BRANCHES.findall(line)))
        names = [*_CALLED.findall(line), *branches]
        return {name: _sum(cost(*each) for each in computations[name]) for name in names}

    def iteration(line):
        """The cost of one, and how many there are."""
        costs = called(line)
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            return costs[re.search(r"body=%?([\w.\-]+)", line)[1]], int(known[1])
        return _sum([*costs.values(), Cost(0, 1, 0)]), 1

    def cost(operation, line):
        if operation == "while":
            once, count = iteration(line)
            return Cost(*(count * number for number in once))
        if operation == "conditional":
            return _sum([max(called(line).values()), Cost(0, 1, 0)])
        if operation == "call":
            return _sum(called(line).values())
        is_launch = operation not in _FREE and not operation.endswith("-done")
        is_callback = bool(re.search(r'custom_call_target="[^"]*callback', line))
        return Cost(int(is_launch), int(is_callback), int("xla.gpu.ptx" in line))

    every = [each for operations in list(computations.values()) for each in operations]
    costs = [iteration(line)[0] for operation, line in every if operation == "while"]
    return sorted(each for each in costs if each.kernels)


if __name__ == "__main__":
    install()
