"""What ferrax adds to a running IPython, in its own kernel or any other."""

from ferrax import _tracebacks
from ferrax._sites import running_shell


def install() -> None:
    """Called once, when arrays are loaded."""
    if shell := running_shell():
        from ferrax._ipython import formats, magics

        formats.register(shell)
        magics.register(shell)
        _tracebacks.filter_in(shell.InteractiveTB)
    else:
        _tracebacks.filter_in_scripts()
