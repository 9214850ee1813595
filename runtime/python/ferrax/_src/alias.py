"""Making `import jax` give ferrax. This runs as Python starts, so it imports next to nothing."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

JAX_VERSION_INFO = (0, 10, 2)
JAX_VERSION = ".".join(map(str, JAX_VERSION_INFO))

# These load on first use, and build on the layers above this module.
_NARROW_DTYPES = "ferrax._src.base.narrow_dtypes"
_STAND_INS = "ferrax._src.stand_ins"


def _counterpart(name: str) -> str:
    return "ferrax" + name.removeprefix("jax")


def _find_ours(name: str) -> ModuleSpec | None:
    from importlib.util import find_spec

    if name.startswith("jax._src"):
        return None
    if loaded := sys.modules.get(_counterpart(name)):  # Some are made without a file or spec.
        return loaded.__spec__ or ModuleSpec(name, None)
    has_parent = _counterpart(name).rpartition(".")[0] in ("", *sys.modules)
    return find_spec(_counterpart(name)) if has_parent else None


class _Finder:
    """Finds and loads `jax` and its submodules, ahead of any installed JAX."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "jax" and not name.startswith("jax."):
            return None
        if (ours := _find_ours(name)) is None:
            stand_in: ModuleSpec | None = importlib.import_module(_STAND_INS).find_spec(name)
            if stand_in is None:
                # Under a submodule's own name, `from jax._src import x` would drop this message.
                lacked = "jax._src" if name.startswith("jax._src.") else name
                raise ModuleNotFoundError(lacking(name), name=lacked)
            return stand_in
        spec = ModuleSpec(name, self, origin=ours.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = ours.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes a throwaway module, so that ours keeps its own name and spec."""
        importlib.import_module(_counterpart(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        ours = sys.modules[module.__name__] = sys.modules[_counterpart(module.__name__)]
        if module.__name__ == "jax":
            # Libraries choose their code by this version, so it must be the one that they get.
            vars(ours).update(__version__=JAX_VERSION, __version_info__=JAX_VERSION_INFO)
            # `jax._src` is to be JAX's. ferrax reaches its own through `sys.modules`.
            vars(ours).pop("_src", None)
            importlib.import_module(_NARROW_DTYPES).name_ml_floats()


_FINDER = _Finder()


def lacking(name: str) -> str:
    return (
        f"ferrax stands in for JAX here, and does not have {name}.\n"
        "Fix: to use JAX itself, choose a kernel other than ferrax-jax, or unset FERRAX_AS_JAX."
    )


def absent(module: str, name: str, reason: str | None = None) -> object:
    """For a name that a public module lacks: its stand-in under the alias, or an AttributeError."""
    message = f"module {module!r} has no attribute {name!r}"
    if is_on() and (name == "_src" or not name.startswith("_")):
        theirs = "jax" + module.removeprefix("ferrax")
        try:
            found = importlib.import_module(_STAND_INS).lookup(theirs, name)
        except KeyError:
            message = lacking(f"{theirs}.{name}")
        else:
            return vars(sys.modules[module]).setdefault(name, found)
    raise AttributeError(reason or message, name=name, obj=sys.modules[module])


def is_on() -> bool:
    return _FINDER in sys.meta_path


def alias_jax() -> None:
    """Make `import jax` and its submodules give ferrax for the rest of this process.

    Call it before anything imports JAX; afterwards it is a RuntimeError. Once `jax` is imported,
    `__version__` is that of the JAX whose results ferrax gives.
    """
    if is_on():
        return
    if sys.modules.get("jax") is not None:
        raise RuntimeError(
            "ferrax cannot stand in for JAX, because JAX is already imported.\n"
            "Fix: restart, and call alias_jax() or set FERRAX_AS_JAX=1 before any import of jax."
        )
    sys.meta_path.insert(0, _FINDER)


def read_environment() -> None:
    text = os.environ.get("FERRAX_AS_JAX", "")
    if text.lower() in ("1", "true"):
        alias_jax()
    elif text.lower() not in ("", "0", "false"):
        raise ValueError(f"FERRAX_AS_JAX must be 1 or 0, but is {text!r}.")
