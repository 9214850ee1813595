"""What predict takes and gives, alone and under transformations."""

import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from forests import (
    MODELS,
    body,
    by_hand,
    chain,
    close,
    document,
    expected,
    load,
    same,
    stored,
    stump,
)
from stopping import stopped_midway

X, EXPECTED = expected()
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("repeats", [1, 400])
def test_a_split_compares_in_single_precision(repeats):
    def goes_right(threshold, values, **options):
        forest = load(by_hand([stump(threshold=threshold, leaves=(0, 1), **options)] * 40))
        x = np.tile(values, repeats)[:, None]
        return (forest.predict(x)[-len(values) :] / 40).tolist()

    assert goes_right(0.1, [0.1, 0.1 - 1e-12, 0.0999999, INF, -INF, 1e300]) == [1, 1, 0, 1, 0, 1]
    assert goes_right(0.0, [0.0, -0.0, -1e-45]) == [1, 1, 0]
    assert goes_right(1e-45, [0.0, 1e-45]) == [0, 1]
    assert goes_right(INF, [INF, 3e38, NAN], missing_left=True) == [1, 0, 0]
    assert goes_right(-INF, [-INF, NAN, -NAN], missing_left=False) == [1, 1, 1]
    codes = [0, 1, 2, 2.9, 3, 40, 41, -1, -0.5, 2**24, INF, NAN]
    assert goes_right(NAN, codes, categories=[0, 2, 40]) == [1, 0, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0]
    assert goes_right(NAN, [NAN, 5], categories=[0], missing_left=False) == [1, 0]


SOURCES = {
    "float64": lambda x: x.astype(np.float64),
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x[::-1], 2, axis=1)[::-1, ::2],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
    "masked": lambda x: np.ma.array(np.nan_to_num(x, nan=99), mask=np.isnan(x)),
    "lists": lambda x: [[None if np.isnan(v) else v for v in row] for row in x.tolist()],
    "array": jnp.asarray,
    "transposed array": lambda x: jnp.asarray(x.T.copy()).T,
    "frame": pd.DataFrame,
    "arrow": lambda x: pa.table({f"f{i}": pa.array(x[:, i], from_pandas=True) for i in range(3)}),
    "missing=": lambda x: fx.data.table(np.nan_to_num(x, nan=-999), missing=-999),
}


@pytest.mark.parametrize("source", SOURCES)
def test_sources(source):
    close(stored("softprob").predict(SOURCES[source](X)), EXPECTED["softprob"]["prediction"])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
def test_other_dtypes_are_converted(dtype):
    forest, x = stored("forest"), np.abs(np.nan_to_num(X)).astype(dtype)
    for given in (x, jnp.asarray(x)):
        same(forest.predict(given), forest.predict(x.astype(np.float32)))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_an_absent_entry_is_missing_and_a_stored_zero_is_not(form):
    forest = load(by_hand([stump(1, 0.5, missing_left=False)], features=2))
    x = scipy.sparse.coo_array(([0.0, NAN, 0.0], ([0, 2, 3], [1, 1, 0])), shape=(4, 2))
    x = x.asformat(form)
    same(forest.predict(x), [-1, 1, 1, 1])
    same(fx.jit(lambda m: forest.predict(x, base_margin=m))(jnp.arange(4)), [-1, 2, 3, 4])
    both = fx.vmap(lambda m: forest.predict(x, base_margin=m))(jnp.array([0, 10]))
    same(both, [[-1, 1, 1, 1], [9, 11, 11, 11]])


def test_a_wide_sparse_table_stays_sparse():
    width, rows = 2**31 - 1, 1000
    trees = [stump(feature, 0.5, (0, value)) for feature, value in ((5, 1), (width - 1, 2))]
    columns = np.resize([5, width - 1, width - 2], rows)
    x = scipy.sparse.csr_array((np.ones(rows), columns, np.arange(rows + 1)), (rows, width))
    same(load(by_hand(trees, features=width)).predict(x), np.resize([1, 2, 0], rows))


def test_no_rows():
    for name, shape in (("softprob", (0, 3)), ("softmax", (0,))):
        for x in (X[:0], jnp.asarray(X[:0]), scipy.sparse.csr_array(X[:0])):
            assert stored(name).predict(x).shape == shape
        assert fx.jit(stored(name).predict)(X[:0]).shape == shape


@pytest.mark.parametrize(
    ("x", "error", "cause"),
    [
        (X[:, :2], ValueError, "takes 3 columns, but got 2"),
        (jnp.zeros((2, 4)), ValueError, "takes 3 columns, but got 4"),
        (scipy.sparse.csr_array((2, 2)), ValueError, "takes 3 columns, but got 2"),
        (X[0], ValueError, r"shape \(rows, 3\), but got the shape \(3,\)"),
        (jnp.zeros((2, 2, 3)), ValueError, "vmap"),
        (jnp.zeros((2, 3), complex), TypeError, "real numbers"),
        ({"a": [1]}, TypeError, "dict"),
    ],
)
def test_wrong_tables(x, error, cause):
    with pytest.raises(error, match=cause):
        stored("reg_gamma").predict(x)


def test_named_columns_must_be_those_of_training():
    forest = load(by_hand([stump(1)], features=2, feature_names=["a", "b"]))
    frame = pd.DataFrame({"a": [0.0], "b": [1.0], "c": [0.0]})
    same(forest.predict(frame[["a", "b"]]), [1])
    same(forest.predict([[0, 1]]), [1])
    for columns, cause in [
        ("ba", "order differs, with 'b' where 'a' belongs"),
        ("a", "lacks 'b'"),
        ("abc", "unknown 'c'"),
        ("ac", "lacks 'b'; it has the unknown 'c'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            forest.predict(frame[list(columns)])


def categorical(values, categories=None):
    return pd.DataFrame({"c": pd.Categorical(values, categories)})


def test_categories_are_matched_by_label():
    case = json.loads((MODELS / "3.2.0" / "recode.expected.json").read_bytes())
    forest, frame = stored("recode"), categorical(case["values"])
    assert forest.categories == {"c": ("a", "b", "c", "d")}
    same(forest.predict(frame), case["prediction"])
    same(forest.predict(pa.table(frame)), case["prediction"])
    same(fx.jit(forest.predict)(forest.encode(frame)), case["prediction"])
    with pytest.raises(TypeError, match=r"forest\.encode"):
        fx.jit(forest.predict)(fx.data.table(frame))
    same(forest.predict(np.array([[3], [1]])), case["prediction"])
    same(forest.predict(categorical([None, "c"])), [30, 20])
    same(forest.predict(pd.DataFrame({"c": [NAN]})), [30])
    same(forest.predict(categorical(["d", None, "b"], ["z", "d", "y", "b"])), [30, 30, 10])
    with pytest.raises(ValueError, match="column 'c' has the unseen category 'z'\\."):
        forest.predict(categorical(["b", case["unseen_raises"]], ["y", "b", "z"]))


def test_numbers_and_categories_are_not_taken_for_each_other():
    with pytest.raises(ValueError, match=r"'c' holds numbers, but the model has it as a category"):
        stored("recode").predict(pd.DataFrame({"c": [3, 1]}))
    numeric = load(by_hand([stump()], feature_names=["c"], feature_types=["float"]))
    with pytest.raises(ValueError, match="'c' holds categories"):
        numeric.predict(categorical(["a"]))


def test_a_model_without_labels_takes_only_codes():
    model, frame = document("recode"), categorical(["d", "b"])
    del body(model)["cats"]
    with pytest.raises(ValueError, match="no labels for the categories of column 'c'"):
        load(model).predict(frame)
    same(load(model).predict(fx.data.table(frame).recode({"c": list("abcd")}).values), [30, 10])


def test_labels_that_were_cut_short_are_explained():
    model = document("recode")
    body(model)["cats"]["enc"][0]["values"] = [97, -61, -87, 99]
    with pytest.warns(UserWarning, match="count characters as bytes"):
        forest = load(model)
    with pytest.raises(ValueError, match="valid UTF-8"):
        forest.predict(categorical(["a"]))
    same(forest.predict([[3]]), [30])
    # What XGBoost 3.2 keeps of éa, b, c and d.
    body(model)["cats"]["enc"][0] = {"offsets": [0, 2, 3, 4, 5], "values": [-61, -87, 97, 98, 99]}
    with pytest.raises(ValueError, match="count characters as bytes"):
        load(model).predict(categorical(["b"], ["éa", "b"]))


def test_ranges_count_rounds():
    forest = stored("forest")
    assert (forest.num_rounds, forest.num_trees, forest.num_outputs) == (3, 18, 3)

    def margins(rounds):
        return forest.predict(X, iteration_range=rounds, output_margin=True)

    close(margins((1, 0)), EXPECTED["forest"]["margin_rounds_1_3"])
    close(margins([np.int64(0), 3]), EXPECTED["forest"]["margin"])
    start = json.loads(document("forest")["learner"]["learner_model_param"]["base_score"])
    for empty in ((2, 2), (3, 3), (3, 0)):
        same(margins(empty), [start] * len(X))


@pytest.mark.parametrize(
    ("rounds", "error", "cause"),
    [
        ((2, 1), ValueError, "reversed"),
        ((0, 4), ValueError, "the model has 3 rounds"),
        ((4, 0), ValueError, "the model has 3 rounds"),
        ((0, 10**30), ValueError, "the model has 3 rounds"),
        ((0, -1), ValueError, "negative"),
        ((-1, 2), ValueError, "negative"),
        ((0, 2.0), TypeError, "two integers"),
        ((0, True), TypeError, "two integers"),
        ((0, 1, 2), TypeError, "two integers"),
        ({0, 2}, TypeError, "two integers"),
        (2, TypeError, "two integers"),
        ("last", ValueError, '"best"'),
        ("best", ValueError, "this model has none"),
    ],
)
def test_bad_ranges(rounds, error, cause):
    with pytest.raises(error, match=cause):
        stored("forest").predict(X, iteration_range=rounds)


def test_the_best_round_is_the_default():
    forest = load(by_hand([stump()] * 4, attributes={"best_iteration": "1"}))
    assert forest.best_iteration == 1
    x = np.ones((1, 1), np.float32)
    program = fx.trace_program(forest.predict, x)
    copies = pickle.loads(pickle.dumps((forest.predict, program)))
    for predict in forest.predict, fx.jit(forest.predict), *copies:
        same(predict(x), [2])
    for table in [[1]], jnp.asarray(x), scipy.sparse.csr_array(x):
        same(forest.predict(table), [2])
    same(forest.predict(x, iteration_range="best"), [2])
    same(forest.predict(x, iteration_range=(0, 0)), [4])


@pytest.mark.parametrize(
    "attributes",
    [{"best_iteration": "9"}, {"best_iteration": "1", "best_ntree_limit": "2"}],
    ids=["cut off since", "never scored"],
)
def test_a_best_round_that_is_stale(attributes):
    same(load(by_hand([stump()] * 4, attributes=attributes)).predict([[1]]), [4])


def test_base_margin_replaces_the_base_score():
    forest = load(by_hand([stump()], objective="count:poisson", base="9"))
    for margins in ([0, 2], np.array([[0.0], [2.0]]), pd.Series([0, 2])):
        close(forest.predict([[0], [1]], base_margin=margins), np.exp([-1, 3]))
    same(forest.predict([[0], [1]], base_margin=5, output_margin=True), [4, 6])
    pair = load(by_hand([stump()] * 2, outputs=2))
    for margins in ([[1, 2], [3, 4], [5, 6]], np.arange(1, 7)):
        same(pair.predict(np.ones((3, 1)), base_margin=margins), [[2, 3], [4, 5], [6, 7]])
    for wrong in (np.ones(3), np.ones((2, 3))):
        with pytest.raises(ValueError, match=r"base_margin must be float32\[3,2\]"):
            pair.predict(np.ones((3, 1)), base_margin=wrong)


@pytest.mark.parametrize("name", ["binary_logistic", "softprob", "softmax", "vectorleaf"])
def test_jit_vmap_scan_and_a_named_batch_size(name):
    forest, x = stored(name), jnp.asarray(X)
    wanted = forest.predict(X)
    same(fx.jit(forest.predict)(x), wanted)
    same(fx.jit(lambda trees, x: trees.predict(x * 2 / 2))(forest, x), wanted)
    same(fx.jit(lambda: forest.predict(X))(), wanted)

    def one(row):
        return forest.predict(row[None])[0]

    same(fx.vmap(one)(x), wanted)
    same(fx.jit(fx.vmap(one, 1))(x.T), wanted)
    same(fx.lax.map(one, x), wanted)
    same(fx.vmap(fx.vmap(one))(x.reshape(3, 5, 3)).reshape(wanted.shape), wanted)

    traces = fx.stats()["traces"]
    any_size = fx.jit(
        lambda x: forest.predict(x, base_margin=0.0), input_signature=[fx.Spec(("b", 3))]
    )
    for rows in (15, 1, 4):
        same(any_size(x[:rows]), forest.predict(X[:rows], base_margin=0.0))
    assert fx.stats()["traces"] == traces + 1


def test_forests_that_share_a_program_keep_their_own_trees():
    for name in ("reg_gamma", "reg_tweedie"):
        close(fx.jit(stored(name).predict)(X), EXPECTED[name]["prediction"])
    forest = stored("dart")
    difference = fx.jit(lambda x: forest.predict(x) - forest.predict(x, iteration_range=(1, 3)))
    close(difference(X), np.subtract(*map(EXPECTED["dart"].get, ["margin", "margin_rounds_1_3"])))
    with pytest.raises(TypeError, match="static_argnames"):
        fx.jit(forest.predict)(X, iteration_range=(1, 3))


def test_x64_changes_nothing():
    with fx.enable_x64():
        x = jnp.asarray(X.astype(np.float64))
        close(fx.jit(stored("dart").predict)(x), EXPECTED["dart"]["prediction"])


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("dart", lambda m: m),
        ("binary_logistic", fx.nn.sigmoid),
        ("reg_gamma", jnp.exp),
        ("softprob", fx.nn.softmax),
        ("binary_hinge", lambda m: (m > 0) * 1.0),
    ],
)
def test_only_base_margin_has_a_derivative(name, link):
    forest, x = stored(name), jnp.asarray(X[:2])
    leaves = forest.predict(x, output_margin=True, base_margin=0)
    margins = jnp.linspace(-1, 1, leaves.size).reshape(leaves.shape)
    for derivative in (fx.grad, fx.hessian):
        ours = derivative(lambda m: (forest.predict(x, base_margin=m) ** 2).sum())(margins)
        close(ours, derivative(lambda m: (link(leaves + m) ** 2).sum())(margins), 1e-5)
    same(fx.grad(lambda x: forest.predict(x).sum() + x.sum())(x), np.ones((2, 3)))


def test_many_rows_on_many_threads():
    forest, rows = stored("forest"), np.arange(20_011) % len(X)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(forest.predict, [X[rows]] * 3):
            same(result, forest.predict(X).numpy()[rows])


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit], ids=["eager", "jit"])
def test_a_long_prediction_can_be_stopped(wrap):
    predict = wrap(load(by_hand([chain(5_000)])).predict)
    x = np.full((3_000_000, 1), INF, np.float32)
    with stopped_midway():
        predict(x)
    same(predict(x[:2]), [5_000] * 2)


def test_forests_pickle():
    data = pickle.dumps(stored("recode"))
    assert b"ferrax.trees" in data and b"ferrax._" not in data
    for forest in (pickle.loads(data), copy.deepcopy(stored("recode"))):
        same(forest.predict(categorical(["d", "b"])), [30, 10])


@pytest.mark.parametrize("name", ["dart", "forest", "softmax", "vectorleaf", "binary_hinge"])
def test_a_forest_saves_with_the_code_around_it(name, tmp_path):
    forest, program = stored(name), fx.Program()

    def pipeline(x):
        margins = forest.predict(x / 2, iteration_range=(0, 1), output_margin=True)
        return 3 * forest.predict(x / 2, iteration_range=(1, 3), base_margin=margins)

    with fx.static.program_guard(program):
        x = fx.static.data("x", (None, 3))
        fx.save_inference_model(tmp_path / "m", [x], [pipeline(x)], program=program)
    loaded, _, fetches = fx.load_inference_model(tmp_path / "m")
    for rows in (np.arange(2), np.arange(600) % len(X)):
        wanted = 3 * np.array(EXPECTED[name]["prediction"])[rows]
        close(jnp.asarray(loaded.run({"x": 2 * X[rows]}, fetches)[0]), wanted)


def test_predicting_needs_no_xgboost():
    script = f"""
import sys
sys.modules["xgboost"] = None
import ferrax as fx
print(fx.trees.load({str(MODELS / "3.2.0" / "recode.json")!r}).predict([[2]]))
fx.trees.train({{}}, [[0.0]], [0.0], 1)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[20.]\n" and 'pip install "ferrax[trees]"' in run.stderr


def test_displays():
    forest = stored("recode")
    assert repr(forest) == "Forest(reg:squarederror, 1 tree, 4 leaves, depth 2, 1 feature)"
    assert repr(forest.tree(-1, max_nodes=5)).splitlines() == [
        "Tree 0: round 0, 4 leaves, depth 2",
        "all rows  (cover 200, gain 20,000)",
        "├─ c not in {a, b} or missing  (cover 100, gain 2,500)",
        "│  ├─ c not in {a, b, c} or missing → +15  (cover 50)",
        "│  └─ c in {a, b, c} → +5  (cover 50)",
        "└─ c in {a, b} …  (cover 100, gain 2,500)",
        "… 2 more nodes; max_nodes= shows them",
    ]
    assert "round 2, output 2" in repr(stored("forest").tree(17))
    assert "of splits" in stored("vectorleaf", "2.1.4")._repr_html_()
    with pytest.raises(IndexError, match="no tree 1"):
        forest.tree(1)


def test_names_stay_text_and_displays_stay_small():
    names = [f"<script>&{at}" for at in range(500)]
    trees = [stump(at) for at in range(500)] + [chain(1000)]
    forest = load(by_hand(trees, features=500, feature_names=names))
    for page in (forest._repr_html_(), forest.tree(500)._repr_html_()):
        assert "&lt;script&gt;&amp;0" in page and "<script" not in page and "<svg" not in page
        assert len(page) < 50_000
    assert "488 more features" in forest._repr_html_()
