"""The asyncio loop, which runs during cells and between them."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, TypeVar

from ferrax.kernel._fork import exit_if_forked
from ferrax.kernel._interrupts import Interrupts, is_in_event_loop

T = TypeVar("T")


class EventLoop:
    def __init__(self, interrupts: Interrupts) -> None:
        self.was_cancelled = False
        """Whether Stop has cancelled the awaiting cell."""
        self._interrupts = interrupts
        self._loop = asyncio.new_event_loop()
        # One for all requests, so that settings such as NumPy's print options last.
        self._context = contextvars.copy_context()
        self._task: asyncio.Task[None] | None = None
        asyncio.set_event_loop(self._loop)

    def _spin(self) -> None:
        # A task that raises one of these keeps it as its result, but also breaks out of the loop.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            self._loop.run_forever()
        exit_if_forked()

    def prepare(self, function: Callable[[], None]) -> None:
        """Call a function before the loop first runs, in the context that cells will have."""
        self._context.run(function)
        asyncio.set_event_loop(self._loop)

    def idle(self, doorbell: int) -> None:
        """Run background tasks until the descriptor is readable."""
        try:
            self._interrupts.begin_idle()
            self._loop.add_reader(doorbell, self._loop.stop)
            self._spin()
        finally:
            self._interrupts.end_idle()
            self._loop.remove_reader(doorbell)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Serve one request as a task."""
        # Not the task's own result, which a cell that cancels every task would discard.
        outcome: asyncio.Future[T] = self._loop.create_future()

        async def request() -> None:
            try:
                outcome.set_result(await coroutine)
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                self._loop.stop()

        self.was_cancelled = False
        self._task = self._loop.create_task(request(), context=self._context)
        self._task.add_done_callback(lambda _: outcome.done() or self._loop.stop())
        while not self._task.done():
            self._spin()
        return outcome.result()

    def call(self, function: Callable[[], T]) -> T:
        """Serve one request that does not await, even while a cell does."""
        if self._loop.is_running():
            return self._context.copy().run(function)

        async def request() -> T:
            return function()

        return self.run(request())

    async def await_cell(
        self, cell: Coroutine[Any, Any, T], doorbell: int, serve_comm: Callable[[], None]
    ) -> T:
        """Await a cell, while Stop can cancel it and widgets keep working."""
        self._interrupts.handler = self._cancel_cell
        self._loop.add_reader(doorbell, serve_comm)
        try:
            return await cell
        finally:
            self._loop.remove_reader(doorbell)

    def _cancel_cell(self, number: int, frame: FrameType | None) -> None:
        if self._task is not None and asyncio.current_task(self._loop) is not self._task:
            self.was_cancelled = True
            self._loop.call_soon_threadsafe(self._task.cancel)
            if is_in_event_loop(frame):
                return
        raise KeyboardInterrupt
