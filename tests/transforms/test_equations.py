"""Every equation of a jaxpr can be bound again, and is spelled as JAX spells it."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax.extend import core
from oracle import assert_same, uniform, x64
from primitive_cases import CASES

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def double_precision():
    with x64():
        yield


def rebuilt(value):
    """A parameter whose jaxprs are made by hand, and so are not run as Programs."""
    if isinstance(value, core.ClosedJaxpr):
        return value.map_jaxpr(rebuilt)
    if isinstance(value, core.Jaxpr):
        params = [{k: rebuilt(v) for k, v in eqn.params.items()} for eqn in value.eqns]
        eqns = [eqn.replace(params=new) for eqn, new in zip(value.eqns, params, strict=True)]
        return value.replace(eqns=eqns)
    return tuple(map(rebuilt, value)) if type(value) is tuple else value


def interpreted(function):
    """`function` by a user's own interpreter, which checks the type of every result."""

    def run(*args):
        closed, shapes = fx.make_jaxpr(function, return_shape=True)(*args)
        known = dict(zip(closed.constvars + closed.invars, [*closed.consts, *args], strict=True))

        def read(atom):
            return atom.val if type(atom) is core.Literal else known[atom]

        for eqn in closed.eqns:
            results = eqn.primitive.bind(*map(read, eqn.invars), **eqn.params)
            results = results if eqn.primitive.multiple_results else [results]
            assert [fx.typeof(x) for x in results] == [var.aval for var in eqn.outvars], eqn
            known.update(zip(eqn.outvars, results, strict=True))
        return fx.tree.unflatten(fx.tree.structure(shapes), map(read, closed.outvars))

    return run


def by_hand(function):
    """`function` by `eval_jaxpr`, which has to interpret the bodies too."""

    def run(*args):
        closed, shapes = fx.make_jaxpr(function, return_shape=True)(*args)
        core.check_jaxpr(closed.jaxpr)
        results = core.jaxpr_as_fun(rebuilt(closed))(*args)
        return fx.tree.unflatten(fx.tree.structure(shapes), results)

    return run


def prepared(case):
    return functools.partial(case.function, fx), [jnp.asarray(x) for x in case.make(3)]


def slopes(function, modes):
    """The derivative by the inexact arguments."""

    def run(*args):
        free = [at for at, x in enumerate(args) if x.dtype.kind in "fc"]

        def partial(*values):
            given = dict(zip(free, values, strict=True))
            results = function(*(given.get(at, x) for at, x in enumerate(args)))
            return [x for x in fx.tree.leaves(results) if x.dtype.kind in "fc"]

        values = [args[at] for at in free]
        if "reverse" not in modes:
            return fx.jvp(partial, values, values)[1]
        results, pullback = fx.vjp(partial, *values)
        return pullback(results)

    return run


@every_case
def test_binding_each_equation_gives_the_results(case):
    function, args = prepared(case)
    expected = function(*args)
    assert_same(interpreted(function)(*args), expected, weak=True)
    assert_same(by_hand(function)(*args), expected, weak=True)


@every_case
def test_equations_keep_their_derivatives_and_derivatives_have_equations(case):
    function, args = prepared(case)
    if case.modes:
        expected = slopes(function, case.modes)(*args)
        assert_same(slopes(by_hand(function), case.modes)(*args), expected)
        assert_same(interpreted(slopes(function, case.modes))(*args), expected)


@every_case
def test_mapped_operations_have_equations(case):
    function, _ = prepared(case)
    args = [jnp.stack(xs) for xs in zip(case.make(3, 0), case.make(3, 1), strict=True)]
    assert_same(interpreted(fx.vmap(function))(*args), fx.vmap(function)(*args))


@every_case
def test_equations_with_named_sizes_can_be_read(case):
    specs = [fx.Spec(("n", *x.shape[1:]), x.dtype) for x in case.make(1)]
    function, args = prepared(case)
    closed = fx.make_jaxpr(function)(*specs)
    assert closed.eqns
    assert_same(core.jaxpr_as_fun(closed)(*args), fx.tree.leaves(function(*args)))


def in_lax(name, *args, **kwargs):
    return lambda lib, x: getattr(lib.lax, name)(x, *args, **kwargs)


LIKE_JAX = {
    "sin": in_lax("sin"),
    "sub": lambda lib, x: 2.0 - x,
    "add": lambda lib, x: x + lib.lax.reduce_max(x, (0,)),
    "integer_pow": lambda lib, x: x**3,
    "convert": in_lax("convert_element_type", "int32"),
    "bitcast": in_lax("bitcast_convert_type", "int64"),
    "reduce_sum": in_lax("reduce_sum", (1,)),
    "reduce_or": lambda lib, x: lib.lax.reduce_or(x > 0.0, (1,)),
    "argmax": in_lax("argmax", 1, "int32"),
    "cumsum": in_lax("cumsum", 1, True),
    "dot_general": lambda lib, x: x @ x,
    "broadcast": in_lax("broadcast", (2,)),
    "reshape": in_lax("reshape", (9,)),
    "expand_dims": in_lax("expand_dims", (1,)),
    "squeeze": lambda lib, x: x[1],
    "transpose": in_lax("transpose", (1, 0)),
    "slice": in_lax("slice", (1, 0), (3, 3), (1, 2)),
    "rev": in_lax("rev", (1,)),
    "pad": in_lax("pad", 0.0, [(1, 2, 1), (0, 0, 0)]),
    "concatenate": lambda lib, x: lib.lax.concatenate([x, x], 1),
    "select": lambda lib, x: lib.lax.select(x > 0.0, x, -x),
    "sort": in_lax("sort"),
    "top_k": in_lax("top_k", 2),
    "stop_gradient": in_lax("stop_gradient"),
    "lu": lambda lib, x: lib.lax.linalg.lu(x),
    "svd": lambda lib, x: lib.lax.linalg.svd(x, full_matrices=False),
    "eig": lambda lib, x: lib.lax.linalg.eig(x, compute_left_eigenvectors=False),
    "schur": lambda lib, x: lib.lax.linalg.schur(x),
    "ormqr": lambda lib, x: lib.lax.linalg.ormqr(x, x[0], x, transpose=True),
    "conv": lambda lib, x: lib.lax.conv(*[lib.lax.reshape(x, (1, 1, 9))] * 2, (1,), "VALID"),
    "jit": lambda lib, x: lib.jit(lambda y: 2.0 * y)(x),
    "checkpoint": lambda lib, x: lib.checkpoint(lambda y: 2.0 * y)(x),
    "scan": lambda lib, x: lib.lax.scan(lambda c, y: (2.0 * c, y * c), x[0], x),
    "while": lambda lib, x: lib.lax.while_loop(lambda y: y < 3.0, lambda y: 2.0 * y, 1.0),
    "cond": lambda lib, x: lib.lax.cond(x[0, 0] > 0.0, lambda y: y * 2.0, lambda y: y - 1.0, x),
}


@pytest.mark.parametrize("function", LIKE_JAX.values(), ids=LIKE_JAX)
def test_the_last_equation_is_spelled_as_in_jax(function):
    import jax

    def plain(value):
        if hasattr(value, "eqns"):
            return [eqn.primitive.name for eqn in value.eqns]
        return tuple(map(plain, value)) if isinstance(value, tuple) else value

    x = uniform(3, 3, dtype="f8")
    ours, theirs = (
        lib.make_jaxpr(functools.partial(function, lib))(x).eqns[-1] for lib in (fx, jax)
    )
    assert ours.primitive.name == theirs.primitive.name
    assert ours.primitive.multiple_results == theirs.primitive.multiple_results
    assert [(type(x).__name__, x.aval.shape) for x in ours.invars + ours.outvars] == [
        (type(x).__name__, x.aval.shape) for x in theirs.invars + theirs.outvars
    ]
    for name, value in ours.params.items():
        expected = theirs.params[name]
        assert plain(value) == plain(expected) or (name, expected) == (
            "preferred_element_type",
            None,
        )
