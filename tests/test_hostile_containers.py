"""The limits of test_hostile_checkpoints, for the other containers, and seeded fuzzing."""

import functools
import json
import random
import re
import zipfile
from pathlib import Path

import h5py
import msgpack
import numpy as np
import pytest
from checkpoint_files import LAYOUTS, on_hopper, write_pickle
from test_hostile_checkpoints import (  # noqa: F401
    HUGE,
    assert_refused_cheaply,
    doubled,
    small_budget,
    write_archive,
)

from rbench_jax import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats import keras
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy


def members(name):
    with zipfile.ZipFile(LAYOUTS / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def written(content):
    Path("a.bin").write_bytes(content)
    return "a.bin"


def safetensors(header, data):
    text = json.dumps(header).encode()
    return written(len(text).to_bytes(8, "little") + text + data)


def script(body, more=""):
    code = f"class M(Module):\n  def forward(self, x):\n    {body}\n{more}"
    parts = {
        "data.pkl": b"c__torch__\nM\n)\x81}b.",
        "constants.pkl": b").",
        "code/__torch__.py": code,
    }
    return write_archive("a.pt", {f"a/{name}": content for name, content in parts.items()})


def test_safetensors():
    entry = {"dtype": "F32", "shape": [100, 100], "data_offsets": [0, 40_000]}
    shared = {f"{number}.weight": entry for number in range(500)}
    assert_refused_cheaply(safetensors(shared, bytes(40_000)))
    assert_refused_cheaply(safetensors({"w": entry}, bytes(100)), "truncated")
    assert_refused_cheaply(
        safetensors({"w": entry | {"shape": [HUGE] * 2}}, bytes(40_000)), "damaged"
    )


def test_msgpack():
    array = msgpack.ExtType(1, msgpack.packb([[HUGE, HUGE], "float32", b"1234"]))
    assert_refused_cheaply(written(msgpack.packb({"kernel": array})), "damaged")
    assert_refused_cheaply(written(b"\x81\xa1a" + b"\xdd\x00\x0f\x00\x00" * 300_000), "damaged")
    assert_refused_cheaply(written(b"\x91" * 5000), "damaged")
    assert_refused_cheaply(written(msgpack.packb([[[{}] * 1000] * 100])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (HUGE, HUGE)}, "past the limit"),
        ({"shape": (1, 1), "maxshape": (None, None), "chunks": (HUGE, HUGE)}, "chunked"),
        ({"shape": (1, 1), "external": [("other.bin", 0, 4)]}, "another file"),
    ],
)
def test_hdf5_arrays(options, message):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("dense/kernel", dtype="f4", **options)
    assert_refused_cheaply("a.h5", message)


@pytest.mark.slow
def test_an_hdf5_file_that_its_library_hangs_on(monkeypatch):
    monkeypatch.setattr(keras, "HDF5_SECONDS", 1)
    content = bytearray((LAYOUTS / "sequential.h5").read_bytes())
    rng = random.Random(1030)
    for _ in range(8):
        content[rng.randrange(8, len(content))] = rng.randrange(256)
    assert_refused_cheaply(written(content), "damaged")


@pytest.mark.slow
def test_hdf5_links_are_not_followed():
    with h5py.File("other.h5", "w") as file:
        file["kernel"] = np.ones((11, 3))
    with h5py.File("a.h5", "w") as file:
        file["dense"] = h5py.ExternalLink("other.h5", "/")
        file["loop"] = file["/"]
    assert_refused_cheaply("a.h5", "no linear layers")


def test_nested_files():
    bomb = Path(write_archive("inner", {"a/data.pkl": bytes(20 << 20)})).read_bytes()
    assert_refused_cheaply(write_pickle("a.d3", {"torch": bomb, "config": "{}"}))
    parts = members("functional.keras") | {"model.weights.h5": bytes(20 << 20)}
    assert_refused_cheaply(write_archive("a.keras", parts))
    objects = np.empty(1, object)
    objects[0] = doubled(0.0, lambda inner: [inner, inner])
    np.savez("a.npz", objects)
    assert_refused_cheaply("a.npz")


def test_long_names():
    tree = {"weight": np.ones((3, 11))}
    for _ in range(10):
        tree = {"a." * 200: tree}
    assert_refused_cheaply(write_pickle("a.pt", tree))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return self.forward(x)", "damaged"),
        ("return " + "(" * 1000 + "x" + ")" * 1000, "damaged"),
        ("x," * 100_000, "past the limit"),
        ("while True:\n      pass\n    return x", "`while` statement"),
        ("self.last = x\n    return x", "a state"),
        ("return __import__('os').system('touch ran')", "does not define"),
        ("return open('ran', 'w')", "needs open"),
        ("if bool(torch.sum(x)):\n      x = torch.relu(x)\n    return x", "a branch"),
        ("_0 = torch.zero_(torch.select(x, 1, 0))\n    return x", "torch.zero_"),
    ],
    ids=lambda text: text[:20],
)
def test_torchscript_code(body, message):
    assert_refused_cheaply(script(body), message, Hints())
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("last", ["x", "torch.relu(x)"])
def test_torchscript_that_doubles_its_work(last):
    calls = (
        f"def f{n}(x):\n  return __torch__.f{n + 1}(__torch__.f{n + 1}(x))\n" for n in range(40)
    )
    more = "".join(calls) + f"def f40(x):\n  return {last}\n"
    with pytest.raises(InputError, match="past the limit"):
        load_policy(script("return __torch__.f0(x)", more))


def mutated(content, rng):
    """A few bytes changed, or in a text, one word replaced with another of its words."""
    words = list(re.finditer(rb"[\w.]+", content))
    if content.isascii() and len(words) > 1:
        target, source = rng.sample(words, 2)
        return content[: target.start()] + source[0] + content[target.end() :]
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(len(changed))] = rng.randrange(256)
    return bytes(changed)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "part", "flags"),
    [
        ("model.safetensors", None, {"activation": "relu", "squash": "none"}),
        ("train_state.msgpack", None, {"activation": "relu", "squash": "none"}),
        ("brax_params", None, {"activation": "silu"}),
        ("bc.d3", None, {}),
        ("scripted.pt", ".py", {}),
        ("frozen.pt", ".py", {}),
        ("traced.pt", ".pkl", {}),
        ("sequential.pt", ".pkl", {}),
        ("acktr.pt", ".pkl", {}),
        ("sb3_policy.pt", ".pkl", {}),
        ("functional.keras", "config.json", {}),
    ],
)
def test_a_mutated_file_loads_or_is_refused(name, part, flags, monkeypatch, rounds=60):
    monkeypatch.setattr(budget, "FREE_BYTES", 16 << 20)
    monkeypatch.setattr(keras, "read_hdf5", functools.cache(keras.read_hdf5))
    rng = random.Random(0)
    parts = members(name) if part else {}
    refused = 0
    for _ in range(rounds):
        if part:
            chosen = rng.choice([member for member in parts if member.endswith(part)])
            changed = parts | {chosen: mutated(parts[chosen], rng)}
            write_archive("a.bin", changed, zipfile.ZIP_STORED)
        else:
            written(mutated((LAYOUTS / name).read_bytes(), rng))
        try:
            load_policy("a.bin", on_hopper(**flags))
        except InputError:
            refused += 1
    assert 0 < refused < rounds
