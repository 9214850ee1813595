"""A Program checks a table's columns against the forests that they reach."""

import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from ferrax import lax
from ferrax.ad_checkpoint import checkpoint_name
from forests import by_hand, load, same, stump

FRAME = pd.DataFrame({"a": [0.0, 1.0, 0.0], "b": [1.0, 0.0, 0.0], "c": [0.0, 0.0, 1.0]})


def forest_of(*names):
    trees = [stump(at, 0.5, (0, 10**at)) for at in range(len(names))]
    return load(by_hand(trees, features=len(names), feature_names=list(names)))


def traced(function, width=3, dtype="float32"):
    return fx.trace_program(function, fx.Spec((None, width), dtype))


PREPARED = {
    "nan_to_num": (jnp.nan_to_num, "abc"),
    "scaled": (lambda x: (x - jnp.zeros(3)) / (1 + x.std(0)), "abc"),
    "by row": (lambda x: x / x.sum(1, keepdims=True), "abc"),
    "one column set": (lambda x: x.at[:, 0].set(jnp.sqrt(x[:, 0])), "abc"),
    "mapped": (fx.jit(fx.vmap(fx.nn.softplus)), "abc"),
    "branch": (lambda x: lax.cond(x.sum() > 0, jnp.abs, jnp.sin, x), "abc"),
    "transposed": (lambda x: (2 * x.T).T, "abc"),
    "one dropped": (lambda x: x[:, 1:], "bc"),
    "reversed": (lambda x: x[:, ::-1], "cba"),
    "stacked": (lambda x: jnp.stack([x[:, 2], jnp.exp(x[:, 0]), x[:, 1]], 1), "cab"),
    "new features": (lambda x: jnp.column_stack([x, x[:, 0] * x[:, 1], -x[:, 2]]), "abcde"),
    "a product": (lambda x: x @ jnp.eye(3), "abc"),
    "scaled by einsum": (lambda x: jnp.einsum("i,bi->bi", jnp.ones(3), x)[:, ::-1], "cba"),
    "rows mixed": (lambda x: (jnp.eye(x.shape[0]) @ x)[:, ::-1], "cba"),
    "a checkpoint": (fx.checkpoint(lambda x: checkpoint_name(x, "x")[:, ::-1]), "cba"),
    "a gather": (lambda x: x[:, [2, -3, 1]], "cab"),
    "deleted": (lambda x: jnp.delete(x, 0, 1, assume_unique_indices=True), "bc"),
    "a loop": (lambda x: lax.map(jnp.abs, x), "abc"),
}


@pytest.mark.parametrize("case", PREPARED)
def test_columns_are_checked_behind_preprocessing(case):
    prepare, names = PREPARED[case]
    forest = forest_of(*names)
    program = traced(lambda x: forest.predict(prepare(x)))
    for model in program, pickle.loads(pickle.dumps(program)):
        for table in FRAME, fx.data.table(FRAME), FRAME.values.tolist():
            same(model(table), forest.predict(prepare(jnp.asarray(FRAME.values))))
        with pytest.raises(ValueError, match=r"feed `x`.*'c'"):
            model(FRAME[["a", "c", "b"]])


def test_a_forest_inside_a_loop_and_a_column_that_is_missing():
    forest = forest_of("b", "c")
    program = traced(lambda x: lax.map(lambda row: forest.predict(row[None, 1:])[0], x))
    same(program(FRAME), [1, 0, 10])
    for wrong in FRAME[["b", "a", "c"]], FRAME.rename(columns={"b": "z"}):
        with pytest.raises(ValueError, match="at position 1, which becomes a forest's column 'b'"):
            program(wrong)


def test_categories_are_matched_by_label_behind_preprocessing():
    kinds = pd.Categorical(list("pqr") * 4)
    frame = pd.DataFrame({"size": np.zeros(12), "kind": kinds})
    forest = fx.trees.train({"eta": 1, "lambda": 0, "nthread": 1}, frame, kinds.codes * 3, 1)
    program = traced(lambda x: forest.predict(jnp.nan_to_num(x[:, 1:])))
    new = pd.DataFrame({"id": [7, 8], "size": 0.0, "kind": pd.Categorical(["r", "q"], list("zrq"))})
    same(program(new), [6, 3])
    with pytest.raises(ValueError, match="unseen category 'z'"):
        program(new.assign(kind=pd.Categorical(["z", "q"])))
    with pytest.raises(ValueError, match="no forest has labels for the categories of 'id'"):
        program(new.astype({"id": "category"}))


def test_a_table_keeps_its_digits_until_the_forest():
    forest = forest_of("a")
    with fx.enable_x64():
        program = traced(lambda x: forest.predict(x - 1e12), 1, "float64")
    same(program(pd.DataFrame({"a": [1e12, 1e12 + 1]})), [0, 1])


def test_a_forest_goes_by_its_name_and_equal_predictions_are_made_once():
    forest, other = forest_of(*"abc"), load(by_hand([stump()], features=3))
    x = FRAME.to_numpy("float32")

    @fx.jit
    def function(x):
        return forest.predict(x) + 2 * forest.predict(x) + other.predict(x)

    assert str(fx.make_jaxpr(function)(x)).count("= forest(") == 3
    assert function.lower(x).compile().as_text().count("= forest ") == 2
    with fx.profiler.profile() as profile:
        same(function(x), [29, 4, 299])
    assert sum(kernel.calls for kernel in profile.kernels if kernel.name == "forest") == 2
    with fx.debug_infs(True), pytest.raises(FloatingPointError, match="forest"):
        counts = load(by_hand([stump(leaves=(0, 99))], 3, "count:poisson", base="1"))
        fx.jit(counts.predict)(x)
