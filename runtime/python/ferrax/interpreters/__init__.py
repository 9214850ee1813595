"""The rules that each transformation asks of a primitive."""

import typing as _typing

from ferrax._src import lazy as _lazy

if _typing.TYPE_CHECKING:
    from ferrax.interpreters import ad, batching, mlir, partial_eval, xla

__all__ = ["ad", "batching", "mlir", "partial_eval", "xla"]

_lazy.attach(__name__, submodules=__all__)
