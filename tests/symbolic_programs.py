"""Seeded random programs for the compiler, and a NumPy interpreter to check it against."""

import operator

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from rbench_jax import symbolic
from rbench_jax.symbolic import Graph, Kernel, Routine, Term, less, vector, where
from rbench_jax.symbolic.ir import Branch, Constant, Loop, Map, Op, Part, Search

INPUTS = 5

_NUMPY = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.LESS: np.less,
    Op.WHERE: np.where,
    Op.TABLE: lambda *rows: np.array(rows),
}


def _value(scalar, known):
    """Of one lane. A table is an array of its rows."""
    if not isinstance(scalar, Term):
        return scalar
    if scalar not in known:
        known[scalar] = _compute(scalar, known)
    return known[scalar]


def _compute(term, known):
    if isinstance(term, Branch):
        return _value(term.value, known) if _value(term.condition, known) else 0.0
    if isinstance(term, Constant):
        return term.value
    args = [_value(arg, known) for arg in term.args]
    if isinstance(term, Part):
        return args[0][term.index]
    if isinstance(term, Loop):
        return _loop(term.body, known)
    if isinstance(term, Map):
        return _map(term.body, known)
    if isinstance(term, Search):
        return _search(term, known)
    return _NUMPY[term.op](*args)


def _loop(body, outer):
    values = [_value(start, outer) for start in body.initial]
    count = 0.0
    while True:
        known = outer | dict(zip(body.variables, values, strict=True)) | {body.counter: count}
        if not _value(body.unfinished, known):
            return values
        values = [_value(update, known) for update in body.updates]
        count += 1


def _map(body, outer):
    rows = []
    for row in range(body.wanted.rows):
        known = outer | {variable: outer[table][row] for table, variable in body.row_of.items()}
        rows.append([_value(output, known) for output in body.outputs])
    return np.array(rows).T


def _search(term, outer):
    found = []
    for body in term.bodies:
        for row in range(body.rows):
            known = outer | {x: _value(column[row], outer) for x, column in body.columns.items()}
            for kept, fields in zip(body.kept, body.fields, strict=True):
                if _value(kept, known):
                    found.append([_value(field, known) for field in fields])
    slots = found + [[0.0] * term.fields] * term.capacity
    return [len(found), *np.ravel(slots[: term.capacity])]


def interpret(kernel, rows):
    """What the kernel's one result should be, worked out one lane at a time in float64."""
    (variables,) = kernel.routine.operands
    lanes = []
    for lane in np.asarray(rows, float):
        known = dict(zip(variables, lane, strict=True))
        lanes.append([_value(output, known) for output in kernel.routine.outputs])
    return np.array(lanes, float)


def kernels_of(function, *arguments):
    """The kernels that a function calls, in order."""

    def within(jaxpr):
        for equation in jaxpr.eqns:
            if "kernel" in equation.params:
                yield equation.params["kernel"]
            for inner in jaxprs_in_params(equation.params):
                yield from within(inner)

    return list(within(jax.make_jaxpr(function)(*arguments).jaxpr))


#: Each keeps numbers near 1, so that rounding stays small however many are chained.
_STEPS = [
    lambda a, b, c: (a + b) * 0.5,
    lambda a, b, c: (a - b * c) / (1 + b * b + c * c),
    lambda a, b, c: -a * b / (2 + symbolic.absolute(a * b)) + c * 0.5,
    lambda a, b, c: symbolic.sqrt(a * a + 0.5) - 1,
    lambda a, b, c: where(less(a + 0.123, b), c, -a),
    lambda a, b, c: symbolic.clip(a * b - c, -1.0, 1.5),
    lambda a, b, c: a - symbolic.floor(b + 0.37) * 0.25,
    lambda a, b, c: a * 1.0 + b * 0.0 - (c - c),
]


def _arithmetic(rng, scalars, count):
    """The results of `count` random steps, each on the scalars and the results so far."""
    pool = list(scalars)
    for _ in range(count):
        step = _STEPS[rng.integers(len(_STEPS))]
        pool.append(step(*(pool[index] for index in rng.integers(len(pool), size=3))))
    return vector(pool[-count:])


def _branch(rng, scalars):
    # The first is seldom taken, so that some vectors of lanes skip it and others do not.
    rare = symbolic.skippable(less(1.5, scalars[0]), _arithmetic(rng, scalars, 5)[-3:])
    common = symbolic.skippable(less(0.0, scalars[1]), _arithmetic(rng, [*scalars, *rare], 4))
    return [*rare, *common]


def _mapped(rng, graph, scalars, columns):
    flags = [where(less(0.8, scalar), 1.0, 0.0) for scalar in scalars[:3]]
    return symbolic.map_rows(
        lambda row: _arithmetic(rng, row, 6)[-2:],
        symbolic.table(graph, flags),
        vector([*columns, scalars[-1]]),
        otherwise=columns,
    )


def _searched(rng, graph, scalars):
    """Lanes keep from none of eight candidates to more than the three that fit."""

    def source(rows):
        seed = rng.integers(1000)

        def candidates(row):
            made = _arithmetic(np.random.default_rng(seed), [*row, scalars[2]], 4)
            return [
                symbolic.Candidate(less(-0.513, row[1]), vector([*made[2:], 0.5])),
                symbolic.Candidate(less(row[1], 0.317), vector([made[1], row[0], 0.5])),
            ]

        return symbolic.Source(rows, lambda row: less(0.071, row[0]), candidates)

    rows = np.array([[scalars[n], scalars[n + 1], n * 0.25, 0.75] for n in range(4)], object)
    found = symbolic.search(graph, [source(rows[:3]), source(rows[3:])], 3)
    return [found.kept * 0.25, found.numbers[1] * 0.25, *found.slots.sum(axis=0)]


def _looped(rng, graph, scalars, nests):
    """Lanes take from 0 to 3 rounds, on scalars and on tables."""
    rounds = symbolic.clip(symbolic.floor(scalars[0] + 2), 0.0, 3.0)

    def update(count, state, columns):
        reads = [*state, *scalars[:3], count * 0.25, *symbolic.row_of_tables(columns, 1)]
        reads += _looped(rng, graph, reads, False) if nests else _branch(rng, reads)
        return [_arithmetic(rng, reads, 6)[-2:], _mapped(rng, graph, reads, columns)]

    columns = symbolic.tables(graph, _arithmetic(rng, scalars, 6).reshape(3, 2))
    start = vector([scalars[1], 0.0])
    state, columns = symbolic.loop(graph, lambda n, *_: less(n, rounds), update, start, columns)
    return [*state, *symbolic.row_of_tables(columns, 0), *symbolic.row_of_tables(columns, 2)]


def random_kernel(seed, dtype, smooth=False, lane_axis=0):
    """With branches, a search and, unless it must have a derivative, loops, maps and tables."""
    rng = np.random.default_rng(seed)
    graph = Graph(np.dtype(dtype))
    inputs = graph.inputs("x", np.ones(INPUTS, bool))
    scalars = [*inputs, *_arithmetic(rng, [*inputs, graph.constant(-0.75)], 8)]
    scalars += _branch(rng, scalars)
    if not smooth:
        scalars += _looped(rng, graph, scalars, nests=seed % 2)
    last = _arithmetic(rng, scalars, 4)
    searched = _searched(rng, graph, scalars)
    products = map(operator.mul, last, last[1:])
    result = vector([*scalars[-8:], *products, *searched, inputs[0], 0.25])
    return Kernel(Routine([inputs], [result], lane_axis))


def random_rows(seed, lanes, dtype):
    """Inputs for a random kernel."""
    return np.random.default_rng(seed).normal(size=(lanes, INPUTS)).astype(dtype)
