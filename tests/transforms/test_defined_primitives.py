"""Primitives whose rules are Python do what they do in JAX."""

import functools
import importlib

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax.extend.core import Primitive
from ferrax.interpreters import ad, batching, mlir
from oracle import agree

X, Y = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([0.5, -1, 2])


def parts(lib):
    names = ("extend.core", "interpreters.ad", "interpreters.batching", "interpreters.mlir")
    return [importlib.import_module(f"{lib.__name__}.{name}") for name in names]


def multiply_add(lib):
    """`x * y + z`, whose derivative in `x` is doubled so that the rules cannot go unnoticed."""
    core, ad, batching, mlir = parts(lib)
    p = core.Primitive("multiply_add")
    p.def_impl(lambda x, y, z: x * y + z)
    p.def_abstract_eval(lambda x, y, z: lib.core.ShapedArray(x.shape, x.dtype))
    mlir.register_lowering(p, mlir.lower_fun(p.impl, multiple_results=False))

    def jvp(primals, tangents):
        (x, y, _), (tx, ty, tz) = primals, map(ad.instantiate_zeros, tangents)
        return p.bind(*primals), p.bind(tx, 2 * y, p.bind(x, ty, tz))

    def transpose(ct, x, y, z):
        if ad.is_undefined_primal(x):
            return ct * y, None, ct
        return None, ct * x, ct

    def batch(operands, axes):
        size = next(x.shape[a] for x, a in zip(operands, axes, strict=True) if a is not None)
        front = [batching.bdim_at_front(x, a, size) for x, a in zip(operands, axes, strict=True)]
        return lib.numpy.moveaxis(p.bind(*front), 0, -1), front[0].ndim - 1

    ad.primitive_jvps[p], ad.primitive_transposes[p] = jvp, transpose
    batching.primitive_batchers[p] = batch
    return lambda x, y: (p.bind(lib.numpy.sin(x), y, x) ** 2).sum()


def looped(lib, f):
    return lambda x, y: lib.lax.scan(lambda c, row: (c + f(row, y), None), 0.0, x)[0]


TRANSFORMS = {
    "eager": lambda lib, f: f(X[0], Y),
    "jit": lambda lib, f: lib.jit(f)(X[0], Y),
    "jvp": lambda lib, f: lib.jvp(f, (X[0], Y), (Y, X[1])),
    "grad": lambda lib, f: lib.grad(f, (0, 1))(X[0], Y),
    "grad of jit": lambda lib, f: lib.grad(lib.jit(f), (0, 1))(X[0], Y),
    "hessian": lambda lib, f: lib.jit(lib.hessian(f))(X[0], Y),
    "vmap": lambda lib, f: lib.vmap(f, (0, None))(X, Y),
    "vmap of jit": lambda lib, f: lib.vmap(lib.jit(f), (1, None))(X.T, Y),
    "vmap of grad": lambda lib, f: lib.jit(lib.vmap(lib.grad(f), (0, None)))(X, Y),
    "grad of scan": lambda lib, f: lib.grad(looped(lib, f), (0, 1))(X, Y),
    "checkpoint": lambda lib, f: lib.grad(lib.checkpoint(f))(X[0], Y),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transformation_uses_the_rules(name):
    agree(lambda lib: TRANSFORMS[name](lib, multiply_add(lib)))


def simple(impl, name="mine"):
    p = Primitive(name)
    p.def_impl(impl)
    p.def_abstract_eval(lambda x, *_, **__: x)
    return p


def test_the_body_fuses_with_its_neighbours():
    p = simple(lambda x: jnp.exp(x) + 1)
    plans = [
        fx.jit(lambda x, f=f: jnp.sin(f(x * 2))).lower(X).compile().as_text()
        for f in (p.bind, p.impl)
    ]
    assert plans[0] == plans[1]


def test_a_rule_may_return_an_unmapped_result():
    def run(lib):
        core, _, batching, mlir = parts(lib)
        p = core.Primitive("any_example")
        p.def_impl(lib.numpy.any)
        p.def_abstract_eval(lambda x: lib.core.ShapedArray((), np.dtype(bool)))
        mlir.register_lowering(p, mlir.lower_fun(lib.numpy.any, multiple_results=False))
        batching.primitive_batchers[p] = lambda xs, _: (p.bind(*xs), None)
        f = lib.jit(lambda x: p.bind(x > 5))
        return lib.vmap(f, out_axes=None)(X), lib.vmap(lib.vmap(f))(X)

    agree(run)


@pytest.mark.parametrize("name", ["i", 3, object()])
def test_a_batching_rule_gets_the_name_of_the_axis(name):
    p, seen = simple(lambda x: x), []

    def rule(size, axis_name, _, operands, axes):
        seen.append((size, axis_name))
        total = fx.vmap(lambda x: fx.lax.psum(x, name), axis_name=axis_name)(*operands)
        return total, 0

    batching.axis_primitive_batchers[p] = rule
    np.testing.assert_array_equal(fx.vmap(p.bind, axis_name=name)(X), [X.sum(0)] * 2)
    assert seen == [(2, name)]


def test_an_impl_in_numpy_runs_on_the_host():
    p = simple(lambda x, *, power: np.power(np.sort(x), power))
    mlir.register_lowering(p, lambda ctx, x, *, power: pytest.fail("there is no MLIR"))
    f = fx.jit(lambda x: p.bind(x, power=2) + 1)
    np.testing.assert_array_equal(f(Y), np.sort(Y) ** 2 + 1)
    np.testing.assert_array_equal(f(-Y), np.sort(-Y) ** 2 + 1)


def test_an_impl_in_numpy_needs_a_lowering_to_be_compiled():
    p = simple(np.sort)
    np.testing.assert_array_equal(p.bind(Y), np.sort(Y))
    with pytest.raises(NotImplementedError, match="has no lowering"):
        fx.jit(p.bind)(Y)


def only_for_values(lib):
    """A running sum and its transpose, which have no lowering and refuse tracers their own way."""
    core, ad, *_ = parts(lib)
    p = core.Primitive("running_sum")
    p.def_abstract_eval(lambda x, *, step: x)
    ad.deflinear(p, lambda cotangent, *, step: [p.bind(cotangent, step=-step)])

    @p.def_impl
    def _(x, *, step):
        assert not isinstance(x, lib.core.Tracer)
        return np.cumsum(np.asarray(x)[::step])[::step]

    return lambda x: (p.bind(x * x, step=1) ** 2).sum()


UNCOMPILED = {
    "grad": lambda lib, f: lib.grad(f)(Y),
    "linearize": lambda lib, f: lib.linearize(f, Y)[1](Y),
    "checkpoint": lambda lib, f: lib.checkpoint(f)(Y),
    "grad of checkpoint": lambda lib, f: lib.grad(lib.checkpoint(f))(Y),
    "closure_convert": lambda lib, f: lib.closure_convert(f, Y)[0](Y),
    "eval_jaxpr": lambda lib, f: lib.core.eval_jaxpr(lib.make_jaxpr(f)(Y).jaxpr, [], Y),
}


@pytest.mark.parametrize("name", UNCOMPILED)
def test_an_impl_for_values_runs_wherever_nothing_is_compiled(name):
    agree(lambda lib: UNCOMPILED[name](lib, only_for_values(lib)))


def test_a_rule_acts_along_a_named_axis_inside_jit_with_no_mapped_operand():
    def run(lib):
        core, _, batching, mlir = parts(lib)
        p = core.Primitive("total")
        p.def_abstract_eval(lambda x: x)
        mlir.register_lowering(p, mlir.lower_fun(lambda x: x, multiple_results=False))
        batching.fancy_primitive_batchers[p] = lambda axis, xs, _: (xs[0] * axis.size, None)
        return lib.vmap(lambda x: x + lib.jit(p.bind)(Y), axis_name="i")(X)

    agree(run)


def test_a_policy_is_asked_with_the_primitive():
    p, asked = simple(lambda x, *, by: x * Y * by), {}
    ad.deflinear(p, lambda cotangent, *, by: [p.bind(cotangent, by=by)])

    def policy(primitive, *types, **params):
        asked[primitive] = types, params

    fx.grad(fx.checkpoint(lambda x: jnp.sin(p.bind(x, by=2)).sum(), policy=policy))(Y)
    assert asked[p] == ((fx.typeof(Y),), {"by": 2})


def test_an_impl_with_effects_runs_at_every_call():
    calls, p = [], Primitive("log")
    p.def_impl(lambda x: calls.append(1) or x)
    p.def_effectful_abstract_eval(lambda x: (x, {"logs"}))
    f = fx.jit(lambda x: [p.bind(x), x][1])
    f(Y), f(Y)
    assert calls == [1, 1]


def test_constants_of_the_body_are_hidden_from_the_rules():
    p = simple(lambda x: x * Y * 0.25)
    ad.deflinear(p, lambda cotangent: [p.bind(cotangent)])
    batching.defvectorized(p)
    f = fx.jit(lambda x: p.bind(x).sum())
    np.testing.assert_allclose(fx.vmap(fx.grad(f))(X), [Y / 4] * 2)


def test_the_short_ways_to_give_rules():
    def run(lib):
        core, ad, batching, mlir = parts(lib)
        made = []
        for impl in (lambda x, y: x * y, lambda x, y: x**2 * y, lambda x, axes: x.sum(axes)):
            p = core.Primitive("p")
            p.def_impl(impl)
            p.def_abstract_eval(
                lambda *xs, impl=impl, **k: lib.typeof(
                    lib.eval_shape(functools.partial(impl, **k), *xs)
                )
            )
            mlir.register_lowering(p, mlir.lower_fun(impl, multiple_results=False))
            made.append(p)
        product, curve, total = made
        ad.defbilinear(product, lambda ct, x, y: ct * y, lambda ct, x, y: ct * x)
        ad.defjvp2(curve, lambda t, out, x, y: 2 * t * out / x, None)
        ad.deflinear2(total, lambda ct, x, axes: [lib.numpy.broadcast_to(ct, x.aval.shape)])
        batching.defbroadcasting(product), batching.defbroadcasting(curve)
        batching.defreducer(total)

        def f(x, y):
            return total.bind(curve.bind(product.bind(x, y), y), axes=(0,))

        return lib.jit(lib.vmap(lib.value_and_grad(f, (0, 1)), (0, None)))(X, Y)

    agree(run)


def test_a_missing_rule_is_named():
    p = simple(jnp.sin)
    with pytest.raises(NotImplementedError, match="Differentiation rule for 'mine'"):
        fx.grad(p.bind)(1.0)
    with pytest.raises(NotImplementedError, match="Batching rule for 'mine'"):
        fx.vmap(fx.jit(p.bind))(X)
    ad.defjvp(p, lambda t, x: p.bind(t))
    with pytest.raises(NotImplementedError, match=r"Transpose rule .* for 'mine'"):
        fx.grad(p.bind)(1.0)
    with pytest.raises(NotImplementedError, match="Abstract evaluation for 'bare'"):
        fx.jit(Primitive("bare").bind)(1.0)


def test_a_primitive_that_cannot_run_can_still_be_traced():
    p = Primitive("shape_only")
    p.def_abstract_eval(lambda x: x.update(shape=(7,)))
    assert fx.eval_shape(p.bind, X).shape == (7,)
    assert fx.jit(lambda x: [p.bind(x), x][1])(1.0) == 1
    with pytest.raises(NotImplementedError, match="Evaluation rule for 'shape_only'"):
        fx.jit(p.bind)(X)


def test_a_body_that_closes_over_a_traced_array_is_refused():
    with pytest.raises(NotImplementedError, match="closes over a traced array"):
        fx.jit(lambda x, y: simple(lambda x: x * y).bind(x))(Y, Y)


def test_what_the_rules_return_is_checked():
    p = simple(lambda x: x[:1])
    with pytest.raises(TypeError, match=r"returns float32\[1\], but its abstract evaluation says"):
        fx.jit(p.bind)(Y)
    ad.primitive_jvps[p] = lambda xs, ts: (xs[0], ts[0][:2])
    with pytest.raises(TypeError, match=r"a tangent float32\[2\] for float32\[3\]"):
        fx.jvp(p.bind, (Y,), (Y,))
    batching.primitive_batchers[p] = lambda xs, _: (xs[0], 1)
    with pytest.raises(ValueError, match="has the 2 examples on axis 1"):
        fx.vmap(p.bind)(X)


def test_a_saved_model_keeps_the_derivative(tmp_path):
    f = multiply_add(fx)
    with fx.static.program_guard(main := fx.Program()):
        feeds = [fx.static.data(name, [3]) for name in "xy"]
        fx.save_inference_model(f"{tmp_path}/model", feeds, f(*feeds), program=main)
    loaded, *_ = fx.load_inference_model(f"{tmp_path}/model")
    np.testing.assert_allclose(loaded(X[1], Y), f(X[1], Y), rtol=1e-6)
    np.testing.assert_allclose(fx.grad(loaded)(X[1], Y), fx.grad(f)(X[1], Y), rtol=1e-6)
