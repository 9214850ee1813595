"""Control flow, collectives, and strict low-level operations that promote no dtypes."""

# Control flow is all that many programs use, so the rest loads when it is first asked for.

import importlib as _importlib
import typing as _typing

from ferrax._src.transforms.autodiff import stop_gradient as stop_gradient
from ferrax._src.transforms.control_flow import associative_scan as associative_scan
from ferrax._src.transforms.control_flow import cond as cond
from ferrax._src.transforms.control_flow import fori_loop as fori_loop
from ferrax._src.transforms.control_flow import map as map
from ferrax._src.transforms.control_flow import scan as scan
from ferrax._src.transforms.control_flow import switch as switch
from ferrax._src.transforms.control_flow import while_loop as while_loop


def _load(name: str) -> _typing.Any:
    if name == "linalg":
        return _importlib.import_module("ferrax.lax.linalg")
    if name == "__all__" or not name.startswith("_"):
        api = _importlib.import_module("ferrax._src.lax.api")
        for key in (*api.__all__, "__all__"):
            globals().setdefault(key, getattr(api, key))
    if name not in globals():
        raise AttributeError(f"ferrax.lax does not support {name!r}.")
    return globals()[name]


if _typing.TYPE_CHECKING:
    from ferrax._src.lax.api import *  # noqa: F403
    from ferrax.lax import linalg as linalg
else:
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*_load("__all__")]
