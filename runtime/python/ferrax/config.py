"""Options, under JAX's names, and the state that dispatch depends on."""

import sys as _sys

from ferrax._src import naming as _naming
from ferrax._src.base import settings as _settings
from ferrax._src.base.absl_flags import config_with_absl, parse_flags_with_absl
from ferrax._src.base.config import JitState
from ferrax._src.base.settings import (
    global_state,
    on_thread_init,
    read,
    swap_disable_jit,
    thread_local_state,
    update,
)

__all__ = [
    "JitState",
    "config_with_absl",
    "global_state",
    "on_thread_init",
    "parse_flags_with_absl",
    "read",
    "swap_disable_jit",
    "thread_local_state",
    "update",
]

# Options can also be read and set as attributes.
__getattr__ = _settings.attribute
_read = read
_sys.modules[__name__].__class__ = _settings.SettableModule

_naming.publish(__name__)
