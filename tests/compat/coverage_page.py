"""Writes docs/coverage.md: which of JAX's names ferrax has."""

import importlib
import textwrap
from pathlib import Path
from types import ModuleType

import jax

PAGE = Path(__file__).parents[2] / "docs/coverage.md"
NAMESPACES = """
    jax jax.numpy jax.numpy.linalg jax.numpy.fft jax.lax jax.lax.linalg jax.random jax.nn
    jax.nn.initializers jax.ops jax.tree jax.tree_util jax.scipy.special jax.scipy.stats
    jax.scipy.linalg jax.scipy.signal jax.scipy.fft jax.scipy.sparse.linalg jax.scipy.optimize
    jax.scipy.integrate jax.scipy.ndimage jax.scipy.interpolate jax.image jax.flatten_util
    jax.test_util jax.dtypes jax.typing jax.errors jax.debug jax.custom_derivatives
    jax.ad_checkpoint jax.sharding jax.stages jax.ref jax.core jax.custom_batching jax.export
    jax.profiler jax.ffi jax.extend.core jax.experimental.checkify jax.experimental.sparse
""".split()  # noqa: SIM905


def public_names(namespace):
    def counts(name, value):
        # Which submodules are attributes depends on what has been imported, except in stats.
        is_submodule = isinstance(value, ModuleType) and namespace != "jax.scipy.stats"
        return not (name.startswith("_") or name.endswith("_p") or is_submodule)

    members = vars(importlib.import_module(namespace))
    return sorted(name for name, value in members.items() if counts(name, value))


def missing_names(namespace):
    try:
        ours = importlib.import_module(namespace.replace("jax", "ferrax"))
    except ModuleNotFoundError:
        return public_names(namespace)
    return [name for name in public_names(namespace) if not hasattr(ours, name)]


def share(namespace):
    return 1 - len(missing_names(namespace)) / len(public_names(namespace))


def render():
    rows, gaps = [], []
    for namespace in NAMESPACES:
        total, missing = len(public_names(namespace)), missing_names(namespace)
        have = total - len(missing)
        rows.append(f"| `{namespace}` | {have} of {total} | {100 * have // total}% |")
        if 0 < have < total:
            line = f"- **{namespace}**: " + ", ".join(f"`{name}`" for name in missing)
            gaps.append(textwrap.fill(line, 100, subsequent_indent="  "))
    lines = [
        "# Coverage of JAX",
        "",
        f"The public names of JAX {jax.__version__} that exist in ferrax, not counting",
        "submodules and primitive objects such as `lax.add_p`. `make coverage` writes this page.",
        "[Running JAX code](jax.md) lists the differences in behaviour.",
        "",
        "| Namespace | Names | Share |",
        "|---|--:|--:|",
        *rows,
        "",
        "## Missing from the namespaces that exist",
        "",
        *gaps,
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
