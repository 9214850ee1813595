"""From the command line to a serving kernel. The ports open before IPython is imported."""

import atexit
import gc
import json
import os
import signal
import sys
import time

from ferrax.kernel._interrupts import Interrupts
from ferrax.kernel._language import LANGUAGE_INFO
from ferrax.kernel._native import Kernel, version

_USAGE = "python -m ferrax.kernel -f CONNECTION_FILE [IPython options]"
_FILE_OPTIONS = ("-f", "--f", "--IPKernelApp.connection_file")


def _split_arguments(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the connection file, and the arguments that are IPython's."""
    path, others = "", []
    remaining = iter(arguments)
    for argument in remaining:
        option, equals, value = argument.partition("=")
        if option in _FILE_OPTIONS:
            path = value if equals else next(remaining, "")
        else:
            others.append(argument)
    # VS Code quotes a path with spaces, though no shell is there to remove the quotes.
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if not path:
        raise ValueError(f"no connection file was given; usage: {_USAGE}")
    return path, others


def _positive_integer(variable: str) -> int | None:
    text = os.environ.get(variable)
    if not text:
        return None
    if not (text.isdecimal() and 0 < int(text) < 2**63):
        raise ValueError(f"{variable} is {text!r}, not a positive whole number")
    return int(text)


def _start(connection_file: str) -> Kernel:
    info = {
        "implementation": "ferrax",
        "implementation_version": version,
        "language_info": LANGUAGE_INFO,
        "banner": f"ferrax {version} on Python {LANGUAGE_INFO['version']}\n",
        "help_links": [],
    }
    launcher = _positive_integer("JPY_PARENT_PID")
    max_message_bytes = _positive_integer("FERRAX_MAX_MESSAGE_BYTES")
    return Kernel(connection_file, json.dumps(info), launcher, max_message_bytes)


def _finish(kernel: Kernel, pid: int) -> None:
    kernel.close()
    # Jupyter gives each kernel a process group, so its other members were started by cells.
    if os.getpid() == pid == os.getpgrp() and "JPY_PARENT_PID" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(pid, signal.SIGTERM)


def _serve(kernel: Kernel, connection_file: str, arguments: list[str]) -> None:
    interrupts = Interrupts(kernel.is_wanted)

    # Loading makes many objects and almost no garbage.
    gc.disable()
    from ferrax.kernel._app import IPKernelApp

    app = IPKernelApp.instance(connection_file=os.path.abspath(connection_file))
    app.initialize(arguments)
    app.load_shell(kernel, interrupts)
    gc.freeze()
    gc.enable()
    app.run_startup_code()
    kernel.serve(app.kernel)
    if app.kernel.shell.exit_now:
        # jupyter console reads the reply to `exit` only from a kernel that is still alive.
        time.sleep(0.2)


def main() -> None:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print("usage:", _USAGE)
        return
    try:
        connection_file, arguments = _split_arguments(sys.argv[1:])
        kernel = _start(connection_file)
    except (OSError, OverflowError, ValueError) as error:
        sys.exit(f"ferrax kernel: {error}")
    # Registered first, so that it runs last: other exit handlers may still print.
    atexit.register(_finish, kernel, os.getpid())
    try:
        _serve(kernel, connection_file, arguments)
    except Exception:
        # The traceback belongs in the launcher's log, not in a notebook that is about to lose us.
        kernel.close()
        sys.stderr = sys.__stderr__
        raise
