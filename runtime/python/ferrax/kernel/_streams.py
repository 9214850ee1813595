"""`sys.stdout`, `sys.stderr`, `input` and `getpass` in a kernel."""

import builtins
import contextlib
import getpass
import io
import sys
import threading
from typing import Any

from IPython.core.error import StdinNotImplementedError

from ferrax.kernel._messages import Message, pinned_header, set_parent
from ferrax.kernel._native import Kernel, Writer


class _Buffer(io.BufferedIOBase):
    mode = "wb"

    def __init__(self, writer: Writer, descriptor: int, name: str) -> None:
        self.name = name
        self._writer = writer
        self._descriptor = descriptor

    def write(self, data: Any, /) -> int:
        chunk = memoryview(data).tobytes()
        self._writer.write_bytes(chunk)
        return len(chunk)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        """Stay open: a discarded `TextIOWrapper` closes the buffer that it wrapped."""

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True


class OutStream(io.TextIOBase):
    encoding = "utf-8"
    errors = "replace"
    mode = "w"
    line_buffering = write_through = True

    def __init__(self, kernel: Kernel, descriptor: int, name: str) -> None:
        self.name = name
        writer = Writer(kernel, descriptor, pinned_header.get)
        self.buffer = _Buffer(writer, descriptor, name)
        self._descriptor = descriptor
        # Straight into Rust: a method in between would double the cost of `print`.
        vars(self)["write"] = writer.write

    def flush(self) -> None:
        self.buffer.flush()

    def close(self) -> None:
        """Stay open, since later cells still need it."""

    def detach(self) -> Any:
        return self.buffer

    def reconfigure(self, **options: object) -> None:
        """Accept what scripts set on a terminal's stream. Cells always show UTF-8, unbuffered."""

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def set_parent(self, parent: Message) -> None:
        set_parent(parent)


def install(kernel: Kernel) -> None:
    one_prompt = threading.Lock()

    def ask(prompt: object, password: bool) -> str:
        with one_prompt:
            answer = kernel.input(str(prompt), password)
        if answer is None:
            raise StdinNotImplementedError(
                "input was requested, but the frontend that ran this code does not take any"
            )
        return answer

    def input(prompt: object = "", /) -> str:
        """Read a line from the frontend."""
        return ask(prompt, password=False)

    def password(prompt: str = "Password: ", stream: object = None, **options: object) -> str:
        """Read a line from the frontend without showing it."""
        return ask(prompt, password=True)

    # These still write to the descriptors, and must not hold text back from its cell.
    for original in (sys.__stdout__, sys.__stderr__):
        if original is not None:
            original.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    kernel.own_process()
    sys.stdout = OutStream(kernel, 1, "stdout")
    sys.stderr = OutStream(kernel, 2, "stderr")
    builtins.input = input
    getpass.getpass = password


def flush_wrappers() -> None:
    """Flush streams that buffer by themselves: Python's originals, and any that a cell put in."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None and not isinstance(stream, OutStream):
            with contextlib.suppress(Exception):
                stream.flush()
