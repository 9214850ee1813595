"""Models from seven releases of XGBoost, as people save them, and as they get damaged."""

import copy
import gzip
import json
import pickle
import random
import struct

import ferrax as fx
import numpy as np
import pytest
from forests import MODELS, body, by_hand, chain, close, document, expected, load, same, stump

FILES = sorted(
    path for path in MODELS.glob("*/*.*") if not path.name.startswith(("expected", "recode"))
)


def test_every_stored_model_is_found():
    assert len(FILES) == 7 + 2 + 2 + 3 + 24 + 26 + 26


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_stored_models_predict_what_xgboost_did(path):
    x, models = expected(path.parent.name)
    forest, wanted = fx.trees.load(path), models[path.stem]
    # One row walks down the trees, and many are sifted.
    for rows in (slice(1), slice(None), np.arange(600) % len(x)):
        results = {key: np.array(values)[rows] for key, values in wanted.items()}
        close(forest.predict(x[rows]), results["prediction"])
        close(forest.predict(x[rows], output_margin=True), results["margin"])
        part = forest.predict(x[rows], iteration_range=(1, 3), output_margin=True)
        close(part, results["margin_rounds_1_3"])


def test_parallel_trees_are_found_in_what_scikit_learns_wrapper_kept():
    model = document("stopped_forest", "1.4.2")
    attributes = model["learner"]["attributes"]
    kept = {"best_iteration": 2, "best_ntree_limit": int(attributes.pop("best_ntree_limit"))}
    attributes["scikit_learn"] = json.dumps(kept)
    x, models = expected("1.4.2")
    close(load(model).predict(x), models["stopped_forest"]["prediction"])


def test_paths_and_bytes_of_either_format_under_any_name(tmp_path):
    x, models = expected()
    for suffix, other in (("json", "ubj"), ("ubj", "json")):
        data = (MODELS / "3.2.0" / f"dart.{suffix}").read_bytes()
        path = tmp_path / f"model.{other}"
        path.write_bytes(data)
        for source in (path, str(path), data, bytearray(data), memoryview(data)):
            forest = fx.trees.load(source)
            close(forest.predict(x), models["dart"]["prediction"])
            assert forest.to_bytes() == data


def as_jq_writes(model):
    """Whole numbers lose their point, and NaN becomes null."""
    text = json.dumps(model, indent=2).replace("NaN", "null")
    return text.replace(".0,", ",").replace(".0\n", "\n")


def with_trees_reversed(model):
    body(model)["trees"].reverse()
    return json.dumps(model)


@pytest.mark.parametrize(
    "write",
    [
        lambda model: "\ufeff" + json.dumps(model),
        lambda model: "\r\n" + json.dumps(model, indent="\t").replace("\n", "\r\n") + "\r\n",
        lambda model: json.dumps(dict(reversed(model.items()))),
        lambda model: json.dumps({"Config": {}, "Model": model}),
        as_jq_writes,
        with_trees_reversed,
    ],
)
def test_json_that_other_tools_rewrote(write):
    x, models = expected("1.7.6")
    forest = fx.trees.load(write(document("dart", "1.7.6")).encode())
    close(forest.predict(x, iteration_range=(1, 3)), models["dart"]["margin_rounds_1_3"])


def test_escapes_in_names():
    names = ['a"b\\', "é\U0001f600", "tab\t"]
    model = by_hand([stump()], features=3, feature_names=names)
    assert load(model).feature_names == tuple(names)
    # XGBoost leaves this backslash as it is.
    data = json.dumps(model).replace("tab", "C:\\users").encode()
    assert fx.trees.load(data).feature_names[2] == "C:\\users\t"


def test_thresholds_are_rounded_once():
    # Just above the midpoint of two floats. As a double it is the midpoint, which rounds down.
    data = json.dumps(by_hand([stump(threshold=7.5)])).replace("7.5", "1.00000005960464477540")
    same(fx.trees.load(data.encode()).predict(np.ones((1, 1))), [-1])


def test_nodes_that_pruning_left_behind_are_ignored():
    tree = stump()
    for key in ("left_children", "right_children", "split_indices", "split_conditions"):
        tree[key].append(2**31 - 1)
    tree |= {"default_left": [1, 0, 0, 1], "split_type": [0] * 4, "tree_param": {}}
    same(load(by_hand([tree])).predict([[0], [1]]), [-1, 1])


def test_a_model_without_trees_gives_its_base_score():
    forest = load(by_hand([], objective="binary:logistic", base="[2.5E-1]"))
    close(forest.predict(np.zeros((300, 1))), [0.25] * 300)
    assert "0 trees" in forest._repr_html_()


def test_a_very_deep_tree():
    forest = load(by_hand([chain(20_000)]))
    same(forest.predict([[-3], [7.5], [19_998.5], [1e9]]), [0, 8, 19_999, 20_000])
    assert "depth 20000" in repr(forest) and "more nodes" in repr(forest.tree(0))


def test_what_changed_after_version_3_2():
    trees = [stump(leaves=(3.0, 0.0)), stump(leaves=(1.0, 2.0))]
    model = by_hand(trees, objective="reg:quantileerror", outputs=2)
    same(load(model).predict([[0]]), [[3, 1]])
    model["version"] = [3, 4, 0]
    same(load(model).predict([[0]]), [[1, 3]])
    for holder in (model["learner"]["gradient_booster"], body(model)):
        holder["weight_drop"] = [0.5]
        same(load(model).predict([[0]], output_margin=True), [[1.5, 1]])
        del holder["weight_drop"]
    expectiles = load(by_hand(trees, objective="reg:expectileerror", base="[1,3]", outputs=2))
    close(expectiles.predict([[0]], iteration_range=(1, 1)), [[1, 3]])
    close(expectiles.predict([[0]]), [[4, 4 + np.log1p(np.expm1(2) * np.e)]])


def legacy(mark):
    names = b"".join(struct.pack("<Q", len(name)) + name for name in (b"reg:logistic", b"gbtree"))
    return mark + struct.pack("<fI", 0.5, 3).ljust(136, b"\0") + names + bytes(200)


WHOLE = json.dumps(document("reg_gamma")).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (legacy(b"binf"), "legacy binary format"),
        (legacy(b""), "legacy binary format"),
        (b"", "it is empty"),
        (pickle.dumps({}), "it is a pickle"),
        (gzip.compress(WHOLE), "it is compressed"),
        (WHOLE.decode().encode("utf-16"), "UTF-16"),
        (b'[{"nodeid": 0, "leaf": 1}]', "dump_model"),
        (b'{"learner": {"learner_train_param": {}}}', "save_config"),
        (b"version https://git-lfs", 'starts with "version https'),
        (b'{"trees": []}', "no `learner`"),
        (WHOLE[:900], "cut short"),
        (WHOLE + WHOLE, "needs the end at line 1"),
        (b'{\n"a": [1, 2,]}', "needs a value at line 2, column 12"),
        (WHOLE.replace(b'"tree_info"', b'"trees": [], "tree_info"'), "has `trees` twice"),
        ((MODELS / "3.2.0" / "dart.ubj").read_bytes()[:900], "UBJSON is cut short"),
        (b"{i\1a[$d#L" + struct.pack(">q", 2**62), "UBJSON is cut short"),
        (b"{i\1a[$d#L" + struct.pack(">q", -1), "not a count"),
        (b'{"a":' + b"[" * 10**6, "limit of 32 levels"),
        (b"{i\1a" + b"[" * 10**6, "limit of 32 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        fx.trees.load(data)


def test_wrong_arguments(tmp_path):
    with pytest.raises(FileNotFoundError):
        fx.trees.load(tmp_path / "absent.json")
    with pytest.raises(TypeError, match="looks like JSON"):
        fx.trees.load(WHOLE.decode())
    with pytest.raises(TypeError, match="save_raw"):
        fx.trees.load({})
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(ValueError, match=r"huge\.json: .* limit of 2 GiB"):
        fx.trees.load(tmp_path / "huge.json")


BOOSTER = "learner/gradient_booster/"
TREE = BOOSTER + "model/trees/0/"
PARAMETERS = "learner/learner_model_param/"


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (TREE + "left_children/1", 0, "node 1 of tree 0 has the child 0, which makes a cycle"),
        (TREE + "right_children/2", 2, "cycle"),
        (TREE + "right_children/2", 3, "child 3, which is already a child"),
        (TREE + "left_children/0", 7, "child 7, which is out of range for 7 nodes"),
        (TREE + "right_children/0", -1, "child -1, which is out of range"),
        (TREE + "left_children/0", -1, "a right child but no left child"),
        (TREE + "split_indices/1", 1, "feature 1, which is out of range for 1 features"),
        (TREE + "split_indices/1", -1, "feature -1"),
        (TREE + "split_indices/1", 0.5, "`split_indices` of tree 0 is not a list of integers"),
        (TREE + "split_conditions/3", float("nan"), "node 3 of tree 0 has the value NaN"),
        (TREE + "split_conditions", [1.0], "has 1 entries for 7 nodes"),
        (TREE + "split_type/0", 2, "split_type 2"),
        (TREE + "default_left/0", 2, "default_left 2"),
        (TREE + "categories/0", -1, "category -1"),
        (TREE + "categories/0", 2**24, "category 16777216"),
        (TREE + "categories_nodes/1", 0, "two sets"),
        (TREE + "categories_nodes/1", 5, "node 1 of tree 0 lacks its categories"),
        (TREE + "categories_sizes/2", 2, "categories of node 2 of tree 0 are out of range"),
        (TREE + "tree_param/size_leaf_vector", "2", "no leaf values"),
        (TREE + "id", 1, "the id 1"),
        (BOOSTER + "model/tree_info/0", 1, "output 1, which is out of range"),
        (BOOSTER + "model/iteration_indptr/1", 2, "rounds do not divide"),
        (BOOSTER + "model/gbtree_model_param/num_trees", "2", "`num_trees` is 2"),
        (BOOSTER + "model/weight_drop", [1.0, 1.0], "`weight_drop` has 2 entries"),
        (BOOSTER + "model/cats/enc/0/offsets/4", 9, "offsets that are out of range"),
        (BOOSTER + "name", "gblinear", "gblinear, which is linear"),
        (BOOSTER + "name", "gbmagic", 'unknown booster "gbmagic"'),
        ("learner/objective/name", "reg:novel", 'unknown objective "reg:novel"'),
        ("learner/objective/name", "binary:logistic", "cannot start from its base_score"),
        ("learner/feature_names", ["a", "b"], "2 names for 1 features"),
        (PARAMETERS + "base_score", "[1,2]", "2 base scores for 1 outputs"),
        (PARAMETERS + "num_feature", "many", "`num_feature` is not a count"),
        (PARAMETERS + "num_feature", str(2**31), "limit is 2147483647"),
        (PARAMETERS + "num_class", str(10**12), "limit is from 1 to 65536"),
        ("version", [1, 2, 1], r"XGBoost 1\.2\.1"),
        ("version", [4, 0, 0], r"XGBoost 4\.0\.0"),
    ],
)
def test_damage_is_named(path, value, cause):
    holder = model = document("recode")
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in parents:
        holder = holder[key]
    holder[last] = value
    with pytest.raises(ValueError, match=cause):
        load(model)


def test_a_small_file_cannot_ask_for_much_memory():
    with pytest.raises(ValueError, match="limit is 512 MiB"):
        load(by_hand([stump(categories=[2**24 - 1])] * 300))


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def with_changed_value(data, rng):
    model = json.loads(data)
    holder, key = rng.choice(list(places(model)))
    odd = [-1, 0, 1, 2, 6, 2**31, -(2**63), 2**64, 1e39, float("nan"), None, "", "9" * 30, [], {}]
    holder[key] = copy.deepcopy(rng.choice([*odd, "0", "3", str(2**31 - 1), holder]))
    return json.dumps(model).encode()


def with_changed_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data)), rng.choice([0, 1, 1, 1, 1, 9])
        letters = rng.choice([b'0123456789-[]{},"\\', b"\0\1\2\x7f\x80\xff#$LlUd"])
        data[at : at + length] = rng.choices(letters, k=rng.choice([length, length, 1]))
    return data


def test_mutated_models_load_or_raise():
    rng, x = random.Random(0), np.resize(expected()[0], (300, 3))
    names = ["1.7.6/dart.json", "1.7.6/dart.ubj", "3.2.0/binary_logistic.ubj", "3.2.0/recode.json"]
    names += ["2.1.4/vectorleaf.json", "3.2.0/vectorleaf.json", "3.2.0/quantile.json"]
    loaded = 0
    for name in names:
        data = (MODELS / name).read_bytes()
        for turn in range(400):
            change = with_changed_value if turn % 2 and "json" in name else with_changed_bytes
            try:
                forest = fx.trees.load(change(data, rng))
            except ValueError:
                continue
            loaded += 1
            assert forest._repr_html_()
            if (width := forest.num_features) <= 3:
                same(forest.predict(x[:, :width])[:2], forest.predict(x[:2, :width]))
    assert 300 < loaded < 2000
