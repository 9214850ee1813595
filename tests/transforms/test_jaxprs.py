"""Jaxprs as objects: their constants, editing them, partial evaluation and dead code."""

import copy
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import api_util, lax
from ferrax.core import eval_jaxpr
from ferrax.extend import core, source_info_util
from ferrax.extend import linear_util as lu
from ferrax.interpreters import ad
from ferrax.interpreters import partial_eval as pe
from oracle import assert_same
from test_equations import by_hand, interpreted

X = np.array([0.5, 1.0, 2.0], "f4")


def names(jaxpr):
    return [eqn.primitive.name for eqn in jaxpr.eqns]


def run(closed, *args):
    return core.jaxpr_as_fun(closed)(*args)


def test_numbers_are_literals_and_arrays_are_constants():
    scale, count, row = jnp.array(2.0), jnp.array(3), jnp.asarray(X)
    closed = fx.make_jaxpr(lambda x: (x * scale + 1.5) * row * np.float32(4) + count * count)(X)
    assert_same(closed.consts, [scale, row, count])
    literals = [x for eqn in closed.eqns for x in eqn.invars if type(x) is core.Literal]
    assert [float(x.val) for x in literals] == [1.5, 4.0]
    assert_same(eval_jaxpr(closed.jaxpr, [1.0, 2 * row, 2], X), [(X + 1.5) * 8 * X + 4])


@pytest.mark.parametrize("start", [2, 2.0, True])
def test_a_jaxpr_takes_the_constants_of_another_trace_of_its_function(start):
    def trace(a):
        return fx.make_jaxpr(lambda x: lax.cond(x > 0, lambda: x * a + 1.0, lambda: x))(1.0)

    def twice(b):
        first, second = trace(jnp.array(start)), trace(b)
        assert str(first.jaxpr) == str(second.jaxpr)
        return eval_jaxpr(first.jaxpr, second.consts, 3.0)[0]

    zero = type(start)(0)
    assert twice(jnp.array(zero)) == fx.jit(twice)(zero) == 1.0


def test_jaxprs_are_leaves_that_equal_only_themselves():
    first, second = (fx.make_jaxpr(jnp.sin)(X) for _ in range(2))
    assert fx.tree.leaves([first, first.jaxpr]) == [first, first.jaxpr]
    assert len({first.jaxpr, first.jaxpr, second.jaxpr}) == 2


def test_evaluating_and_printing_make_no_equations():
    closed = fx.make_jaxpr(jnp.sin)(X)
    assert_same(run(closed, X), [np.sin(X)])
    assert "sin" in str(closed) and closed.in_avals == closed.out_avals
    assert closed.jaxpr._listing is None


def test_a_jaxpr_runs_at_other_types_if_its_equations_do():
    assert_same(run(fx.make_jaxpr(lambda x: jnp.sin(x) * 2.0)(1.0), X), [np.sin(X) * 2])
    with pytest.raises(ValueError, match="0 consts and 1 arguments, but got 0 and 2"):
        run(fx.make_jaxpr(jnp.sin)(X), X, X)


def test_edits_in_place_are_seen():
    closed = fx.make_jaxpr(lambda x: lax.scan(lambda c, y: (c, jnp.sin(y) ** 2), 0, x)[1] + 1.0)(X)
    scan, add = closed.eqns
    sin, power = scan.params["jaxpr"].eqns
    sin.primitive = lax.cos_p
    assert_same(run(closed, X), [np.cos(X) ** 2 + 1])
    power.params["y"] = 3
    add.invars[1].val = 5.0
    assert_same(run(closed, X), [np.cos(X) ** 3 + 5])
    closed.outvars[0] = closed.invars[0]
    assert_same(run(closed, jnp.asarray(X)), [X])
    assert "cos(" in str(closed)


def test_a_jaxpr_can_be_built_by_hand():
    ty = fx.typeof(X)
    c, x, y, z = (core.Var(ty) for _ in range(4))
    two = core.Literal(2.0, fx.typeof(2.0))
    eqns = [
        core.new_jaxpr_eqn([x, two], [y], lax.mul_p, {}, core.no_effects),
        core.new_jaxpr_eqn([y, c], [z], lax.sub_p, {}, core.no_effects),
    ]
    jaxpr = core.Jaxpr([c], [x], [z], eqns)
    core.check_jaxpr(jaxpr)
    closed = core.ClosedJaxpr(jaxpr, [X])
    assert_same(fx.jit(fx.grad(lambda x: run(closed, x)[0].sum()))(X), np.full(3, 2, "f4"))
    assert_same(core.primitives.jit_p.bind(X, jaxpr=closed), [X])
    with pytest.raises(core.JaxprTypeError, match="not defined"):
        core.check_jaxpr(jaxpr.replace(eqns=eqns[::-1]))
    with pytest.raises(TypeError, match="before any equation"):
        eval_jaxpr(jaxpr.replace(eqns=eqns[1:]), [X], X)
    with pytest.raises(core.JaxprTypeError, match="gives"):
        core.check_jaxpr(jaxpr.replace(eqns=[eqns[0].replace(primitive=lax.lt_p), eqns[1]]))


def test_the_users_jit_is_an_equation_and_the_packages_functions_are_not():
    @fx.jit
    def inner(x):
        return 2.0 * jnp.mean(x), x

    closed = fx.make_jaxpr(lambda x: inner(x)[0])(X)
    [eqn] = closed.eqns
    assert (eqn.primitive, eqn.params["name"]) == (core.primitives.jit_p, "inner")
    assert [type(var) for var in eqn.outvars] == [core.Var, core.DropVar]
    [body] = core.subjaxprs(closed.jaxpr)
    assert names(body) == ["reduce_sum", "div", "mul"]
    line = inner.__wrapped__.__code__.co_firstlineno + 2
    assert source_info_util.summarize(body.eqns[0].source_info) == f"{__file__}:{line}"
    assert names(fx.make_jaxpr(core.jaxpr_as_fun(closed))(X)) == ["jit"]


def test_custom_rules_are_named_and_survive_a_new_body():
    clipped = fx.custom_vjp(lambda x: 2.0 * x)
    clipped.defvjp(lambda x: (2.0 * x, None), lambda _, g: (7.0 * g,))

    steep = fx.custom_jvp(lambda x: x + 1.0)
    steep.defjvps(lambda t, *_: 3.0 * t)

    def function(x):
        return clipped(steep(x))

    assert names(fx.make_jaxpr(function)(1.0)) == ["custom_jvp_call", "custom_vjp_call"]
    assert names(fx.make_jaxpr(by_hand(function))(1.0)) == ["custom_jvp_call", "custom_vjp_call"]
    assert fx.grad(by_hand(function))(1.0) == 21.0
    assert "custom_jvp_call" in names(fx.make_jaxpr(fx.nn.softplus)(X))


@pytest.mark.parametrize("index", [-1, 1, 3])
def test_the_index_of_a_cond_is_in_range(index):
    closed = fx.make_jaxpr(lambda i: lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], X))(0)
    *before, cond = closed.eqns
    chooser = closed.jaxpr.replace(eqns=before, outvars=cond.invars[:1])
    assert eval_jaxpr(chooser, closed.consts, index) == [np.clip(index, 0, 2)]
    two_ways = fx.make_jaxpr(lambda x: lax.cond(x > 0.0, jnp.sin, jnp.cos, x))(1.0)
    assert names(two_ways) == ["gt", "convert_element_type", "cond"]


def test_the_smallest_elements_are_not_called_top_k():
    assert "top_k" not in names(fx.make_jaxpr(lambda x: lax.approx_min_k(x, 2))(X))


def test_a_scatter_does_not_ignore_its_function():
    numbers, doubled = lax.ScatterDimensionNumbers((), (0,), (0,)), fx.make_jaxpr(jnp.add)(1.0, 1.0)
    with pytest.raises(NotImplementedError, match="update_jaxpr"):
        lax.scatter_p.bind(
            X, np.int32([[0]]), X[:1], dimension_numbers=numbers, update_jaxpr=doubled.jaxpr
        )


def test_a_defined_primitive_shows_its_own_operands_and_parameters():
    shift, option = core.Primitive("shift"), object()
    shift.def_impl(lambda x, *, option: x + jnp.asarray(X) * 0.5)
    shift.def_abstract_eval(lambda x, *, option: x)
    closed = fx.make_jaxpr(lambda x: shift.bind(x, option=option))(X)
    [eqn] = closed.eqns
    assert (eqn.primitive, eqn.invars, eqn.params) == (shift, closed.invars, {"option": option})
    assert_same(by_hand(lambda x: shift.bind(x, option=option))(X), 1.5 * X)


@pytest.mark.parametrize("interpreter", [interpreted, by_hand])
def test_equations_read_and_write_refs(interpreter):
    def function(ref, x):
        ref[1] = x[0]
        lax.scan(lambda _, y: (fx.ref.addupdate(ref, ..., y), None), None, x)
        lax.scan(lambda _, row: (fx.ref.addupdate(row, ..., 1.0), None), None, ref)
        lax.cond(x[0] > 0, lambda: fx.ref.set(ref, 0, 9.0), lambda: None)
        return ref[...] * 2.0

    ours, plain = fx.new_ref(X), fx.new_ref(X)
    assert fx.make_jaxpr(function)(ours, X).effects
    assert_same(interpreter(function)(ours, X), function(plain, X))
    assert_same(ours[...], plain[...])


def test_effects_run_once_and_are_not_dead():
    seen = []
    closed = fx.make_jaxpr(lambda x, y: (fx.debug.callback(seen.append, x), y)[1])(1.0, 2.0)
    jaxpr, used = pe.dce_jaxpr(closed.jaxpr, [False])
    assert used == [True, False] and jaxpr.effects == jaxpr.eqns[0].effects != core.no_effects
    assert eval_jaxpr(jaxpr.replace(), [], 3.0) == [] and seen == [3.0]


def test_dead_code_goes_from_loops_and_constants_on_request():
    row = jnp.asarray(X)

    def function(a, b):
        return lax.fori_loop(0, 3, lambda _, c: (c[0] * 2.0, c[1] + row), (a, b))

    closed = fx.make_jaxpr(function)(1.0, X)
    jaxpr, used = pe.dce_jaxpr(closed.jaxpr, [True, False])
    assert used == [True, False] and eval_jaxpr(jaxpr, closed.consts, 1.0) == [8.0]
    assert pe.dce_jaxpr(closed.jaxpr, [True, False], instantiate=True)[1] == [True, True]
    jaxpr, *used = pe.dce_jaxpr_consts(closed.jaxpr, [True, False])
    assert used == [[False], [True, False]] and eval_jaxpr(jaxpr, [], 1.0) == [8.0]
    with pytest.raises(ValueError, match="must have 2 flags"):
        pe.dce_jaxpr(closed.jaxpr, [True])


def test_partial_evaluation_runs_what_is_known():
    def function(a, b):
        known, unknown = fx.jit(lambda: (jnp.sin(a), jnp.sin(a) * b))()
        return {"known": known, "unknown": unknown}

    tree = fx.tree.structure((0, 0))
    flat, out_tree = api_util.flatten_fun_nokwargs(lu.wrap_init(function), tree)
    inputs = [pe.PartialVal.known(X), pe.PartialVal.unknown(fx.typeof(X))]
    jaxpr, (known, unknown), consts = pe.trace_to_jaxpr_nounits(flat, inputs)
    assert out_tree() == fx.tree.structure({"known": 0, "unknown": 0})
    assert_same(known.get_known(), np.sin(X))
    assert not unknown.is_known() and unknown.get_aval() == fx.typeof(X)
    assert_same(eval_jaxpr(jaxpr, consts, X), [np.sin(X) * X])


def test_tracing_a_wrapped_function_with_transformations():
    @lu.transformation_with_aux
    def scaled(factor, x):
        [y] = yield (factor * x,), {}
        yield [y + 1.0], "aside"

    fun, aside = scaled(lu.wrap_init(lambda x, *, power: [x**power], {"power": 2}), 3.0)
    with pytest.raises(lu.StoreException):
        aside()
    jaxpr, types, consts = pe.trace_to_jaxpr_dynamic(fun, [fx.typeof(X)])
    assert (types, aside()) == ([fx.typeof(X)], "aside")
    assert_same(eval_jaxpr(jaxpr, consts, X), [9 * X**2 + 1])


def test_helpers_for_arguments():
    tree = fx.tree.structure((1, {"a": 2, "b": 3}))
    assert api_util.flatten_axes("in_axes", tree, (None, 0)) == [None, 0, 0]
    fun, free = api_util.argnums_partial(lu.wrap_init(lambda a, b: a - b), 1, (5, 2))
    assert (free, fun.call_wrapped(1)) == ((2,), 4)


def test_collectives_are_traced_in_an_axis_environment():
    closed = fx.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 3)])(1.0)
    assert closed.eqns[0].params["axes"] == ("i",)
    for jaxpr in (closed, closed.map_jaxpr(core.Jaxpr.replace)):
        assert_same(fx.vmap(core.jaxpr_as_fun(jaxpr), axis_name="i")(X), [np.full(3, 3.5, "f4")])


def test_a_policy_is_asked_with_the_primitives_of_equations():
    asked = {}

    def policy(primitive, *types, **params):
        asked[primitive] = params
        return primitive is lax.sin_p

    fx.grad(fx.checkpoint(lambda x: jnp.exp(jnp.sin(x) ** 3).sum() ** 2, policy=policy))(X)
    assert {lax.sin_p, lax.exp_p} < set(asked) and asked[lax.reduce_sum_p] == {"axes": (0,)}


def test_the_derivative_of_a_builtin_primitive_cannot_be_replaced():
    with pytest.raises(NotImplementedError, match="custom_jvp"):
        ad.defjvp(lax.round_p, lambda t, x, **_: t)


def test_primitives_are_copied_by_name():
    for primitive in (lax.sin_p, lax.scatter_add_p, core.primitives.remat_p):
        assert pickle.loads(pickle.dumps(primitive)) is copy.deepcopy(primitive) is primitive


def test_a_function_that_is_several_branches_is_traced_once():
    calls = []

    def double(x):
        calls.append(x)
        return 2.0 * x

    closed = fx.make_jaxpr(lambda i: lax.switch(i, [double, jnp.negative, double], 3.0))(0)
    assert len(calls) == 1 and [run(closed, i) for i in range(3)] == [[6.0], [-3.0], [6.0]]


def test_equations_in_64_bits_are_not_narrowed():
    def function(x):
        return fx.scipy.special.gammainc(x, 2.0), fx.random.gamma(fx.random.key(0), x)

    assert "f64" in str(fx.make_jaxpr(function)(X))
    assert_same(by_hand(function)(X), function(X))
