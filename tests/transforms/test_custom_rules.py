"""What custom derivative rules are given, and what stays shared when they are mapped."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import custom_batching, custom_derivatives
from oracle import agree, assert_same, staged, uniform

XS, W, WEIGHTS = uniform(3, 2), uniform(2), uniform(3, 2, seed=1)
STAGINGS = pytest.mark.parametrize("stage", [lambda f: f, fx.jit], ids=["plain", "staged"])


@STAGINGS
@pytest.mark.parametrize("kept", [True, 3, 2.5, 1j, np.int32(2)], ids=repr)
def test_a_scalar_residual_stays_concrete(stage, kept):
    seen = []
    f = fx.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, (x, kept, x + 1)), lambda r, g: (seen.append(r[1]) or g * r[0] * r[2],))
    gradient = fx.jit(fx.grad(lambda x: stage(fx.vmap(f))(x).sum()))(W)
    assert_same(gradient, W * (W + 1))
    assert seen == [kept]
    assert isinstance(seen[0], fx.Array if isinstance(kept, np.generic) else type(kept))


@pytest.mark.parametrize("cotangent", [np.zeros((), fx.dtypes.float0), 1, True, 1.0], ids=repr)
def test_a_result_without_a_derivative_takes_any_cotangent(cotangent):
    _, pull = fx.vjp(lambda x: (2 * x, x.astype(int), x > 0), 1.0)
    assert pull((1.0, cotangent, cotangent)) == (2.0,)
    with pytest.raises(ValueError, match=r"cotangent\[1\] must be"):
        pull((1.0, np.ones(2, "int32"), cotangent))


def test_a_backward_rule_may_work_in_another_precision():
    f = fx.custom_vjp(lambda x, y: x * y)
    none = np.zeros((), fx.dtypes.float0)
    f.defvjp(lambda x, y: (x * y, None), lambda _, g: (3 * g.astype("float32"), none))
    one = jnp.float16(1)
    assert_same(fx.grad(f, (0, 1))(one, one), (np.float16(3), np.float16(0)))


def test_zeros_from_primals():
    primals = {"x": np.ones(2, "float32"), "n": np.int32(1)}
    agree(lambda lib, tree: lib.custom_derivatives.zero_from_primal(tree), primals)
    zeros = custom_derivatives.zero_from_primal(primals, symbolic_zeros=True)
    assert [(x.shape, x.dtype) for x in zeros.values()] == [((), fx.dtypes.float0), ((2,), "f4")]
    assert custom_derivatives.SymbolicZero.from_primal_value(1.0).weak_type
    with pytest.raises(TypeError, match="needs CustomVJPPrimal leaves"):
        custom_derivatives.custom_vjp_primal_tree_values([1.0])


def mixed(x, w):
    return jnp.sin(x * w), w, jnp.argmax(w), w**2


def with_jvp(f):
    custom = fx.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: fx.jvp(f, primals, tangents))
    return custom


def with_vjp(f):
    custom = fx.custom_vjp(f)
    custom.defvjp(lambda *args: fx.vjp(f, *args), lambda pull, g: pull(g))
    return custom


@STAGINGS
@pytest.mark.parametrize("give_rule", [with_jvp, with_vjp])
def test_results_of_shared_operands_stay_shared(stage, give_rule):
    shared = fx.vmap(give_rule(mixed), (0, None), (0, None, None, None))
    assert_same(stage(shared)(XS, W), (np.sin(XS * W), W, np.int32(W.argmax()), W**2))

    def gradient(f):
        def loss(xs, w):
            a, b, _, c = stage(fx.vmap(f, (0, None), (0, None, None, 0)))(xs, w)
            return jnp.sum(a * b + c * WEIGHTS)

        return fx.grad(loss, (0, 1))(XS, W)

    assert_same(gradient(give_rule(mixed)), fx.tree.map(np.asarray, gradient(mixed)))


@STAGINGS
def test_a_shared_result_may_have_a_gradient_for_each_example(stage):
    through = fx.custom_jvp(lambda x, w: w)
    through.defjvp(lambda primals, tangents: (primals[1], tangents[0]))
    surrogate = fx.custom_vjp(lambda x, w: (jnp.zeros(2), x))
    surrogate.defvjp(lambda x, w: ((jnp.zeros(2), x), None), lambda _, g: (g[0], None))
    for f in (through, lambda x, w: surrogate(x, w)[0]):
        mapped = stage(fx.vmap(f, (0, None)))
        assert_same(fx.grad(lambda xs, f=mapped: jnp.sum(f(xs, W) * WEIGHTS))(XS), WEIGHTS)


BACKWARD_RULES = {
    "to a mapped operand": lambda x, g: (g[0] + g[1], None),
    "scaled by a mapped residual": lambda x, g: (g[0], g[1] * x),
    "not linear": lambda x, g: (g[0], g[1] / jnp.abs(g[1])),
}
MAPPINGS = {
    "plain": lambda f: fx.vmap(f, (0, None)),
    "staged outside": lambda f: fx.jit(fx.vmap(f, (0, None))),
    "staged inside": lambda f: fx.vmap(fx.jit(f), (0, None)),
}


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("rule", BACKWARD_RULES)
@pytest.mark.parametrize("shared", [lambda w: w, jnp.sin], ids=["handed back", "computed"])
def test_a_backward_rule_gets_the_cotangent_of_each_example(mapping, rule, shared):
    f = fx.custom_vjp(lambda x, w: (x, shared(w)))
    f.defvjp(lambda x, w: (f(x, w), x), BACKWARD_RULES[rule])

    def gradient(run):
        return fx.grad(lambda xs, w: jnp.sum(sum(run(xs, w)) * WEIGHTS), (0, 1))(XS, W)

    def looped(xs, w):
        return fx.tree.map(lambda *rows: jnp.stack(rows), *(f(x, w) for x in xs))

    assert_same(gradient(MAPPINGS[mapping](f)), fx.tree.map(np.asarray, gradient(looped)))


@STAGINGS
def test_state_that_passes_through_backward_rules_needs_no_axis(stage):
    layer = with_vjp(lambda x, w: (x * w, w))

    def model(x, w):
        y, w = layer(*layer(x, w))
        return y, 2 * w

    nested = fx.vmap(fx.vmap(model, (0, None), (0, None)), (0, None), (0, None))
    total = lambda w: sum(map(jnp.sum, stage(nested)(XS[None], w)))  # noqa: E731
    assert_same(stage(nested)(XS[None], W), (XS[None] * W * W, 2 * W))
    assert_same(fx.grad(total)(W), 2 * XS.sum(0) * W + 2)
    with pytest.raises(ValueError, match="differs between examples"):
        stage(fx.vmap(lambda x, w: model(x, w)[1] + x, (0, None), None))(XS, W)


@pytest.mark.parametrize(
    "spread", [lambda x, w: w, lambda x, w: w + 0 * x], ids=["shared", "mapped"]
)
def test_a_tangent_that_differs_too_late_is_refused(spread):
    f = fx.custom_jvp(lambda x, w: (x, w))
    f.defjvp(lambda p, tangents: ((p[0], spread(*p)), (tangents[0], tangents[0])))
    with pytest.raises(TypeError, match="gives it a tangent that is not"):
        fx.jvp(fx.jit(lambda xs: fx.vmap(f, (0, None))(xs, W)), (XS,), (XS,))


def test_linear_call_is_transposed_by_its_own_function():
    def run(lib, r, x):
        def scale(x):
            forward, backward = (lambda r, x: x * r), (lambda r, g: g * r * 10)
            return lib.custom_derivatives.linear_call(forward, backward, r, x)

        def transposed(f):
            return lambda g: lib.linear_transpose(f, x)(g)[0]

        ways = scale, transposed(scale), transposed(transposed(scale))
        return staged(lib, lambda x: [f(x) for f in ways] + [lib.jvp(scale, (x,), (r,))])(x)

    agree(run, W, uniform(2, seed=1))


def test_the_cotangent_of_an_argument_that_is_none_is_ignored():
    f = fx.custom_vjp(lambda x, options: x)
    f.defvjp(lambda x, options: (x, None), lambda _, g: (2 * g, 0.0))
    assert fx.grad(f)(1.0, None) == 2.0


def test_a_rule_for_vmap_can_be_given_through_a_derivative_rule():
    f = fx.custom_jvp(custom_batching.custom_vmap(lambda x: x))
    f.defjvp(lambda primals, tangents: (f(*primals), tangents[0]))
    f.def_vmap(lambda size, mapped, xs: (xs + size, True))
    assert_same(fx.vmap(f)(W), W + 2)


def test_a_mapped_branch_among_tangents_is_transposed():
    f = fx.custom_jvp(lambda x: x)

    @f.defjvp
    def _(primals, tangents):
        return primals[0], fx.lax.cond(primals[0] > 0, lambda t: 2 * t, lambda t: -t, tangents[0])

    assert_same(fx.grad(lambda x: fx.vmap(f)(x).sum())(jnp.array([1.0, -1.0])), np.float32([2, -1]))


def test_closing_over_a_differentiated_value_has_its_own_error():
    def scaled(a):
        f = fx.custom_vjp(lambda x: a * x)
        f.defvjp(lambda x: (a * x, None), lambda _, g: (a * g,))
        return f(1.0)

    with pytest.raises(fx.errors.CustomVJPException, match="pass that value as an argument"):
        fx.grad(fx.jit(scaled))(2.0)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_rule_runs_though_a_later_one_gives_it_no_cotangent(is_jitted):
    def gradients(lib, x):
        measured = lib.custom_vjp(lambda x, state: x)
        measured.defvjp(lambda x, state: (x, x.max()), lambda peak, g: (g, peak))
        first = lib.custom_vjp(lambda x, y: x)
        first.defvjp(lambda x, y: (x, None), lambda _, g: (g, None))

        def loss(x, used, unused):
            measured(x, unused)
            return first(x, 2 * measured(x, used).T).sum()

        return lib.grad(lib.jit(loss) if is_jitted else loss, (0, 1, 2))(x, x.sum(), x.sum())

    agree(gradients, XS)
