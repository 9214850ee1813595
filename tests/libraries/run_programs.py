"""Runs the functions in one file of `programs/`, on whatever `import jax` gives.

python run_programs.py flax results.pickle [everyday ...]
"""

import importlib
import os
import pickle
import sys
import traceback

import jax
import numpy as np


def on_host(x):
    is_key = str(getattr(x, "dtype", "")).startswith("key")
    return np.asarray(jax.random.key_data(x) if is_key else x)


def results_of(function):
    """Its leaves by their paths, so that the reader needs none of the library's classes."""
    try:
        leaves = jax.tree.leaves_with_path(function())
    except Exception:
        return traceback.format_exc()
    return {jax.tree_util.keystr(path): on_host(leaf) for path, leaf in leaves}


def main(library, path, *names):
    os.environ["KERAS_BACKEND"] = "jax"
    module = importlib.import_module(f"programs.with_{library}")
    results = {name: results_of(getattr(module, name)) for name in names or module.TOLERANCES}
    with open(path, "wb") as file:
        pickle.dump((jax.__name__, results), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
