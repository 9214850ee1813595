"""Forests beside XGBoost's inplace_predict, in one process and with equal threads.

Both are given NumPy arrays. FERRAX_NUM_THREADS sets the threads of both.
"""

import os
import statistics
import time

import ferrax as fx
import numpy as np
import scipy.sparse
import xgboost

THREADS = int(os.environ.get("FERRAX_NUM_THREADS") or len(os.sched_getaffinity(0)))
ROWS, FEATURES, TRAINING_ROWS = 100_000, 32, 20_000


def dense(rng, gaps=0.0, categories=0):
    x = rng.normal(size=(ROWS, FEATURES)).astype(np.float32)
    x[:, :categories] = rng.integers(0, 40, (ROWS, categories))
    y = np.sin(x @ rng.normal(size=FEATURES) / 3) + np.sin(2 * x).sum(1) + rng.normal(size=ROWS)
    x[rng.random(x.shape) < gaps] = np.nan
    return x, y, ["c"] * categories + ["q"] * (FEATURES - categories)


def classes(rng):
    x, y, types = dense(rng)
    return x, np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8])), types


def sparse(rng):
    x = scipy.sparse.random_array((ROWS, 5_000), density=0.006, format="csr", dtype="f4", rng=rng)
    x.data = np.ceil(3 * x.data)
    return scipy.sparse.csr_matrix(x), x @ rng.normal(size=5_000), None


# Each has its data, its parameters and its rounds.
CASES = {
    "200 trees of depth 6": (dense, {}, 200),
    "20% missing": (lambda rng: dense(rng, gaps=0.2), {}, 200),
    "8 category columns": (lambda rng: dense(rng, categories=8), {}, 200),
    "5 classes, 40 rounds": (classes, {"objective": "multi:softprob", "num_class": 5}, 40),
    "50 trees of depth 14": (dense, {"max_depth": 14, "eta": 0.05}, 50),
    "100 unbalanced, 255 leaves": (
        dense,
        {"max_depth": 0, "max_leaves": 255, "grow_policy": "lossguide", "eta": 0.1},
        100,
    ),
    "sparse, 5,000 columns": (sparse, {}, 200),
}


def side_by_side(functions, x, calls):
    """The median seconds of each function, over turns in which each makes some calls."""
    times = [[] for _ in functions]
    for _ in range(5):
        for function, found in zip(functions, times, strict=True):
            # The other library's threads spin for a while after their work.
            time.sleep(0.02)
            start = time.perf_counter()
            for _ in range(calls):
                function(x)
            found.append((time.perf_counter() - start) / calls)
    return [statistics.median(found) for found in times]


def prepare(case):
    make, params, rounds = CASES[case]
    x, y, types = make(np.random.default_rng(0))
    rows = slice(TRAINING_ROWS)
    matrix = xgboost.DMatrix(x[rows], y[rows], feature_types=types, enable_categorical=True)
    return xgboost.train({"nthread": THREADS, "max_depth": 6} | params, matrix, rounds), x


def measure(case, booster, x):
    forest = fx.trees.load(booster.save_raw())
    np.testing.assert_allclose(forest.predict(x), booster.inplace_predict(x), 1e-5, 1e-6)
    for rows, calls in ((ROWS, 1), (100, 20), (1, 100)):
        theirs, ours = side_by_side([booster.inplace_predict, forest.predict], x[:rows], calls)
        print(f"{case:28}{rows:8,}{theirs * 1e6:12,.1f}{ours * 1e6:12,.1f}{theirs / ours:8.1f}x")


def main():
    print(f"XGBoost {xgboost.__version__}, {THREADS} threads; microseconds")
    print(f"{'':28}{'rows':>8}{'XGBoost':>12}{'ferrax':>12}")
    for case in CASES:
        measure(case, *prepare(case))


if __name__ == "__main__":
    main()
