"""Control flow, collectives, and strict low-level operations that promote no dtypes."""

# Control flow is all that many programs use, so the rest loads when it is first asked for.

import typing as _typing

from ferrax._src import lazy as _lazy
from ferrax._src.transforms.associative_scan import associative_scan as associative_scan
from ferrax._src.transforms.autodiff import stop_gradient as stop_gradient
from ferrax._src.transforms.control_flow import cond as cond
from ferrax._src.transforms.control_flow import fori_loop as fori_loop
from ferrax._src.transforms.control_flow import map as map
from ferrax._src.transforms.control_flow import scan as scan
from ferrax._src.transforms.control_flow import switch as switch
from ferrax._src.transforms.control_flow import while_loop as while_loop

if _typing.TYPE_CHECKING:
    from ferrax._src.lax.api import *  # noqa: F403
    from ferrax._src.lax.elementwise import *  # noqa: F403
    from ferrax._src.lax.primitives import *  # noqa: F403
    from ferrax.lax import linalg as linalg

_lazy.attach(
    __name__,
    later=["ferrax._src.lax.elementwise", "ferrax._src.lax.api", "ferrax._src.lax.primitives"],
    submodules=["linalg"],
)
