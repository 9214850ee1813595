"""What a table of results cannot show: files, printing, deferral, messages and loading."""

import io
import pickle
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, assert_same, uniform, x64


@pytest.mark.parametrize("dtype", ["int8", "float32", "bfloat16", "complex64"])
def test_saved_arrays_load_again(dtype):
    x, file = jnp.arange(6).reshape(2, 3).astype(dtype), io.BytesIO()
    jnp.save(file, x)
    file.seek(0)
    assert_same(jnp.load(file), x)


def test_archives_raw_files_and_iterators(tmp_path):
    jnp.savez(tmp_path / "both.npz", a=jnp.arange(3), b=jnp.ones(2))
    with jnp.load(tmp_path / "both.npz") as archive:
        assert (archive["a"].tolist(), archive["b"].tolist()) == ([0, 1, 2], [1, 1])
    (tmp_path / "raw").write_bytes(bytes([1, 2, 3]))
    assert_same(jnp.fromfile(tmp_path / "raw", "uint8", offset=1), np.array([2, 3], "uint8"))
    assert_same(jnp.fromiter(range(3), "int32"), np.arange(3, dtype="int32"))


def test_print_options():
    with jnp.printoptions(precision=2):
        assert repr(jnp.array([jnp.pi])) == "Array([3.14], dtype=float32)"
        jnp.set_printoptions(threshold=4, edgeitems=1)
        assert str(jnp.arange(9)) == "[0 ... 8]"
    assert jnp.get_printoptions()["precision"] == 8


def test_operators_defer_to_classes_that_they_do_not_know():
    class Other:
        __rmatmul__ = __rpow__ = __rmod__ = __rand__ = lambda self, x: "deferred"

    x = jnp.eye(2)
    assert {x @ Other(), x ** Other(), x % Other(), x & Other()} == {"deferred"}


def test_operators_take_objects_that_offer_an_array():
    class Wrapper:
        def __ferrax_array__(self, dtype=None, name=None):
            return np.array([2.0, 3.0], "float32")

    x = jnp.array([7.0, 7.0])
    assert (x % Wrapper()).tolist() == [1, 1]
    assert float(Wrapper() @ x) == 35
    assert float(jnp.sum(Wrapper())) == 5


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("matmul", lambda a, b: a @ b),
        ("dot", jnp.dot),
        ("tensordot", jnp.tensordot),
        ("einsum", lambda a, b: jnp.einsum("ij,jk", a, b)),
        ("concatenate", lambda a, b: jnp.concatenate([a, b])),
        ("stack", lambda a, b: jnp.stack([a, b])),
        ("remainder", lambda a, b: a % b),
        ("floor_divide", lambda a, b: a // b),
        ("where", lambda a, b: jnp.where(True, a, b)),
    ],
)
def test_shape_errors_name_the_operation_and_both_operands(name, function):
    with pytest.raises((TypeError, ValueError), match=rf"(?s){name}.*\(2, 3\).*\(4, 5\)"):
        function(jnp.ones((2, 3)), jnp.ones((4, 5)))


def test_integer_powers_and_products_of_matrices_are_one_primitive():
    def primitives(function):
        return fx.make_jaxpr(function)(jnp.eye(2))._staged.program.primitives()

    assert primitives(lambda x: x**3) == primitives(lambda x: x ** np.int32(3)) == ["integer_pow"]
    assert primitives(lambda x: x @ x) == ["dot_general"]


def test_the_gradient_of_a_shared_matrix_is_not_made_for_each_example():
    gradient = fx.grad(lambda w, xs: jnp.matvec(w, xs).sum())
    program = str(fx.make_jaxpr(gradient)(jnp.ones((7, 5)), jnp.ones((11, 5))))
    assert "[7,5]" in program and "[11,7,5]" not in program


def test_a_long_logaddexp_keeps_its_terms():
    assert_same(jnp.logaddexp.reduce(jnp.zeros(2**21)), np.log(np.float32(2**21)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (jnp.cov(x), jnp.corrcoef(x), jnp.median(x, 1), jnp.polyfit(x[0], x.T, 1)),
        lambda x: (jnp.packbits(x > 0, 1), jnp.signbit(x > 0), jnp.sort_complex(x)),
        lambda x: jnp.dot(x.astype("int8"), x.T.astype("int8"), preferred_element_type="int32"),
        lambda x: (fx.scipy.fft.dct(x), fx.scipy.signal.welch(x, nperseg=2)),
    ],
)
def test_strict_options_do_not_object_to_a_function_s_own_formula(call):
    x = jnp.asarray(uniform(3, 4))
    with fx.numpy_rank_promotion("raise"), fx.numpy_dtype_promotion("strict"):
        strict = call(x)
    assert_same(strict, call(x), 0)


@pytest.mark.parametrize("count", [3, 12])
def test_einsum_applies_a_chain_to_a_vector_from_the_right(count):
    labels = "abcdefghijklmnop"
    terms = [labels[n : n + 2] for n in range(count)] + [labels[count]]
    _, info = jnp.einsum_path(",".join(terms), *[jnp.eye(50)] * count, jnp.ones(50))
    assert (info.opt_cost, info.largest_intermediate) == (count * 50 * 50, 50)


@pytest.mark.parametrize(
    "subscripts", ["ij,jk->ik", "ij,jk->ki", "abi,baj->baij", "ai,aj->ija", "ii,ij->", "i,i"]
)
def test_einsum_multiplies_with_the_function_that_it_is_given(subscripts):
    def both(lib, x, y, gain):
        def product(gain):
            def lopsided(a, b, numbers, precision, preferred_element_type):
                return lib.lax.dot_general(
                    a**2, gain * b, numbers, precision, preferred_element_type
                )

            return lib.numpy.einsum(subscripts, x, y, _dot_general=lopsided)

        plain = lib.numpy.einsum(subscripts, x, y, _dot_general=lib.lax.dot_general)
        return plain, lib.jvp(product, (gain,), (gain,))

    terms = subscripts.partition("->")[0].split(",")
    x, y = (uniform(*[3] * len(term), seed=seed) for seed, term in enumerate(terms))
    agree(both, x, y, np.array(1.5, "f4"))


def test_results_that_numpy_defines_and_jax_lacks():
    x = uniform(2, 3)
    assert_same(jnp.asarray(x).sum(initial=3), x.sum(initial=3))
    assert_same(jnp.pad(x, {1: (1, 2)}), np.pad(x, ((0, 0), (1, 2))))
    assert_same(jnp.split(x, [-1], 1), np.split(x, [-1], 1))
    assert jnp.asarray(x).flat[4] == x.flat[4]
    assert not jnp.array_equiv(x, x.T)


def test_functions_pickle_by_name_and_are_documented():
    for name in jnp.__all__:
        member = getattr(jnp, name)
        if callable(member) and getattr(member, "__module__", "").startswith("ferrax"):
            assert member.__doc__ or member is jnp.ndarray, name
            assert pickle.loads(pickle.dumps(member)) is member, name


def test_rarely_used_topics_load_on_demand():
    script = """if True:
        import sys, ferrax.numpy as jnp
        later = {"ferrax._src.numpy.polynomials", "ferrax.numpy.linalg", "ferrax.lax"}
        assert not later & set(sys.modules)
        assert jnp.ones(2).at[0].set(3).sort().tolist() == [1, 3]
        assert jnp.polyval(jnp.ones(2), 2) == 3 and jnp.linalg.norm(jnp.ones(4)) == 2
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dtypes_and_typing():
    assert fx.dtypes.scalar_type_of(jnp.ones(1, "bfloat16")) is float
    assert fx.dtypes.itemsize_bits(jnp.int16) == 16
    assert fx.dtypes.canonicalize_dtype("int64") == "int32"
    with pytest.raises(fx.dtypes.TypePromotionError), fx.numpy_dtype_promotion("strict"):
        jnp.ones(1) % jnp.ones(1, int)
    assert all(isinstance(x, fx.typing.ArrayLike) for x in (1, np.ones(1), jnp.ones(1)))
    assert not isinstance([1], fx.typing.ArrayLike)


def test_a_shape_may_be_any_iterable_of_sizes():
    class Sizes:
        def __len__(self):
            return 2

        def __getitem__(self, position):
            return (2, 3)[position]

        def __iter__(self):
            return iter((2, 3))

    def shaped(lib, shape):
        key, ones = lib.random.key(0), lib.numpy.ones(shape)
        spread = lib.numpy.broadcast_to(1.0, shape)
        return ones, spread, ones.T.reshape(shape), lib.random.uniform(key, shape)

    agree(shaped, Sizes())
    agree(lambda lib, x: lib.numpy.sum(x, Sizes()), uniform(1, 2, 3, 4))


def test_reshape_leaves_a_numpy_array_known_while_tracing():
    counts = np.arange(6)

    def cut(lib, x):
        return lib.jit(lambda x: x[: lib.numpy.reshape(counts, (2, -1), "F").sum(-1)[0]])(x)

    agree(cut, uniform(9))
    assert type(jnp.reshape(counts, 6)) is type(jnp.reshape(np.float32(1), 1)) is np.ndarray
    assert not np.shares_memory(jnp.reshape(counts, 6, copy=True), counts)


def test_what_is_no_array_has_the_shape_that_numpy_gives_it():
    assert [jnp.shape(x) for x in (None, "text", object(), range(3))] == [(), (), (), (3,)]
    assert (jnp.ndim(None), jnp.size(None)) == (0, 1)


def test_each_function_goes_by_its_own_name():
    functions = {name: getattr(jnp, name) for name in jnp.__all__}
    functions = {
        name: f for name, f in functions.items() if callable(f) and not isinstance(f, type)
    }
    assert [name for name, f in functions.items() if getattr(f, "__name__", name) != name] == []
    for function in (jnp.abs, jnp.amax, jnp.mod, jnp.atan2):
        assert pickle.loads(pickle.dumps(function)) is function


def test_ufuncs_made_alike_are_one_static_argument():
    made = [jnp.frompyfunc(jnp.hypot, 2, 1, identity=identity) for identity in (0, 0, 1)]
    assert made[0] == made[1] != made[2]
    assert made[0] != jnp.frompyfunc(jnp.fmax, 2, 1, identity=0)
    total = fx.jit(lambda f: f.reduce(jnp.zeros(2)), static_argnums=0)
    assert [total(f) for f in made] == [0, 0, 1]
    with pytest.raises(AttributeError, match="fixed"):
        made[0].identity = 1


def test_a_diagonal_may_lie_any_way_off():
    assert [jnp.eye(2, k=k).tolist() for k in (2**100, -(2**100))] == [[[0, 0], [0, 0]]] * 2


@pytest.mark.parametrize("k", [2**33, -(2**33)])
def test_a_far_diagonal_or_shift_does_not_wrap_in_64_bits(k):
    def run(np, k):
        m = np.ones((2, 3))
        return np.tri(2, 3, k, float), np.tril(m, k), np.triu(m, k), np.roll(np.arange(3), k)

    with x64():
        assert_same(fx.jit(lambda k: run(jnp, k))(k), run(np, k))
        assert not fx.jit(lambda k: jnp.eye(2, k=k))(k).any()
        assert jnp.tril_indices(2, k)[0].size == 4 * (k > 0)
    assert fx.jit(jnp.roll)(jnp.arange(3), np.uint32(2**31)).tolist() == [1, 2, 0]


def test_static_indices_are_checked_on_request():
    x = jnp.zeros((2, 3))
    read = fx.jit(lambda x: x[:, -4])
    read(x)
    with fx.check_static_indices():
        for call in (read, lambda x: x[2], lambda x: x.at[jnp.arange(2), 3].get()):
            with pytest.raises(IndexError, match="out of range for axis"):
                call(x)
        assert x[-2, 2] == x.at[5, 0].get(mode="clip") == x.at[5].set(1)[1, 1] == 0


def test_dlpack_says_which_dtypes_it_shares():
    dtypes = ("bool", jnp.bfloat16, "complex128", "U3", object, fx.random.key(0).dtype)
    assert list(map(fx.dlpack.is_supported_dtype, dtypes)) == [True] * 3 + [False] * 3
    for wrong in (None, "flaot"):
        with pytest.raises(TypeError):
            fx.dlpack.is_supported_dtype(wrong)
    assert fx.dlpack.from_dlpack(np.arange(2.0), None, True).tolist() == [0, 1]


def test_an_index_out_of_range_is_named():
    with pytest.raises(ValueError, match=r"invalid entry 7 .* range\(2\)"):
        jnp.choose(jnp.array([0, 7]), [1, 2])


def test_a_shape_may_be_any_sequence():
    class Sizes:
        def __len__(self):
            return 2

        def __getitem__(self, axis):
            return (3, 2)[axis]

    assert jnp.arange(6).reshape(Sizes()).shape == (3, 2)


def test_slopes_of_half_floats_are_rounded_once():
    samples, places = uniform(40, dtype="float16"), uniform(40, dtype="float16", seed=1)
    exact = np.gradient(samples.astype(float), places.astype(float))
    assert_same(jnp.gradient(samples, places), exact.astype("float16"), tolerance=1e-3)


def test_shifts_and_indices_may_offer_an_array():
    class Wrapped:
        def __jax_array__(self):
            return jnp.array(1)

    assert jnp.roll(jnp.arange(3), Wrapped()).tolist() == [2, 0, 1]
    assert jnp.ravel_multi_index([Wrapped(), Wrapped()], (2, 3)) == 4


def test_equal_ufuncs_have_equal_hashes():
    first, again, other = (jnp.ufunc(fx.lax.add, 2, 1, name=name) for name in "aab")
    assert first == again and hash(first) == hash(again)
    assert first != other
