"""JAX's small libraries, against their originals."""

import pickle
from importlib import import_module

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax.experimental.ode import odeint
from ferrax.test_util import check_grads
from oracle import agree, assert_same, on_both, uniform, x64


def part(library, name):
    return import_module(f"{library.__name__}.{name}")


@pytest.mark.parametrize(
    "tree",
    [
        {"a": uniform(2, 3), "b": (1.0, uniform(0))},
        [uniform(2, dtype="float16"), np.arange(3, dtype="int32"), uniform(1, dtype="complex64")],
        {},
    ],
)
def test_ravel_pytree(tree):
    def run(m, tree):
        flat, unravel = part(m, "flatten_util").ravel_pytree(tree)
        return flat, m.jit(unravel)(flat * 2)

    agree(run, tree)
    assert len({fx.flatten_util.ravel_pytree(tree)[1] for _ in range(2)}) == 1


def test_closure_convert():
    def run(m, x):
        def outer(weight, count):
            f, closed = m.closure_convert(lambda y: {"z": y * weight * count + x}, x)
            assert len(closed) == 1
            return f(x, closed[0] ** 2)["z"].sum()

        return m.jit(m.value_and_grad(outer))(3.0, 2)

    agree(run, uniform(3))


@pytest.mark.parametrize("modes", [["fwd"], ["rev"], ["lin"]])
def test_check_grads_tells_right_from_wrong(modes):
    def sine(slope):
        f = fx.custom_jvp(jnp.sin)
        f.defjvps(lambda t, y, x: t * slope(x))
        return f

    right_once = sine(lambda x: fx.lax.stop_gradient(jnp.cos(x)))
    with fx.enable_x64():
        x = uniform(3, dtype="float64")
        check_grads(lambda p, z: (jnp.sin(p["x"]) * z, abs(z)), ({"x": x}, 1 + 2j), 2, modes)
        check_grads(right_once, (x,), 1, modes)
        for f, order in [(right_once, 2), (sine(lambda x: 1.01 * jnp.cos(x)), 1)]:
            with pytest.raises(AssertionError, match=modes[0]):
                check_grads(f, (x,), order, modes)


METHODS = ["bilinear", "cubic", "bicubic-pytorch", "lanczos3", "lanczos5", "area"]


@pytest.mark.parametrize("method", ["nearest", *METHODS])
def test_resize(method):
    def run(m, x):
        return [m.image.resize(x, (2, 11, 4), method, antialias) for antialias in (True, False)]

    agree(lambda m, x: m.jit(lambda x: run(m, x))(x), uniform(2, 5, 9))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [True, False])
def test_long_axes_are_resized_in_blocks_as_by_one_product(method, antialias):
    def in_blocks(x):
        return fx.image.resize(x, shape, method, antialias)

    def whole(x):
        scale = np.divide(shape, x.shape)
        return fx.image.scale_and_translate(
            x, shape, (0, 1, 2), scale, 0 * scale, method, antialias
        )

    with fx.enable_x64():
        for old, shape in [((2, 401, 16), (2, 170, 16)), ((160, 170, 2), (161, 500, 2))]:
            x, cotangent = uniform(*old, dtype="float64"), uniform(*shape, dtype="float64")
            (a, pull_a), (b, pull_b) = fx.vjp(in_blocks, x), fx.vjp(whole, x)
            assert_same((a, pull_a(cotangent)), (b, pull_b(cotangent)), 1e-9)


def test_a_long_signal_is_resized_without_a_square_of_weights():
    ramp = fx.image.resize(jnp.arange(300_000.0), (100_000,), "linear")
    assert_same(ramp[1:-1], np.arange(4, 299_997, 3, "float32"))


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_scale_and_translate_and_its_gradient(method):
    def run(m, *arguments):
        def total(x, scale, shift):
            moved = m.image.scale_and_translate(x, (8, 5), (0, 1), scale, shift, method)
            return (moved**2).sum(), moved

        return m.jit(m.grad(total, (0, 1, 2), has_aux=True))(*arguments)

    agree(run, uniform(5, 9), np.float32([1.3, 0.61]), np.float32([0.9, -0.2]), tolerance=1e-4)


def test_odeint_and_its_gradients():
    def run(m, y0, times, damping, stiffness):
        def loss(y0, times, damping, stiffness):
            def pendulum(y, t, damping, power):
                pull = stiffness * m.numpy.sin(y["angle"]) + t * power
                return {"angle": y["speed"], "speed": -damping * y["speed"] - pull}

            solve = part(m, "experimental.ode").odeint
            path = solve(pendulum, y0, times, damping, 2.0, rtol=1e-10, atol=1e-10)
            return (path["angle"] * path["speed"]).sum(), path

        return m.jit(m.grad(loss, (0, 1, 2, 3), has_aux=True))(y0, times, damping, stiffness)

    with x64():
        y0 = {"angle": np.array([1.0, 2.0]), "speed": np.array([0.0, 0.5])}
        agree(run, y0, np.array([0.0, 0.3, 1.0, 2.5]), 0.25, 9.8, tolerance=1e-7)


def test_odeint_under_vmap_and_twice_differentiated():
    def decay(rate):
        return odeint(lambda y, t, n: -rate * y * n, 1.0, jnp.array([0.0, 1.0]), jnp.int32(2))[1]

    rates = np.float32([0.5, 1.5])
    assert_same(fx.vmap(decay)(rates), np.exp(-2 * rates))
    assert_same(fx.vmap(fx.grad(fx.grad(decay)))(rates), 4 * np.exp(-2 * rates))


def test_odeint_gives_nan_when_it_cannot_go_on():
    path = odeint(lambda y, t: jnp.sqrt(1 - t), 0.0, jnp.array([0.0, 0.01, 3.0]))
    assert np.isnan(path).tolist() == [False, False, True]
    assert np.isnan(odeint(lambda y, t: y, 1.0, jnp.array([0.0, -1.0]))[1])


OPTIMIZERS = {
    "sgd": lambda o: o.sgd(o.piecewise_constant([0, 1], [0.3, 0.2, 0.1])),
    "momentum": lambda o: o.momentum(o.exponential_decay(0.1, 2, 0.5), 0.9),
    "nesterov": lambda o: o.nesterov(o.inverse_time_decay(0.1, 2, 0.5), 0.9),
    "adagrad": lambda o: o.adagrad(o.inverse_time_decay(0.1, 2, 0.5, staircase=True)),
    "rmsprop": lambda o: o.rmsprop(o.polynomial_decay(0.1, 2, 0.01, power=2.0)),
    "rmsprop_momentum": lambda o: o.rmsprop_momentum(o.constant(0.1)),
    "adam": lambda o: o.adam(0.1),
    "adamax": lambda o: o.adamax(0.1),
    "sm3": lambda o: o.sm3(0.1),
    "custom": lambda o: o.optimizer(lambda k: (abs, lambda i, g, x: x - k * g, abs))(0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name):
    def run(m, params):
        o = part(m, "example_libraries.optimizers")
        init, update, get_params = OPTIMIZERS[name](o)

        def train(params):
            state = init(params)
            for i in range(4):
                grads = m.tree.map(m.numpy.cos, get_params(state))
                state = update(i, o.clip_grads(grads, 1.5), state)
            return get_params(state)

        return m.jit(train)(params)

    agree(run, {"w": uniform(2, 3), "b": [uniform(3), uniform()]})


def test_optimizer_state_passes_through_jit_and_pickle():
    o = part(fx, "example_libraries.optimizers")
    init, update, _ = o.adam(0.1)
    state = fx.jit(update)(0, {"w": uniform(2)}, init({"w": uniform(2)}))
    saved = pickle.dumps(o.unpack_optimizer_state(state))
    restored = o.pack_optimizer_state(pickle.loads(saved))
    assert fx.tree.structure(restored) == fx.tree.structure(state)
    assert_same(fx.tree.leaves(restored), fx.tree.leaves(state))
    with pytest.raises(TypeError, match="gradients"):
        update(1, [uniform(2)], state)


def test_stax():
    def run(m, x):
        s = part(m, "example_libraries.stax")
        branches = s.parallel(
            s.serial(s.MaxPool((2, 2), (2, 1), "SAME"), s.Relu),
            s.serial(s.AvgPool((3, 2), (2, 1), "SAME"), s.Gelu),
        )
        init, apply = s.serial(
            *(s.Conv(4, (3, 2), padding="SAME"), s.BatchNorm(), s.FanOut(2), branches),
            *(s.FanInConcat(), s.ConvTranspose(2, (2, 2), (2, 1)), s.SumPool((2, 2)), s.Tanh),
            *(s.Flatten, s.Dropout(0.8), s.FanOut(2)),
            s.parallel(s.Identity, s.shape_dependent(lambda shape: s.Dense(shape[1]))),
            *(s.FanInSum, s.Dense(3), s.LogSoftmax),
        )
        shapes = []

        def whole(key):
            shape, params = init(key, x.shape)
            shapes.append(shape)
            return params, apply(params, x, rng=key)

        return m.jit(whole)(m.random.key(0)), shapes

    (ours, our_shapes), (theirs, their_shapes) = on_both(run, uniform(2, 6, 5, 3))
    assert our_shapes == their_shapes == [(2, 3)]
    assert_same(ours, theirs, tolerance=1e-4)
