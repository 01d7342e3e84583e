"""The compiler by itself, against a NumPy interpreter."""

import jax
import numpy as np
import pytest
from symbolic_programs import INPUTS, interpret, random_kernel, random_rows

from rbench_jax import symbolic
from rbench_jax.symbolic import Graph, Kernel, Routine, less, vector, where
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
    assert Kernel(Routine([vector([x, y])], [vector([power])]))(np.array([[5.0, 4.0]])) == [40]


def test_constants_fold_to_the_bits_that_variables_give():
    values = np.random.default_rng(0).uniform(-2, 2, (20, 3)).astype(np.float32)
    graph = Graph(np.dtype(np.float32))

    def formula(a, b, c):
        return symbolic.sqrt(symbolic.absolute(a * b - c / a)) * 0.1 + symbolic.maximum(b, c) / 3

    operand = graph.inputs("x", np.ones(3, bool))
    (computed,) = Kernel(Routine([operand], [vector([formula(*operand)])]))(values)
    folded = [formula(*map(graph.constant, row)).value for row in values]
    np.testing.assert_array_equal(computed[:, 0], folded)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_match_the_interpreter_to_the_bit(seed):
    kernel = random_kernel(seed, float)
    rows = random_rows(seed, 43, float)
    np.testing.assert_array_equal(kernel(rows)[0], interpret(kernel, rows))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_so_does_plain_jax_but_for_rounding(seed, monkeypatch):
    monkeypatch.setenv("RBENCH_JAX_KERNELS", "jax")
    kernel = random_kernel(seed, float)
    rows = random_rows(seed, 43, float)
    np.testing.assert_allclose(kernel(rows)[0], interpret(kernel, rows), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_both_derivatives_match_the_interpreters_differences(seed):
    kernel = random_kernel(seed, float, smooth=True)
    rows = random_rows(seed, 20, float)
    changes = random_rows(seed + 100, 20, float)
    step = 1e-6 * changes
    expected = (interpret(kernel, rows + step) - interpret(kernel, rows - step)) / 2e-6
    _, (forward,) = jax.jit(lambda: jax.jvp(kernel, (rows,), (changes,)))()
    np.testing.assert_allclose(forward, expected, atol=1e-7)
    weights = np.random.default_rng(seed).normal(size=expected.shape)
    reverse = jax.jit(jax.grad(lambda rows: (kernel(rows)[0] * weights).sum()))(rows)
    np.testing.assert_allclose((reverse * changes).sum(1), (weights * expected).sum(1), atol=1e-6)


def test_derivatives_go_by_any_operand_and_can_be_mapped_and_repeated():
    x, y = variables(2)
    kernel = Kernel(Routine([vector([x]), vector([y])], [vector([x * x * y]), vector([y])]))

    def product(x, y):
        return kernel(x.reshape(1, 1), y.reshape(1, 1))[0].sum()

    xs = np.array([2.0, 3.0])
    five = np.array(5.0)
    np.testing.assert_array_equal(jax.vmap(jax.grad(product, 1), (0, None))(xs, five), [4, 9])
    assert jax.jacfwd(product)(xs[1], five) == 30
    assert jax.hessian(product)(xs[1], five) == 10


def test_the_side_not_taken_leaks_no_nan_into_a_forward_derivative():
    (x,) = operand = variables(1)
    kernel = Kernel(Routine([operand], [vector([where(less(0.0, x), symbolic.sqrt(x), x)])]))
    _, (slopes,) = jax.jvp(kernel, (np.array([[4.0], [-1.0]]),), (np.ones((2, 1)),))
    np.testing.assert_array_equal(slopes, [[0.25], [1]])


@pytest.mark.parametrize("lane_axis", [0, 1])
def test_vmap_over_any_axis_adds_lanes(lane_axis):
    kernel = random_kernel(0, float, smooth=True, lane_axis=lane_axis)
    rows = random_rows(0, 12, float)
    stacked = np.moveaxis(rows.reshape(4, 3, INPUTS), (0, 1), (lane_axis, 2))
    (mapped,) = jax.jit(jax.vmap(kernel, in_axes=2, out_axes=2))(stacked)
    found = np.moveaxis(mapped, (lane_axis, 2), (0, 1)).reshape(12, -1)
    np.testing.assert_array_equal(found, interpret(kernel, rows))


def test_a_kernel_runs_where_jit_is_disabled():
    kernel = random_kernel(0, float)
    rows = random_rows(0, 3, float)
    with jax.disable_jit():
        np.testing.assert_array_equal(kernel(rows)[0], interpret(kernel, rows))


def test_operands_of_the_wrong_shape_are_refused():
    with pytest.raises(TypeError, match="a kernel takes"):
        random_kernel(0, float)(np.zeros((3, INPUTS - 1)))


def test_a_function_reads_named_arrays_and_may_fold_to_constants():
    graph = Graph(np.dtype(float))
    sparse = graph.inputs("sparse", np.array([[True, False], [False, True]]))
    (scale,) = graph.inputs("scale", np.ones(1, bool))
    arrays = {"sparse": np.arange(8.0).reshape(2, 2, 2), "scale": np.array([[10.0], [100.0]])}
    function = symbolic.as_function(graph, sparse * scale, vector([]), vector([sparse.sum()]))
    scaled, nothing, total = function(arrays)
    np.testing.assert_array_equal(scaled, [np.diag([0, 30]), np.diag([400, 700])])
    assert nothing.shape == (2, 0)
    np.testing.assert_array_equal(total, [[3], [11]])
    constant = symbolic.as_function(graph, vector([sparse[0, 1] * scale + 2, graph.constant(3)]))
    np.testing.assert_array_equal(constant(arrays), [[[2, 3], [2, 3]]])
