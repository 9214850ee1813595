"""The stored models, and models written by hand."""

import json
from pathlib import Path

import ferrax as fx
import numpy as np

MODELS = Path(__file__).parent / "data" / "xgboost"


def stored(name, version="3.2.0"):
    return fx.trees.load(MODELS / version / f"{name}.json")


def document(name, version="3.2.0"):
    return json.loads((MODELS / version / f"{name}.json").read_bytes())


def expected(version="3.2.0"):
    """The table, and by model what XGBoost made of it."""
    found = json.loads((MODELS / version / "expected.json").read_bytes())
    return np.array(found["X"], np.float32), found["models"]


def load(model):
    return fx.trees.load(json.dumps(model).encode())


def body(model):
    booster = model["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def stump(feature=0, threshold=0.5, leaves=(-1.0, 1.0), missing_left=True, categories=None):
    return {
        "left_children": [1, -1, -1],
        "right_children": [2, -1, -1],
        "split_indices": [feature, 0, 0],
        "split_conditions": [threshold, *leaves],
        "default_left": [int(missing_left), 0, 0],
        "split_type": [int(categories is not None), 0, 0],
        "categories": categories or [],
        "categories_nodes": [0],
        "categories_segments": [0],
        "categories_sizes": [len(categories or [])],
        "tree_param": {"num_nodes": "3"},
    }


def chain(splits):
    """A tree whose leaf for x is the least whole number above it, as far as `splits`."""
    nodes = range(2 * splits + 1)
    is_split = [at % 2 == 0 and at < 2 * splits for at in nodes]
    return {
        "left_children": [at + 1 if is_split[at] else -1 for at in nodes],
        "right_children": [at + 2 if is_split[at] else -1 for at in nodes],
        "split_conditions": [at // 2 for at in nodes],
        **{key: [0] * len(nodes) for key in ("split_indices", "default_left", "split_type")},
        "tree_param": {},
    }


def by_hand(trees, features=1, objective="reg:squarederror", base="0", outputs=1, **learner):
    model = {
        "trees": trees,
        "tree_info": [number % outputs for number in range(len(trees))],
        "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
    }
    parameters = {"base_score": base, "num_feature": str(features), "num_target": str(outputs)}
    learner |= {
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": parameters,
        "objective": {"name": objective},
    }
    return {"version": [3, 2, 0], "learner": learner}


def close(actual, wanted, tolerance=1e-6):
    assert isinstance(actual, fx.Array) and actual.dtype == np.float32
    wanted = np.asarray(wanted, np.float32)
    np.testing.assert_allclose(actual.numpy(), wanted, tolerance, tolerance, strict=True)


def same(actual, wanted):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(wanted, np.float32), strict=True)
