"""Functions that between them use every operation of the saved format."""

import functools

import ferrax as fx
from ferrax import _core
from primitive_cases import CASES, Case


def options(lib, a):
    """The settings of the factorizations that the cases of the primitives leave out."""
    linalg, square = lib.lax.linalg, a @ a.mT
    packed, taus = lib.numpy.linalg.qr(a, mode="raw")
    reflected = linalg.ormqr(packed.mT, taus, a, transpose=True)
    inverse = lib.numpy.linalg.pinv(square, hermitian=True)
    return linalg.qr(a, pivoting=True), linalg.svd(a), linalg.eig(square), reflected, inverse


def transposed(lib, x):
    return lib.grad(lambda x: (abs(lib.numpy.fft.rfft(x)) ** 2).sum())(x)


def calling_back(lib, x):
    double = lib.custom_jvp(lambda x: 2 * x)
    double.defjvps(lambda tangent, *_: lib.pure_callback(lambda t: 2 * t, tangent, tangent))
    return double(x)


def solving(lib, a, b):
    def solve(_, b):
        return b / a

    return lib.lax.custom_linear_solve(lambda x: a * x, b, solve, symmetric=True)


def keeping(lib, x):
    policy = lib.checkpoint_policies.save_only_these_names("kept")
    name = lib.ad_checkpoint.checkpoint_name
    return lib.checkpoint(lambda x: name(x**3, "kept") ** 2, policy=policy)(x)


def precisions(lib, x):
    """Whole numbers, so that no precision rounds."""
    lax, x = lib.lax, x.astype("int8")
    wide = {"precision": "highest", "preferred_element_type": "int32"}
    image = x[:, None]
    return (
        [lax.dot(x.T, x, precision=precision) for precision in ("default", "high")],
        lax.dot(x.T, x, **wide),
        _core.bind("matmul", x.T, x, **wide),
        lax.conv(image, image[:1, :, :2], (1,), "SAME", **wide),
    )


def attention_options(lib, x):
    def attend(x):
        heads = x.reshape(-1, 3, 1, 2)
        return lib.nn.dot_product_attention(heads, heads, heads, local_window_size=(1, 0))

    heads = x.reshape(-1, 3, 1, 2)
    with lib.default_matmul_precision("highest"):
        residual = lib.nn.dot_product_attention(heads, heads, heads, return_residual=True)
    return residual, lib.jvp(attend, [x], [x]), lib.grad(lambda x: (attend(x) ** 2).sum())(x)


def other_options(lib, x):
    products = lib.lax.reduce_window(x, 1.0, lib.lax.mul, (1, 2), (1, 1), "VALID")
    weak = _core.bind("convert", x, dtype=x.dtype, weak=True)
    return products, lib.lax.approx_min_k(x, 2), x * weak


def constants(lib, x):
    dtypes = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 bfloat16 float16 float32"
    arrays = [lib.numpy.arange(3).astype(d) for d in [*dtypes.split(), "complex64", "complex128"]]
    with lib.ensure_compile_time_eval():
        weights = [lib.numpy.arange(6).reshape(2, 3).astype(x.dtype).T for x in arrays]
        key = lib.random.key(7)
    return x, arrays, weights, lib.random.bits(key, x.shape, "uint32")


SAVED = {
    **{name: case for name, case in CASES.items() if name != "callback"},
    "options of factorizations": Case(options, "x23", modes=()),
    "transposed fft": Case(transposed, "x5"),
    "a rule that calls back": Case(calling_back, modes=()),
    "custom_linear_solve": Case(solving, "p4 x4"),
    "a rule without its size": Case(lambda lib, x: lib.nn.softplus(x.reshape(-1))),
    "a checkpoint's policy": Case(keeping),
    "precisions": Case(precisions, "i4"),
    "options of attention": Case(attention_options, "x6"),
    "other options": Case(other_options),
    "constants": Case(constants),
    "quotients": Case(lambda _, x: (x[::2], x[1::3].T @ x[1::3], x[: x.shape[0] // 2])),
}


def traced(case):
    specs = [fx.Spec(("n", *x.shape[1:]), x.dtype) for x in case.make(1)]
    return fx.trace_program(functools.partial(case.function, fx), *specs)


def save(program, prefix):
    """Leaves out the feeds that are not used, and returns the positions of the others."""
    inputs = program._graph.select(program.fetch_vars, (), derivatives=False).inputs
    inputs = [(name, symbol) for name, symbol in inputs if isinstance(name, str)]
    feeds = [symbol for _, symbol in inputs]
    fx.save_inference_model(prefix, feeds, program.fetch_vars, program=program)
    return [program.feed_names.index(name) for name, _ in inputs]
