"""The modules and names that exist only under the alias, because libraries import them.

`private` lists JAX's private names, and `import_only` the names that cannot be used. A module or a
name that ferrax really has always wins over both.
"""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ferrax._src import alias, lazy
from ferrax._src.stand_ins import import_only, private
from ferrax._src.stand_ins.placeholders import Unavailable, make_placeholder

_MODULES = {
    module.rsplit(".", depth)[0]
    for module in (*import_only.NAMES, *private.NAMES)
    for depth in range(module.count("."))
}


def lookup(module: str, name: str) -> Any:
    """What stands for a name of one of JAX's modules. Raises KeyError if nothing does."""
    for source in private.sources(module, name):
        try:
            return lazy.resolve(source)
        except AttributeError:
            continue
    for entry in import_only.NAMES.get(module, "").split():
        if entry.partition(":")[0] == name:
            return make_placeholder(module, entry)
    if f"{module}.{name}" in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    raise KeyError(name)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> Any:
            try:
                return vars(module).setdefault(name, lookup(module.__name__, name))
            except KeyError:
                raise Unavailable(alias.lacking(f"{module.__name__}.{name}")) from None

        vars(module)["__getattr__"] = member


def find_spec(module: str) -> ModuleSpec | None:
    """How to import one of JAX's modules that ferrax has no file for."""
    return ModuleSpec(module, _Loader(), is_package=True) if module in _MODULES else None  # type: ignore[arg-type]
