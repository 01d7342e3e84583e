"""The compiler by itself, against a NumPy interpreter."""

import jax
import numpy as np
import pytest
from symbolic_programs import INPUTS, interpret, random_kernel, random_rows

from rbench_jax import symbolic
from rbench_jax.symbolic import Graph, Kernel, less, vector, where
from rbench_jax.symbolic.ir import Loop


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


def variables(count):
    return Graph(np.dtype(float)).inputs("x", np.ones(count, bool))


def test_zeros_ones_and_signs_fold():
    x, y = variables(2)
    minus_x = -x
    assert [x * 0.0, 0.0 / x, x - x] == [0, 0, 0]
    assert [x * 1.0, x + 0.0, x / 1.0, -minus_x, minus_x * -1.0] == [x] * 5
    assert minus_x * -y is x * y
    assert y - x is -(x - y)
    assert where(less(x, y), y, y) is y
    assert where(less(1.0, 2.0), x, y) is x


def test_equal_terms_are_one_and_constants_stay_out_of_the_graph():
    x, y = variables(2)
    assert symbolic.sqrt(x * y + 2) is symbolic.sqrt(2 + y * x)
    size = x.graph.size
    assert symbolic.clip(symbolic.sqrt(symbolic.absolute(-9.0)), 0.0, symbolic.floor(2.5)) == 2
    assert x.graph.size == size


def test_what_a_loop_does_not_change_is_computed_before_it():
    x, y = variables(2)
    ((power,),) = symbolic.loop(
        x.graph,
        lambda count, _: less(count, 3.0),
        lambda _, value: [value * symbolic.sqrt(y)],
        vector([x]),
    )
    assert isinstance(power.whole, Loop)
    assert symbolic.sqrt(y) in power.whole.args
    assert Kernel([x, y], [power])(np.array([[5.0], [4.0]])).item() == 40


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_the_interpreter(seed):
    kernel = random_kernel(seed, float)
    rows = random_rows(seed, 40, float)
    np.testing.assert_allclose(kernel(rows), interpret(kernel, rows), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_both_derivatives_match_the_interpreters_differences(seed):
    kernel = random_kernel(seed, float, smooth=True)
    rows = random_rows(seed, 20, float)
    changes = random_rows(seed + 100, 20, float)
    step = 1e-6 * changes
    expected = (interpret(kernel, rows + step) - interpret(kernel, rows - step)) / 2e-6
    _, forward = jax.jit(lambda: jax.jvp(kernel, (rows,), (changes,)))()
    np.testing.assert_allclose(forward, expected, atol=1e-7)
    weights = np.random.default_rng(seed).normal(size=expected.shape)
    reverse = jax.jit(jax.grad(lambda rows: (kernel(rows) * weights).sum()))(rows)
    np.testing.assert_allclose((reverse * changes).sum(0), (weights * expected).sum(0), atol=1e-6)


def test_the_side_not_taken_leaks_no_nan_into_a_forward_derivative():
    (x,) = variables(1)
    kernel = Kernel([x], [where(less(0.0, x), symbolic.sqrt(x), x)])
    _, slopes = jax.jvp(kernel, (np.array([[4.0, -1.0]]),), (np.ones((1, 2)),))
    np.testing.assert_array_equal(slopes, [[0.25, 1]])


def test_vmap_over_any_axis_adds_lanes():
    kernel = random_kernel(0, float, smooth=True)
    rows = random_rows(0, 12, float)
    mapped = jax.jit(jax.vmap(kernel, in_axes=2, out_axes=2))(rows.reshape(INPUTS, 4, 3))
    np.testing.assert_allclose(mapped.reshape(-1, 12), interpret(kernel, rows), atol=1e-12)


def test_a_function_reads_named_arrays_and_may_fold_to_constants():
    graph = Graph(np.dtype(float))
    sparse = graph.inputs("sparse", np.array([[True, False], [False, True]]))
    (scale,) = graph.inputs("scale", np.ones(1, bool))
    arrays = {"sparse": np.arange(8.0).reshape(2, 2, 2), "scale": np.array([[10.0], [100.0]])}
    function = symbolic.as_function([sparse.sum() * scale, sparse[1, 1]])
    np.testing.assert_array_equal(function(arrays), [[30, 3], [1100, 7]])
    constant = symbolic.as_function([sparse[0, 1] * scale + 2])
    np.testing.assert_array_equal(constant(arrays), [[2], [2]])
