"""The NaN finder blames the operation that made the NaN which reached the result."""

import threading

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax.experimental import io_callback

STYLES = {
    "eager": lambda f: f,
    "jit": fx.jit,
    "nested jit": lambda f: fx.jit(fx.jit(f)),
}
styles = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)


def blame(function, *args, finder=fx.debug_nans):
    with finder(), pytest.raises(FloatingPointError) as caught:
        function(*args)
    return str(caught.value)


def heading(message):
    return message.splitlines()[0].partition("encountered in ")[2]


def log_sum(xs, **options):
    return lax.scan(lambda c, v: (c + jnp.log(v), None), 0.0, xs, **options)[0]


def masked_sqrt(v):
    return jnp.where(v > 0, jnp.sqrt(v), 0.0)


@styles
def test_a_scan_names_operation_line_iteration_and_operand(style):
    message = blame(style(log_sum), jnp.array([2.0, 1, -1]))
    line = log_sum.__code__.co_firstlineno + 1
    assert heading(message) == "log, in the forward pass"
    assert f"{__file__}:{line}: jnp.log(v)\n" in message
    assert "iteration 2 of the scan" in message
    assert "log(-1.0) = nan" in message


def test_a_reversed_scan_counts_along_its_inputs():
    message = blame(lambda: log_sum(jnp.array([-3.0, -2, 1, 1]), reverse=True))
    assert "iteration 1 " in message
    assert "log(-2.0)" in message


@styles
def test_nested_loops_and_branches(style):
    def inner(state):
        i, x = state
        return i + 1, lax.cond(i == 3, lambda: jnp.sqrt(x), lambda: x - 1)

    def outer(_, x):
        return _, lax.while_loop(lambda state: state[0] < 5, inner, (0, x))[1]

    message = blame(style(lambda xs: lax.scan(outer, 0, xs)[1]), jnp.array([9.0, 1, 0]))
    assert "sqrt(-2.0)" in message
    assert message.index("iteration 3 of the while") < message.index("iteration 1 of the scan")


@styles
@pytest.mark.parametrize(("x", "cause"), [(-4.0, "sqrt(-4.0) = nan"), (0.0, "div(0.5, 0.0) = inf")])
def test_a_masked_square_root_is_blamed_in_the_backward_pass(style, x, cause):
    for gradient in (style(fx.grad(masked_sqrt)), fx.grad(style(masked_sqrt))):
        message = blame(gradient, x)
        assert heading(message) == "sqrt, in the backward pass"
        assert cause in message
        assert ": jnp.sqrt(v)" in message
        assert "Fix:" in message


@styles
def test_the_backward_pass_of_a_scan_keeps_the_forward_iteration(style):
    def total(xs):
        return lax.scan(lambda c, v: (c + masked_sqrt(v), None), 0.0, xs)[0]

    message = blame(style(fx.grad(total)), jnp.array([1.0, -4, 9, 16]))
    assert heading(message) == "sqrt, in the backward pass"
    assert message.count("iteration 1 ") == 2


@styles
def test_an_infinite_derivative_is_blamed_for_a_later_product(style):
    message = blame(style(fx.grad(jnp.linalg.norm)), jnp.zeros(3))
    assert heading(message) == "sqrt, in the backward pass"


@styles
def test_a_bad_loss_is_blamed_before_the_gradients(style):
    message = blame(style(fx.value_and_grad(lambda v: jnp.sqrt(v) ** 2)), -1.0)
    assert heading(message) == "sqrt, in the forward pass"


def test_forward_mode_and_custom_rules():
    slope = blame(lambda: fx.jvp(lambda v: jnp.sqrt(v * v), (0.0,), (1.0,)))
    assert heading(slope) == "sqrt, in its derivative"

    identity = fx.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, x), lambda x, g: (g * jnp.log(x),))
    for gradient in (fx.grad(identity), fx.jit(fx.grad(identity))):
        message = blame(gradient, -1.0)
        assert heading(message) == "log, in the backward pass"
        assert ": jnp.log(x)" in message


@styles
def test_vmap_gives_the_example(style):
    message = blame(style(fx.vmap(log_sum)), jnp.array([[1.0, 1], [1, 1], [1, -5]]))
    assert "iteration 1 " in message
    assert "log(-5.0) = nan at index [2]" in message


@pytest.mark.parametrize(
    "move",
    [
        lambda y: y,
        lambda y: y.T[::-1].T[:, ::-1],
        lambda y: jnp.concatenate([y[:1], y[1:]]).reshape(-1)[jnp.arange(6)].reshape(2, 3),
        lambda y: jnp.zeros((2, 3)).at[jnp.array([0, 1])].set(y),
        lambda y: jnp.pad(y, 1)[1:-1, 1:-1] * jnp.ones((4, 1, 1)).mean(0),
        lambda y: y.sum(1, keepdims=True) + jnp.zeros(3),
        lambda y: y @ jnp.eye(3),
        lambda y: lax.map(lambda row: row + 1, y),
    ],
)
def test_a_masked_nan_is_not_blamed_for_another(move):
    def f(x):
        y = jnp.log(x) + jnp.sqrt(x - 2)
        return jnp.where(jnp.array([[False], [True]]), move(y), 0)

    message = blame(fx.jit(f), jnp.array([[-1.0, 5, 5], [5, 1, 5]]))
    assert "sqrt(-1.0) = nan at index [1, 1]" in message


def test_a_late_nan_is_found_after_many_masked_iterations():
    def step(c, v):
        return (c[0] - jnp.inf, c[1] + jnp.arcsin(v)), jnp.log(-v)

    xs = jnp.full(300, 0.5).at[250].set(2)
    message = blame(fx.jit(lambda xs: lax.scan(step, (0.0, 0.0), xs)[0]), xs)
    assert "iteration 250 " in message


def test_nans_that_never_get_out_are_no_error():
    safe = fx.grad(lambda v: jnp.where(v > 0, jnp.sqrt(jnp.where(v > 0, v, 1)), 0.0))
    gaps = jnp.array([1.0, np.nan])
    with fx.debug_nans():
        assert fx.jit(masked_sqrt)(-4.0) == 0
        assert fx.vmap(masked_sqrt)(jnp.array([-4.0]))[0] == 0
        assert safe(-4.0) == 0
        assert jnp.nanmean(gaps) == 1
        assert jnp.isnan(gaps[1])
        assert jnp.isinf(jnp.exp(100.0))


@styles
def test_the_infinity_behind_a_nan_is_named(style):
    message = blame(style(lambda x: jnp.exp(x) / jnp.exp(x).sum()), jnp.array([1.0, 100]))
    assert heading(message) == "div, in the forward pass"
    assert "exp(100.0) = inf at index [1]" in message


def test_a_nan_from_outside_is_said_to_be_so():
    gaps = jnp.array([1.0, np.nan])
    assert "was nan already" in blame(fx.jit(jnp.sum), gaps)
    assert "passed through" in blame(fx.jit(lambda x: x), gaps)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_every_inexact_dtype(dtype):
    with fx.enable_x64():
        x = jnp.array([[1, 2], [0, 3]], dtype).T
        assert "index [0, 1]" in blame(fx.jit(lambda x: x / x), x)
        with fx.debug_nans(), fx.debug_infs():
            assert (x - 1).shape == (2, 2)


@styles
def test_infinities(style):
    message = blame(style(lambda x: 1 / x + 1), jnp.arange(3.0), finder=fx.debug_infs)
    assert message.startswith("invalid value (inf) encountered in div")


def test_side_effects_happen_once_and_their_results_are_replayed():
    seen, draws = [], iter([1.0, 4.0, -9.0, 16.0])

    def step(c, _):
        v = io_callback(lambda: np.float32(next(draws)), fx.ShapeDtypeStruct((), "float32"))
        fx.debug.callback(seen.append, v)
        return c + jnp.sqrt(v), None

    message = blame(fx.jit(lambda: lax.scan(step, 0.0, length=4)[0]))
    assert seen == [1, 4, -9, 16]
    assert "sqrt(-9.0)" in message
    assert "iteration 2 " in message


def test_donated_arguments_survive_only_a_failure():
    f = fx.jit(jnp.log, donate_argnums=0)
    bad, good = -jnp.ones(5000), jnp.ones(5000)
    assert "and at 4999 more" in blame(f, bad)
    assert bad.sum() == -5000
    with fx.debug_nans():
        f(good)
    assert good.is_deleted()


def test_a_library_function_is_blamed_on_each_caller():
    first = blame(fx.grad(lambda a: jnp.std(a)), jnp.ones(3))
    second = blame(fx.grad(lambda b: jnp.std(b)), jnp.ones(3))
    assert "jnp.std(a)" in first
    assert "jnp.std(b)" in second


def test_the_option_is_global_the_block_is_local_and_neither_retraces():
    f, results = fx.jit(jnp.log), []
    f(1.0)
    with fx.debug_nans():
        thread = threading.Thread(target=lambda: results.append(f(-1.0)))
        thread.start(), thread.join()
        assert fx.config.jax_debug_nans
    assert np.isnan(results[0])
    fx.config.update("jax_debug_nans", True)
    try:
        with pytest.raises(FloatingPointError):
            f(-1.0)
        with fx.debug_nans(False):
            assert np.isnan(f(-1.0))
    finally:
        fx.config.update("jax_debug_nans", False)
    assert f._cache_size() == 1
    with pytest.raises(ValueError, match="True or False"):
        fx.config.update("jax_debug_nans", "yes")
