"""`dot_general`, and the precision and result type that products hand to it."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import _core, lax
from oracle import agree, assert_same, staged, uniform

LAYOUTS = [
    ((6, 7, 5), (9, 5), (([2], [1]), ([], []))),
    ((5, 2, 3, 4), (4, 6, 5, 3), (([3, 0], [0, 2]), ([2], [3]))),
    ((2, 3, 4), (4, 2, 3), (([1], [2]), ([2, 0], [0, 1]))),
    ((3, 2), (4,), (([], []), ([], []))),
    ((3, 0), (0, 4), (([1], [0]), ([], []))),
]


@pytest.mark.parametrize(("left", "right", "numbers"), LAYOUTS)
def test_products_gradients_and_batches_agree_with_jax(left, right, numbers):
    def everything(lib, a, b):
        def product(a, b):
            return lib.lax.dot_general(a, b, numbers)

        slopes = lib.grad(lambda a, b: (product(a, b) ** 2).mean(), (0, 1))(a[0], b[0])
        one_sided = lib.vmap(product, (0, None))(a, b[0]), lib.vmap(product, (None, 0))(a[0], b)
        return lib.vmap(product)(a, b), one_sided, slopes

    agree(
        lambda lib, *x: staged(lib, lambda *x: everything(lib, *x))(*x),
        uniform(2, *left),
        uniform(2, *right, seed=1),
    )


PRODUCTS = {
    "dot_general": lambda a, b, **options: lax.dot_general(a, b, LAYOUTS[-1][2], **options),
    "lax.dot": lax.dot,
    "dot": jnp.dot,
    "matmul": jnp.matmul,
    "tensordot": lambda a, b, **options: jnp.tensordot(a, b, 1, **options),
    "inner": lambda a, b, **options: jnp.inner(a, b.T, **options),
    "vecdot": lambda a, b, **options: jnp.vecdot(a[:, None], b.T, **options),
    "einsum": lambda a, b, **options: jnp.einsum("ij,jk", a, b, **options),
}
every_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@every_product
@pytest.mark.parametrize(
    ("narrow", "wide"), [("i1", "i4"), ("u1", "i4"), ("i1", "f4"), ("f2", "f4")]
)
def test_a_wider_result_neither_overflows_nor_rounds(product, narrow, wide):
    for rows in (1, 20):
        a, b = (
            np.floor(uniform(*s, low=90, high=127)).astype(narrow) for s in [(rows, 30), (30, 9)]
        )
        result = product(jnp.asarray(a), jnp.asarray(b), preferred_element_type=wide)
        np.testing.assert_array_equal(result, a.astype(wide) @ b.astype(wide), strict=True)


def test_the_gradient_of_a_wider_result_has_the_operands_dtype():
    def slopes(lib, a, b):
        def loss(a, b):
            return lib.numpy.einsum("ij,kj,kl->i", a, b, b, preferred_element_type="float32").sum()

        return lib.grad(loss, (0, 1))(a, b)

    agree(slopes, uniform(9, 12, low=0, dtype="f2"), uniform(10, 12, low=0, dtype="f2"))


@every_product
def test_derivatives_and_batches_keep_the_precision(product):
    def loss(a, b):
        return product(a, b, precision=("high", lax.Precision.HIGHEST)).sum()

    slopes = fx.vmap(fx.value_and_grad(loss, (0, 1)), (0, None))
    with fx.default_matmul_precision("bfloat16"):
        text = str(fx.make_jaxpr(slopes)(jnp.ones((2, 3, 4)), jnp.ones((4, 5))))
    assert text.count("dot_general") == text.count("precision=highest") == 3


def test_the_default_precision_can_change_inside_a_function():
    def twice(x):
        with fx.default_matmul_precision("tensorfloat32"):
            y = jnp.dot(x @ x, x)
        return y @ y

    assert str(fx.make_jaxpr(twice)(jnp.eye(2))).count("precision=high") == 2


def test_a_gradient_copies_no_operand_to_transpose_it():
    def loss(w, x):
        return jnp.tanh(jnp.einsum("btd,ed->bte", x, w)).sum()

    plan = fx.jit(fx.grad(loss)).lower(jnp.ones((40, 30)), jnp.ones((4, 20, 30))).compile()
    text = plan.as_text()
    assert text.count("matmul") == 2 and "kernel 1" not in text


def test_a_transposed_factor_whose_columns_lie_whole_pages_apart():
    a, b = np.floor(uniform(300, 1024)), np.floor(uniform(300, 70))
    np.testing.assert_array_equal(jnp.einsum("ki,kj", a, b), a.T @ b)


def test_the_nan_finder_follows_the_sum_that_was_spoilt():
    def f(a, b):
        return jnp.einsum("bij,kbj->kib", jnp.log(a), b)[:, 1, 1]

    a = jnp.ones((2, 3, 4)).at[0, 0, 0].set(-1).at[1, 1, 2].set(-2)
    with fx.debug_nans(True), pytest.raises(FloatingPointError, match=r"log\(-2.0\)"):
        fx.jit(f)(a, jnp.ones((5, 2, 4)))


@pytest.mark.parametrize(
    ("numbers", "preferred", "message"),
    [
        ((((2,), (0,)), ((), ())), None, "distinct axes"),
        ((((1,), (0,)), ((1,), (0,))), None, "distinct axes"),
        ((((0,), (0,)), ((), ())), None, "same sizes"),
        ((((1,), ()), ((), ())), None, "same sizes"),
        ((((1,), (0,)),), None, "cannot take dimension_numbers"),
        ((((1,), (0,)), ((), ())), "float16", "does not hold"),
    ],
)
def test_the_operation_checks_its_parameters(numbers, preferred, message):
    a, b = jnp.ones((2, 3)), jnp.ones((3, 4))
    with pytest.raises(TypeError, match=message):
        _core.bind("dot_general", a, b, dimension_numbers=numbers, preferred_element_type=preferred)


@pytest.mark.parametrize(
    "precision",
    [
        "F64_F64_F64",
        lax.DotAlgorithmPreset.F64_F64_F64,
        lax.DotAlgorithm("float32", "float32", "float64"),
    ],
)
@pytest.mark.parametrize("product", [lax.dot, jnp.matmul, functools.partial(jnp.einsum, "i,i")])
def test_an_algorithm_can_ask_for_double_precision(product, precision):
    x, y = jnp.array([4097.0, 4096.0]), jnp.array([4097.0, -4098.0])
    value, slope = fx.value_and_grad(product)(x, y, precision=precision)
    assert_same((value, slope), (np.float32(1), y), 0)


@pytest.mark.parametrize("preset", list(lax.DotAlgorithmPreset)[1:])
def test_the_default_can_be_an_algorithm(preset):
    x, y = jnp.array([4097.0, 4096.0]), jnp.array([4097.0, -4098.0])
    with fx.default_matmul_precision(preset.name):
        assert fx.config.jax_default_matmul_precision == preset.name
        by_default = x @ y
    assert by_default == jnp.matmul(x, y, precision=preset)


@pytest.mark.parametrize("preferred", ["float32", "bfloat16"])
def test_float8_is_multiplied_in_a_wider_dtype(preferred):
    def run(lib, x):
        a, b = x.astype(lib.numpy.float8_e4m3fn), x.T.astype(lib.numpy.float8_e5m2)
        mixed = lib.lax.dot(a, b, preferred_element_type=preferred)
        return mixed, lib.numpy.matmul(a, a.T, preferred_element_type=preferred)

    agree(run, uniform(3, 4))


def through_gates(lib, gates, state, wires):
    for gate, where in zip(gates, wires, strict=True):
        count = len(where)
        turned = lib.numpy.tensordot(gate, state, (tuple(range(count, 2 * count)), where))
        state = lib.numpy.moveaxis(turned, tuple(range(count)), where)
    return (abs(state) ** 4).sum(), state


@pytest.mark.parametrize("dtype", ["complex64", "float32"])
def test_gates_on_a_state_are_sums_of_products(dtype):
    wires = [(0,), (8,), (3, 4), (7, 2), (8, 7), (5,)]
    gates = [uniform(*(2, 2) * len(x), dtype=dtype, seed=i) / 2 for i, x in enumerate(wires)]
    states = uniform(3, *(2,) * 9, dtype=dtype) / 4

    def run(lib, gates, states):
        one = lib.grad(lambda *xs: through_gates(lib, *xs, wires), (0, 1), has_aux=True)
        return one(gates, states[0]), lib.vmap(one, (None, 0))(gates, states)

    agree(
        lambda lib, *xs: staged(lib, functools.partial(run, lib))(*xs),
        gates,
        states,
        tolerance=1e-3,
    )
    assert "matmul" not in fx.jit(lambda *xs: run(fx, *xs)).lower(gates, states).compile().as_text()


@pytest.mark.parametrize(
    "formula",
    ["zij,azjbc->azibc", "ajbkc,kji->icba", "aibj,bkal->ijkl", "j,ajub->aub", "ab,i->aib"],
)
def test_a_small_complex_factor_among_any_axes(formula):
    sizes = dict(a=5, b=7, c=3, i=2, j=2, k=2, l=2, z=3, u=1)
    names = formula.split("->")[0].split(",")
    a, b = (uniform(*map(sizes.get, name), dtype="complex64") for name in names)
    assert_same(jnp.einsum(formula, a, b), np.einsum(formula, a, b), scale=10)
