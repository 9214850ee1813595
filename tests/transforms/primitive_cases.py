"""At least one case for every primitive.

A case is a function of a library and of arrays whose leading size is free. Its arguments are
described by a letter for the values and the sizes after the leading one.
"""

from importlib import import_module
from typing import NamedTuple

import numpy as np
from linalg_cases import LINALG_CASES
from oracle import uniform

VALUES = {
    "x": lambda shape, seed: uniform(*shape, dtype="f8", seed=seed),
    "p": lambda shape, seed: uniform(*shape, low=1.2, high=3, dtype="f8", seed=seed),
    "u": lambda shape, seed: uniform(*shape, low=-0.8, high=0.8, dtype="f8", seed=seed),
    "z": lambda shape, seed: uniform(*shape, dtype="c16", seed=seed),
    "i": lambda shape, seed: uniform(*shape, low=-9, high=9, dtype="i4", seed=seed),
    "n": lambda shape, seed: uniform(*shape, low=0, high=4, dtype="i4", seed=seed),
    "w": lambda shape, seed: uniform(*shape, low=0, high=2**32, dtype="u4", seed=seed),
}


class Case(NamedTuple):
    function: object
    arguments: str = "x4"
    # Reverse mode cannot pass through while_loop, nor forward mode through custom_vjp. With no
    # modes, the derivative is a convention that finite differences cannot check.
    modes: tuple = ("forward", "reverse")

    def make(self, size, seed=0):
        return [
            VALUES[word[0]]((size, *map(int, word[1:])), 10 * seed + position)
            for position, word in enumerate(self.arguments.split())
        ]


def lax(name, arguments):
    return Case(lambda lib, *xs: getattr(lib.lax, name)(*xs), arguments)


def updated(method, **options):
    def function(lib, x, index, values):
        return getattr(x.at[:, index[0]], method)(values, **options)

    return Case(function, "x4 n3 x3")


def named(lib, x, name):
    return import_module(f"{lib.__name__}.ad_checkpoint").checkpoint_name(x, name)


def attention(lib, query, key, value, bias):
    if lib.__name__ == "ferrax":
        return lib.nn.dot_product_attention(query, key, value, bias, is_causal=True)
    # JAX's own takes the softmax in single precision.
    scores = lib.numpy.einsum("btnh,bsnh->bnts", query, key) + bias
    weights = lib.nn.softmax(lib.numpy.where(np.tri(3, 4, dtype=bool), scores, -np.inf))
    return lib.numpy.einsum("bnts,bsnh->btnh", weights, value)


def matmul(lib, x, y):
    """What `dot_general` becomes, and what models of version 1 hold."""
    return lib._core.bind("matmul", x, y) if lib.__name__ == "ferrax" else x @ y


def sparse_products(lib, x, values):
    """Each format, with a duplicate and with padding."""
    sparse = import_module(f"{lib.__name__}.experimental.sparse")
    rows, columns, offsets = np.int32([[0, 0, 2, 2, 3], [1, 1, 3, 0, 4], [0, 2, 2, 4, 0]])
    listed = sparse.BCOO((values[0], np.stack([rows, columns], 1)), shape=(3, 4))
    compressed = sparse.BCSR((values[0], columns, offsets[:4]), shape=(3, 4))
    if lib.__name__ == "jax":
        compressed = compressed.todense()
    return listed @ x.T, compressed @ x.T, x[:, :3] @ compressed


def convolutions(lib, x, w):
    strided = lib.lax.conv_general_dilated(x, w[0], (2,), "SAME", rhs_dilation=(2,))
    grouped = lib.lax.conv_general_dilated(x, w[0, :, :1], (1,), [(2, -1)], (2,), None, None, 2)
    return strided, grouped


def pools(lib, x):
    total = lib.lax.reduce_window(x, 0.0, lib.lax.add, (2, 3), (1, 2), "SAME")
    return total, lib.lax.reduce_window(x, -np.inf, lib.lax.max, (1, 2), (1, 2), "SAME")


def pool_slope(lib, x):
    def least(x):
        return lib.lax.reduce_window(x, np.inf, lib.lax.min, (1, 3), (1, 1), "SAME")

    return lib.grad(lambda x: (least(x) ** 3).sum())(x)


def scan(lib, xs, w):
    def step(carry, x):
        state, count = carry
        state = lib.numpy.tanh(state * w[0] + x)
        return (state, count + 1), (state * x, count)

    return lib.lax.scan(step, (w[0], 0), xs, reverse=True)


def while_loop(lib, x, limit):
    def step(carry):
        return carry[0] + 1, lib.numpy.sin(carry[1]) * x

    return lib.lax.while_loop(lambda carry: carry[0] < limit[0], step, (np.int32(0), x))


def switch(lib, x, index):
    branches = [lib.numpy.sin, lambda y: y * x, lambda y: lib.numpy.ones_like(y)]
    return lib.lax.switch(index[0], branches, 2 * x)


def custom_jvp(lib, x):
    f = lib.custom_jvp(lambda x: lib.numpy.sin(x))
    f.defjvp(lambda xs, ts: (f(*xs), ts[0] * lib.numpy.cos(xs[0])))
    return f(x) * x


def custom_vjp(lib, x, y):
    f = lib.custom_vjp(lambda x, y: x * lib.numpy.exp(y))
    f.defvjp(lambda x, y: (f(x, y), (x, y)), lambda r, g: (f(g, r[1]), g * f(*r)))
    return f(x, y)


def callback(lib, x):
    def double(row):
        return lib.pure_callback(lambda v: 2 * np.asarray(v), row, row, vmap_method="sequential")

    return lib.vmap(double)(x)


def keys(lib, words):
    key = lib.random.wrap_key_data(words)
    return lib.random.key_data(lib.vmap(lambda k: lib.random.fold_in(k, 3))(key))


def along_axis(function):
    return Case(lambda lib, x: lib.vmap(lambda row: function(lib.lax, row), axis_name="i")(x))


ANY_REAL = "neg sin cos tan atan sinh cosh tanh asinh exp expm1 logistic erf erfc abs sign cbrt"
ANY_COMPLEX = (
    "neg abs real imag conj sqrt rsqrt exp expm1 log log1p logistic sin cos tan sinh cosh "
    "tanh asin acos atan asinh acosh atanh"
)
CASES = {
    **{name: lax(name, "x4") for name in [*ANY_REAL.split(), "floor", "ceil", "lgamma"]},
    **{name: lax(name, "p4") for name in ["sqrt", "rsqrt", "log", "log1p", "acosh", "digamma"]},
    **{name: lax(name, "u4") for name in ["asin", "acos", "atanh", "erf_inv"]},
    **{f"complex {name}": lax(name, "z4") for name in ANY_COMPLEX.split()},
    **{name: lax(name, "x4 x1") for name in ["add", "sub", "mul", "max", "min", "atan2"]},
    **{name: lax(name, "x4 p4") for name in ["div", "rem", "complex"]},
    **{f"complex {name}": lax(name, "z4 z1") for name in ["add", "sub", "mul", "div", "pow"]},
    **{name: lax(name, "i4 i4") for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    **{f"integer {name}": lax(name, "i4 i4") for name in ["div", "rem", "max", "mul"]},
    **{name: lax(f"bitwise_{name}", "i4 i4") for name in ["and", "or", "xor"]},
    **{name: lax(name, "i4") for name in ["bitwise_not", "population_count", "clz"]},
    **{
        name: lax(name, "i4 i4")
        for name in ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
    },
    "complex sign": Case(lambda lib, z: lib.lax.sign(z), "z4", modes=()),
    "pow": lax("pow", "p4 x4"),
    "integer pow": Case(lambda lib, x, n: x**n, "i4 n4"),
    "integer_pow": Case(lambda lib, x: (x**0, x**2, x**5, x**-3), "p4"),
    "rounding": Case(lambda lib, x: (lib.numpy.trunc(x), lib.numpy.rint(x))),
    "copy": Case(lambda lib, x: lib.numpy.asarray(x, copy=True)),
    "select": Case(lambda lib, i, x, y: lib.numpy.where(i > 0, x, y), "i4 x4 x1"),
    "convert": Case(lambda lib, x: (x.astype("c16"), x.astype("i2"), x.astype(bool))),
    "bitcast": Case(lambda lib, w: lib.lax.bitcast_convert_type(w, "int32"), "w4"),
    "stop_gradient": Case(lambda lib, x: lib.lax.stop_gradient(x) * x, modes=()),
    "broadcast": Case(lambda lib, x: lib.numpy.broadcast_to(x, (2, x.shape[0], 3)), "x1"),
    "reshape": Case(lambda lib, x: x.reshape(-1, 2)),
    "transpose": Case(lambda lib, x: x.transpose(2, 0, 1), "x23"),
    "slice": Case(lambda lib, x: (x[1:, ::2], x[::-1, 3:0:-2], x[0])),
    "pad": Case(lambda lib, x, y: lib.lax.pad(x, y[0], [(1, 0, 0), (2, 1, 1)]), "x4 x"),
    "concatenate": Case(lambda lib, x, y: lib.numpy.concatenate([x, y, x]), "x4 x4"),
    "iota": Case(lambda lib, x: x * lib.lax.broadcasted_iota("float64", x.shape, 0)),
    "dim_size": Case(lambda lib, x: x / x.shape[0]),
    "sum": Case(lambda lib, x: (x.sum(0), x.sum((0, 2)), x.sum()), "x23"),
    "prod": Case(lambda lib, x: (x.prod(1), x.prod((0, 2))), "x23"),
    "reduce max": Case(lambda lib, x: (x.max(0), x.min(1))),
    "arg_reduce": Case(lambda lib, x: (x.argmax(0), x.argmin(1))),
    "cumsum": Case(lambda lib, x: (lib.lax.cumsum(x, 0), lib.lax.cumsum(x, 1, reverse=True))),
    "cumprod": Case(lambda lib, x: (lib.lax.cumprod(x, 1), lib.lax.cummax(x, 0, True)), "x5"),
    "sort": Case(lambda lib, x, y: lib.lax.sort((x, y), dimension=0), "x4 x4"),
    "top_k": Case(lambda lib, x: (lib.lax.top_k(x, 3), lib.lax.top_k(x.T, 1, axis=0)), "x9"),
    "attention": Case(attention, "x321 x411 x411 x134"),
    "matmul": Case(matmul, "x24 x43"),
    "dot_general": Case(lambda lib, x, y: (x @ y[0], x.T @ x, y @ y.transpose(0, 2, 1)), "x4 x43"),
    "complex dot_general": Case(lambda lib, x, y: x @ y[0], "z4 z43"),
    **{name: Case(*case) for name, case in LINALG_CASES.items()},
    "sparse_matmul": Case(sparse_products, "x4 x5"),
    "conv": Case(convolutions, "x25 x422"),
    "reduce_window": Case(pools, "x5"),
    "arg_reduce_window": Case(pool_slope, "x5"),
    "gather": Case(lambda lib, x, i: (x[:, i[0]], x[i % 2, i]), "x4 n3"),
    "scatter set": updated("set"),
    "scatter add": updated("add"),
    "scatter min": updated("min"),
    "scatter max": updated("max"),
    "scatter multiply": Case(lambda lib, x, y: x.at[:, 1::2].multiply(y), "x4 x2"),
    "keys": Case(keys, "w2"),
    "call": Case(lambda lib, x, y: lib.jit(lambda a: (lib.numpy.sin(a) * y, a))(x), "x4 x4"),
    "checkpoint": Case(lambda lib, x, y: lib.checkpoint(lambda a: (a * y) ** 3)(x), "x4 x4"),
    "checkpoint_name": Case(lambda lib, x: named(lib, x * x, "square"), "x4"),
    "barrier": Case(lambda lib, x, y: lib.lax.optimization_barrier((x * y, y)), "x4 x4"),
    "scan": Case(scan, "x4 x4"),
    "while": Case(while_loop, "x4 n", modes=("forward",)),
    "cond": Case(switch, "x4 n"),
    "custom_jvp": Case(custom_jvp),
    "custom_vjp": Case(custom_vjp, "x4 x4", modes=("reverse",)),
    "callback": Case(callback, modes=()),
    "psum": along_axis(lambda lax, row: row * lax.psum(row**2, "i")),
    "all_gather": along_axis(lambda lax, row: row * lax.all_gather(row, "i")),
    "axis_index": along_axis(lambda lax, row: row * lax.axis_index("i")),
}
