"""Unix sockets for a server's kernels, in a folder that only the server's user can enter."""

import itertools
import os
import tempfile
from typing import Any

# A socket's whole path must fit in 104 bytes on macOS, and in 108 on Linux.
_LONGEST_PARENT = 64


def private_folder() -> tempfile.TemporaryDirectory[str]:
    parent = tempfile.gettempdir()
    is_short = len(os.fsencode(parent)) <= _LONGEST_PARENT
    return tempfile.TemporaryDirectory(prefix="ferrax-", dir=parent if is_short else "/tmp")


def use_sockets_in(folder: str, kernels: Any) -> None:
    """Make each kernel that the manager `kernels` starts listen there. Restarts keep the paths."""
    make, numbers = kernels.kernel_manager_factory, itertools.count(1)

    def make_private(**options: Any) -> Any:
        return make(**options, transport="ipc", ip=os.path.join(folder, f"k{next(numbers)}"))

    kernels.kernel_manager_factory = make_private
