"""Every operation on sparse arrays of every layout, beside the same one on dense arrays."""

import itertools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from ferrax import lax
from ferrax.experimental import sparse
from oracle import assert_same, uniform, x64
from sparse_cases import assert_holds, awkward, layouts
from stopping import stopped_midway

SHAPE = (3, 4, 2)
WEIGHTS = uniform(*SHAPE, low=1)
ROWS = np.array([[2, 0], [2, 1]])


def relu_with_a_steep_slope(x):
    function = fx.custom_jvp(lambda x: jnp.maximum(x, 0))
    function.defjvp(lambda x, t: (function(*x), 5 * t[0] * jnp.cos(x[0])))
    return function(x)


UNARY = {
    "transpose": lambda x: (x.T, x.transpose(1, 0, 2), x.swapaxes(1, 2)),
    "reshape": lambda x: (x.reshape(12, 2), x.reshape(3, 8), x.reshape(2, 1, 12), x.ravel()),
    "new axes": lambda x: (x[None], x[:, None], x[..., None], x[:, :1].squeeze(1)),
    "broadcast": lambda x: [jnp.broadcast_to(y, (2, *SHAPE)) for y in (x[:1], x[:, 1:2])],
    "slice": lambda x: (x[1], x[::-1, 1::2], x[:, 3:0:-2, 1], x[:, 2:2]),
    "gather": lambda x: (x[ROWS], x[:, ROWS], x[ROWS, ROWS, 1], x[ROWS, 1:]),
    "dynamic slice": lambda x: lax.dynamic_slice(x, jnp.array([1, 9, 0]), (2, 2, 1)),
    "concatenate": lambda x: [jnp.concatenate([x, -x], axis) for axis in range(3)],
    "sum": lambda x: (x.sum(), x.sum(0), x.sum((0, 2)), x.mean(1, keepdims=True)),
    "scale": lambda x: (x * WEIGHTS, x / WEIGHTS[0], 2 * x - x, x + WEIGHTS),
    "nonlinear": lambda x: (jnp.sin(x), x**3, x * jnp.cos(x), jnp.where(x > 1, x, 0)),
    "activations": lambda x: (fx.nn.relu(x), fx.nn.gelu(x), relu_with_a_steep_slope(x)),
    "products": lambda x: (
        x @ WEIGHTS[0].T,
        jnp.einsum("abc,abd->bdc", x, WEIGHTS),
        jnp.einsum("dbc,abc->dac", WEIGHTS, x),
        jnp.vdot(x, WEIGHTS),
    ),
    "loops": lambda x: (
        lax.fori_loop(0, 2, lambda _, y: y * 2, x),
        lax.scan(lambda total, row: (total + (row * WEIGHTS[0]).sum(), -row), np.float32(0), x),
        lax.cond(x.sum() > 0, lambda: x * 2, lambda: -x),
    ),
}
BINARY = {
    "add": lambda x, y: (x + y, x - y[:1]),
    "multiply": lambda x, y: (x * y, x[:, :1] * y[0]),
    "maximum": jnp.maximum,
    "contract": lambda x, y: jnp.einsum("abc,dbc->ad", x, y),
    "contract in batches": lambda x, y: (x @ y.swapaxes(1, 2), jnp.einsum("abc,adc->cdb", x, y)),
    "stack": lambda x, y: jnp.stack([x, y], 1),
    "convolve": lambda x, y: lax.conv_general_dilated(x, y, (2,), [(2, 1)], (2,)),
}


def is_sparse(x):
    return isinstance(x, sparse.JAXSparse)


def check(function, *pairs):
    arrays, dense = zip(*pairs, strict=True)
    results = fx.tree.leaves(sparse.sparsify(function)(*arrays), is_sparse)
    expected = fx.tree.leaves(function(*map(jnp.asarray, dense)))
    for result, wanted in zip(results, expected, strict=True):
        assert_holds(result, wanted)


@pytest.mark.parametrize("name", UNARY)
def test_with_one_sparse_operand(name):
    for layout in layouts(3):
        check(UNARY[name], awkward(SHAPE, *layout))


@pytest.mark.parametrize("name", BINARY)
def test_with_two(name):
    for left, right in itertools.product(
        [(0, 0), (1, 0), (1, 1), (3, 0)], [(0, 0), (2, 0), (0, 2)]
    ):
        check(BINARY[name], awkward(SHAPE, *left), awkward(SHAPE, *right, seed=1))


@pytest.mark.parametrize("name", UNARY)
def test_gradients_under_jit_and_vmap(name):
    a = awkward((2, *SHAPE), 1)[0]

    def loss(function, x):
        results = fx.tree.leaves(function(x), is_sparse)
        return sum(jnp.sin(sparse.todense(y)).sum() for y in results)

    ours = fx.jit(fx.vmap(sparse.grad(lambda x: loss(sparse.sparsify(UNARY[name]), x))))(a)
    dense = fx.jit(fx.vmap(fx.grad(lambda x: loss(UNARY[name], x))))(a.todense())
    expected = sparse.bcoo_extract(a, dense, assume_unique=True)
    assert_same((ours.data, ours.indices), (expected.data, a.indices), tolerance=1e-4)


def test_padding_does_not_reach_the_derivatives_of_dense_operands():
    a, dense = awkward((3, 4))

    def loss(a, scale, x):
        return jnp.sin((a * scale / x[:, 0]) @ x).sum()

    arguments = 2.0, uniform(4, 200, low=1)
    assert_same(*(fx.grad(loss, (1, 2))(m, *arguments) for m in (a, dense)), tolerance=1e-4)


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), SHAPE])
def test_without_entries(shape):
    def function(x):
        y = jnp.ones(shape)
        return x.T, x.sum(1), x[:, ::2], x * y, x * x, abs(x), x @ y.mT, x @ x.mT, x.reshape(-1, 2)

    for n_batch in (0, 1):
        check(function, (sparse.empty(shape, n_batch=n_batch), np.zeros(shape, "f4")))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "complex64"])
def test_dtypes(dtype):
    a, dense = awkward((4, 4), dtype="int32")
    a, dense = abs(a).astype(dtype), jnp.asarray(abs(dense)).astype(dtype)

    def function(x):
        results = x @ dense, x @ x, x + x.T, x * x.T, x.sum(0), x != 0
        return [y.astype("complex64") for y in results]

    check(function, (a, dense))


def test_unsigned_differences_wrap_around_before_they_are_widened():
    def function(a, b):
        ones = jnp.ones(2, "uint8")
        return (a - b).sum(), (a - b) * 1.0, jnp.dot(a - b, ones, preferred_element_type="uint32")

    check(function, *((sparse.BCOO.fromdense(x), x) for x in np.uint8([[5, 1], [3, 0]])))


def test_a_choice_between_sparse_and_dense_is_dense():
    def function(x):
        return [jnp.where(WEIGHTS > 1.5, *pair) for pair in [(x, WEIGHTS), (WEIGHTS, x), (x, 7.0)]]

    check(function, awkward(SHAPE))
    with pytest.raises(NotImplementedError, match="`select` does not keep zeros"):
        sparse.sparsify(lambda x: jnp.where(WEIGHTS[0] > 1.5, x, WEIGHTS[0]))(awkward(SHAPE)[0])


def test_padding_has_no_derivative():
    a = sparse.BCOO.fromdense(np.float32([0, 4, 0]), nse=3)
    assert sparse.grad(lambda a: sparse.sparsify(jnp.sqrt)(a).sum())(a).data.tolist() == [
        0.25,
        0,
        0,
    ]


@pytest.mark.parametrize("first_row", [-1, -4])
def test_negative_indices_that_ascend_are_compressed_by_their_places(first_row):
    buffers = np.float32([1, 2, 3]), [[first_row, 0], [0, 1], [1, 1]]
    a = sparse.BCOO(buffers, shape=(3, 2), indices_sorted=True)
    for b in (a, a.sort_indices()):
        assert_holds(sparse.BCSR.from_bcoo(b), a.todense())
    assert_holds(a.sort_indices(), a.todense())


def test_a_batch_axis_of_size_one_is_shared():
    a = awkward(SHAPE, 1)[0]
    for data, indices in itertools.product((a.data[:1], a.data), (a.indices[:1], a.indices)):
        b = sparse.BCOO((jnp.nan_to_num(data), indices), shape=SHAPE)
        for name in ("reshape", "slice", "gather", "concatenate", "sum", "nonlinear", "products"):
            check(UNARY[name], (b, b.todense()))


def test_layouts_change_into_each_other():
    for old in layouts(3):
        a, dense = awkward(SHAPE, *old)
        assert_holds(a.sum_duplicates(), dense)
        assert_holds(a.sort_indices(), dense)
        assert_holds(sparse.BCOO.fromdense(dense, n_batch=old[0], n_dense=old[1]), dense)
        for n_batch, n_dense in layouts(3)[::3]:
            b = a.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
            assert (b.n_batch, b.n_dense) == (n_batch, n_dense)
            assert_holds(b, dense)


@pytest.mark.parametrize("layout", [(0, 1), (1, 0)])
def test_bcsr_has_the_same_operations(layout):
    a, dense = awkward(SHAPE, *layout)
    compressed = sparse.BCSR.from_bcoo(a)
    assert_holds(compressed.to_bcoo(), dense)
    assert {type(x) for x in (-compressed, compressed + compressed, compressed[1:])} == {
        sparse.BCSR
    }
    for name in ("transpose", "slice", "sum", "scale", "nonlinear", "products"):
        check(UNARY[name], (compressed, dense))


def test_a_sampled_product_is_the_whole_one_at_the_indices():
    x, y, numbers = uniform(3, 4, 5), uniform(5, 3, 2), (([2], [0]), ([0], [1]))
    whole = lax.dot_general(x, y, numbers)
    for layout in layouts(3):
        a = awkward(SHAPE, *layout)[0]
        sampled = sparse.bcoo_dot_general_sampled(x, y, a.indices, dimension_numbers=numbers)
        assert_same(sampled, sparse.bcoo_extract(a, whole, assume_unique=True).data)


def large_matrix(order):
    """Enough entries for the product to be shared among threads, with padding at the end."""
    matrix = scipy.sparse.random_array((700, 500), density=0.2, format="coo", rng=0)
    entries = np.lexsort((matrix.col, matrix.row))
    if order == "shuffled":
        np.random.default_rng(0).shuffle(entries)
    elif order == "nearly sorted":
        entries[[5, 40_000]] = entries[[40_000, 5]]
    indices = np.stack([matrix.row, matrix.col], 1)[entries]
    indices[7, 1] -= 500
    indices = np.vstack([indices, [[699, 500], [700, 0], [700, 500]]]).astype("int32")
    return sparse.BCOO(
        (np.append(matrix.data[entries], [np.nan] * 3), indices), shape=(700, 500)
    ), matrix


@pytest.mark.parametrize("order", ["sorted", "nearly sorted", "shuffled", "compressed"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_large_products_are_scipys(order, dtype):
    with x64():
        a, matrix = large_matrix(order)
        a = (sparse.BCSR.from_bcoo(a) if order == "compressed" else a).astype(dtype)
        for columns in [(), (3,), (70,)]:
            x, y = uniform(500, *columns, dtype=dtype), uniform(*columns, 700, dtype=dtype)
            expected = (matrix @ x).astype(dtype), (y @ matrix).astype(dtype)
            assert_same((a @ x, y @ a), expected)
        assert_same(fx.vmap(lambda row: row @ a)(y), expected[1])


@pytest.mark.parametrize("indptr", [[0, 900, 0, 900, 1000], [0, -3, 10, 20, 2**31 - 1]])
def test_row_pointers_that_go_down_are_refused(indptr):
    a = sparse.BCSR((np.ones(1000, "f4"), np.zeros(1000, "int32"), indptr), shape=(4, 2))
    for product in (lambda: a @ jnp.ones(2), lambda: jnp.ones((3, 4)) @ a):
        with pytest.raises(ValueError, match="never go down"):
            product()


@pytest.mark.parametrize("width", [1, 2, 8, 64, 127])
@pytest.mark.parametrize("last", [50_000, 2**31 - 1])
def test_long_rows_empty_rows_and_any_column(width, last):
    rng = np.random.default_rng(0)
    indptr = np.int32([0, 0, 3, 45_000, 45_000, 45_001, last, last])
    columns = rng.choice([*range(-12, 12), -(2**31), 2**31 - 1], 60_000).astype("int32")
    a = sparse.BCSR((rng.integers(-2, 3, 60_000).astype("f4"), columns, indptr), shape=(7, 10))
    x, y = (rng.integers(-2, 3, shape).astype("f4") for shape in [(10, width), (width, 7)])
    dense = np.asarray(a.todense())
    for m in (a, a.to_bcoo()):
        assert_same((m @ x, y @ m), (dense @ x, y @ dense), tolerance=0)


def test_stop_interrupts_one_long_row():
    count = 2**22
    a = sparse.BCSR((jnp.ones(count), jnp.zeros(count, "int32"), [0, count]), shape=(1, 1))
    with stopped_midway():
        (a @ jnp.ones((1, 2**16))).block_until_ready()


def test_the_cost_follows_the_entries_and_not_the_shape():
    size = 200_000
    matrix = scipy.sparse.diags_array([1.0, 2.0], offsets=[0, 3], shape=(size, size), dtype="f4")
    a, rows = sparse.BCOO.from_scipy_sparse(matrix), np.arange(0, size, 50)

    def assert_is(result, expected):
        result = result.update_layout(n_batch=0).sum_duplicates()
        found = scipy.sparse.coo_array((result.data, np.asarray(result.indices).T), result.shape)
        assert (found != expected).nnz == 0

    assert_is(a @ a.T, matrix @ matrix.T)
    assert_is(a * a.T, matrix * matrix.T)
    assert_is(a[rows], matrix.tocsr()[rows])
    assert_is(a.reshape(size // 2, size * 2), matrix.reshape(size // 2, size * 2))
    with pytest.raises(MemoryError, match="outside jit"):
        fx.jit(lambda a: a @ a)(a)
