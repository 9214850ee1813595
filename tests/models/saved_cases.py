"""Functions that between them use every operation of the saved format."""

import functools

import ferrax as fx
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
    "constants": Case(constants),
    "quotients": Case(lambda _, x: (x[::2], x[1::3].T @ x[1::3], x[: x.shape[0] // 2])),
}


def traced(case):
    specs = [fx.Spec(("n", *x.shape[1:]), x.dtype) for x in case.make(1)]
    return fx.trace_program(functools.partial(case.function, fx), *specs)


def save(program, prefix):
    """Leaves out the feeds that are not used, and returns the positions of the others."""
    inputs = program._graph.select(program.fetch_vars, (), derivatives=False).inputs
    feeds = [symbol for _, symbol in inputs]
    fx.save_inference_model(prefix, feeds, program.fetch_vars, program=program)
    return [program.feed_names.index(name) for name, _ in inputs]
