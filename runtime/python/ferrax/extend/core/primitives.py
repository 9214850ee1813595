"""The primitives that equations hold."""

import typing as _typing

from ferrax._src import lazy as _lazy
from ferrax._src.transforms.jaxprs.calls import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from ferrax._src.lax.primitives import *  # noqa: F403
    from ferrax._src.linalg.primitives import *  # noqa: F403

_lazy.attach(
    __name__,
    now=["ferrax._src.transforms.jaxprs.calls"],
    later=["ferrax._src.lax.primitives", "ferrax._src.linalg.primitives"],
)
