"""What the Rust kernel calls for each request. Cells know it as `get_ipython().kernel`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from ferrax.kernel import _comms, _messages, _queries
from ferrax.kernel._errors import describe_error
from ferrax.kernel._json import dumps
from ferrax.kernel._language import LANGUAGE_INFO
from ferrax.kernel._loop import EventLoop
from ferrax.kernel._messages import Message, Publisher, begin_request
from ferrax.kernel._shell import ZMQInteractiveShell
from ferrax.kernel._streams import flush_wrappers
from ferrax.kernel._timing import Stopwatch, TimingMagics

if TYPE_CHECKING:
    from ferrax.kernel._interrupts import Interrupts
    from ferrax.kernel._native import Kernel, MessageParts


class Executor:
    language_info = LANGUAGE_INFO

    def __init__(self, native: Kernel, interrupts: Interrupts, **shell_options: Any) -> None:
        self.native = native
        self.interrupts = interrupts
        self.publisher = Publisher(native)
        self.loop = EventLoop(interrupts)
        self.comm_manager = _comms.install(self.publisher)
        self.shell: Any = ZMQInteractiveShell.instance(kernel=self, **shell_options)
        self._timing = TimingMagics(self.shell)
        self.shell.register_magics(self._timing)

    # Called from Rust.

    def wait(self, doorbell: int) -> None:
        self.loop.idle(doorbell)

    def execute(
        self, parts: MessageParts, code: str, silent: bool, store: bool, expressions: dict[str, str]
    ) -> str:
        return self.loop.run(self._execute(parts, code, silent, store, expressions))

    def answer(self, parts: MessageParts, query: str) -> str:
        def answer() -> str:
            kind = begin_request(parts)["msg_type"].removesuffix("_request")
            with self.interrupts.allowed():
                return dumps(getattr(self, f"do_{kind}")(**json.loads(query)))

        return self.loop.call(answer)

    def comm(self, parts: MessageParts) -> None:
        def deliver() -> None:
            message = begin_request(parts)
            message["content"].setdefault("data", {})
            with self.interrupts.allowed():
                getattr(self.comm_manager, message["msg_type"])(None, None, message)
            flush_wrappers()

        self.loop.call(deliver)

    async def _execute(
        self, parts: MessageParts, code: str, silent: bool, store: bool, expressions: dict[str, str]
    ) -> str:
        shell = self.shell
        metadata = begin_request(parts)["metadata"]
        shell.shown_error, shell.display_failed = None, False
        count, stopwatch = shell.execution_count if store else None, Stopwatch()
        result = await self._run_cell(
            code,
            store_history=store,
            silent=silent,
            cell_id=metadata.get("cellId"),
            **_meta(metadata),
        )
        spent = stopwatch.stop()
        outcome = {"error": self._error(result), "metadata": {"ferrax": spent.metadata()}}
        if expressions and not outcome["error"]:
            with self.interrupts.allowed():
                outcome["user_expressions"] = shell.user_expressions(expressions)
        payload = shell.payload_manager.read_payload()
        shell.payload_manager.clear_payload()
        if not silent:
            self._timing.record(spent, count, bool(outcome["error"]))
        flush_wrappers()
        if not silent:
            self._timing.show(spent)
        return dumps({**outcome, "payload": payload})

    async def _run_cell(self, code: str, **options: Any) -> Any:
        shell = self.shell
        source = self._source_if_awaiting(code)
        if source is None:
            return shell.run_cell(code, **options)
        # `run_cell` would try to start the loop, which is running already.
        result = None
        try:
            result = await self.loop.await_cell(
                shell.run_cell_async(code, transformed_cell=source, **options),
                self.native.comm_doorbell(),
                lambda: self.native.serve_comm(self),
            )
        finally:
            shell.events.trigger("post_execute")
            if not options["silent"]:
                shell.events.trigger("post_run_cell", result)
        return result

    def _source_if_awaiting(self, code: str) -> str | None:
        """The cell as plain Python, if it awaits on the kernel's own loop."""
        shell = self.shell
        if ("await" not in code and "async" not in code) or str(shell.loop_runner) != "asyncio":
            return None
        try:
            source: str = shell.transform_cell(code)
        except Exception:
            return None  # `run_cell` meets the same error, and shows it.
        return source if shell.should_run_async(code, transformed_cell=source) else None

    def _error(self, result: Any) -> dict[str, Any] | None:
        if result.success and not self.shell.display_failed:
            return None
        shown: dict[str, Any] | None = self.shell.shown_error
        error = (
            result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        )
        if error is None or self.loop.was_cancelled:
            return shown
        # What was shown last may be another error, such as a callback's, or nothing at all.
        lines = shown["traceback"] if shown else []
        return describe_error(type(error), error, lines)

    # What libraries and editors call on ipykernel's kernel object.

    @property
    def execution_count(self) -> int:
        return int(self.shell.execution_count) - 1

    @property
    def _parent_header(self) -> Message:
        return self.get_parent()

    def get_parent(self, channel: str | None = None) -> Message:
        return self.publisher.get_parent()

    def set_parent(self, ident: Any, parent: Message | None = None, channel: str = "shell") -> None:
        """Pin this thread's or task's output to a request, with or without a leading identity."""
        _messages.set_parent(ident if parent is None else parent)

    def do_complete(self, code: str, cursor_pos: int | None = None) -> Message:
        return _queries.complete(self.shell, code, cursor_pos)

    def do_inspect(self, code: str, cursor_pos: int, detail_level: int = 0, **rest: Any) -> Message:
        return _queries.inspect(self.shell, code, cursor_pos, detail_level, **rest)

    def do_is_complete(self, code: str) -> Message:
        return _queries.is_complete(self.shell, code)

    def do_history(self, **query: Any) -> Message:
        return _queries.history(self.shell, **query)

    def do_comm_info(self, target_name: str | None = None) -> Message:
        comms = {
            comm_id: {"target_name": comm.target_name}
            for comm_id, comm in list(self.comm_manager.comms.items())
            if target_name in (None, comm.target_name)
        }
        return {"status": "ok", "comms": comms}

    def do_shutdown(self, restart: bool = False) -> Message:
        """End the kernel after this cell. Jupyter Server then starts a new one."""
        self.native.stop()
        return {"status": "ok", "restart": restart}


def _meta(metadata: Message) -> Message:
    """Older IPython releases take no `cell_meta`."""
    takes_it = "cell_meta" in ZMQInteractiveShell.run_cell.__code__.co_varnames
    return {"cell_meta": metadata} if takes_it else {}
