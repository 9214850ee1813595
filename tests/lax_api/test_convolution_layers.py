"""The CPU's own routine for convolutions: its three methods, beside NumPy in `float64`."""

import os
import subprocess
import sys

import ferrax as fx
import numpy as np
import pytest
from ferrax import lax

LAST, FIRST = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..60").split("..")))


def by_taps(x, w, given, strides=(1, 1), padding=((1, 1),) * 2, spread=(1, 1), dilation=(1, 1)):
    """A layer's features and both its gradients, with channels last."""
    groups, margin = x.shape[3] // w.shape[2], 8
    spans = [(n - 1) * step + 1 for n, step in zip(x.shape[1:3], spread, strict=True)]
    lengths = [n + sum(ends) + 2 * margin for n, ends in zip(spans, padding, strict=True)]
    starts = [margin + low for low, _ in padding]
    inside = np.s_[:, *(slice(a, a + n, s) for a, n, s in zip(starts, spans, spread, strict=True))]
    image = np.zeros((len(x), *lengths, groups, w.shape[2]))
    image[inside] = x.reshape(*x.shape[:3], groups, -1)
    kernel = w.astype("f8").reshape(*w.shape[:3], groups, -1).swapaxes(2, 3)
    rows = given.astype("f8").reshape(-1, groups, kernel.shape[-1]).swapaxes(0, 1)
    y, dx, dw = np.zeros_like(rows), np.zeros_like(image), np.zeros_like(kernel)
    for tap in np.ndindex(w.shape[:2]):
        firsts = margin + np.multiply(tap, dilation)
        sweeps = zip(firsts, given.shape[1:3], strides, strict=True)
        seen = np.s_[:, *(slice(a, a + (n - 1) * s + 1, s) for a, n, s in sweeps)]
        patch = image[seen].reshape(-1, groups, w.shape[2]).swapaxes(0, 1)
        y += patch @ kernel[tap]
        dx[seen] += (rows @ kernel[tap].mT).swapaxes(0, 1).reshape(dx[seen].shape)
        dw[tap] = patch.mT @ rows
    y, dw = y.swapaxes(0, 1).reshape(given.shape), dw.swapaxes(2, 3).reshape(w.shape)
    return y, dx[inside].reshape(x.shape), dw


def layer(layout, strides=(1, 1), padding=((1, 1),) * 2, spread=(1, 1), dilation=(1, 1), **more):
    def convolve(x, w):
        groups = x.shape[layout[0].index("C")] // w.shape[layout[1].index("I")]
        geometry = strides, padding, spread, dilation, layout, groups
        return lax.conv_general_dilated(x, w, *geometry, **more)

    def with_gradients(x, w, given):
        y, pull = fx.vjp(convolve, x, w)
        return y, *pull(given)

    return convolve, fx.jit(with_gradients)


def computed(layout, x, w, given, **options):
    """Takes and gives arrays with channels last, whatever the layout that it computes in."""
    orders = [[last.index(c) for c in own] for own, last in zip(layout, LAST, strict=True)]
    arrays = [a.transpose(order).copy() for a, order in zip((x, w, given), orders, strict=True)]
    results = layer(layout, **options)[1](*arrays)
    return [np.transpose(a, np.argsort(orders[at - 1])) for at, a in enumerate(results)]


def operands(draw, x_shape, w_shape, **geometry):
    x, w = draw(x_shape).astype("f4"), draw(w_shape).astype("f4")
    return x, w, draw(fx.eval_shape(layer(LAST, **geometry)[0], x, w).shape).astype("f4")


def agrees_exactly(layout, x_shape, w_shape, **geometry):
    rng = np.random.default_rng(0)
    arrays = operands(lambda shape: rng.integers(-2, 3, shape), x_shape, w_shape, **geometry)
    ours = computed(layout, *arrays, **geometry)
    for got, expected in zip(ours, by_taps(*arrays, **geometry), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.choice([1, 3, 8, 17, 32, 70]), rng.choice([1, 3, 5, 16, 23, 48, 81])
    groups, taps = rng.choice([1, 1, 1, 3]), rng.integers(1, 5, 2)
    steps = rng.choice([1, 1, 1, 2, 3], (3, 2)).tolist()
    if seed % 3 == 1:
        inputs, outputs, groups = 1, 1, rng.choice([16, 21, 48, 272])
    if seed % 3 == 2:
        inputs, taps, steps = max(inputs, 19), (3, 3), [(1, 1)] * 3
    agrees_exactly(
        [LAST, FIRST, ("HCWN", "HOIW", "HCWN")][rng.choice([0, 0, 1, 1, 2])],
        (rng.integers(1, 5), *rng.integers(12, 22, 2), inputs * groups),
        (*taps, inputs, outputs * groups),
        padding=rng.integers(-1, 4, (2, 2)).tolist(),
        **dict(zip(["strides", "spread", "dilation"], steps, strict=True)),
    )


LAYERS = {
    "many blocks": ((3, 37, 41, 24), (3, 3, 24, 72), {}),
    "one block and many pieces": ((1, 7, 7, 200), (3, 3, 200, 136), {}),
    "many blocks and pieces": ((9, 13, 13, 272), (3, 3, 272, 80), {}),
    "tiny images": ((23, 2, 3, 32), (3, 3, 32, 32), {}),
    "deep sums with a stride": ((7, 9, 9, 150), (3, 3, 150, 70), {"strides": (2, 2)}),
    "a stem": ((2, 61, 59, 3), (7, 7, 3, 64), {"strides": (2, 2)}),
    "one tap with a stride": ((3, 15, 16, 40), (1, 1, 40, 24), {"strides": (2, 3)}),
    "a long line": ((2, 1, 3001, 9), (1, 2, 9, 20), {"dilation": (1, 300)}),
    "only padding": ((2, 1, 1, 40), (2, 2, 40, 40), {"padding": ((7, -1), (-1, 9))}),
    "a shift past the image": ((2, 7, 7, 40), (2, 2, 40, 40), {"padding": ((8, -7), (-7, 9))}),
    "a wide window": ((1, 170, 170, 3), (3, 3, 3, 5), {"dilation": (40, 40)}),
    "phases": ((2, 9, 8, 20), (5, 2, 20, 40), {"spread": (2, 3)}),
    "few outputs": ((2, 70, 45, 300), (3, 3, 300, 3), {}),
    "depthwise with a stride": ((2, 41, 50, 32), (3, 3, 1, 32), {"strides": (1, 2)}),
    "depthwise": ((3, 30, 31, 250), (7, 7, 1, 250), {}),
}


@pytest.mark.parametrize("layout", [LAST, FIRST], ids=["last", "first"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, layout):
    agrees_exactly(layout, *LAYERS[name][:2], **LAYERS[name][2])


@pytest.mark.parametrize("layout", [LAST, FIRST], ids=["last", "first"])
@pytest.mark.parametrize("spread", [(1, 1), (2, 2)], ids=["plain", "transposed"])
def test_a_layer_and_its_gradients_are_a_step_each(layout, spread):
    sizes = {"N": 2, "H": 9, "W": 9, "C": 32}, {"H": 3, "W": 3, "I": 32, "O": 40}
    x, w = (np.ones([own[c] for c in axes], "f4") for own, axes in zip(sizes, layout, strict=False))
    convolve, function = layer(layout, spread=spread)
    plan = function.lower(x, w, convolve(x, w)).compile().as_text()
    assert plan.count("conv_layer") == 3 and "matmul" not in plan


QUICKER_APART = {
    "tiny": ((1, 8, 8, 8), (3, 3, 8, 8), {}),
    "few pixels": ((1, 2, 2, 128), (3, 3, 128, 128), {}),
    "a depthwise stencil": ((2, 28, 28, 32), (3, 3, 1, 32), {}),
    "one output of few inputs": ((1, 64, 64, 8), (3, 3, 8, 1), {}),
    "a scaling of one input": ((4, 64, 64, 1), (1, 1, 1, 16), {"strides": (2, 2)}),
    "mostly padding": ((16, 1, 1, 100), (4, 4, 100, 64), {"padding": ((3, 3),) * 2}),
    "phases of few outputs": ((4, 16, 16, 16), (4, 4, 16, 8), {"spread": (4, 4)}),
}


@pytest.mark.parametrize("name", QUICKER_APART)
def test_what_is_quicker_apart_is_taken_apart(name):
    *shapes, geometry = QUICKER_APART[name]
    lowered = fx.jit(layer(LAST, **geometry)[0]).lower(*(np.ones(shape, "f4") for shape in shapes))
    assert "conv_layer" not in lowered.compile().as_text()


@pytest.mark.parametrize("mean", [0, 100])
def test_winograd_is_as_accurate_as_the_direct_method(mean):
    rng = np.random.default_rng(1)
    x, w, given = operands(lambda shape: rng.normal(size=shape), (2, 20, 20, 64), (3, 3, 64, 64))
    arrays = x + mean, w - w.mean((0, 1)), given
    quick, direct = (computed(LAST, *arrays, precision=p) for p in ("default", "highest"))
    for a, b, expected in zip(quick, direct, by_taps(*arrays), strict=True):
        assert np.abs(a - b).max() > 0 and np.std(a - expected) < 2 * np.std(b - expected)


def test_the_highest_precision_keeps_a_small_value_beside_a_large_one():
    x = np.where(np.indices((1, 8, 8, 16)).sum(0) % 2, 1e10, 1).astype("f4")
    w = np.zeros((3, 3, 16, 16), "f4")
    w[1, 1], w[:, :, 0, 0] = np.eye(16), 1
    np.testing.assert_array_equal(layer(LAST, precision="highest")[0](x, w)[..., 1:], x[..., 1:])


@pytest.mark.parametrize("layout", [LAST, FIRST], ids=["last", "first"])
def test_a_causal_layer_does_not_see_what_its_mask_hides(layout):
    rng = np.random.default_rng(3)
    x, w, given = operands(lambda shape: rng.normal(size=shape), (1, 12, 12, 16), (3, 3, 16, 16))
    w[2], w[1, 2], given[:, 6:] = 0, 0, 0
    changed = x.copy()
    changed[:, 6:] *= 1e6
    (y, dx, _), (other, _, _) = (computed(layout, a, w, given) for a in (x, changed))
    np.testing.assert_array_equal(y[:, :6], other[:, :6])
    assert dx[:, 5].all() and not dx[:, 6:].any()


@pytest.mark.parametrize("at", range(3), ids=["image", "kernel", "features"])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_what_is_not_finite_spreads_as_in_the_direct_method(at, value):
    arrays = operands(np.ones, (2, 9, 9, 20), (3, 3, 20, 20))
    arrays[at][1, 1, 3, 17] = value
    direct = computed(LAST, *arrays, precision="highest")
    assert not all(np.isfinite(x).all() for x in direct)
    for got, expected in zip(computed(LAST, *arrays), direct, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_feature_does_not_depend_on_pixels_outside_its_window():
    rng = np.random.default_rng(2)
    x, w, _ = operands(lambda shape: rng.normal(size=shape), (1, 12, 12, 16), (3, 3, 16, 16))
    changed, convolve = x.copy(), layer(LAST)[0]
    changed[0, 5, 6] = 1e20
    moved = np.argwhere(np.any(convolve(x, w) != convolve(changed, w), (0, 3)))
    assert moved.min(0).tolist() == [4, 5] and moved.max(0).tolist() == [6, 7]


DIGEST = """
import hashlib, numpy as np, ferrax as fx
rng, digest = np.random.default_rng(0), hashlib.sha256()
for w, stride in [((140, 40, 3, 3), 1), ((140, 40, 3, 3), 2), ((40, 1, 5, 5), 1)]:
    x, w = (rng.normal(size=shape).astype("f4") for shape in [(3, 40, 23, 23), w])
    options = {"feature_group_count": 40 // w.shape[1]}
    y, pull = fx.vjp(lambda *a: fx.lax.conv_general_dilated(*a, (stride,) * 2, "SAME", **options), x, w)
    digest.update(b"".join(np.asarray(a).tobytes() for a in (y, *pull(y))))
print(digest.hexdigest())
"""  # noqa: E501


def test_results_do_not_depend_on_the_threads():
    def digest(threads):
        environment = os.environ | {"FERRAX_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", DIGEST], env=environment)

    assert digest("1") == digest("5")
