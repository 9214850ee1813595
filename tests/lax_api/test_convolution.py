"""The `conv` operation: each way of computing it, its rules, and the memory that it needs."""

# ruff: noqa: E501 - a case is one line

import re
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from expressions import QUICK_TO_COMPILE, check, table
from ferrax import _core, lax
from oracle import assert_same, uniform

LAST = ("NHWC", "HWIO", "NHWC")


def whole(*shape, seed=0):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


def reference(x, w, *, padding, dimension_numbers, lhs_dilation=None, **options):
    """JAX's convolution of an input that is padded first. Otherwise XLA gets some gradients
    wrong, where it has both to crop and to stride: they disagree with its own results."""
    if isinstance(dimension_numbers, lax.ConvDimensionNumbers):
        dimension_numbers = jax.lax.ConvDimensionNumbers(*dimension_numbers)
    if lhs_dilation is not None:
        space = jax.lax.conv_dimension_numbers(x.shape, w.shape, dimension_numbers).lhs_spec[2:]
        config = [(0, 0, 0)] * x.ndim
        for axis, ends, step in zip(space, padding, lhs_dilation, strict=True):
            config[axis] = (*ends, step - 1)
        x, padding = jax.lax.pad(x, np.float32(0), config), "VALID"
    return jax.lax.conv_general_dilated(
        x, w, padding=padding, dimension_numbers=dimension_numbers, **options
    )


def with_gradients(lib, options):
    convolve = reference if lib is jax else lax.conv_general_dilated

    def function(x, w, weights):
        y, pull = lib.vjp(lambda x, w: convolve(x, w, **options), x, w)
        return y, *pull(weights)

    return function


def agrees_exactly(x_shape, w_shape, **options):
    x, w = whole(*x_shape), whole(*w_shape, seed=1)
    result = fx.eval_shape(lambda x, w: lax.conv_general_dilated(x, w, **options), x, w)
    arrays = x, w, whole(*result.shape, seed=2)
    expected = jax.jit(with_gradients(jax, options), compiler_options=QUICK_TO_COMPILE)(*arrays)
    for ours, theirs in zip(fx.jit(with_gradients(fx, options))(*arrays), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def random_convolution(seed):
    rng = np.random.default_rng(seed)
    space, groups = int(rng.choice([0, 1, 1, 2, 2, 2, 3])), int(rng.choice([1, 1, 2, 9]))
    inputs, outputs, batch = rng.choice([1, 1, 2, 3, 5, 16], 3).tolist()
    strides, spread, dilation = rng.choice([1, 1, 1, 2, 3], (3, space)).tolist()
    feature_groups, batch_groups = rng.permutation([groups, 1]).tolist()
    specs = [tuple(rng.permutation(2 + space).tolist()) for _ in range(3)]
    lengths = rng.integers(4, [0, 400, 24, 8][space], space) if space else []
    x = [batch * batch_groups, inputs * feature_groups, *lengths]
    w = [outputs * groups, inputs, *rng.integers(1, 5, space)]
    shapes = [
        np.array(own)[np.argsort(spec)].tolist()
        for own, spec in zip((x, w), specs[:2], strict=True)
    ]
    return shapes, {
        "window_strides": strides,
        "padding": [tuple(pair) for pair in rng.integers(-1, 6, (space, 2)).tolist()],
        "lhs_dilation": spread,
        "rhs_dilation": dilation,
        "dimension_numbers": lax.ConvDimensionNumbers(*specs),
        "feature_group_count": feature_groups,
        "batch_group_count": batch_groups,
    }


@pytest.mark.parametrize("seed", range(30))
def test_random_layouts_and_geometry(seed):
    shapes, options = random_convolution(seed)
    agrees_exactly(*shapes, **options)


@pytest.mark.parametrize("seed", range(30, 42))
def test_vmap_agrees_with_a_loop(seed):
    shapes, options = random_convolution(seed)
    function = fx.jit(with_gradients(fx, options))
    result = fx.eval_shape(
        lambda x, w: lax.conv_general_dilated(x, w, **options), *(whole(*s) for s in shapes)
    )
    stacks = [whole(2, *shape, seed=at) for at, shape in enumerate([*shapes, result.shape])]
    for axes in [(0, None, None), (None, 0, 0), (0, 0, 0)]:
        rows = [
            [x[i if axis == 0 else 0] for x, axis in zip(stacks, axes, strict=True)] for i in (0, 1)
        ]
        looped = fx.tree.map(lambda *ys: np.stack(ys), *(function(*row) for row in rows))
        arguments = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
        assert_same(fx.vmap(function, axes)(*arguments), looped)


LARGE = {
    "equal pieces of a batch": ((12, 32, 32, 16), (5, 5, 16, 8), (1, 1), {}),
    "a batch with a remainder": ((13, 32, 32, 16), (5, 5, 16, 8), (1, 1), {}),
    "rows of one image": ((1, 211, 128, 8), (5, 5, 8, 8), (1, 1), {"rhs_dilation": (2, 1)}),
    "rows of each example": ((2, 421, 256, 8), (5, 5, 8, 5), (2, 2), {}),
    "groups": ((1, 64, 64, 48), (5, 5, 16, 15), (1, 1), {"feature_group_count": 3}),
    "one long row": ((1, 1, 40_003, 2), (1, 129, 2, 5), (1, 2), {}),
    "a first layer": ((2, 40, 40, 3), (3, 3, 3, 16), (1, 1), {}),
    "few outputs": ((2, 20, 20, 64), (3, 3, 64, 3), (1, 1), {}),
    "depthwise": ((2, 20, 20, 72), (7, 7, 1, 72), (2, 2), {"feature_group_count": 72}),
    "patches that do not overlap": ((2, 30, 30, 3), (4, 5, 3, 8), (6, 5), {}),
}


@pytest.mark.parametrize("name", LARGE)
def test_layers(name):
    x, w, strides, options = LARGE[name]
    agrees_exactly(x, w, window_strides=strides, padding="SAME", dimension_numbers=LAST, **options)


@pytest.mark.parametrize("seed", range(10))
def test_a_dilated_input_with_one_channel(seed):
    rng = np.random.default_rng(seed)
    spread = [(2, 2), (1, 3), (4, 1), (1, 2), (1, 4)][seed % 5]
    agrees_exactly(
        (2, 3, 7, 9),
        (3, 1, *rng.integers(1, 7, 2)),
        window_strides=(1, 1),
        padding=[tuple(pair) for pair in rng.integers(-1, 8, (2, 2)).tolist()],
        lhs_dilation=spread,
        dimension_numbers=None,
        feature_group_count=3,
    )


ARRAYS = {"x": whole(2, 4, 9), "w": whole(6, 4, 3, seed=1), "z": uniform(2, 4, 9, dtype="c8")}


@table("""
lax.conv((x * 60).astype("int8"), (w * 60).astype("int8"), (2,), "SAME")
lax.conv((x * 60).astype("int8"), (w * 60).astype("int8"), (2,), "SAME", None, "int32")
lax.conv_transpose(x.astype("int32"), w.astype("int32").T, (3,), "SAME", None, ("NCH", "HIO", "NCH"))
lax.conv(z, z[:, :, :4], (2,), "SAME"), lax.conv_with_general_padding(z, z[:1], (1,), [(7, 7)], (2,), None)
fx.grad(lambda z: abs(lax.conv(z, z[:, :, :4], (2,), "SAME")).sum())(z)
fx.grad(lambda x, w: lax.conv(x, w, (2,), "SAME").sum(), (0, 1))(x.astype("bfloat16"), w.astype("bfloat16"))
lax.conv(x.astype("float16"), w.astype("float16"), (1,), "SAME", "highest", "float32")
lax.conv(x[:0], w, (1,), "SAME"), lax.conv(x[..., :2], w, (1,), "VALID")
fx.hessian(lambda w: (lax.conv_with_general_padding(x, w, (1,), [(2, 1)], (2,), None) ** 2).sum())(w[:2])
fx.vmap(fx.vmap(lambda x, w: lax.conv(x[None, None], w[None, None], (2,), "SAME")), (0, None))(x, w[0])
""")
def test_dtypes_and_transformations(source):
    check(source, ARRAYS, 1e-4)


def test_a_wider_result_has_gradients_in_the_dtypes_of_the_operands():
    def total(x, w):
        return lax.conv(x, w, (2,), "SAME", preferred_element_type="float32").sum()

    arrays = [jnp.asarray(ARRAYS[name]) for name in "xw"]
    gradients = fx.grad(total, (0, 1))(*(x.astype("bfloat16") for x in arrays))
    assert_same(gradients, tuple(x.astype("bfloat16") for x in fx.grad(total, (0, 1))(*arrays)))


def test_a_gradient_is_made_of_convolutions_with_the_same_precision():
    def loss(x, w):
        return (lax.conv(x[None], w, (2,), "SAME", precision="highest") ** 2).sum()

    gradient = fx.vmap(fx.grad(loss, (0, 1)), (0, None))
    text = str(fx.make_jaxpr(gradient)(ARRAYS["x"], ARRAYS["w"]))
    assert len(re.findall(r"= conv\(.*precision=highest", text)) == text.count("= conv(") == 3
    assert not re.search("gather|matmul|scan|callback", text)


def test_named_sizes_pass_through_gradients_and_vmap():
    def gradients(x, w):
        def loss(x, w):
            return (lax.conv(x[None], w, (2,), "SAME") ** 2).sum()

        return fx.vmap(fx.grad(loss, (0, 1)), (0, None))(x, w)

    general = fx.jit(gradients, input_signature=[fx.Spec(("b", 4, "n")), fx.Spec((6, 4, 3))])
    for shape in [(1, 4, 1), (3, 4, 8), (2, 4, 11)]:
        assert_same(general(whole(*shape), ARRAYS["w"]), gradients(whole(*shape), ARRAYS["w"]))


@pytest.mark.parametrize(
    "wrong",
    [
        {"lhs_spec": (0, 1, 1)},
        {"out_spec": (0, 1)},
        {"lhs_spec": (), "rhs_spec": (), "out_spec": ()},
        {"window_strides": (0,)},
        {"window_strides": ()},
        {"padding": ((0, -10),)},
        {"padding": ((2**62, -(2**62)),)},
        {"lhs_dilation": (2**55,), "window_strides": (2**55,)},
        {"feature_group_count": 0},
        {"batch_group_count": 3},
        {"preferred_element_type": "int8"},
    ],
    ids=str,
)
def test_wrong_parameters_are_refused(wrong):
    right = dict.fromkeys(["lhs_spec", "rhs_spec", "out_spec"], (0, 1, 2))
    right |= dict.fromkeys(["window_strides", "lhs_dilation", "rhs_dilation"], (1,))
    right |= {"padding": ((0, 0),), "feature_group_count": 1, "batch_group_count": 1}
    assert _core.bind("conv", ARRAYS["x"], ARRAYS["w"], **right).shape == (2, 6, 7)
    with pytest.raises((TypeError, ValueError), match=r"conv|group"):
        _core.bind("conv", ARRAYS["x"], ARRAYS["w"], **right | wrong)


MEASURE_MEMORY = """
import re
import ferrax as fx, ferrax.numpy as jnp
from ferrax import lax

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

def one(w, x):
    return jnp.tanh(lax.conv(x[None], w, (1, 1), "SAME")).sum()

def mapped(axes):
    return fx.grad(lambda w, x: fx.vmap(one, axes)(w, x).sum(), (0, 1))

def pooled(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (100, 100), (1, 1)).sum()

w, x, signal = jnp.ones((8, 16, 7, 7)), jnp.ones((64, 16, 32, 32)), jnp.ones(100_000)
before = peak()
for function, *arrays in [
    (mapped((None, 0)), w, x),
    (mapped((0, 0)), jnp.stack([w] * 64), x),
    (fx.vmap(fx.grad(one), (None, 0)), w, x),
    (fx.grad(one, (0, 1)), w, x.reshape(16, 256, 256)),
    (fx.grad(lambda v: (jnp.convolve(signal, v) ** 2).sum()), signal[:12_000]),
    (fx.grad(pooled), signal.reshape(250, 400)),
]:
    fx.jit(function)(*arrays)
    print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_window_under_any_vmap():
    """All the patches of one of these convolutions would take 196 MiB."""
    command = [sys.executable, "-c", MEASURE_MEMORY]
    added = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert len(added) == 6 and max(map(int, added)) < 120, added
