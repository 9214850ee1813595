"""What libraries build on: primitives, jaxprs and traces."""

import typing as _typing

from ferrax._src import lazy as _lazy

if _typing.TYPE_CHECKING:
    from ferrax.extend import backend, core, linear_util, source_info_util

__all__ = ["backend", "core", "linear_util", "source_info_util"]

_lazy.attach(__name__, submodules=__all__)
