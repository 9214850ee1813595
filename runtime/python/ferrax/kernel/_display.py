"""IPython's two ways of showing an object, as iopub messages."""

import threading
from collections.abc import Callable
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher

from ferrax.kernel._messages import Message

Hook = Callable[[Message], Message | None]


_WITHOUT_RICH_METHODS = frozenset({bool, int, float, complex, str, bytes, tuple, list, dict, set})


def _may_claim(formatter: Any, kind: type) -> bool:
    """Whether a formatter is the user's own, or something was registered with it for `kind`."""
    return bool(
        type(formatter).__module__ != "IPython.core.formatters"
        or formatter.singleton_printers
        or formatter.deferred_printers
        or not formatter.type_printers.keys().isdisjoint(kind.__mro__)
    )


class _Hooks(threading.local):
    def __init__(self) -> None:
        self.functions: list[Hook] = []


class ResultHook(DisplayHook):
    """Shows the value of a cell's last expression."""

    shell: Any

    def compute_format_data(self, result: Any) -> Any:
        """Asking a dozen formatters about a plain value is much of the cost of a quick cell."""
        display, kind = self.shell.display_formatter, type(result)
        # Once arrays are loaded, containers of them get a table.
        has_table = getattr(display.format, "applies_to", None)
        if kind in _WITHOUT_RICH_METHODS and not (has_table and has_table(result)):
            formatters = dict(display.formatters)
            plain = formatters.pop("text/plain", None)
            others = (display.ipython_display_formatter, display.mimebundle_formatter)
            if plain and not any(_may_claim(f, kind) for f in (*others, *formatters.values())):
                return ({} if (text := plain(result)) is None else {"text/plain": text}), {}
        return super().compute_format_data(result)

    def write_output_prompt(self) -> None:
        """The frontend draws its own."""

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        content = {
            "execution_count": self.prompt_count,
            "data": format_dict,
            "metadata": md_dict or {},
        }
        self.shell.kernel.publisher.publish("execute_result", content)

    def finish_displayhook(self) -> None:
        self._is_active = False


class DisplayMessages(DisplayPublisher):
    """Serves `display`, `update_display` and `clear_output`."""

    shell: Any
    _hooks = _Hooks()

    def publish(
        self,
        data: Any,
        metadata: Any = None,
        *unused: Any,
        transient: Any = None,
        update: bool = False,
        **options: Any,
    ) -> None:
        self._validate_data(data, metadata)
        content = {"data": data, "metadata": metadata or {}, "transient": transient or {}}
        msg_type = "update_display_data" if update else "display_data"
        self._send(msg_type, content)

    def clear_output(self, wait: bool = False) -> None:
        self._send("clear_output", {"wait": bool(wait)})

    def register_hook(self, hook: Hook) -> None:
        """Pass this thread's messages through a function, which returns None to withhold one."""
        self._hooks.functions.append(hook)

    def unregister_hook(self, hook: Hook) -> bool:
        """Return whether the function was registered."""
        if found := hook in self._hooks.functions:
            self._hooks.functions.remove(hook)
        return found

    def _send(self, msg_type: str, content: Message) -> None:
        message: Message = {
            "msg_type": msg_type,
            "header": {"msg_type": msg_type},
            "content": content,
        }
        for hook in self._hooks.functions:
            if (changed := hook(message)) is None:
                return
            message = changed
        self.shell.kernel.publisher.publish(msg_type, message["content"])
