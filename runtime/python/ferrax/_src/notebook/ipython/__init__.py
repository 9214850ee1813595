"""What ferrax adds to a running IPython, in its own kernel or any other."""

from ferrax._src.base.sites import running_shell
from ferrax._src.notebook import tracebacks


def install() -> None:
    """Called once, when arrays are loaded."""
    if shell := running_shell():
        from ferrax._src.notebook.ipython import formats, magics

        formats.register(shell)
        magics.register(shell)
        tracebacks.filter_in(shell.InteractiveTB)
    else:
        tracebacks.filter_in_scripts()
