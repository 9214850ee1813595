"""What JAX keeps under this name."""

import typing as _typing

from ferrax._src import lazy as _lazy
from ferrax._src.transforms.callbacks import io_callback

if _typing.TYPE_CHECKING:
    from ferrax.experimental import checkify as checkify
    from ferrax.experimental import layout as layout
    from ferrax.experimental import mesh_utils as mesh_utils
    from ferrax.experimental import multihost_utils as multihost_utils
    from ferrax.experimental import ode as ode
    from ferrax.experimental import pjit as pjit
    from ferrax.experimental import shard_map as shard_map
    from ferrax.experimental import sparse as sparse

__all__ = ["io_callback"]

_lazy.attach(
    __name__,
    submodules=[
        "checkify",
        "layout",
        "mesh_utils",
        "multihost_utils",
        "ode",
        "pjit",
        "shard_map",
        "sparse",
    ],
)
