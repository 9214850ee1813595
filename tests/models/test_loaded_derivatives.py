"""A loaded or unpickled Program has the original's derivatives, or says which it lacks."""

import functools
import json
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax.custom_derivatives import SymbolicZero
from ferrax.experimental.ode import odeint
from oracle import assert_same, uniform, x64
from saved_cases import save

pytestmark = pytest.mark.filterwarnings("error")

X = np.float32([0, 0.75, -2])
W = jnp.asarray(uniform(3))


def with_slope(slope, function=lambda x: x):
    ruled = fx.custom_jvp(function)
    ruled.defjvps(lambda tangent, _, x: tangent * slope(x))
    return ruled


def with_pullback(pullback):
    def tap(x):
        return x

    ruled = fx.custom_vjp(tap)
    ruled.defvjp(lambda x: (ruled(x), x), lambda x, slope: (pullback(x, slope),))
    return ruled


rounded = with_slope(jnp.ones_like, lambda x: jnp.round(x))
reversed_slope = with_pullback(lambda x, slope: -slope * jnp.cos(x))
first_of = fx.custom_jvp(lambda x, y: x)
first_of.defjvps(None, lambda tangent, *_: tangent)
counted = fx.custom_jvp(lambda x, n: (x * n, n + 1))
counted.defjvp(lambda xs, ts: (counted(*xs), (ts[0] * (xs[1] + xs[0]), ts[1])))
indexed = fx.custom_vjp(lambda x, at: (x[at], at))
indexed.defvjp(lambda x, at: (indexed(x, at), (x, at)), lambda r, g: (r[0][r[1]] * g[0], None))


@fx.custom_gradient
def damped(x):
    y = jnp.tanh(x)
    return y, lambda slope: slope * y * W


def closing_over_a_traced_value(x):
    scale = lax.stop_gradient(jnp.cos(x))
    return with_slope(lambda y: scale * y, lambda y: y * scale)(x)


def linear_solve(x):
    def solve(matvec, b):
        return lax.while_loop(
            lambda c: c[0] < 1, lambda c: (c[0] + 1, b / matvec(1.0 + 0 * b)), (0, b)
        )[1]

    return lax.custom_linear_solve(lambda v: (x * x + W + 3) * v, jnp.sin(x), solve, solve)


def cube_root(x):
    def solve(_, guess):
        return jnp.cbrt(x + 5) + 0 * guess

    return lax.custom_root(lambda y: y**3 - x - 5, x, solve, lambda g, y: y / g(jnp.ones(3)))


BOTH_MODES = {
    "jvp": lambda x: rounded(x) * x,
    "relu": lambda x: fx.nn.relu(x) ** 2 + fx.nn.relu(x),
    "softplus": fx.nn.softplus,
    "logsumexp": lambda x: fx.nn.logsumexp(x * 60) + jnp.logaddexp(x, 0),
    "solve": lambda x: jnp.linalg.solve(jnp.diag(x + 3), x),
    "slogdet and cholesky": lambda x: (
        jnp.linalg.slogdet(a := jnp.diag(x + 4) + 1)[1] + jnp.linalg.cholesky(a).sum(0)
    ),
    "custom_linear_solve": linear_solve,
    "custom_root": cube_root,
    "jit and vmap": fx.jit(fx.vmap(fx.jit(lambda x: rounded(x) * x))),
    "checkpoint": fx.checkpoint(lambda x: rounded(x) * x),
    "scan": lambda x: lax.scan(lambda c, y: (rounded(c * y), c), x[1], x)[1],
    "a carry that comes to vary": lambda x: lax.fori_loop(0, 2, lambda _, c: rounded(c) * x, W),
    "cond": lambda x: x * lax.cond(x[1] > 0, rounded, jnp.sin, x),
    "an operand that only the rule uses": lambda x: first_of(jnp.ones(3), x) * x,
    "weights that only the rule uses": with_slope(lambda x: W * x),
    "weights that both use": with_slope(lambda x: W * x, lambda x: x + W),
    "a traced closure": closing_over_a_traced_value,
    "integers": lambda x: counted(x, jnp.arange(3))[0],
    "a saved gradient": fx.grad(lambda x: (fx.nn.softplus(x) ** 2).sum()),
    "stop_gradient": lambda x: x * lax.stop_gradient(rounded(x)) * rounded(lax.stop_gradient(x)),
    "a rule on weights": lambda x: x * x * fx.nn.softplus(W),
}
REVERSE_MODE = {
    "vjp": lambda x: x * reversed_slope(x + 1),
    "custom_gradient": damped,
    "integer residuals": lambda x: indexed(x, jnp.array([2, 0, 1]))[0] * x,
    "vjp in vmap and scan": lambda x: lax.fori_loop(
        0, 2, lambda _, x: fx.vmap(reversed_slope)(x), x
    ),
}


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(function, *specs):
        save(fx.trace_program(function, *specs) if specs else function, tmp_path / "m")
        return fx.load_inference_model(tmp_path / "m")[0]

    return reloaded


@pytest.fixture
def document(tmp_path):
    return lambda: json.loads((tmp_path / "m.json").read_text())


def unpickled(program):
    return pickle.loads(pickle.dumps(program))


def slope(function):
    return fx.grad(lambda x: (function(x) * jnp.arange(1.0, 4)).sum())


@pytest.mark.parametrize("name", BOTH_MODES | REVERSE_MODE)
def test_derivatives_are_the_originals(name, reloaded):
    function = (BOTH_MODES | REVERSE_MODE)[name]
    once = reloaded(function, X)
    thrice = unpickled(reloaded(lambda x: once(x), X)).compile()
    assert_same(once(X), np.asarray(function(X)))
    derivatives = [slope, lambda f: slope(slope(f))]
    if name in BOTH_MODES:
        derivatives.append(lambda f: lambda x: fx.jvp(f, [x], [x + 1])[1])
    for derivative in derivatives:
        expected = np.asarray(derivative(function)(X))
        assert_same(derivative(once)(X), expected)
        assert_same(derivative(thrice)(X), expected)
    mapped = fx.jit(slope(fx.vmap(thrice)))(np.stack([X, X]))
    assert_same(mapped, np.stack([slope(function)(X)] * 2))


def test_forward_mode_through_a_reverse_rule_is_refused_as_it_was(reloaded):
    with pytest.raises(TypeError, match="forward-mode autodiff cannot be applied"):
        fx.jvp(reloaded(reversed_slope, X), [X], [X])


def test_odeint(reloaded):
    def function(x):
        return odeint(lambda y, t, rate: -rate * y * W, x + 1, jnp.array([0, 0.5]), x.mean())[1]

    model, x = reloaded(function, fx.Spec((None, 3))), uniform(2, 3)
    for derivative in slope, lambda f: slope(slope(f)):
        assert_same(derivative(model)(x), np.asarray(derivative(function)(x)))


def mean_slope(x):
    rows = x.shape[0]
    return with_pullback(lambda _, slope: slope / rows)(x.sum())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: reversed_slope(x),
        lambda x: fx.nn.softplus(x.reshape(-1)),
        lambda x: reversed_slope(jnp.concatenate([x, x[:1]])) ** 2,
        lambda x: fx.vmap(lambda row: rounded(row) * reversed_slope(row))(x),
        lambda x: lax.scan(lambda c, _: (reversed_slope(c), None), x.reshape(-1), length=2)[0],
        lambda x: with_slope(lambda y: 1 / y.shape[0])(x.reshape(-1)),
        mean_slope,
    ],
)
def test_named_sizes(function, reloaded):
    once = reloaded(function, fx.Spec((None, 3)))
    twice = reloaded(lambda x: once(x.reshape(-1, 3)), fx.Spec(("rows", 6)))

    def second(f):
        return fx.value_and_grad(lambda x: (fx.grad(lambda x: (f(x) ** 2).sum())(x) * x).sum())

    for rows in 2, 4:
        x = uniform(rows, 3)
        expected = second(function)(x)
        assert_same(second(once)(x), expected)
        assert_same(second(lambda x: twice(x.reshape(-1, 6)))(x), expected)


@pytest.mark.parametrize("count", [2, 5])
def test_a_rule_sees_which_tangents_are_zero(count, reloaded):
    @fx.custom_jvp
    def total(*xs):
        return sum(xs)

    def rule(xs, tangents):
        given = [t for t in tangents if not isinstance(t, SymbolicZero)]
        return total(*xs), sum(given) * len(given)

    total.defjvp(rule, symbolic_zeros=True)
    ones = [1.0] * count
    model = unpickled(reloaded(total, *ones))
    assert fx.grad(model, count - 1)(*ones) == 1
    assert fx.grad(model, range(count))(*ones) == (count,) * count


def test_a_zero_tangent_meets_no_infinite_slope(reloaded):
    model = reloaded(fx.scipy.special.xlogy, 1.0, 1.0)
    assert fx.grad(model)(2.0, 0.0) == -np.inf


def test_a_reverse_rule_sees_what_is_perturbed(reloaded):
    def forward(a, b):
        return (a.value, b.value), 10.0 * a.perturbed + b.perturbed

    def backward(scale, slopes):
        scale += 100 * sum(isinstance(slope, SymbolicZero) for slope in slopes)
        return tuple(None if isinstance(x, SymbolicZero) else scale * x for x in slopes)

    pair = fx.custom_vjp(lambda a, b: (a, b))
    pair.defvjp(forward, backward, symbolic_zeros=True)
    model = reloaded(pair, 1.0, 1.0)
    assert fx.grad(lambda a: model(a, 1.0)[0])(1.0) == 110
    assert fx.grad(lambda a, b: sum(model(a, b)), (0, 1))(1.0, 1.0) == (11, 11)


def nth(function, order):
    for _ in range(order):
        function = fx.grad(function)
    return function


def test_rules_that_call_each_other_have_every_order(reloaded, document):
    sine = with_slope(lambda x: 2 * cosine(x), lambda x: jnp.sin(x))
    cosine = with_slope(lambda x: -2 * sine(x), lambda x: jnp.cos(x))
    model = reloaded(sine, 1.0)
    assert len(document()["rules"]) == 2
    assert_same(nth(unpickled(model), 7)(0.5), np.float32(-128 * np.cos(0.5)))


def test_rules_that_never_repeat_end_in_an_error(reloaded):
    # The first rules look alike, and only their nondiff arguments tell them apart.
    @functools.partial(fx.custom_jvp, nondiff_argnums=(0,))
    def ladder(step, x):
        return x

    @ladder.defjvp
    def _(step, xs, tangents):
        return ladder(step, *xs), tangents[0] * ladder(step + 1, *xs) * (7 if step == 3 else 1)

    model = unpickled(reloaded(functools.partial(ladder, 0), 1.0))
    assert [nth(model, order)(2.0) for order in (1, 2, 3, 4)] == [2, 2, 2, 14]
    with pytest.raises(NotImplementedError, match=r"`ladder`.*up to order 4"):
        nth(model, 5)(2.0)


def raising(*_):
    raise RuntimeError("no slope today")


@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (raising, "no slope today"),
        (lambda x, slope: slope if x[0] > 0 else -slope, "could not be traced"),
        (lambda x, slope: fx.pure_callback(np.negative, slope, slope), "calls back"),
        (lambda x, slope: (fx.debug.print("{}", slope), slope)[1], "prints"),
    ],
)
def test_a_rule_that_cannot_be_saved_costs_only_its_derivative(pullback, message, reloaded, capsys):
    tap = with_pullback(pullback)
    once = reloaded(lambda x: (tap(x) * 2, rounded(x) * lax.stop_gradient(tap(x))), X)
    for model in once, unpickled(once):
        assert_same(model(X)[0], 2 * X)
        assert_same(fx.grad(lambda x, model=model: model(x)[1].sum())(X), X)
        with pytest.raises(NotImplementedError, match=f"(?s)derivative of `tap`.*{message}"):
            fx.grad(lambda x, model=model: model(x)[0].sum())(X)
    assert not capsys.readouterr().out


def test_a_forward_rule_that_fails_at_the_second_order(reloaded):
    def inner(x):
        return jnp.cos(x)

    model = reloaded(with_slope(with_slope(raising, inner)), 1.0)
    assert fx.grad(model)(0.0) == 1
    for derivative in fx.hessian, lambda f: fx.jacfwd(fx.jacfwd(f)), lambda f: nth(f, 2):
        with pytest.raises(NotImplementedError, match="derivative of `inner`"):
            derivative(model)(0.0)


def test_stop_ends_a_save_that_is_tracing_a_rule(reloaded, tmp_path):
    def stopped(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reloaded(with_slope(stopped), X)
    assert not list(tmp_path.iterdir())


def test_a_closure_that_is_differentiated_is_refused_as_it_was(reloaded):
    model = reloaded(lambda x, scale: with_slope(jnp.cos, lambda y: y * scale)(x), 1.0, 1.0)
    assert fx.grad(model)(0.0, 5.0) == 1
    with pytest.raises(TypeError, match="closes over a value that is being differentiated"):
        fx.grad(model, 1)(0.0, 5.0)


def test_a_feed_that_only_a_rule_needs(tmp_path):
    program = fx.trace_program(lambda a, b: first_of(a, b) * a, 1.0, 1.0)
    fx.save_inference_model(tmp_path / "m", program.feed_vars, program.fetch_vars, program=program)
    assert fx.grad(fx.load_inference_model(tmp_path / "m")[0], (0, 1))(3.0, 1.0) == (3, 3)
    feeds = program.feed_vars[0]
    fx.save_inference_model(tmp_path / "m", feeds, program.fetch_vars, program=program)
    model = fx.load_inference_model(tmp_path / "m")[0]
    assert model(3.0) == 9
    with pytest.raises(NotImplementedError, match=r"the feeds \['b'\], which were left out"):
        fx.grad(model)(3.0)


def test_rules_are_traced_in_the_programs_precision(reloaded):
    with x64():
        program = fx.trace_program(with_slope(lambda x: jnp.full((), 0.1)), np.float64(1))
    model = reloaded(program)
    with x64():
        assert fx.grad(model)(np.float64(1)) == 0.1


def test_a_deep_network_saves_each_rule_and_weight_once(reloaded, document):
    traces = []
    shared = with_slope(lambda x: traces.append(x) or W * x, lambda x: x * W)

    def network(layers):
        def apply(x):
            for _ in range(layers):
                x = with_pullback(lambda _, slope: -slope)(fx.nn.softplus(shared(x)))
            return x

        traces.clear()
        reloaded(apply, X)
        return len(traces), *(len(document()[key]) for key in ("rules", "functions"))

    assert network(30) == network(2)
    assert [tensor["shape"] for tensor in document()["tensors"] if tensor["shape"]] == [[3]]


def test_a_numpy_weight_that_rules_use_is_stored_once(reloaded, document):
    def layer(x, weight):
        scaled = fx.custom_vjp(lambda x: x * weight)
        scaled.defvjp(lambda x: (scaled(x), None), lambda _, slope: (-slope * weight,))
        return scaled(x)

    a, b = np.float32([1, 2, 3]), np.float32([1, 2, 5])
    model = reloaded(lambda x: layer(layer(layer(x, a), b), a), X)
    assert len(document()["tensors"]) == 2
    assert_same(fx.grad(lambda x: model(x).sum())(X), -a * a * b)


@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
def test_a_call_keeps_the_rule_that_its_function_had_then(kind, reloaded):
    same = getattr(fx, kind)(lambda x: x)

    def define(scale):
        if kind == "custom_jvp":
            same.defjvps(lambda tangent, *_: scale * tangent)
        else:
            same.defvjp(lambda x: (x, None), lambda _, slope: (scale * slope,))

    def function(x):
        define(2)
        x = same(x)
        define(3)
        return same(x)

    program = fx.trace_program(function, 1.0)
    define(5)
    assert [fx.grad(f)(1.0) for f in (program, reloaded(program), function)] == [6, 6, 6]


def test_rules_that_differ_only_in_their_constants_stay_apart(reloaded):
    scaled = fx.custom_jvp(lambda get, x: x, nondiff_argnums=(0,))
    scaled.defjvp(lambda get, xs, ts: (scaled(get, *xs), ts[0] * get()))
    called = fx.custom_jvp(lambda get, x: x)
    called.defjvp(lambda xs, ts: (called(*xs), ts[1] * xs[0]()))

    def function(x):
        for scale in 2.0, 3.0, np.float32([1, 2, 3]), np.float32([1, 2, 4]):
            get = functools.partial(jnp.asarray, scale)
            x = with_slope(lambda _, scale=scale: scale)(x)
            x = called(fx.tree_util.Partial(lambda get=get: get()), scaled(get, x))
        return x

    model = reloaded(function, X)
    assert_same(fx.grad(lambda x: model(x).sum())(X), np.float32([6, 24, 72]) ** 3)


def test_rules_cost_inference_nothing(reloaded):
    model = reloaded(lambda x: reversed_slope(fx.nn.softplus(x.reshape(-1))), fx.Spec((None, 3)))
    plans = [fx.make_jaxpr(f)(uniform(2, 3)) for f in (model, model.without_custom_rules())]
    assert len({jaxpr._staged.program.plan() for jaxpr in plans}) == 1


def saved_residuals(function, capsys):
    fx.ad_checkpoint.print_saved_residuals(function, jnp.ones((2, 3)))
    return sorted(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    "policy",
    [None, fx.checkpoint_policies.dots_saveable, fx.checkpoint_policies.save_only_these_names("b")],
)
def test_a_checkpoint_keeps_what_it_kept(policy, reloaded, capsys):
    weights, name = jnp.asarray(uniform(3, 4)), fx.ad_checkpoint.checkpoint_name

    def layer(x):
        return jnp.sin(name(jnp.sin(name(x @ weights, "a")).sum(1), "b"))

    function = fx.checkpoint(layer, policy=policy)
    model = unpickled(reloaded(function, fx.Spec((None, 3))))
    assert saved_residuals(model, capsys) == saved_residuals(function, capsys)
    assert saved_residuals(model, capsys) != saved_residuals(layer, capsys)


def test_a_checkpoint_needs_only_the_feeds_of_its_fetches(tmp_path):
    both = fx.checkpoint(lambda x, label: (rounded(x), x - label))
    program = fx.trace_program(lambda x, label: both(x, label), 1.0, 1.0)
    feed, fetch = program.feed_vars[0], program.fetch_vars[0]
    fx.save_inference_model(tmp_path / "m", feed, fetch, program=program)
    assert fx.grad(fx.load_inference_model(tmp_path / "m")[0])(0.3) == 1


def test_refs_that_rules_read_are_saved_as_they_are_now(reloaded):
    scale, weight = fx.new_ref(jnp.float32(2)), fx.new_ref(W)
    tap = with_pullback(lambda _, slope: slope * scale[...])
    layer = with_slope(lambda x: weight[...] ** 2, lambda x: x * weight[...])
    program = fx.trace_program(lambda x: layer(tap(x)), X)
    scale[...] = 7.0
    model = reloaded(program)
    scale[...], weight[...] = 0.0, 0 * W
    assert_same(model(X), np.asarray(X * W))
    assert_same(fx.grad(lambda x: model(x).sum())(X), np.asarray(7 * W * W))


@pytest.mark.parametrize("value", [lambda slope: slope.sum(), lambda _: 5.0])
def test_tracing_a_rule_writes_no_ref(value, reloaded):
    seen = fx.new_ref(jnp.float32(0))

    def pullback(_, slope):
        seen[...] = value(slope)
        return slope

    model = reloaded(with_pullback(pullback), X)
    assert seen[...] == 0
    with pytest.raises(NotImplementedError, match=r"`tap`.*read refs, but not write them"):
        slope(model)(X)


def test_a_rule_that_is_given_a_ref(reloaded):
    scale = fx.new_ref(W)
    scaled = fx.custom_vjp(lambda ref, x: x)
    scaled.defvjp(lambda ref, x: (x, ref[...]), lambda kept, slope: (None, slope * kept))

    def function(x):
        total = fx.new_ref(x)
        lax.fori_loop(0, 2, lambda _, __: total.__setitem__(..., rounded(total[...]) * x), None)
        return scaled(scale, total[...])

    assert_same(slope(reloaded(function, X))(X), np.asarray(slope(function)(X)))


def test_a_rule_on_weights_is_never_passed_over(reloaded):
    closed = reloaded(lambda x: x * rounded(W), X)._closed()
    with pytest.raises(TypeError, match="was a constant when the model was saved"):
        fx.grad(lambda w: closed.capturing([w]).call([X])[0].sum())(W)
