"""Making `import jax` give ferrax. This runs as Python starts, so it imports next to nothing."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

JAX_VERSION_INFO = (0, 10, 2)
JAX_VERSION = ".".join(map(str, JAX_VERSION_INFO))

# What JAX's pickles of arrays import. Each of these gets the names of `_jax_pickles`.
_PICKLED = {
    "jax._src.array",
    "jax._src.device_array",
    "jax._src.prng",
    "jax._src.random.prng",
    "jax._src.random.threefry2x32",
}
_PRIVATE_PACKAGES = {"jax._src", "jax._src.random"}


def _counterpart(name: str) -> str:
    return "ferrax" + name.removeprefix("jax")


class _PickleLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _PICKLED:
            names = vars(importlib.import_module("ferrax._src.io.jax_pickles"))
            vars(module).update({name: x for name, x in names.items() if name[:2] != "__"})


class _Finder:
    """Finds and loads `jax` and its submodules, ahead of any installed JAX."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "jax" and not name.startswith("jax."):
            return None
        if name in _PICKLED or name in _PRIVATE_PACKAGES:
            return ModuleSpec(name, _PickleLoader(), is_package=name not in _PICKLED)  # type: ignore[arg-type]
        if name.startswith("jax._src."):
            # Under the submodule's own name, `from jax._src import x` would drop this message.
            raise ModuleNotFoundError(_lacking(name), name="jax._src")
        from importlib.util import find_spec

        if loaded := sys.modules.get(_counterpart(name)):  # Some are made without a file or spec.
            ours: ModuleSpec | None = loaded.__spec__ or ModuleSpec(name, None)
        else:
            ours = find_spec(_counterpart(name))
        if ours is None:
            raise ModuleNotFoundError(_lacking(name), name=name)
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


_FINDER = _Finder()


def _lacking(name: str) -> str:
    return (
        f"ferrax stands in for JAX here, and does not have {name}.\n"
        "Fix: to use JAX itself, choose a kernel other than ferrax-jax, or unset FERRAX_AS_JAX."
    )


def no_attribute(module: str, name: str) -> AttributeError:
    """The error for a name that a public module lacks."""
    message = f"module {module!r} has no attribute {name!r}"
    if is_on() and not name.startswith("_"):
        message = _lacking(f"jax{module.removeprefix('ferrax')}.{name}")
    return AttributeError(message, name=name, obj=sys.modules[module])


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
