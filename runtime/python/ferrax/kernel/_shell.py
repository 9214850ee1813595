"""The IPython shell that runs cells."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
import traceback
from typing import Any

from IPython.core import history, page
from IPython.core.autocall import ZMQExitAutocall
from IPython.core.error import UsageError
from IPython.core.events import EventManager, available_events
from IPython.core.interactiveshell import InteractiveShell
from traitlets import Instance, Type, default

from ferrax.kernel import _errors, _messages
from ferrax.kernel._display import DisplayMessages, ResultHook
from ferrax.kernel._fork import exit_if_forked, is_forked

# Commands run on a pseudo-terminal that shows colour but takes no keys.
_ENVIRONMENT = {
    "TERM": "xterm-color",
    "CLICOLOR": "1",
    "CLICOLOR_FORCE": "1",
    "FORCE_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}
_HISTORY_DELAY_SECONDS = 0.05
# These draw in the browser, or run on the loop that the kernel already has.
_GUIS = (None, "inline", "ipympl", "widget", "nbagg", "notebook", "webagg", "asyncio")


class _Events(EventManager):
    """Callbacks are users' code too: they reload modules and draw figures."""

    shell: Any

    def trigger(self, event: str, *args: Any, **kwargs: Any) -> None:
        if self.callbacks[event]:
            with self.shell.kernel.interrupts.allowed(take_postponed=False):
                self.shell.in_callback = True
                try:
                    super().trigger(event, *args, **kwargs)
                finally:
                    self.shell.in_callback = False


class HistoryManager(history.HistoryManager):
    """A cell waits while the one before is committed, so quick cells share a commit."""

    def init_db(self) -> None:
        super().init_db()
        # It holds the source of every cell, and SQLite lets all users read what it creates.
        with contextlib.suppress(OSError):
            if os.path.isfile(self.hist_file):
                os.chmod(self.hist_file, 0o600)

    def writeout_cache(self, conn: Any = None) -> None:
        # Only the saving thread brings its own connection.
        if conn is not None:
            time.sleep(_HISTORY_DELAY_SECONDS)
        super().writeout_cache(conn)


class ZMQInteractiveShell(InteractiveShell):
    """Has ipykernel's class name, by which libraries recognise a notebook."""

    displayhook_class = Type(ResultHook)
    display_pub_class = Type(DisplayMessages)
    exiter = Instance(ZMQExitAutocall)
    keepkernel_on_exit = False
    kernel: Any = None
    payload_manager: Any
    configurables: list[Any]
    in_callback = False
    shown_error: dict[str, Any] | None = None
    """The content of the last `error` message."""
    display_failed = False

    def __init__(self, kernel: Any, **options: Any) -> None:
        self.kernel = kernel
        super().__init__(**options)

    @default("exiter")
    def _exiter_default(self) -> ZMQExitAutocall:
        return ZMQExitAutocall(self)

    def init_environment(self) -> None:
        os.environ.update(_ENVIRONMENT)
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")

    def init_virtualenv(self) -> None:
        """A kernel's packages are its own interpreter's, whatever environment launched it."""

    def init_events(self) -> None:
        super().init_events()
        events = _Events(self, available_events)
        events.callbacks = self.events.callbacks
        self.events = events

    def init_history(self) -> None:
        self.history_manager = HistoryManager(shell=self, parent=self)
        self.configurables.append(self.history_manager)

    def init_hooks(self) -> None:
        super().init_hooks()
        self.set_hook("show_in_pager", page.as_hook(self._page), 99)

    def _tee(self, channel: str) -> Any:
        """Keep no copy of printed text, which grows without bound and slows printing down."""
        return contextlib.nullcontext()

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> Any:
        with self.kernel.interrupts.allowed():
            return await super().run_code(code_obj, result, async_=async_)

    async def run_ast_nodes(self, *args: Any, **kwargs: Any) -> Any:
        was_forked = is_forked()
        failed = await super().run_ast_nodes(*args, **kwargs)
        if not was_forked:
            exit_if_forked(int(bool(failed)))
        return failed

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if isinstance(error, SystemExit):
            exit_if_forked(error.code)
        if isinstance(error, asyncio.CancelledError) and self.kernel.loop.was_cancelled:
            error = KeyboardInterrupt().with_traceback(error.__traceback__)
            exc_tuple = (KeyboardInterrupt, error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            # IPython carries on after a callback fails, but Stop was meant for the cell too.
            if self.in_callback:
                self.kernel.interrupts.postpone()
            if not _errors.cut_kernel_frames(error.__traceback__):
                self._showtraceback(KeyboardInterrupt, error, ["KeyboardInterrupt"])
                return
        shown_before = self.shown_error
        super().showtraceback(exc_tuple, *args, **kwargs)
        _errors.forget_formatted_code()
        # IPython only prints exception groups, which leaves a failed cell with no error output.
        if self.shown_error is shown_before and _errors.involves_group(error):
            self._showtraceback(type(error), error, traceback.format_exception_only(error))

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        if is_forked():
            print(*stb, sep="\n", file=sys.stderr)
            return
        self.display_failed |= self.displayhook.is_active
        self.shown_error = _errors.describe_error(etype, evalue, stb)
        self.kernel.publisher.publish("error", self.shown_error)

    def _format_exception_for_storage(self, exception: Any, *args: Any, **kwargs: Any) -> Any:
        """Reuse the traceback just shown, since formatting it is most of the cost of an error."""
        return self.shown_error or _errors.describe_error(type(exception), exception, [])

    @property
    def debugger_cls(self) -> Any:
        from IPython.core.debugger import InterruptiblePdb

        return InterruptiblePdb

    def system(self, cmd: str) -> None:
        """Run a shell command, showing its output as it comes. Stop ends the cell as well."""
        from IPython.utils.process import system  # type: ignore[attr-defined]

        if cmd.rstrip().endswith("&"):
            raise OSError(
                "! cannot start a background process; use subprocess.Popen or %%bash --bg"
            )
        command = self.var_expand(cmd, depth=1)
        with self.kernel.interrupts.not_swallowed():
            status = self.user_ns["_exit_code"] = system(command)
        if status and getattr(self, "system_raise_on_error", False):
            raise subprocess.CalledProcessError(status, command)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        with self.kernel.interrupts.not_swallowed():
            return super().getoutput(cmd, split, depth + 1)

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in _GUIS:
            raise UsageError(
                f"this kernel runs no {gui} event loop; "
                "use %matplotlib inline, or %matplotlib widget with ipympl"
            )
        self.active_eventloop = gui

    def add_payload(self, source: str, **fields: object) -> None:
        self.payload_manager.write_payload({"source": source, **fields})

    def _page(self, data: Any, start: int = 0, screen_lines: int = 0) -> None:
        bundle = data if isinstance(data, dict) else {"text/plain": data}
        self.add_payload("page", data=bundle, start=max(start, 0))

    def set_next_input(self, s: str, replace: bool = False) -> None:
        self.add_payload("set_next_input", text=s, replace=replace)

    def ask_exit(self) -> None:
        exit_if_forked()
        self.exit_now = not self.keepkernel_on_exit
        self.add_payload("ask_exit", keepkernel=bool(self.keepkernel_on_exit))
        if self.exit_now:
            self.kernel.native.stop()

    def get_parent(self) -> _messages.Message:
        """The request that this thread's or task's output appears under."""
        parent: _messages.Message = self.kernel.publisher.get_parent()
        return parent

    def set_parent(self, parent: _messages.Message) -> None:
        """Pin this thread's or task's output to a request that `get_parent` returned."""
        _messages.set_parent(parent)

    parent_header = property(get_parent, set_parent)
