"""Functions whose kernels take every shape that the CUDA backend can give them.

Each case is a function, its NumPy arguments and a tolerance. Most use small whole numbers, whose
sums are exact in any order, so that the tolerance is 0.
"""

import functools
import os
import random

import ferrax as fx
import ferrax.numpy as jnp
import ml_dtypes
import numpy as np
from ferrax import lax
from oracle import uniform
from primitive_cases import CASES

KERNEL_CASES = {
    f"primitive {name}": (functools.partial(case.function, fx), case.make(3), None)
    for name, case in CASES.items()
}


def whole(*shape, dtype="f4", low=-4, high=5, seed=0):
    return np.floor(uniform(*shape, low=low, high=high, seed=seed)).astype(dtype)


def case(name, function, *arguments, tolerance=0):
    KERNEL_CASES[name] = function, arguments, tolerance


def softmax(x):
    e = jnp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


case("wide with a ragged end", lambda x, y: x * y + 1, whole(5003), whole(5003, seed=1))
case("wide bytes", lambda x: (x + 1, x > 0), whole(4099, dtype="i1"))
case("wide halves", lambda x: (x * 2, x.astype("f4")), whole(4100, dtype="f2"))
case("tiled rows", lambda x, y: x + y, whole(9, 2052), whole(2052))
case("short rows", lambda x, y: x * y, whole(1100, 12), whole(12))
case("unrolled axis", lambda x: x * x[:, :1], whole(3000, 3))
case("stencil", lambda x: x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, :-2], whole(70, 200))
case("transpose", lambda x: x.T + 1, whole(150, 170))
case("concatenate", lambda x: jnp.pad(jnp.concatenate([x, -x], 1), 2), whole(130, 140))
case("gather rows", lambda x, i: x[i], whole(50, 128), whole(300, dtype="i4", low=-70, high=70))
case("threefry", lambda k: fx.random.bits(fx.random.wrap_key_data(k), (3001,)), np.uint32([1, 2]))
case("whole sum", lambda x: (x.sum(), x.max()), whole(70_001))
case("row sums by a block", lambda x: x.sum(1), whole(20, 3000))
case("row sums by part of a warp", lambda x: x.sum(1), whole(1030, 32))
case("long rows", lambda x: x.sum(1), whole(3, 20_000, dtype="f8"))
case("column sums", lambda x: x.sum(0), whole(700, 70))
case("middle axis", lambda x: x.min((0, 2)), whole(40, 30, 50, dtype="i2"))
case("argmax", lambda x: (x.argmax(1), (x > 3).any(1)), whole(40, 1000))
case("softmax in a warp", softmax, uniform(1030, 40), tolerance=1e-6)
case("softmax in a block", softmax, uniform(12, 2000), tolerance=1e-6)
case("softmax past shared memory", softmax, uniform(5, 12_000), tolerance=1e-6)
case("matrix times vector", lambda a, x: (a @ x, x @ a), whole(200, 200), whole(200))

PLACES = whole(3000, dtype="i4", low=-40, high=40)
for name, dtype in [("add", "f4"), ("add", "f2"), ("add", "i1"), ("max", "f8"), ("set", "f4")]:

    def scatter(x, i, y, name=name):
        return getattr(x.at[i], name)(y, mode="drop")

    arguments = whole(31, dtype=dtype), PLACES, whole(3000, dtype=dtype)
    case(f"scatter {name} {dtype}", scatter, *arguments)
for name in ("add", "set", "multiply"):

    def scatter_rows(x, i, y, name=name):
        return getattr(x.at[i], name)(y * (1 + 1j) if name != "multiply" else y * 0 + 1j)

    arguments = whole(31, 40, dtype="c8"), PLACES[:100], whole(100, 40)
    case(f"scatter {name} complex rows", scatter_rows, *arguments)
for count in (20, 100):
    arguments = whole(9000, 2, dtype="f2"), PLACES[:count], whole(count, 2, dtype="f2")
    case(f"scatter {count} half rows", lambda x, i, y: x.at[i].add(300 * y), *arguments)


def odd_keys(*shape):
    keys = whole(*shape, low=-20, high=20)
    return np.select([keys == 7, keys == 8, keys == 9], np.float32([np.nan, -0.0, -np.inf]), keys)


case("sort with merges", lambda x: lax.sort((x, jnp.arange(5001))), odd_keys(5001))
case("sort columns", lambda x: jnp.argsort(x, 0), odd_keys(37, 45).astype("f2"))
case("sort rows with merges", lambda x: jnp.sort(x.T), whole(2500, 3, dtype="i8", high=1e9))
case("sort by two keys", lambda *x: lax.sort(x, num_keys=2), PLACES < 0, whole(3000, dtype="c16"))
case("long cumsum", lambda x: lax.cumsum(x, reverse=True), whole(40_001))
case("cumsum down columns", lambda x: jnp.cumsum(x, 0), whole(300, 40, dtype="i4"))
case("cummax of short rows", lambda x: lax.cummax(x, 1), odd_keys(300, 7))
case("complex cumprod", lambda x: jnp.cumprod(x * 0 + 1j), whole(70))

for dtype in ("f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "i4"):
    arguments = whole(2, 9, 11, dtype=dtype), whole(2, 11, 13, dtype=dtype)
    case(f"matmul {np.dtype(dtype)}", jnp.matmul, *arguments)
for dtype, wide in (("f2", "f4"), (ml_dtypes.bfloat16, "f4"), ("i1", "i4")):
    case(
        f"matmul {np.dtype(dtype)} to {wide}",
        functools.partial(jnp.matmul, preferred_element_type=wide),
        *(whole(2, *sizes, dtype=dtype, low=90, high=127) for sizes in [(9, 11), (11, 13)]),
    )
case("top_k by blocks", lambda x: lax.top_k(x, 3), whole(5, 700))
case(
    "matmul of views",
    lambda a, b: (a.T @ b, a @ b.T, a.T @ b.T, a[1:, 2:] @ b[2:, :-3], a[::-1] @ b[:, ::2]),
    whole(20, 20),
    whole(20, 20, seed=1),
)


def layers_and_gradients(x, w):
    def network(x, w):
        x = lax.conv(x, w, (2, 1), "SAME")
        x = lax.conv_general_dilated(x, w[:, :1], (1, 2), "SAME", feature_group_count=8)
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        return lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "SAME").sum()

    return fx.value_and_grad(network, (0, 1))(x, w)


case(
    "gradients of convolution and pooling",
    layers_and_gradients,
    whole(2, 3, 9, 9),
    whole(8, 3, 3, 3),
)
case(
    "convolution", lambda x, w: lax.conv(x, w, (1, 1), "SAME"), whole(2, 3, 9, 9), whole(8, 3, 3, 3)
)
case("by way of the host", lambda a: jnp.linalg.inv(a @ a.T + 50 * jnp.eye(12)) * 2, whole(12, 12))


def recurrent(w, xs):
    def step(h, x):
        h = (jnp.roll(h, 1) + h @ w + x) % 7
        return h, h.sum()

    return lax.scan(step, xs[0], xs, reverse=True)


def until_large(x):
    return lax.while_loop(lambda c: c[0].max() < 1e4, lambda c: (c[0][::-1] * 2, c[1] + 1), (x, 0))


def filled(x):
    return lax.fori_loop(1, 9, lambda i, x: x.at[i].set(jnp.sort(x[i - 1]) + 1), x)


def branches(i, x):
    return [lax.switch(i + k, [jnp.cumsum, jnp.flip], x) for k in (-5, 5)]


case("scan in one kernel", recurrent, whole(70, 70), whole(6, 70))
case("scan of products", recurrent, whole(12, 12), whole(6, 9, 12))
case("while in one kernel", until_large, whole(300))
case("while of large kernels", until_large, whole(20_000) * 1000)
case("updates in a loop", filled, whole(9, 50))
case("branches", branches, np.int32(0), whole(400))


def corners(dtype):
    if jnp.issubdtype(dtype, jnp.integer):
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, 0, 1, 7, info.bits, info.max // 3], dtype)
    return np.array([0, -0.0, 1, -2.5, 0.3, 1 + 2**-8 + 2**-30, 6e4, -1e4, np.inf, np.nan]).astype(
        dtype
    )


def on_corners(x, operations):
    column, row = jnp.broadcast_arrays(x[:, None], x)
    targets = ["bool", "u1", "i2", "u4", "i8", "u8", "f2", "bfloat16", "f4", "f8"]
    return [getattr(lax, name)(column, row) for name in operations.split()], [
        *map(x.astype, targets)
    ]


for dtype in ["i1", "u2", "i4", "u4", "i8", "u8"]:
    operations = "add mul div rem min lt shift_left shift_right_logical shift_right_arithmetic"

    def integers(x, operations=operations):
        return on_corners(x, operations), lax.clz(x), lax.population_count(x), jnp.abs(-x)

    x = np.concatenate([corners(dtype), np.array([-1]).astype(dtype)])
    case(f"corners of {np.dtype(dtype)}", integers, x)
for dtype in ("f2", ml_dtypes.bfloat16, "f4", "f8"):

    def floats(x):
        return on_corners(x, "sub mul div rem min max le"), 1 / lax.min(x, -x), 1 / lax.max(x, -x)

    case(f"corners of {np.dtype(dtype)}", floats, corners(dtype))


def float8(codes, numbers, dtype):
    x = lax.bitcast_convert_type(codes, dtype)
    halves = (codes % 8).astype(dtype).reshape(16, 16) / 2
    product = jnp.matmul(halves, halves.T, preferred_element_type="f4")
    casts = x.astype("f4"), x.astype("bfloat16"), numbers.astype(dtype).view("u1")
    narrow = x * 3, halves.max(0), halves.sum(1), halves.cumsum(0), halves.at[codes[:3] % 2].add(1)
    return casts, x[::-1].view("u1"), product, jnp.argsort(x), [y.astype("f4") for y in narrow]


for dtype in ("float8_e4m3fn", "float8_e5m2"):
    # Each tie of both formats is a bfloat16, as are infinity and NaN.
    numbers = np.arange(2**16, dtype="u2").view(ml_dtypes.bfloat16)
    case(dtype, functools.partial(float8, dtype=dtype), np.arange(256, dtype="u1"), numbers)
case(
    "tails of erf_inv", lax.erf_inv, np.float32([-1, -0.9999999, 0.999, 0.91, 1, 2]), tolerance=2e-6
)


def random_step(rng, values):
    """One more array, of integers, whose arithmetic wraps alike in any order."""
    x, axis = rng.choice(values[-3:]), rng.choice([0, 1])
    y = rng.choice([y for y in values if y.shape == x.shape])
    places = (y[0] if axis else y[:, 0]) % x.shape[axis]
    steps = [
        lambda: x * y + 3,
        lambda: x - rng.choice([jnp.sum, jnp.max])(y, axis, keepdims=True),
        lambda: x + y.sum(),
        lambda: x.T,
        lambda: x.reshape(x.shape[::-1]),
        lambda: jnp.roll(x, 3, axis) ^ y,
        lambda: x[:: rng.choice([-1, 2]), :: rng.choice([1, -1])],
        lambda: jnp.take(x, places, axis),
        lambda: getattr((x.T if axis else x).at[places], rng.choice(["set", "add", "min"]))(
            y.T if axis else y
        ),
        lambda: rng.choice([jnp.cumsum, jnp.sort])(x, axis),
        lambda: lax.scan(lambda c, row: (c * 3 + row.max(), c - row), x[0], y)[1],
        lambda: lax.fori_loop(0, 2, lambda i, c: c.at[i].add(c.sum(0)) + y, x),
    ]
    return rng.choice(steps)()


def random_program(seed, x):
    rng, values = random.Random(seed), [x]
    for _ in range(5):
        values.append(random_step(rng, values))
    return values[-1], rng.choice(values[1:])


for seed in range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..8").split(".."))):
    shape = random.Random(seed).choice(
        [(9, 7), (33, 64), (130, 70), (5, 1500), (1100, 6), (64, 260)]
    )
    case(
        f"random {seed}",
        functools.partial(random_program, seed),
        whole(*shape, dtype="i8", high=99),
    )
