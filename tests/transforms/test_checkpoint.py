"""What `checkpoint` keeps under each policy, beside JAX, and that its gradients do not change."""

from collections import Counter
from importlib import import_module

import ferrax as fx
import ferrax.numpy as jnp
import jax
import pytest
from oracle import assert_same, uniform

X, W = uniform(5, 3), uniform(3, 7)


def tools(lib):
    return import_module(f"{lib.__name__}.ad_checkpoint")


def layer(lib, x, w):
    name, np = tools(lib).checkpoint_name, lib.numpy
    wide = name(np.sin(x @ w), "wide")
    square = name(np.einsum("bi,bj->bij", np.sin(wide), x), "outer")
    return np.sin(np.einsum("bij,bj->bi", np.sin(square), x)) @ w.T


def scanned(lib, x, w):
    return lib.lax.scan(lambda x, _: (layer(lib, x, w), None), x, length=2)[0]


def branched(lib, x, w):
    return lib.lax.cond(x.sum() > -99, lambda: layer(lib, x, w), lambda: lib.numpy.cos(x))


def called(lib, x, w):
    return lib.jit(lambda x, w: layer(lib, x, w))(x, w)


def nested(lib, x, w):
    return lib.numpy.sin(lib.checkpoint(lambda x, w: scanned(lib, x, w))(x, w))


POLICIES = {
    "none": lambda p: None,
    "nothing": lambda p: p.nothing_saveable,
    "everything": lambda p: p.everything_saveable,
    "dots": lambda p: p.dots_saveable,
    "dense": lambda p: p.dots_with_no_batch_dims_saveable,
    "only": lambda p: p.save_only_these_names("wide"),
    "but": lambda p: p.save_any_names_but_these("wide"),
    "both": lambda p: p.save_from_both_policies(
        p.save_only_these_names("outer"), p.dots_with_no_batch_dims_saveable
    ),
    "own": lambda p: lambda primitive, *types, **_: str(primitive) == "cos" and types[0].ndim == 3,
}


def loss(lib, body, policy):
    policy = POLICIES[policy](lib.checkpoint_policies)
    inner = lib.checkpoint(lambda x, w: body(lib, x, w), policy=policy)
    return lambda x, w: inner(x, w).sum()


def kept(lib, f):
    """The shapes of the residuals, but for the arguments and scalars."""
    residuals = lib.eval_shape(lambda x, w: lib.tree.leaves(lib.vjp(f, x, w)[1]), X, W)
    return Counter(r.shape for r in residuals if r.shape not in ((), X.shape, W.shape))


@pytest.mark.parametrize("policy", sorted(set(POLICIES) - {"everything"}))
@pytest.mark.parametrize("body", [layer, scanned, branched, called])
def test_a_policy_keeps_what_it_does_in_jax(body, policy):
    assert kept(fx, loss(fx, body, policy)) == kept(jax, loss(jax, body, policy))


def test_an_outer_policy_keeps_only_what_an_inner_checkpoint_hands_on():
    """JAX lets the outer policy overrule the inner one, and keeps the wide products too."""
    assert kept(fx, loss(fx, nested, "dots")) == {(2, 5, 3): 1}
    assert kept(fx, loss(fx, nested, "nothing")) == {}


def test_everything_saveable_computes_nothing_twice():
    def counts(f):
        return Counter(fx.make_jaxpr(fx.grad(f))(X, W)._staged.program.primitives())

    everything = counts(loss(fx, layer, "everything"))
    plain = counts(lambda x, w: layer(fx, x, w).sum())
    assert [everything[name] for name in ("sin", "cos")] == [plain["sin"], plain["cos"]]
    assert counts(loss(fx, layer, "nothing"))["sin"] > plain["sin"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("body", [layer, scanned, branched, called, nested])
def test_no_policy_changes_a_derivative(body, policy):
    def derivatives(f):
        slope = fx.grad(f, (0, 1))
        second = fx.grad(lambda x: jnp.sin(slope(x, W)[1]).sum())
        forward = fx.linearize(f, X, W)[1](X, W)
        return slope(X, W), fx.jit(second)(X), fx.vmap(slope, (0, None))(X[None] * 2, W), forward

    expected = derivatives(lambda x, w: body(fx, jnp.asarray(x), jnp.asarray(w)).sum())
    assert_same(derivatives(loss(fx, body, policy)), expected, tolerance=2e-4)


def test_a_name_inside_a_custom_rule_is_kept():
    def residuals(lib):
        f = lib.custom_vjp(lambda x, w: (x @ w).sum())
        name = tools(lib).checkpoint_name
        f.defvjp(
            lambda x, w: ((x @ w).sum(), (name(x @ w, "product"), x, w)),
            lambda kept, g: (kept[1] * kept[0].sum(), kept[2] * g),
        )
        policy = lib.checkpoint_policies.save_only_these_names("product")
        return kept(lib, lib.checkpoint(f, policy=policy))

    assert residuals(fx) == residuals(jax) == {(5, 7): 1}


def test_an_effect_runs_once_and_only_its_result_is_kept():
    calls = []

    def read():
        calls.append(0)
        return jnp.full(2, float(len(calls)))

    def f(x, w):
        scale = fx.experimental.io_callback(read, fx.ShapeDtypeStruct((2,), "float32"))
        return layer(fx, x * scale.sum(), w).sum()

    assert kept(fx, fx.checkpoint(f)) == {(2,): 1}
    expected = fx.grad(lambda x: layer(fx, x * 2, W).sum())(X)
    assert_same(fx.jit(fx.grad(fx.checkpoint(f)))(X, W), expected)
    assert len(calls) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit], ids=["plain", "nested"])
def test_a_large_checkpoint_is_computed_again_with_no_callback(wrap):
    def plan(**options):
        f = fx.checkpoint(wrap(lambda x: jnp.sin(x @ x).sum()), **options)
        return fx.make_jaxpr(fx.value_and_grad(f))(jnp.ones((400, 400)))._staged.program.plan()

    dots = fx.checkpoint_policies.dots_saveable
    plans = [plan(), plan(prevent_cse=False), plan(policy=dots)]
    assert [text.count("matmul") for text in plans] == [4, 3, 3]
    assert not any("callback" in text or "opaque" in text for text in plans)


def test_a_bad_policy_is_refused():
    with pytest.raises(TypeError, match="must be a function"):
        fx.checkpoint(jnp.sin, policy="dots")
    with pytest.raises(TypeError, match="give it its arguments first"):
        fx.grad(fx.checkpoint(jnp.sin, policy=fx.checkpoint_policies.save_only_these_names))(1.0)
    with pytest.raises(ZeroDivisionError):
        fx.grad(fx.checkpoint(jnp.sin, policy=lambda *_, **__: 1 / 0))(1.0)


def test_the_derivative_of_nested_calls_grows_with_their_depth():
    def size(depth):
        f = jnp.sin
        for _ in range(depth):
            f = fx.jit(lambda x, f=f: jnp.sin(f(x)))
        program = fx.make_jaxpr(fx.grad(f))(1.0)._staged.program
        return program.primitives().count("call"), len(program.primitives())

    (few_calls, short), (many_calls, long) = size(10), size(100)
    # Every call that stayed would hand on the residuals of all those inside it.
    assert many_calls == few_calls
    assert long < 10 * short


def test_static_arguments_and_scopes_do_not_make_it_trace_again():
    traces = 0

    def f(power, x):
        nonlocal traces
        traces += 1
        with fx.named_scope("power"):
            return x**power

    checkpointed = fx.checkpoint(f, static_argnums=0)
    assert [int(checkpointed(power, 2)) for power in (2, 2, 3, 2, 3)] == [4, 4, 8, 4, 8]
    assert traces == 2
