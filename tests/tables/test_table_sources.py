"""Tables from arrays, lists, sparse matrices and pandas: inputs, names, types and gaps."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

table = fx.data.table
nan = np.nan
GRID = np.array([[1, 2, 0], [4, 0, 6]], np.float32)


class Lender:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize(
    "make",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        jnp.asarray,
        pd.DataFrame,
        Lender,
        table,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(object),
        lambda x: x[::-1].copy()[::-1],
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: jnp.asarray(x.T).T,
        lambda x: np.rec.fromarrays(x.T),
    ],
)
def test_every_dense_source_gives_the_same_values(make):
    t = table(make(GRID))
    assert (t.shape, t.values.dtype, t.is_sparse) == ((2, 3), np.float32, False)
    assert_array_equal(t.values, GRID)


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (np.zeros(3), ValueError, "2-D"),
        (np.zeros((2, 2, 2)), ValueError, "2-D"),
        ([1, 2, 3], ValueError, "2-D"),
        ([[1, 2], [3]], ValueError, "row 1 has 1 values"),
        ([[[1]]], ValueError, "holds a list"),
        ([[2**70]], OverflowError, "64 bits"),
        ([], ValueError, "no columns"),
        ({"a": [1]}, TypeError, "dict"),
        ([{"a": 1}], TypeError, "dict"),
        (None, TypeError, "NoneType"),
        (np.array([["a"]]), ValueError, "column 0 holds strings"),
        (np.array([[1j]]), ValueError, "complex"),
        (pd.DataFrame({"s": ["1"]}), ValueError, "column 's' holds strings"),
        (pd.DataFrame({"n": pd.array([2**53 + 1, None])}), ValueError, "9007199254740993"),
        (sp.coo_array(np.ones(3)), ValueError, "2-D"),
    ],
)
def test_what_is_not_a_table_is_refused(source, error, words):
    with pytest.raises(error, match=words):
        table(source)


def test_a_traced_array_is_refused():
    with pytest.raises(TypeError, match="outside jit"):
        fx.jit(table)(GRID)


def test_infinity_is_a_value():
    assert_array_equal(table([[np.inf, -np.inf]]).values, [[np.inf, -np.inf]])


def test_nan_null_masks_and_the_missing_value_are_all_missing():
    expected = [[1, nan], [nan, 4]]
    sources = [
        table(np.array(expected)),
        table([[1, None], [None, 4]]),
        table(np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [1, 0]])),
        table(list(np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [1, 0]]))),
        table(np.array([[1, -999], [-999, 4]]), missing=-999),
        table(np.array([[1, 0.1], [7, 4]], np.float32), missing=[0.1, 7]),
        table(pd.DataFrame({"a": pd.array([1, None]), "b": pd.array([None, 4.0])})),
        table(pd.DataFrame([[1, pd.NA], [None, 4]], dtype=object)),
        table(sp.csr_array([[1, 0], [9, 4]]), missing=9),
    ]
    for t in sources:
        assert_array_equal(t.values, expected)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix])
def test_an_absent_entry_is_missing_and_a_stored_zero_is_a_value(kind):
    t = table(kind(sp.coo_array(([0.0, 2.0, 3.0], ([0, 2, 2], [1, 0, 0])), shape=(3, 2))))
    assert t.is_sparse
    assert_array_equal(t.values, [[nan, 0], [nan, nan], [5, nan]])
    assert [part.dtype for part in t.csr()] == [np.float32, np.int32, np.int64]
    assert t.to_scipy().nnz == 2


def test_unsorted_sparse_input_is_sorted_in_a_copy():
    source = sp.csr_array(([1.0, 2.0], [2, 0], [0, 2]), shape=(1, 3))
    assert table(source).csr()[1].tolist() == [0, 2]
    assert source.indices.tolist() == [2, 0]


def test_wide_sparse_input_stays_sparse():
    width = 2_000_000_000
    t = table(sp.csr_array(([1.0, 2.0], [5, width - 1], [0, 1, 2]), shape=(2, width)))
    assert (t.shape, t[1:].shape, t.nbytes) == ((2, width), (1, width), 48)
    assert_array_equal(t.select(-1, 5).values, [[nan, 1], [2, nan]])
    assert_array_equal(table(t, columns=[-1], label=5).values, [[nan], [2]])
    assert "2,000,000,000 columns" in repr(t)


def test_memory_is_shared_unless_someone_could_change_it(tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    for frozen in (jnp.asarray(GRID), np.load(tmp_path / "grid.npy", mmap_mode="r")):
        assert np.shares_memory(np.asarray(table(frozen).values), np.asarray(frozen))
    mine = GRID.copy()
    view = mine.view()
    view.flags.writeable = False
    frame = pd.DataFrame(mine, copy=False)
    tables = [table(mine), table(view), table(Lender(mine)), table(frame)]
    mine[:] = 9
    for t in tables:
        assert_array_equal(t.values, GRID)


def test_names():
    assert table(GRID).feature_names is None
    assert table(GRID, feature_names=list("abc")).feature_names == ("a", "b", "c")
    assert table(pd.DataFrame(GRID)).feature_names == ("0", "1", "2")
    levels = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", "x")])
    assert table(pd.DataFrame(GRID, columns=levels)).feature_names == ("a 1", "a 2", "b x")
    repeated = pd.DataFrame(GRID, columns=["t [s]", "a", "a"])
    assert table(repeated).feature_names == ("t [s]", "a", "a.1")
    assert table(pd.Series([1, 2], name="n")).feature_names == ("n",)
    assert table(pd.Series([1, 2])).shape == (2, 1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"feature_names": ["a", "b"]}, ValueError, "2 feature_names for 3"),
        ({"feature_names": ["a", "b", "a"]}, ValueError, "unique, but 'a'"),
        ({"feature_names": ["a", "b", 3]}, TypeError, "strings"),
        ({"feature_names": "abc"}, TypeError, "for each column"),
        ({"feature_types": ["q", "q"]}, ValueError, "2 feature_types for 3"),
        ({"feature_types": ["q", "q", "str"]}, ValueError, "'str' is not a feature type"),
        ({"feature_types": {"a": "c"}}, KeyError, "no column 'a'"),
        ({"missing": object()}, TypeError, "missing="),
        ({"delimiter": ";"}, TypeError, "does not apply to a ndarray"),
        ({"sep": ";"}, TypeError, "no option 'sep'.*delimiter"),
    ],
)
def test_bad_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        table(GRID, **options)


def test_types():
    frame = pd.DataFrame(
        {
            "int": [1, 2],
            "nullable": pd.array([1, None]),
            "float": [0.5, 1],
            "bool": [True, False],
            "maybe": pd.array([True, None]),
            "category": pd.Categorical(["x", None], categories=["z", "x"]),
            "sparse": pd.arrays.SparseArray([0.0, 2.0], fill_value=0.0),
        }
    )
    t = table(frame)
    assert t.feature_types == ("int", "int", "float", "i", "i", "c", "float")
    assert t.categories == {"category": ("z", "x")}
    assert_array_equal(t.values, [[1, 1, 0.5, 1, 1, 1, 0], [2, nan, 1, 0, nan, nan, 2]])
    assert table([[1, 0.5, True]]).feature_types == ("int", "float", "i")
    assert table(GRID, feature_types=["q", "int", "c"]).feature_types == ("q", "int", "c")


def test_a_plain_array_holds_codes():
    t = table(GRID, feature_types={2: "c"})
    assert (t.categories, t.column(2).tolist()) == ({}, [0, 6])
    with pytest.raises(ValueError, match=r"codes, but one is 0\.5"):
        table([[0.5]], feature_types=["c"])
    with pytest.raises(ValueError, match=r"column 1 .* but one is 0\.5"):
        table(sp.csr_array([[0.25, 0.5]]), feature_types=["q", "c"])


def test_strings_and_dates_are_read_when_their_type_is_given():
    days = pd.to_datetime(["1970-01-02", None, "1970-01-01"])
    frame = pd.DataFrame({"s": ["b", None, "a"], "d": days, "z": days.tz_localize("Etc/GMT+1")})
    t = table(frame, feature_types=["c", "float", "q"])
    assert t.categories == {"s": ("a", "b")}
    assert_array_equal(t.values, [[1, 86400, 90000], [nan, nan, nan], [0, 0, 3600]])
    assert table(frame, feature_types={"s": "c"}, drop=["d", "z"], missing="a").categories == {
        "s": ("b",)
    }


def test_the_label_is_taken_out_and_follows_the_rows():
    frame = pd.DataFrame({"y": ["no", "yes", "no"], "a": [1, 2, 3], "b": [0, 5, 6]})
    t = table(frame, label="y", columns=["b", "a"], feature_types=["q", "int"])
    assert (t.feature_names, t.feature_types) == (("b", "a"), ("q", "int"))
    assert (t[1:].label.tolist(), t.label_categories) == ([1, 0], ("no", "yes"))
    assert table(GRID, label=-1, missing=0).label.tolist() == [0, 6]
    assert table(sp.csr_array(GRID), label=0, missing=1).label.tolist() == [1, 4]
    assert table(GRID).label is None
