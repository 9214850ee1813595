"""Factorizations as named operations: what a Program shows, and how often each one runs."""

import re
from collections import Counter

import ferrax as fx
import ferrax.numpy as jnp
import ferrax.scipy.linalg as scipy_linalg
import numpy as np
import pytest
from ferrax import _core, lax
from oracle import assert_same, uniform

L = jnp.linalg
A = uniform(6, 6) + 7 * np.eye(6, dtype="f4")
B = uniform(5, 6, seed=1)
INVERSE = np.linalg.inv(A)


def steps(function, *arguments):
    """How many steps of the plan have each name. Those in a loop or a branch are indented."""
    plan = fx.jit(function).lower(*arguments).compile().as_text()
    return Counter(
        map("".join, re.findall(r"^( *)(?:call: )?\$[$\d ]* = (\w+)", plan, re.MULTILINE))
    )


def runs(name, function, *arguments):
    """How often a routine really runs in one call."""
    with fx.profiler.profile() as profile:
        function(*arguments)
    return sum(kernel.calls for kernel in profile.kernels if kernel.name == name)


def many_uses(a, b):
    solutions = L.solve(a, b[0]), L.solve(a, b[1]), L.solve(a, b.T)
    return *solutions, L.slogdet(a)[1], L.det(a), L.inv(a)


def likelihood(a, b):
    return b[0] @ L.solve(a, b[1]) + L.slogdet(a)[1] + L.det(a) / 1e5


def stepping(a, b):
    return lax.scan(lambda x, row: (L.solve(a, x + row), L.slogdet(a)[1]), b[0], b)


def nested_loops(a, b):
    def frame(x, _):
        return lax.fori_loop(0, 3, lambda _, x: 7 * L.solve(a, x), x), x

    return lax.scan(frame, b[0], length=4), L.inv(a)


def until_small(a, b):
    return lax.while_loop(lambda x: abs(L.solve(a, x)).max() > 1e-3, lambda x: L.solve(a, x), b[0])


def built_in_the_loop(a, b):
    """The matrix is larger than anything that the loop is given."""
    x = jnp.linspace(0, 1, 80)

    def step(_, y):
        return L.solve(jnp.exp(-abs(x[:, None] - x)) + jnp.eye(80) * a[0, 0], y)

    return lax.fori_loop(0, 3, step, x * b[0, 0])


ONCE = {
    "many uses": many_uses,
    "a NumPy matrix from outside": lambda _, b: many_uses(A, b),
    "one that is narrowed first": lambda _, b, wide=A.astype("f8"): many_uses(wide, b),  # noqa: B008
    "the same formula twice": lambda a, b: (L.solve(a @ a.T, b[0]), L.slogdet(a @ a.T)[1]),
    "gradient": fx.value_and_grad(likelihood, (0, 1)),
    "hessian": lambda a, b: fx.hessian(lambda s: likelihood(a + s * a.T, b))(b[0, 0] / 9),
    "mapped matrices": lambda a, b: fx.vmap(many_uses, (0, None))(jnp.stack([a, a.T]), b),
    "mapped gradients": lambda a, b: fx.vmap(fx.grad(likelihood), (None, 0))(
        a, b[:4].reshape(2, 2, 6)
    ),
    "scan": stepping,
    "gradient of a scan": fx.grad(lambda a, b: sum(x.sum() for x in stepping(a, b))),
    "only a number leaves the factors": lambda a, b: lax.map(lambda x: x * L.slogdet(a)[1], b),
    "nested loops": nested_loops,
    "while": until_small,
    "built in the loop": built_in_the_loop,
}


@pytest.mark.parametrize("function", ONCE.values(), ids=ONCE)
def test_one_matrix_is_factorized_once(function):
    assert {name: n for name, n in steps(function, A, B).items() if name.strip() == "lu"} == {
        "lu": 1
    }
    with fx.disable_jit():
        expected = function(jnp.asarray(A), jnp.asarray(B))
    assert_same(fx.jit(function)(A, B), expected, tolerance=1e-4)


def test_the_uses_of_one_factorization_are_right():
    expected = INVERSE @ B[0], INVERSE @ B[1], INVERSE @ B.T, np.linalg.slogdet(A)[1]
    assert_same(fx.jit(many_uses)(A, B), (*expected, np.linalg.det(A), INVERSE), tolerance=1e-4)


def test_a_matrix_that_changes_in_a_loop_is_factorized_in_it():
    def powers(a):
        return lax.scan(lambda m, _: (L.solve(a, m), L.det(m)), a, length=3)[1]

    # A small real matrix would be factorized by a kernel, which has no name.
    found = steps(powers, A.astype("complex64"))
    assert (found["lu"], found["  lu"]) == (1, 1)
    assert_same(fx.jit(powers)(A), np.linalg.det(A) ** np.float32([1, 0, -1]), tolerance=1e-4)


def test_a_numpy_matrix_that_changes_during_a_trace_is_read_again():
    def function(b):
        a = A.copy()
        before = L.solve(a, b)
        a[5, 5] += 1
        return before, L.solve(a, b)

    assert steps(function, B[0])["lu"] == 2
    assert_same(fx.jit(function)(B[0]), function(B[0]))


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_mapped_right_hand_sides_are_one_system(assume_a):
    a, b = A @ A.T, uniform(3, 5, 6)
    solve = fx.vmap(fx.vmap(lambda b: scipy_linalg.solve(a, b, assume_a=assume_a)))
    factorization = {"gen": "lu", "pos": "cholesky"}[assume_a]
    program = str(fx.make_jaxpr(solve)(b))
    assert re.search(rf": f32\[6,6\].* = {factorization}\(", program)
    assert re.findall(r"(f32\[.*\]) = linear_solve", program) == ["f32[6,15]"]
    assert_same(solve(b), b @ np.linalg.inv(a), tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("lu", lambda a: L.solve(a, B[0]).sum()),
        ("lu", lambda a: L.slogdet(a)[1]),
        ("lu", L.det),
        ("cholesky", lambda a: L.cholesky(a).sum()),
        ("eigh", lambda a: L.eigvalsh(a).sum()),
        ("svd", lambda a: L.pinv(a).sum()),
        ("geqrf", lambda a: L.qr(a).R.sum()),
    ],
)
def test_an_eager_gradient_does_not_factorize_again(name, function):
    assert runs(name, fx.grad(function), jnp.asarray(A)) == 1


def test_a_program_names_its_operations():
    def function(a):
        return jnp.fft.fft(L.cholesky(a)), L.qr(a), L.eigh(a), L.svd(a), L.eig(a), L.inv(a)

    program = str(fx.make_jaxpr(function)(A))
    names = {"fft", "cholesky", "qr", "eigh", "svd", "eig", "lu", "linear_solve"}
    assert names <= set(re.findall(r"= (\w+)\(", program))
    assert "callback" not in program and "custom_call" not in program


def test_a_plan_calls_a_callback_by_that_name():
    assert steps(lambda b: fx.pure_callback(np.sin, b, b), B)["callback"] == 1


def test_the_nan_finder_names_the_factorization():
    with fx.debug_nans(True), pytest.raises(FloatingPointError, match="cholesky"):
        fx.jit(lambda a: L.cholesky(-a).sum())(A)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("cholesky", [B], {}),
        ("cholesky", [A, A], {}),
        ("lu", [B[0]], {}),
        ("det", [B], {}),
        ("eigh", [A.astype("i4")], {"vectors": True}),
        ("ormqr", [B, B[0], B], {"adjoint": False}),
        ("triangular_solve", [A, B], {"lower": True, "transposed": False, "unit_diagonal": False}),
        ("linear_solve", [A], {"factors": "lu", "transposed": False}),
        ("linear_solve", [A, A, A], {"factors": "lu", "transposed": False}),
        ("linear_solve", [A, A, A, B[0]], {"factors": "lu", "transposed": False}),
        ("linear_solve", [A, A, B], {"factors": "cholesky", "transposed": False}),
        ("pinv", [A, B[0]], {"hermitian": False}),
        ("pinv", [B, B[0, 0]], {"hermitian": True}),
        ("fft", [B], {"signal": "from_real", "length": 5}),
        ("fft", [B[:, :0]], {"signal": "from_real", "length": 0}),
        ("fft", [B], {"signal": "to_real", "length": 10}),
    ],
)
def test_operands_that_do_not_fit_are_refused(name, operands, options):
    """A saved model may hold any."""
    if name == "fft":
        options = options | {"inverse": False, "scale": 1.0, "weight": 1.0}
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=r"need|takes|cannot"):
        _core.bind_many(name, *operands, **options)


def test_derivatives_work_with_a_named_side():
    def function(a):
        values, vectors = L.eigh(a)
        parts = L.cholesky(a), L.inv(a), L.det(a), L.qr(a).R, vectors**2 * values, L.svdvals(a)
        return sum(jnp.log1p(x**2).sum() for x in parts)

    general = fx.jit(fx.grad(function), input_signature=[fx.Spec(("n", "n"))])
    for n in (4, 6):
        assert_same(general(A[:n, :n]), fx.grad(function)(A[:n, :n]), tolerance=1e-4)
