"""A small file cannot ask for much memory, however it declares its sizes."""

import io
import json
import pickle
import random
import struct
import tracemalloc
import zipfile
from collections import OrderedDict
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
import orbax.checkpoint as ocp
import pytest
import tensorstore
from checkpoint_files import write_npz, write_onnx, write_pickle
from helpers import FIXTURES

import rbench_jax
from rbench_jax import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import reading
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy

HINTS = Hints(activation="relu", squash="none")
FREE_BYTES = 4 << 20
HUGE = 20_000


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "FREE_BYTES", FREE_BYTES)


def assert_refused_cheaply(path, message="past the limit", hints=HINTS):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load_policy(path, hints)
        assert tracemalloc.get_traced_memory()[1] < 8 * FREE_BYTES
    finally:
        tracemalloc.stop()


def write_archive(name, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def doubled(leaf, join):
    for _ in range(60):
        leaf = join(leaf)
    return leaf


def torch_file(shape, strides):
    """One tensor, called 0.weight, over a storage of one number."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI1\ntQ"
    tuples = b"".join(
        b"(" + b"".join(b"I%d\n" % n for n in numbers) + b"t" for numbers in (shape, strides)
    )
    content = (
        b"}V0.weight\nctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"I0\n" + tuples + b"tRs."
    )
    return write_archive("a.pt", {"a/data.pkl": content, "a/data/0": bytes(4)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"}r\xff\xff\xff\x7f.", "no linear layers"),  # a memo index of two billion
        (b"\x8e" + struct.pack("<Q", 1 << 40) + b".", "truncated"),
        (b"\x95" + struct.pack("<Q", 1 << 40) + b"}.", "no linear layers"),
        (b"})" + b"2\x86" * 60 + b"Ns.", "no linear layers"),  # a key with 2**60 parts to hash
        (b")" + b"\x85" * 20_000 + b".", "damaged"),
    ],
)
def test_pickle_opcodes(content, message):
    Path("a.pt").write_bytes(b"\x80\x04" + content)
    assert_refused_cheaply("a.pt", message)


@pytest.mark.parametrize(
    "content",
    [
        doubled({}, lambda inner: {"a": inner, "b": inner}),
        {"mean": doubled(0.0, lambda inner: [inner, inner]), "var": 1.0},
        dict.fromkeys((f"{number}.weight" for number in range(1000)), np.ones((100, 100), "f")),
    ],
    ids=["dicts", "lists", "arrays"],
)
def test_shared_parts_count_each_time(content):
    write_pickle("a.pt", content)
    assert_refused_cheaply("a.pt")
    assert_refused_cheaply(write_npz("b.npz"), hints=Hints(normalizer="a.pt"))


def test_a_config_that_repeats_a_long_text():
    Path("config.yml").write_text(f"env_wrapper: [{{a.B: [&text {'x' * HUGE}{', *text' * HUGE}]}}]")
    assert_refused_cheaply(write_npz("a.npz"))


def test_a_hostile_neighbour_does_no_harm():
    write_pickle("stats.pkl", doubled({}, lambda inner: {"mean": inner, "var": inner}))
    assert load_policy(write_npz("a.npz")).normalizer is None


@pytest.mark.parametrize(
    ("shape", "strides", "message"),
    [
        ((HUGE, HUGE), (0, 0), "past the limit"),
        ((5, 1), (1 << 60, 1), "outside its storage"),
        ((1 << 40, 0), (0, 0), "another kind of layer"),
    ],
)
def test_tensors_larger_than_their_storage(shape, strides, message):
    assert_refused_cheaply(torch_file(shape, strides), message)


def test_zips():
    zeros = bytes(16 * FREE_BYTES)
    assert_refused_cheaply(write_archive("a.npz", {"w0.npy": zeros}))
    assert_refused_cheaply(write_archive("b.npz", {"w0.npy": b"0"}, zipfile.ZIP_BZIP2), "bzip2")
    assert_refused_cheaply(
        write_archive("c.zip", {"data": b"[" + b"[]," * 10**6, "policy.pth": b""})
    )
    assert_refused_cheaply(write_archive("d.pt", {"a/data.pkl": b"]" * 10**6 + b"."}))
    understated = bytearray(Path("a.npz").read_bytes())
    struct.pack_into("<I", understated, understated.index(b"PK\x01\x02") + 24, 100)
    Path("e.npz").write_bytes(understated)
    assert_refused_cheaply("e.npz", "damaged")


@pytest.mark.parametrize("dtype", ["<f4", "<U0"])
def test_an_npy_header_without_its_data(dtype):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype, "fortran_order": False, "shape": (HUGE, HUGE)}
    )
    assert_refused_cheaply(write_archive("a.npz", {"w0.npy": header.getvalue()}), "damaged")


def test_a_network_too_deep_to_compile():
    layers = {
        f"{number}.weight": np.ones((1, 1), "f") for number in range(budget.MAX_OPERATIONS + 1)
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "FREE_BYTES", 4 * FREE_BYTES)
        assert_refused_cheaply(write_pickle("a.pt", layers), "2,000 layers")


@pytest.mark.parametrize(
    "nodes",
    [
        [("Expand", "y cube", "z")],
        [("Expand", "one square", "z")],
        [("ConstantOfShape", "square", "z")],
        [("ConstantOfShape", "hollow", "empty"), ("ReduceMean", "empty", "z", {"axes": [0]})],
        [("Add", "row column", "z")],
        [("Gemm", "column row", "z")],
        [("Gather", "row zeros", "z")],
        [("Tile", "y square", "z")],
        [("Equal", "row column", "z")],
        [("Reshape", "row deep", "image"), ("Conv", "image image", "z", {"pads": [HUGE**2] * 2})],
        [("Reshape", "row long", "steps"), ("RNN", "steps steps steps", "z")],
        [
            (
                "Concat",
                f"y{'_' * n} y{'_' * n}",
                f"y{'_' * (n + 1)}" if n < 40 else "z",
                {"axis": 1},
            )
            for n in range(41)
        ],
    ],
    ids=lambda nodes: nodes[0][0],
)
def test_onnx_operators_that_grow(nodes):
    vectors = {
        "row": np.zeros((1, HUGE), "i1"),
        "column": np.zeros((HUGE, 1), "i1"),
        "zeros": np.zeros(HUGE, "i4"),
    }
    shapes = {"square": [HUGE, HUGE], "cube": [HUGE, HUGE, 3], "hollow": [0, HUGE, HUGE]}
    shapes |= {"deep": [1, 1, HUGE], "long": [HUGE, 1, 1]}
    write_onnx("a.onnx", nodes, ["z"], one=np.float32(1), **shapes, **vectors)
    assert_refused_cheaply("a.onnx")


def test_onnx_inputs_and_external_data():
    model = onnx.load(write_onnx("a.onnx", padding=np.zeros(100_000, "f")))
    onnx.save(
        model, "outside.onnx", save_as_external_data=True, location="weights.data", size_threshold=0
    )
    assert load_policy("outside.onnx").digest == load_policy("a.onnx").digest
    model.graph.initializer.extend([model.graph.initializer[-1]] * 1000)
    Path("repeated.onnx").write_bytes(model.SerializeToString())
    assert_refused_cheaply("repeated.onnx")

    model = onnx.load("a.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1 << 30
    onnx.save(model, "wide.onnx")
    assert_refused_cheaply("wide.onnx")


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [HUGE, HUGE], "chunks": [1000, 1000]},
        {"chunks": [HUGE, HUGE]},
        {"shape": [900, 900], "chunks": [1, 1]},
    ],
)
@pytest.mark.parametrize("listed_as", ["np.ndarray", "scalar"])
def test_an_orbax_array_larger_than_its_files(change, listed_as):
    layers = {"Dense_0": {"kernel": np.ones((11, 3)), "bias": np.zeros(3)}}
    rbench_jax.save_checkpoint("step_1", layers, activation="relu", squash="none")
    store = tensorstore.KvStore.open(
        {"driver": "ocdbt", "base": Path("step_1").resolve().as_uri()}
    ).result()
    key = "params.Dense_0.kernel/.zarray"
    store[key] = json.dumps(json.loads(store[key]) | change)
    listing = Path("step_1/_METADATA")
    listing.write_text(listing.read_text().replace("np.ndarray", listed_as))
    assert_refused_cheaply("step_1")


def test_an_orbax_folder_of_jax_arrays_and_scalars_is_still_read():
    layers = {"Dense_0": {"kernel": jnp.ones((11, 3)), "bias": jnp.zeros(3)}}
    ocp.PyTreeCheckpointer().save(
        Path("step_1").resolve(), {"params": layers, "obs_clip": 5.0, "act_scale": 2}
    )
    policy = load_policy("step_1", HINTS)
    assert (policy.normalizer.clip, policy.scale) == (5, 2)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol_is_read_as_python_reads_it(protocol):
    plain = {"text": "é\n", 3: [None, True, -(2**70), 1.5, b"\xff"], "empty": {}}
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    saved = OrderedDict(plain=plain, again=plain, array=array, scalar=np.int16(4), pair=(1, 2))
    path = Path("a.pkl")
    path.write_bytes(pickle.dumps(saved, protocol))
    with reading(path):
        np.testing.assert_equal(read_pickle(path.read_bytes()), dict(saved) | {"pair": [1, 2]})


def test_a_mutated_pickle_loads_or_is_refused():
    original = (FIXTURES / "td3_legacy_actor").read_bytes()
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        content = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(1, 900)] = rng.randrange(256)
        Path("a.pt").write_bytes(content)
        try:
            load_policy("a.pt")
        except InputError:
            refused += 1
    assert 0 < refused < 500
