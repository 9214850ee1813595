"""Training, and models of real data sets, beside the installed XGBoost."""

import pickle
from functools import cache

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
from forests import close, same
from sklearn import datasets

# OpenMP's threads only get in each other's way on tables this small.
ONE = {"nthread": 1}


@cache
def real(name):
    """A data set of scikit-learn, with a tenth of its values taken out."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    gaps = np.random.default_rng(0).random(x.shape) < 0.1
    return np.where(gaps, np.nan, x).astype(np.float32), y.astype(np.float32)


def boost(params, x, y, rounds, **options):
    matrix = xgboost.DMatrix(x, y, enable_categorical=True, weight=options.pop("weight", None))
    return xgboost.train(ONE | params, matrix, rounds, **options)


def train(params, *arguments, **options):
    return fx.trees.train(ONE | params, *arguments, **options)


DEEP = {"min_child_weight": 0, "max_depth": 0, "grow_policy": "lossguide", "lambda": 0}
CASES = {
    "logistic": ("breast_cancer", {"objective": "binary:logistic"}),
    "hinge": ("breast_cancer", {"objective": "binary:hinge"}),
    "pruned": (
        "breast_cancer",
        {"objective": "binary:logitraw", "tree_method": "exact", "gamma": 3},
    ),
    "softprob": ("digits", {"objective": "multi:softprob", "num_class": 10}),
    "softmax": ("iris", {"objective": "multi:softmax", "num_class": 3, "tree_method": "approx"}),
    "forest": ("wine", {"num_class": 3, "num_parallel_tree": 3, "subsample": 0.5}),
    "vector": ("wine", {"num_class": 3, "multi_strategy": "multi_output_tree"}),
    "targets": ("linnerud", {}),
    "poisson": ("diabetes", {"objective": "count:poisson"}),
    "quantiles": ("diabetes", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
    "dart": ("diabetes", {"booster": "dart", "rate_drop": 0.3}),
    "deep": ("diabetes", DEEP),
    "unbalanced": ("digits", DEEP | {"max_leaves": 200}),
}


@pytest.mark.parametrize("case", CASES)
def test_models_of_real_data_match_xgboost(case):
    (x, y), params = real(CASES[case][0]), CASES[case][1]
    booster = boost(params, x, y, 8)
    sparse = scipy.sparse.csr_matrix(np.nan_to_num(x))
    start = np.random.default_rng(1).normal(
        size=booster.inplace_predict(x, predict_type="margin").shape
    )
    # Dart multiplies by its weights in another order. All other sums are XGBoost's to the bit.
    exact = (lambda a, b: close(a, b, 1e-5)) if case == "dart" else same
    for form in ("json", "ubj"):
        forest = fx.trees.load(booster.save_raw(form))
        for table in (x, x[:1], x[:19], sparse):
            close(forest.predict(table), booster.inplace_predict(table), 1e-5)
            margins = booster.inplace_predict(table, iteration_range=(2, 7), predict_type="margin")
            exact(forest.predict(table, iteration_range=(2, 7), output_margin=True), margins)
        wanted = booster.predict(xgboost.DMatrix(x, base_margin=start), output_margin=True)
        exact(forest.predict(x, base_margin=start, output_margin=True), wanted)
    close(train(params, x, y, 8).predict(x), booster.inplace_predict(x), 1e-5)


@pytest.mark.parametrize("kind", ["weight", "gain", "cover", "total_gain", "total_cover"])
def test_importance_matches_xgboost(kind):
    booster = boost({"tree_method": "exact", "gamma": 1}, *real("breast_cancer"), 10)
    ours = fx.trees.load(booster.save_raw()).importance(kind)
    wanted = booster.get_score(importance_type=kind)
    assert {f"f{feature}": score for feature, score in ours.items()} == pytest.approx(wanted, 1e-5)
    assert list(ours.values()) == sorted(ours.values(), reverse=True)


def frame(labels, rows=400):
    rng = np.random.default_rng(0)
    codes, size = rng.integers(-1, len(labels), rows), rng.normal(size=rows)
    data = pd.DataFrame({"size": size, "kind": pd.Categorical.from_codes(codes, labels)})
    return data, np.sin(codes * 7.0) * 3 + size


def reordered(data):
    """Some of the rows, under other codes."""
    part = data[data["kind"].cat.codes != 1]
    kinds = part["kind"].cat.remove_unused_categories()
    return part.assign(kind=kinds.cat.reorder_categories(list(kinds.cat.categories)[::-1]))


@pytest.mark.parametrize(
    "labels",
    [[f"k{at}" for at in range(70)], [30, -10, 20, 2**40], np.array([9, 3, 200], np.uint8)],
    ids=["text", "integers", "bytes"],
)
def test_categories_match_xgboost_both_ways(labels):
    data, y = frame(labels)
    booster, trained, part = boost({}, data, y, 6), train({}, data, y, 6), reordered(data)
    wanted = booster.inplace_predict(data)[part.index]
    for form in ("json", "ubj"):
        same(fx.trees.load(booster.save_raw(form)).predict(part), wanted)
    same(trained.predict(part), wanted)
    if isinstance(labels, list):
        back = xgboost.Booster(model_file=bytearray(trained.to_bytes()))
        same(back.inplace_predict(part), wanted)


def test_labels_that_are_not_ascii_survive_training():
    labels = ("Zürich", "Århus", "東京", 'a "b"', "Bern")
    data, y = frame(labels)
    forest, part = train({}, data, y, 6), reordered(data)
    assert forest.categories == {"kind": labels}
    wanted = forest.predict(data).numpy()[part.index]
    same(forest.predict(part), wanted)
    kinds = pa.array(part["kind"].dropna().astype(str).tolist()).dictionary_encode()
    present = part["kind"].notna().to_numpy()
    arrow = pa.table({"size": part["size"][present], "kind": kinds})
    back = xgboost.Booster(model_file=bytearray(forest.to_bytes()))
    same(back.inplace_predict(arrow), wanted[present])


def test_our_arrays_are_passed_without_a_copy(monkeypatch):
    x, y = map(jnp.asarray, real("diabetes"))
    handed, hand_over = [], xgboost.core._ProxyDMatrix._ref_data_from_array

    def spy(proxy, data):
        handed.append(data.ctypes.data)
        hand_over(proxy, data)

    monkeypatch.setattr(xgboost.core._ProxyDMatrix, "_ref_data_from_array", spy)
    train({}, x, y, 1)
    assert set(handed) == {x.numpy().ctypes.data}


def test_sparse_tables_and_weights():
    x, y = real("digits")
    sparse, weight = scipy.sparse.csr_matrix(np.nan_to_num(x)), 1 + y % 3
    wanted = boost({}, sparse, y, 3, weight=weight).inplace_predict(sparse)
    same(train({}, sparse, y, 3, weight=weight).predict(sparse), wanted)


def test_the_last_parameter_wins_and_metrics_accumulate():
    x, y = real("diabetes")
    params = [("max_depth", 5), ("eval_metric", "mae"), ("max_depth", 2), ("eval_metric", "rmse")]
    evals = [(x, y, "train"), (x[:50], y[:50])]
    forest = fx.trees.train([*params, *ONE.items()], x, y, 4, evals=evals)
    assert "depth 2" in repr(forest)
    assert list(forest.history) == ["train", "validation_1"]
    error = np.abs(forest.predict(x[:50]) - y[:50])
    scores = {name: scores[-1] for name, scores in forest.history["validation_1"].items()}
    assert scores == pytest.approx({"mae": error.mean(), "rmse": (error**2).mean() ** 0.5}, 1e-5)
    assert pickle.loads(pickle.dumps(forest)).history == forest.history


@pytest.mark.parametrize("loss", [None, lambda margin, y: (margin - y) ** 2 / 2])
def test_early_stopping(loss):
    x, y = real("diabetes")
    evals = {"held_out": (x[300:], y[300:])}
    forest = train({}, x[:300], y[:300], 200, evals=evals, loss=loss, early_stopping_rounds=3)
    (scores,) = forest.history["held_out"].values()
    assert forest.best_iteration == np.argmin(scores) == forest.num_rounds - 4
    error = ((forest.predict(x[300:]) - y[300:]) ** 2).mean()
    assert min(scores) == pytest.approx(error / 2 if loss else error**0.5, 1e-5)


def test_an_early_stopped_classifier_predicts_as_it_did():
    x, y = real("wine")
    model = xgboost.XGBClassifier(learning_rate=1, early_stopping_rounds=5, n_jobs=1)
    model.fit(x[::2], y[::2], eval_set=[(x[1::2], y[1::2])], verbose=False)
    forest = fx.trees.load(model.get_booster().save_raw())
    assert forest.best_iteration == forest.num_rounds - 6
    close(forest.predict(x), model.predict_proba(x), 1e-5)


def test_a_tiny_loss_is_scored_in_full(capsys):
    x, y = np.arange(2)[:, None], np.array([-1e-5, 1e-5])
    options = {"evals": [(x, y, "all")], "loss": lambda margin, y: (margin - y) ** 2, "verbose": 1}
    forest = train({"base_score": 0}, x, y, 1, **options)
    assert forest.history["all"]["loss"] == pytest.approx([1e-10], rel=1e-4, abs=0)
    assert "all-loss" in capsys.readouterr().out


def test_a_column_of_classes_as_the_label():
    data, _ = frame(["a", "b", "c"])
    data = data.dropna().assign(size=lambda data: data["kind"].cat.codes * 1.5)
    params = {"objective": "multi:softmax", "num_class": 3, "eval_metric": "merror"}
    forest = train(params, data, "kind", 3, evals=[(reordered(data), "kind")])
    unused = data.assign(kind=data["kind"].cat.add_categories("z"))
    assert train(params, data, "kind", 3, evals=[(unused, "kind")]).history == forest.history
    same(forest.predict(data[["size"]]), data["kind"].cat.codes)
    assert forest.history["validation_0"]["merror"][-1] == 0
    assert train(params, data.astype({"kind": str}), "kind", 3).to_bytes() == forest.to_bytes()


@pytest.mark.parametrize("loss", [None, lambda margin, y: (margin - y) ** 2 / 2])
def test_batches_of_a_file_train_like_its_table(loss, tmp_path):
    # With fewer distinct values than bins, batches find the same thresholds.
    data, y = frame(["a", "b", "c", "d"])
    data = data.assign(size=data["size"].round(1), y=y).sort_values("kind")
    data.to_csv(path := tmp_path / "data.csv", index=False)
    options = {"loss": loss, "weight": 1 + np.arange(len(data)) % 3}
    whole = train({}, path, "y", 4, evals=[(path, "y")], **options)
    for batches, label in [
        (fx.data.batches(path, 64), "y"),
        (fx.data.batches(path, 64, label="y"), None),
        (fx.data.batches(path, 64, drop=["y"]), data["y"]),
    ]:
        forest = train({}, batches, label, 4, evals=[(path, "y")], **options)
        assert forest.categories == {"kind": ("a", "b", "c", "d")}
        close(forest.predict(data[["size", "kind"]]), whole.predict(data[["size", "kind"]]))
        assert forest.history == whole.history
    with pytest.raises(ValueError, match='batches need tree_method="hist"'):
        train({"tree_method": "exact"}, batches, label, 1)


def test_a_libsvm_file_brings_its_labels_and_queries(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 9, (200, 4)), rng.integers(0, 3, 200)
    queries, params = np.arange(200) // 10, {"objective": "rank:ndcg"}
    datasets.dump_svmlight_file(x, y, str(path := tmp_path / "data.svm"), query_id=queries)
    sparse = scipy.sparse.csr_matrix(x)
    booster = xgboost.train(ONE | params, xgboost.DMatrix(sparse, y, qid=queries), 3)
    same(train(params, path, None, 3).predict(path), booster.inplace_predict(sparse))


def logistic(margin, y):
    return fx.nn.softplus(margin) - y * margin


@pytest.mark.parametrize(
    ("name", "objective", "loss"),
    [
        ("diabetes", "reg:squarederror", lambda margin, y: jnp.mean((margin - y) ** 2) / 2),
        ("linnerud", "reg:squarederror", lambda margin, y: (margin - y) ** 2 / 2),
        ("breast_cancer", "binary:logistic", fx.jit(logistic)),
    ],
)
def test_a_loss_gives_the_trees_of_the_built_in_objective(name, objective, loss):
    (x, y), params = real(name), {"objective": objective, "base_score": 0.25, "max_depth": 3}
    weight = 1 + np.arange(len(y)) % 3
    wanted = boost(params, x, y, 5, weight=weight).inplace_predict(x)
    close(train(params, x, y, 5, loss=loss, weight=weight).predict(x), wanted, 1e-5)


def test_several_outputs_get_the_diagonal_of_the_hessian():
    (x, y), params = real("wine"), {"objective": "multi:softprob", "num_class": 3, "base_score": 0}

    def by_hand(margins, _):
        p = np.exp(margins) / np.exp(margins).sum(1, keepdims=True)
        return p - np.eye(3)[y.astype(int)], p * (1 - p)

    forest = train(params, x, y.astype(int), 3, loss=lambda m, k: -fx.nn.log_softmax(m)[k])
    wanted = boost(params, x, y, 3, obj=by_hand).inplace_predict(x)
    close(forest.predict(x), wanted, 1e-5)


def normal(margin, y):
    return margin[1] + (y - margin[0]) ** 2 * jnp.exp(-2 * margin[1]) / 2


def test_a_loss_may_fit_more_outputs_than_the_label_has():
    group = np.arange(2000) % 2
    y = np.random.default_rng(0).normal(3 * group, 1 + group)

    forest = train({"num_target": 2}, group[:, None], y, 60, loss=normal)
    wanted = [[y[group == at].mean(), np.log(y[group == at].std())] for at in (0, 1)]
    close(forest.predict([[0], [1]]), wanted, 1e-3)


def test_losses_without_a_positive_curvature():
    x, y = np.arange(400)[:, None] % 2, np.tile([1.0, 5.0, 1.0, 5.0, 1.0, 5.0, 90.0, 90.0], 50)
    median = train({"eta": 0.1}, x, y, 150, loss=lambda margin, y: jnp.abs(margin - y))
    np.testing.assert_allclose(median.predict([[0], [1]]), [1, 5], atol=0.11)
    cauchy = train({"eta": 0.1}, x, y, 150, loss=lambda margin, y: jnp.log1p((margin - y) ** 2))
    np.testing.assert_allclose(cauchy.predict([[0], [1]]), [1, 5], atol=0.02)


def test_a_loss_may_look_up_its_row():
    x, y = real("diabetes")
    targets, params = jnp.asarray(y), {"base_score": 100}
    forest = train(params, x, np.arange(442), 2, loss=lambda m, row: (m - targets[row]) ** 2 / 2)
    close(forest.predict(x), boost(params, x, y, 2).inplace_predict(x), 1e-5)


SKEWED = 1000 + np.random.default_rng(0).exponential(100, 201)
CLASSES, WEIGHTS = np.arange(201) ** 2 % 7 % 3, 1 + np.arange(201) % 4


def pinball(margin, y):
    levels = jnp.array([0.1, 0.9])
    return jnp.maximum(levels * (y - margin), (levels - 1) * (y - margin))


STARTS = {
    "absolute": ({}, SKEWED, lambda m, y: abs(m - y), np.median(SKEWED)),
    "tiny": ({}, SKEWED * 1e-12, lambda m, y: (m - y) ** 2, SKEWED.mean() * 1e-12),
    "huge": ({}, SKEWED * -1e9, lambda m, y: (m - y) ** 2, SKEWED.mean() * -1e9),
    "no curvature at the best": ({}, [4, 5, 6], lambda m, y: abs(m - y) ** 1.5, 5),
    "flat from afar": ({}, [999, 1000, 1001, 5000], lambda m, y: -jnp.exp(-((m - y) ** 2)), 1000),
    "only positive": ({}, SKEWED, lambda m, y: y / m + jnp.log(m), SKEWED.mean()),
    "no best": ({}, SKEWED, lambda m, y: m, 0.5),
    "given": ({"base_score": 7}, SKEWED, lambda m, y: abs(m - y), 7),
    "log": ({"objective": "count:poisson"}, SKEWED, lambda m, y: jnp.exp(m) - y * m, SKEWED.mean()),
    "logit": ({"objective": "binary:logistic"}, CLASSES == 2, logistic, (CLASSES == 2).mean()),
    "classes": (
        {"objective": "multi:softprob", "num_class": 3},
        CLASSES,
        lambda m, k: -fx.nn.log_softmax(m)[k],
        np.bincount(CLASSES) / 201,
    ),
    "quantiles": ({"num_target": 2}, SKEWED, pinball, np.quantile(SKEWED, [0.1, 0.9])),
    "coupled": ({"num_target": 2}, SKEWED, normal, [SKEWED.mean(), np.log(SKEWED.std())]),
}


def start_of(params, y, loss, **options):
    forest = train(params, np.zeros((len(y), 1)), y, 1, loss=loss, **options)
    return forest.predict([[0]], iteration_range=(1, 1))[0]


@pytest.mark.parametrize("case", STARTS)
def test_a_loss_starts_from_its_best_constant(case):
    *arguments, wanted = STARTS[case]
    np.testing.assert_allclose(start_of(*arguments), wanted, rtol=1e-4)


def test_the_best_constant_is_weighted():
    found = start_of({}, SKEWED, lambda m, y: (m - y) ** 2, weight=WEIGHTS)
    np.testing.assert_allclose(found, np.average(SKEWED, weights=WEIGHTS), rtol=1e-5)


def test_mistakes_in_a_loss():
    x, y = real("diabetes")
    with pytest.raises(ValueError, match=r"round 0, .* not finite for row 1, .* label 75"):
        train({}, x, y, 2, loss=lambda margin, y: jnp.sqrt(y - 100) * margin)
    with pytest.raises(ValueError, match=r"returned the shape \(442,\) for one example"):
        train({}, x, y, 2, loss=lambda margin, _: (margin - y) ** 2)
    with pytest.raises(ValueError, match="an entry for each of the 442 rows"):
        train({}, x, y, 1, loss=lambda margin, _: jnp.mean((margin - y) ** 2))
    with pytest.raises(ValueError, match="an entry for each of the 3 rows"):
        train({}, X, Y, 1, loss=lambda margin, _: jnp.mean((margin - Y) ** 2))
    with pytest.raises(IndexError, match="called on one example"):
        train({}, x, y, 2, loss=lambda margin, y: margin[:, 0] - y)


X, Y = np.arange(6.0).reshape(3, 2), np.arange(3.0)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"label": Y[:2]}, ValueError, r"3 rows, but the label has shape \(2,\)"),
        ({"label": [0, np.nan, 1]}, ValueError, "the label is nan in row 1"),
        ({"label": np.ma.array(Y, mask=[0, 1, 0])}, ValueError, "masked"),
        ({"label": ["1", "2", "3"]}, TypeError, "column's name"),
        ({"label": None}, ValueError, "no label of its own"),
        ({"table": np.where(X == 3, np.inf, X)}, ValueError, "column 1 is infinite in row 1"),
        ({"table": iter([X])}, TypeError, "several times"),
        ({"table": X[:0], "label": Y[:0]}, ValueError, "no rows"),
        ({"table": frame([0.5, 1.5], 3)[0]}, ValueError, "has the label 0.5"),
        ({"params": {"booster": "gblinear"}}, ValueError, "gblinear"),
        ({"params": {"objective": "reg:novel"}}, ValueError, "reg:novel"),
        ({"params": ["eta", 1]}, TypeError, "list of"),
        ({"rounds": 0}, ValueError, "1 or more"),
        ({"evals": [(X[:, :1], Y)]}, ValueError, "takes 2 columns, but got 1"),
        ({"evals": [(X, Y, "held-out")]}, ValueError, "distinct names"),
        ({"evals": (X, Y)}, TypeError, "evals is a list"),
        ({"early_stopping_rounds": 2}, ValueError, "needs evals"),
        ({"loss": "mae"}, TypeError, "must be a function"),
    ],
)
def test_mistakes(change, error, cause):
    with pytest.raises(error, match=cause):
        fx.trees.train(**{"params": ONE, "table": X, "label": Y, "rounds": 1} | change)
