"""What can be done with a Table."""

import io
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

table = fx.data.table
FRAME = pd.DataFrame(
    {
        "n": [1, 2, 3],
        "x": [0.1, np.nan, 2.5],
        "c": pd.Categorical(["d", "b", "d"]),
        "ok": [True, False, True],
    }
)


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, "sparse"])
def test_rows_and_columns_are_chosen_as_in_numpy(make):
    rng = np.random.default_rng(0)
    dense = rng.integers(0, 3, (9, 6)).astype(np.float32)
    expected = np.where(dense == 0, np.nan, dense)
    t = table(sp.csr_array(dense) if make == "sparse" else make(expected))
    choices = [slice(2, 7), slice(None, None, -2), slice(5, 2), slice(20, 30), [8, -9, 8], []]
    for rows in [*choices, dense[:, 0] > 0, jnp.arange(3)]:
        assert_array_equal(t[rows].values, expected[rows])
        for columns in ([4, 0, 2], [1, 2], [], slice(1, None, 2)):
            assert_array_equal(t[rows, columns].values, expected[rows][:, columns])
            assert t[rows, columns].is_sparse == t.is_sparse
        assert_array_equal(t[rows, 3], expected[rows][:, 3])
    assert_array_equal(t.drop(0, -2).values, expected[:, [1, 2, 3, 5]])
    assert_array_equal(t[4].values, expected[4:5])
    if t.is_sparse:
        assert t.select(5, 1, 3).to_scipy().has_canonical_format


def test_columns_keep_their_names_types_and_labels():
    t = table(FRAME)
    part = t[["ok", "c"]]
    assert (part.feature_names, part.feature_types) == (("ok", "c"), ("i", "c"))
    assert part.categories == t.drop("n").categories == {"c": ("b", "d")}
    assert [t[name].dtype for name in FRAME] == [np.int32, np.float32, np.int32, bool]
    features, y = t.split("c")
    assert (features.feature_names, y.tolist()) == (("n", "x", "ok"), [1, 0, 1])
    assert "n" in t and "c" not in features


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        ("okay", KeyError, "Did you mean 'ok'"),
        (["n", "n"], ValueError, "twice"),
        (("n", "x"), IndexError, "in a list"),
        (3, IndexError, "no row 3"),
        ([True], IndexError, "mask has 1"),
        (0.5, IndexError, "float64"),
        ((0, 4), IndexError, "no column 4"),
    ],
)
def test_bad_keys(key, error, words):
    with pytest.raises(error, match=words):
        table(FRAME)[key]


def test_a_table_is_an_array_where_one_is_needed():
    t = table(FRAME).select("n", "c")
    assert float(fx.jit(jnp.sum)(t.select("n"))) == 6
    with pytest.raises(TypeError, match="would lose their labels"):
        fx.jit(jnp.sum)(t)
    assert_array_equal(jnp.asarray(t), np.asarray(t))
    assert t.to_array(jnp.int32).tolist() == [[1, 1], [2, 0], [3, 1]]
    assert t.to_array(jnp.bfloat16).dtype == jnp.bfloat16
    with pytest.raises(ValueError, match=r"0\.1, which does not convert"):
        table(FRAME).to_array(jnp.int32)


def test_nothing_is_rounded_until_an_array_is_made():
    t = table(FRAME)
    assert np.asarray(t, np.float64)[0, 1] == 0.1
    with fx.enable_x64():
        assert float(t["x"][0]) == float(t.to_array()[0, 1]) == 0.1
    pd.testing.assert_frame_equal(t.to_pandas(), FRAME)


def test_rounding_an_integer_is_never_silent_and_overflow_is_refused():
    t = table(pd.DataFrame({"id": [2**24 + 1, 2**24], "big": [2**40, 0]}))
    assert t["id"].tolist() == [2**24 + 1, 2**24]
    with pytest.warns(UserWarning, match="'id' holds integers such as 16777217"):
        t.to_array()
    with pytest.raises(OverflowError, match="'big' holds 1099511627776"):
        t["big"]
    with pytest.warns(UserWarning, match="16777217"):
        table([[2**24 + 1], [None]]).column(0)
    for make in (list, np.array, sp.csr_array):
        with pytest.warns(UserWarning, match=r"column 1 .* 16777217"):
            np.asarray(table(make([[1, 2**24 + 1]])))
        large = table(make([[np.inf, 1e39]]))
        for use in (np.asarray, lambda t: t.column(1)):
            with pytest.raises(OverflowError, match=r"column 1 holds 1e\+39"):
                use(large)
    with pytest.warns(UserWarning, match="16777217"):
        np.asarray(table(np.array([[2**24 + 1, 0]]), label=1, missing=0))


@pytest.mark.parametrize("make", [np.array, jnp.array, pd.DataFrame])
def test_donation_spares_a_table(make):
    t = table(make(np.ones((3, 1), np.float32)))
    bump = fx.jit(lambda x: x + 1, donate_argnums=0)
    for take in (
        lambda: t.values,
        t.to_array,
        lambda: jnp.asarray(t),
        lambda: t.column(0),
        lambda: t,
    ):
        assert_array_equal(bump(take()), 2)
        assert_array_equal(t.values, 1)
    t.values.delete()
    assert_array_equal(t.values, 1)


@pytest.mark.filterwarnings("error")
def test_a_float_type_accepts_rounding():
    for make in (list, np.array, sp.csr_array):
        assert table(make([[2**24 + 1]]), feature_types=["float"]).values[0, 0] == 2**24


def test_recoding_goes_by_label():
    t = table(FRAME)
    assert t.recode({"c": list("abcd")})["c"].tolist() == [3, 1, 3]
    with pytest.raises(ValueError, match="'c' has the unseen category 'b'"):
        t.recode({"c": ["d"]})
    assert t[:1].recode({"c": ["d"]})["c"].tolist() == [0]


@pytest.mark.parametrize("source", [FRAME, np.eye(4), sp.csr_array(np.ones((3, 4)))])
def test_pickle(source):
    t = table(source, label=0)
    data = pickle.dumps(t)
    assert b"ferrax.data" in data and b"ferrax._" not in data
    copy = pickle.loads(data)
    assert_array_equal(copy.values, t.values)
    assert_array_equal(copy.label, t.label)
    for name in ("feature_names", "feature_types", "categories", "is_sparse"):
        assert getattr(copy, name) == getattr(t, name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [list, np.array, np.asfortranarray, sp.csr_array])
def test_wide_dtypes_keep_every_digit(make):
    rows = [[2**60 + 1, -3], [5, 7]]
    assert np.asarray(table(make(rows)), np.int64).tolist() == rows
    with fx.enable_x64(True):
        assert table(make(rows)).to_array("int64").tolist() == rows
        assert table(make([[0.1]])).to_array("complex128").tolist() == [[0.1]]
    for unfit, dtype in [(rows, np.int32), (rows, np.uint64), ([[0.5]], int), ([[2.0**60]], int)]:
        with pytest.raises(ValueError, match="does not convert exactly"):
            np.asarray(table(make(unfit)), dtype)


def test_absent_entries_are_not_integers():
    with pytest.raises(ValueError, match="absent entries"):
        table(sp.csr_array([[1, 0]])).to_array("int32")


def test_options_may_be_generators():
    assert table(FRAME, drop=(name for name in "nx")).feature_names == ("c", "ok")
    assert table(FRAME, columns=iter("xn")).feature_names == ("x", "n")
    t = table([FRAME[["n"]]] * 2, feature_names=iter("m"), feature_types=iter("q"))
    assert (t.shape, t.feature_names, t.feature_types) == ((6, 1), ("m",), ("q",))
    files = [io.StringIO("a,b\n1,2\n3,4\n") for _ in range(2)]
    assert table(files, skip_lines=iter([2]))["a"].tolist() == [3, 3]
