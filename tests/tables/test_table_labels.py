"""A label means the same in every table: comparing, joining, `like=`, and forests."""

import io
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")
table, nan = fx.data.table, np.nan
EXACT = {"eta": 1, "lambda": 0, "min_child_weight": 0}
TRAIN = (
    "zip;land;n;smokes;day;y\n"
    "0150;DE;1.234,5;maybe;13/01/2024;cat\n"
    "8001;NA;-999;no;14/01/2024;dog\n"
    "9000;ZA;2;yes;15/01/2024;emu\n"
)


def read(text, **options):
    return table(io.StringIO(text), **options)


@pytest.fixture
def train():
    return read(TRAIN, label="y", missing=-999, default_missing={"land": False})


def test_codes_compare_with_their_labels():
    t = read("to,home,ok,y\nOslo,Oslo,yes,b\nLyon,Rome,no,a\nNA,Oslo,yes,b\n", label="y")
    first = [True, False, False]
    assert (t["to"] == "Oslo").tolist() == (t["to"] == t["home"]).tolist() == first
    assert (~(t["to"][:2] != "Oslo")).tolist() == first[:2]
    assert (t["ok"] == "yes").tolist() == (t.label == "b").tolist() == [True, False, True]
    assert "Lyon" in t["to"] and "Paris" not in t["to"] and not (t["to"] == "Paris").any()
    assert_array_equal(pickle.loads(pickle.dumps(t["home"])), [0, 1, 0])
    for compare in (fx.jit(lambda x: x == "Oslo"), lambda x: x + 0 != "Oslo"):
        with pytest.raises(TypeError, match="'Oslo' is a label"):
            compare(t["home"])
    assert (jnp.ones(2) == "a word that no table has") is False


def test_numbers_that_are_labels_are_never_taken_for_codes():
    t = read("cyl,rank\n4,1\n8,2\n6,3\n", feature_types=["c", "c"])
    assert (t["cyl"] == 8).tolist() == (t["rank"] == "2").tolist() == [False, True, False]
    assert (jnp.asarray(t["rank"]) == 2).tolist() == [False, False, True]
    for doubtful in (lambda: t["rank"] == 2, lambda: t["cyl"] > 4):
        with pytest.raises(ValueError, match=r"jnp\.asarray\(column\)"):
            doubtful()
    assert jnp.arange(3)[t["cyl"]].tolist() == fx.nn.one_hot(t["cyl"], 3).argmax(1).tolist()


def test_yes_is_one_even_where_there_is_no_no():
    for t in (read("a,y\nYes,Yes\n", label="y"), table([["Yes", "Yes"]], label=1)):
        assert (t.feature_types, t.values.tolist()) == (("i",), [[1]])
        assert (t.label.tolist(), t.label_categories) == ([1], ("No", "Yes"))
    assert read("a\nno\nyes\n", feature_types=["c"]).categories == {"a": ("no", "yes")}
    assert read("a\nN\ntrue\n", feature_types=["i"])["a"].tolist() == [False, True]


@pytest.mark.parametrize("step", [1, -1])
def test_files_are_joined_by_label(step):
    def files():
        texts = ["zip,a,y\n0150,yes,01\n8001,no,10\n", "zip,a,y\n8001,maybe,10\n"]
        return [io.StringIO(text) for text in texts[::step]]

    for t in (table(files(), label="y"), *fx.data.batches(files(), 3, label="y")):
        assert t.categories == {"zip": ("0150", "8001"), "a": ("maybe", "no", "yes")}
        assert sorted(t.values.tolist()) == [[0, 2], [1, 0], [1, 1]]
        assert (t.label_categories, sorted(t.label.tolist())) == (("01", "10"), [0, 1, 1])


def test_like_gives_the_columns_types_codes_and_habits_of_another_table(train):
    text = (
        "y;id;day;smokes;n;land;zip\nemu;7;02/01/2024;Yes;1.234;NA;9000\ndog;8;;no;-999;NA;8001\n"
    )
    frame = pd.read_csv(io.StringIO(text), sep=";", keep_default_na=False)
    frame = frame.assign(day=["2024-01-02", None], n=[1234, -999])
    frame.to_parquet(parquet := io.BytesIO())
    like = pickle.loads(pickle.dumps(train[:0]))
    stream = fx.data.batches(io.StringIO(text), 5, like=like)
    others = [table(x, like=stream) for x in (frame, io.BytesIO(parquet.getvalue()))]
    for t in (read(text, like=like), *stream, *others):
        for name in ("feature_names", "feature_types", "categories", "label_categories"):
            assert getattr(t, name) == getattr(train, name)
        assert_array_equal(t.values, [[2, 1, 1234, 2, 1704153600], [1, 1, nan, 1, nan]])
        assert t.label.tolist() == [2, 1]
    assert table(frame.drop(columns="y"), like=train).label is None


def test_like_without_names_goes_by_position(train):
    assert read("8001,ZA,3,no,2024-01-01,dog\n", like=train).label.tolist() == [1]
    assert table(np.array([[2, 0]]), like=train.select(0, 1)).categories["land"][0] == "DE"
    with pytest.raises(ValueError, match="holds 3, which is none of its codes"):
        table(np.array([[3]]), like=train.select(0))
    sparse = read("1 0:1 4:2\n", format="libsvm")
    assert read("0 1:1\n", like=sparse).shape == (1, 5)


def test_like_refuses_what_does_not_fit(train):
    like = train.select("zip", "n")
    for text, words in [
        ("zip,n\n8001,1\n150,2\n", "line 3: column 'zip' has the unseen category 150"),
        ("zip,m\n8001,1\n", "has the column 'n'"),
        ("zip,n\n8001,many\n", 'line 2: .* "many"'),
    ]:
        for use in (table, lambda x, like: fx.data.batches(x, 1, like=like)):
            with pytest.raises(ValueError, match=words):
                use(io.StringIO(text), like=like)
    assert len(read("zip,n\n8001,2\n", like=like, feature_types={"zip": "c"})) == 1
    with pytest.raises(ValueError, match="'zip' has another type"):
        read("zip,n\n8001,2\n", like=like, feature_types={"zip": "int"})
    assert_array_equal(read("zip,n\n150,2\n", like=like, missing=150).values, [[nan, 2]])


@pytest.mark.parametrize(
    ("labels", "later"),
    [
        (("0150", "8001"), lambda: read("x\n8001\n", feature_types=["c"])),
        (("0150", "8001"), lambda: read("x\n8001\n")),
        (("0150", "8001"), lambda: pd.DataFrame({"x": pd.Categorical([8001.0])})),
        (("150", "8001"), lambda: pd.DataFrame({"x": pd.Categorical(["8001"])})),
        (("A1", "8001"), lambda: read("x\n8001\n")),
        (("maybe", "yes"), lambda: read("x\nyes\n")),
        (("no", "yes"), lambda: read("x\nYES\n")),
    ],
)
def test_a_label_is_one_label_in_every_file(labels, later):
    train = read("x,y\n{},1\n{},9\n".format(*labels), label="y", feature_types={"x": "c"})
    forest = fx.trees.train(EXACT, train, None, 2)
    program = fx.trace_program(forest.predict, fx.Spec((None, 1)))
    assert_allclose([forest.predict(later()), program(later())], [[9], [9]])
    assert table(later()).recode(train.categories)["x"].tolist() == [train["x"].tolist()[1]]


def test_a_forest_trained_on_yes_and_no_takes_their_labels():
    forest = fx.trees.train(EXACT, read("x,y\nN,1\nY,9\n"), "y", 2)
    for later in (read("x\nY\n"), pd.DataFrame({"x": pd.Categorical(["yes"])})):
        assert_allclose(forest.predict(later), [9])


def test_forests_take_names_with_brackets_and_large_integers():
    t = read("t [s],t (s),people,y\n0,0,83166711,1\n1,0,83166711,9\n", label="y")
    forest = fx.trees.train(EXACT | {"monotone_constraints": {"t [s]": 1}}, t, None, 2)
    assert forest.feature_names == t.feature_names
    assert_allclose(forest.predict(t), [1, 9])
