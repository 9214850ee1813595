"""How pytrees, Programs, devices and errors appear in a notebook."""

from ferrax import _tracebacks
from ferrax._sites import running_shell


def install() -> None:
    """Called once, when arrays are loaded."""
    if shell := running_shell():
        from ferrax._display.shell import extend

        extend(shell)
    else:
        _tracebacks.filter_in_scripts()
