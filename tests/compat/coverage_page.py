"""Writes docs/coverage.md: which of JAX's names, and of their classes' methods, ferrax has."""

import dis
import functools
import importlib
import inspect
import textwrap
from pathlib import Path
from types import ModuleType

import ferrax
import jax

PAGE = Path(__file__).parents[2] / "docs/coverage.md"
NAMESPACES = """
    jax jax.numpy jax.numpy.linalg jax.numpy.fft jax.lax jax.lax.linalg jax.random jax.nn
    jax.nn.initializers jax.ops jax.tree jax.tree_util jax.scipy.special jax.scipy.stats
    jax.scipy.linalg jax.scipy.signal jax.scipy.fft jax.scipy.sparse.linalg jax.scipy.optimize
    jax.scipy.integrate jax.scipy.ndimage jax.scipy.interpolate jax.scipy.spatial.transform
    jax.scipy.cluster.vq jax.image jax.flatten_util
    jax.test_util jax.dtypes jax.typing jax.errors jax.debug jax.custom_derivatives
    jax.ad_checkpoint jax.sharding jax.stages jax.ref jax.core jax.custom_batching jax.export
    jax.profiler jax.ffi jax.extend.core jax.experimental.checkify jax.experimental.sparse
""".split()  # noqa: SIM905
# Abstract classes, with the class of their instances.
CONCRETE = {
    ferrax.Array: ferrax.Value,
    ferrax.core.AbstractValue: ferrax.core.ShapedArray,
    ferrax.ref.AbstractRef: ferrax.core.ShapedArray,
}


def public_names(namespace):
    def counts(name, value):
        # Which submodules are attributes depends on what has been imported, except in stats.
        is_submodule = isinstance(value, ModuleType) and namespace != "jax.scipy.stats"
        return not (name.startswith("_") or name.endswith("_p") or is_submodule)

    members = vars(importlib.import_module(namespace))
    return sorted(name for name, value in members.items() if counts(name, value))


def counterpart(namespace):
    try:
        return importlib.import_module(namespace.replace("jax", "ferrax"))
    except ModuleNotFoundError:
        return None


def missing_names(namespace):
    ours = counterpart(namespace)
    return [name for name in public_names(namespace) if not hasattr(ours, name)]


def share(namespace):
    return 1 - len(missing_names(namespace)) / len(public_names(namespace))


def public_methods(cls):
    """With its properties, and without what it inherits from outside JAX."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("jax")]
    return sorted(
        {
            name
            for base in bases
            for name, value in vars(base).items()
            if not name.startswith("_") and (inspect.isroutine(value) or type(value) is property)
        }
    )


def attributes(cls):
    """Those of its instances too, since a property in JAX may be a plain attribute here."""
    names = set(dir(CONCRETE.get(cls, cls)))
    for base in getattr(cls, "__mro__", ()):
        names.update(vars(base), inspect.get_annotations(base))
        for method in filter(inspect.isfunction, map(vars(base).get, ("__new__", "__init__"))):
            steps = dis.get_instructions(method)
            names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    return names


@functools.cache
def classes():
    """The classes that both have, as `(namespace, name, methods, missing methods)`."""
    found = {}
    for namespace in NAMESPACES:
        theirs, ours = importlib.import_module(namespace), counterpart(namespace)
        for name in public_names(namespace):
            cls = getattr(theirs, name)
            if isinstance(cls, type) and hasattr(ours, name):
                methods, have = public_methods(cls), attributes(getattr(ours, name))
                missing = [method for method in methods if method not in have]
                found.setdefault(cls, (namespace, name, methods, missing))
    return list(found.values())


def listing(owner, names):
    line = f"- **{owner}**: " + ", ".join(f"`{name}`" for name in names)
    return textwrap.fill(line, 100, subsequent_indent="  ")


def render():
    rows, gaps = [], []
    for namespace in NAMESPACES:
        total, missing = len(public_names(namespace)), missing_names(namespace)
        have = total - len(missing)
        own = [entry[2:] for entry in classes() if entry[0] == namespace]
        methods, lacking = (sum(len(entry[at]) for entry in own) for at in (0, 1))
        counted = f"{methods - lacking} of {methods}" if methods else ""
        rows.append(f"| `{namespace}` | {have} of {total} | {100 * have // total}% | {counted} |")
        if 0 < have < total:
            gaps.append(listing(namespace, missing))
    lines = [
        "# Coverage of JAX",
        "",
        f"The public names of JAX {jax.__version__} that exist in ferrax, not counting",
        "submodules and primitive objects such as `lax.add_p`. Methods, which include properties,",
        "are those of the classes that exist, each under its first namespace.",
        "`make coverage` writes this page. [Running JAX code](jax.md) lists how behaviour differs.",
        "",
        "| Namespace | Names | Share | Methods |",
        "|---|--:|--:|--:|",
        *rows,
        "",
        "## Missing from the namespaces that exist",
        "",
        *gaps,
        "",
        "## Missing from the classes that exist",
        "",
        *(listing(f"{owner}.{name}", missing) for owner, name, _, missing in classes() if missing),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
