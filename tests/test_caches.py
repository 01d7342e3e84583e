"""No policy runs another's program, and the cache on disk runs only what this user compiled."""

import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium_loop import Loop
from helpers import grid_of, shift
from jax.experimental.compilation_cache import compilation_cache

import rbench_jax
from rbench_jax.policies.function import function_policy
from rbench_jax.rollout import compile_cache
from rbench_jax.rollout.executables import Unit, load_or_compile
from rbench_jax.symbolic import store


def through_callback(function):
    shape = jax.ShapeDtypeStruct((3,), jnp.float32)
    return lambda seen: jax.pure_callback(function, shape, seen, vmap_method="sequential")


def constant(value):
    return through_callback(lambda _: np.full(3, value, np.float32))


def with_jvp(slope):
    function = jax.custom_jvp(lambda seen: seen[:3])
    function.defjvp(lambda primals, tangents: (primals[0][:3], slope * tangents[0][:3]))
    return function


def with_vjp(slope):
    function = jax.custom_vjp(lambda seen: seen[:3])
    function.defvjp(lambda seen: (seen[:3], None), lambda _, back: (jnp.pad(slope * back, (0, 8)),))
    return function


def with_vmap(factor):
    function = jax.custom_batching.custom_vmap(lambda seen: seen[:3])
    function.def_vmap(lambda _size, _batched, seen: (factor * seen[:, :3], True))
    return function


def with_table(middle):
    table = np.zeros((11, 5000), np.float32)
    table[5, 2500] = middle
    return lambda seen: (seen @ table)[2499:2502]


@pytest.mark.parametrize("make", [constant, with_jvp, with_vjp, with_vmap, with_table])
def test_functions_that_differ_anywhere_are_told_apart(make):
    one, other = (function_policy(make(value), None, 11) for value in (1.0, 2.0))
    assert one.architecture != other.architecture
    assert one.digest != other.digest


def test_a_function_that_closes_over_a_large_array_is_known_again():
    one, same = (function_policy(with_table(1.0), None, 11) for _ in range(2))
    assert one.architecture == same.architecture
    assert one.digest == same.digest


def test_functions_that_differ_in_the_weights_or_gradients_that_they_use_are_told_apart():
    weights = {"a": np.ones(3, np.float32), "b": np.zeros(3, np.float32)}
    functions = [
        lambda params, seen: params["a"] * seen[:3],
        lambda params, seen: params["b"] * seen[:3],
        lambda params, seen: params["a"] * jax.lax.stop_gradient(seen[:3]),
    ]
    assert len({function_policy(function, weights, 11).architecture for function in functions}) == 3


def test_a_mutable_array_is_refused():
    reference = jax.new_ref(jnp.ones(3))
    with pytest.raises(rbench_jax.InputError, match="mutable array"):
        function_policy(lambda _: reference[...], None, 11)


def test_equal_functions_share_a_program():
    params = nn.Sequential([nn.Dense(3), nn.relu]).init(jax.random.key(0), jnp.zeros(11))
    one, other = (
        function_policy(nn.Sequential([nn.Dense(3), nn.relu]), params, 11) for _ in range(2)
    )
    assert one.architecture == other.architecture


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Turns the cache on for one test, as the user of that name."""
    settings = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: getattr(jax.config, name) for name in settings}
    monkeypatch.setattr(compile_cache, "_programs", None)
    monkeypatch.setattr(store, "_store", None)

    def enable(user="me"):
        monkeypatch.setattr("platformdirs.user_state_path", lambda _: tmp_path / user / "state")
        monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / user / "cache")
        rbench_jax.enable_compile_cache("cache")
        return compile_cache.program_cache().folder

    yield enable
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.slow
def test_each_callback_gets_its_own_score_with_the_cache_on(cache):
    folder = cache()
    for value in (0.0, 0.5):
        result = rbench_jax.evaluate(
            constant(value), task="hopper", grid="nominal", episodes=1, horizon=10
        )
        expected = Loop("Hopper-v5", lambda _, value=value: np.full(3, value)).rewards(
            [], 10000, 10
        )
        assert result["nominal"]["returns"][0] == pytest.approx(sum(expected), abs=1e-3)
    assert not list(folder.glob("*.program"))


def test_a_callback_cannot_be_attacked():
    policy = through_callback(lambda seen: np.asarray(seen)[:3])
    with pytest.raises(rbench_jax.InputError, match="has no gradient"):
        rbench_jax.evaluate(
            policy, task="hopper", grid=grid_of({"c": [shift("observation/adversarial")]})
        )


def run_cached(factor, argument=np.float32(1)):  # noqa: B008
    """The output of a small program, and whether it had to be compiled."""
    built = []

    def scaled(tree):
        built.append(True)
        return factor * jax.tree.leaves(tree)[0]

    (program,) = load_or_compile(str(factor), jax.devices("cpu")[:1], [Unit(scaled, (argument,))])
    return float(program(argument)), bool(built)


def test_weights_in_a_class_that_does_not_pickle_are_cached(cache):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Local:
        weight: float

    cache()
    assert [run_cached(2, Local(np.float32(3))) for _ in range(2)] == [(6, True), (6, False)]


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_an_altered_entry_is_replaced_without_being_read(cache):
    folder = cache()
    run_cached(2)
    (entry,) = folder.glob("*.program")
    signature, payload = entry.read_bytes()[:32], zlib.compress(pickle.dumps(Touch()))
    run_cached(3)
    (another,) = set(folder.glob("*.program")) - {entry}
    for content in (payload, signature + payload, another.read_bytes(), b""):
        entry.write_bytes(content)
        assert [run_cached(2), run_cached(2)] == [(2, True), (2, False)]
    assert not Path("unpickled").exists()


WITH_KERNELS = """
import sys, jax, numpy as np, rbench_jax
from rbench_jax.rollout.executables import Unit, load_or_compile
from rbench_jax.symbolic import llvm
from symbolic_programs import random_kernel, random_rows

def refuse(*_):
    raise AssertionError("compiled or traced again")

def total(rows):
    return random_kernel(0, np.float32, smooth=True)(rows)[0].sum()

def stored(rows):
    return refuse() if is_warm else random_kernel(1, np.float32)(rows)[0].sum()

rbench_jax.enable_compile_cache("cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
if is_warm := sys.argv[1] == "warm":
    llvm.object_file = refuse
rows = random_rows(0, 20, np.float32)
(program,) = load_or_compile("sum", jax.devices("cpu")[:1], [Unit(stored, (rows,))])
print(program(rows), jax.jit(jax.grad(total))(rows).sum())
"""


@pytest.mark.slow
def test_a_later_process_runs_programs_and_gradients_without_compiling_a_kernel():
    def output(state):
        command = [sys.executable, "-c", WITH_KERNELS, state]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (0, "")
        return run.stdout

    first = output("cold")
    assert output("warm") == first
    for entry in Path("cache").rglob("*.kernel"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert output("cold") == first


def test_another_users_entries_are_not_loaded(cache):
    theirs = cache("them")
    run_cached(2)
    shutil.copytree(theirs, cache("me"), dirs_exist_ok=True)
    assert run_cached(2) == (2, True)


def test_jaxs_unsigned_entries_stay_out_of_a_folder_that_others_can_write(cache, tmp_path):
    folder = cache()
    assert jax.config.jax_compilation_cache_dir == str(folder)
    for opened in (folder, folder.parent):
        opened.chmod(0o777)
        assert cache() == folder
        assert Path(jax.config.jax_compilation_cache_dir).parent == tmp_path / "me" / "cache"
        opened.chmod(0o700)


def test_the_folder_follows_the_processors_model_and_features_but_not_its_clock(cache, monkeypatch):
    monkeypatch.setattr(compile_cache, "_CPUINFO", Path("cpuinfo"))

    def folder(model=85, flags="avx2", clock=2000):
        Path("cpuinfo").write_text(
            f"processor\t: 0\nmodel\t: {model}\ncpu MHz\t: {clock}\nflags\t: {flags}\n\n"
        )
        return cache()

    assert folder() == folder(clock=3000)
    assert len({folder(), folder(model=143), folder(flags="avx2 amx_bf16")}) == 3
