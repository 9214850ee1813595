"""Passing for ipykernel where libraries look for it, whether or not it is installed."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ferrax.kernel import _comms
from ferrax.kernel._shell import ZMQInteractiveShell

_SHELL_MODULE = "ipykernel.zmqshell"


@functools.cache
def _real_shell_module() -> ModuleType:
    spec = PathFinder.find_spec(_SHELL_MODULE, importlib.import_module("ipykernel").__path__)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(_SHELL_MODULE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _ShellModule(ModuleType):
    """Holds this kernel's shell class, and fetches any other name from a real ipykernel."""

    ZMQInteractiveShell = ZMQInteractiveShell

    def __getattr__(self, name: str) -> Any:
        # Tools probe every module for private names, which must not import anything.
        if not name.startswith("_") and importlib.util.find_spec("ipykernel"):
            return getattr(_real_shell_module(), name)
        raise AttributeError(f"module {_SHELL_MODULE!r} has no attribute {name!r}")


def _use_our_comms(module: ModuleType) -> None:
    module.BaseComm.publish_msg = _comms.Comm.publish_msg


def _use_our_connection_file(module: ModuleType) -> None:
    path = ZMQInteractiveShell.instance().config.IPKernelApp.connection_file
    vars(module)["get_connection_file"] = lambda app=None: path


def _use_our_debugger(module: ModuleType) -> None:
    vars(module)["Pdb"] = module.InterruptiblePdb


def _breakpoint(*, header: str | None = None) -> None:
    """Enter IPython's debugger, which Stop can leave."""
    from IPython.core.debugger import set_trace

    set_trace(sys._getframe(1), header)


# Each is applied when its module is first imported, so that none is imported at start.
_AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    "ipykernel": lambda module: vars(module).update(zmqshell=sys.modules[_SHELL_MODULE]),
    # Importing this one points the `comm` package at an ipykernel that is not running.
    "ipykernel.ipkernel": lambda _: _comms.claim(),
    "ipykernel.connect": _use_our_connection_file,
    "ipykernel.comm.comm": _use_our_comms,
    "IPython.core.debugger": _use_our_debugger,
    "pdb": lambda module: vars(module).update(set_trace=_breakpoint),
}


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _AFTER_IMPORT[self.name](module)


class _AdaptingFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _AdaptingLoader(name, spec.loader.path)
        return spec


def install() -> None:
    # tqdm looks for the module, and plotly at the module name of the shell's class.
    sys.modules[_SHELL_MODULE] = _ShellModule(_SHELL_MODULE)
    ZMQInteractiveShell.__module__ = _SHELL_MODULE
    for name, adapt in _AFTER_IMPORT.items():
        if name in sys.modules:
            adapt(sys.modules[name])
    sys.meta_path.insert(0, _AdaptingFinder())
