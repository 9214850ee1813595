"""Writes a model for every later ferrax to load: `python stored_models.py PREFIX [CASE ...]`.

It holds the cases of `saved_cases.py` that are named, or else all of them. Beside it go the results
and derivatives that the cases themselves give.
"""

import json
import sys
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
from ferrax import _core

# These hold Python, are inlined or exist only inside a vmap.
NEVER_SAVED = {"callback", "call", "shard_map", "pvary", "axis_index"}
NEVER_SAVED |= {"psum", "psum_scatter", "all_gather", "all_to_all", "ppermute"}


def inexact(arrays):
    return {name: x for name, x in arrays.items() if jnp.issubdtype(x.dtype, jnp.inexact)}


def measure(function, feeds, varying):
    """The results of `function`, from dict to dict, and a derivative in each mode. `varying`
    has the names of the feeds for each. Arrays serve as their own tangents and cotangents."""

    def of(some):
        return inexact(function(feeds | some))

    forward, reverse = ({name: feeds[name] for name in varying[m]} for m in ("forward", "reverse"))
    results, pull = fx.vjp(of, reverse)
    return {
        "fetches": function(feeds),
        "forward": fx.jvp(of, [forward], [forward])[1],
        "reverse": pull(results)[0],
    }


def spellings(prefix):
    """Each operation of a model with the names of its attributes, and the words that they hold."""

    def words(value):
        if isinstance(value, list):
            return {word for item in value for word in words(item)}
        return {value} if isinstance(value, str) else set()

    document = json.loads(Path(f"{prefix}.json").read_text())
    return {
        (node["op"], *sorted(attributes), *sorted(words(list(attributes.values()))))
        for graph in (document, *document.get("functions", ()))
        for node in graph["nodes"]
        for attributes in [node.get("attributes", {})]
    }


def write(prefix, cases):
    from saved_cases import save

    arguments = {name: case.make(3) for name, case in cases.items()}
    feeds = {
        f"{name} {at}": jnp.asarray(x) for name in cases for at, x in enumerate(arguments[name])
    }

    def function(feeds):
        results = {}
        for name, case in cases.items():
            own = [feeds[f"{name} {at}"] for at in range(len(arguments[name]))]
            leaves = fx.tree.leaves(case.function(fx, *own))
            results |= {f"{name} {at}": jnp.asarray(y) for at, y in enumerate(leaves)}
        return results

    specs = {name: fx.Spec(("n", *x.shape[1:]), x.dtype, name) for name, x in feeds.items()}
    program = fx.trace_program(function, specs)
    used = [program.feed_names[at] for at in save(program, prefix)]
    modes = {name: cases[name.rpartition(" ")[0]].modes for name in inexact(feeds) if name in used}
    varying = {m: [name for name in modes if m in modes[name]] for m in ("forward", "reverse")}
    kept = measure(function, feeds, varying) | {"feeds": {name: feeds[name] for name in used}}
    # A file of weights holds only arrays, so the names are keys.
    kept["varying"] = {m: dict.fromkeys(names, jnp.zeros(0)) for m, names in varying.items()}
    fx.save_weights(f"{prefix}_results.safetensors", kept)


if __name__ == "__main__":
    sys.path[1:1] = [str(Path(__file__).parents[1] / folder) for folder in ("", "transforms")]
    from saved_cases import SAVED

    prefix, *names = sys.argv[1:]
    if Path(f"{prefix}.json").exists():
        sys.exit(f"{prefix} exists, and a stored model is never written again.")
    with fx.enable_x64():
        write(prefix, {name: SAVED[name] for name in names or SAVED})
    lacking = set(_core.primitive_names()) - NEVER_SAVED - {op for op, *_ in spellings(prefix)}
    if lacking and not names:
        sys.exit(f"no case uses {sorted(lacking)}.")
