"""The user's lines: which one an equation came from, and whose code is a library's."""

from ferrax._src import naming as _naming
from ferrax._src.base.ownership import register_exclusion
from ferrax._src.transforms.jaxprs.source_info import (
    NameStack,
    SourceInfo,
    current_name_stack,
    new_source_info,
    summarize,
    user_context,
)

__all__ = [
    "NameStack",
    "SourceInfo",
    "current_name_stack",
    "new_source_info",
    "register_exclusion",
    "summarize",
    "user_context",
]

_naming.publish(__name__)
