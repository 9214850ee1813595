"""Publishing messages, and which request they appear under."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ferrax.kernel._fork import is_forked
from ferrax.kernel._json import dumps

if TYPE_CHECKING:
    from ferrax.kernel._native import Kernel, MessageParts

Message = dict[str, Any]

# Tasks inherit the request that created them. Threads start with none, so they follow the latest
# cell. The header is kept as JSON too, since every `print` passes it on.
pinned_header: ContextVar[str | None] = ContextVar("pinned_header", default=None)
_pinned_request: ContextVar[Message | None] = ContextVar("pinned_request", default=None)


def _parse(parts: MessageParts) -> Message:
    header = json.loads(parts["header"])
    return {
        "header": header,
        "msg_id": header.get("msg_id"),
        "msg_type": header.get("msg_type"),
        "parent_header": json.loads(parts["parent_header"]),
        "metadata": json.loads(parts["metadata"]),
        "content": json.loads(parts["content"]),
        "buffers": [memoryview(buffer) for buffer in parts["buffers"]],
    }


def begin_request(parts: MessageParts) -> Message:
    request = _parse(parts)
    _pinned_request.set(request)
    pinned_header.set(parts["header"])
    return request


def set_parent(parent: Message | None) -> None:
    """Show this thread's or task's output under a request, given whole or by its header."""
    request = parent if not parent or "header" in parent else {"header": parent}
    _pinned_request.set(request or None)
    pinned_header.set(dumps(request["header"]) if request else None)


class Publisher:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def get_parent(self) -> Message:
        if pinned := _pinned_request.get():
            return pinned
        if is_forked():
            return {}
        request = _parse(self._kernel.request())
        return request if request["header"] else {}

    def publish(
        self,
        msg_type: str,
        content: Mapping[str, Any],
        metadata: Mapping[str, Any] | None = None,
        buffers: Iterable[Any] | None = None,
    ) -> None:
        if is_forked():
            # A child has only its descriptors, so it shows what has a plain form.
            if msg_type in ("display_data", "execute_result") and "text/plain" in content["data"]:
                print(content["data"]["text/plain"])
            return
        self._kernel.publish(
            msg_type,
            dumps(content),
            dumps(metadata) if metadata else "{}",
            [b if isinstance(b, bytes) else memoryview(b).tobytes() for b in buffers or ()],
            pinned_header.get(),
        )
