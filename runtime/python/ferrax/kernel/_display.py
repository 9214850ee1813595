"""IPython's two ways of showing an object, as iopub messages."""

from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher


class ResultHook(DisplayHook):
    """Shows the value of a cell's last expression."""

    shell: Any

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
        self.shell.kernel.publisher.publish(msg_type, content)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.kernel.publisher.publish("clear_output", {"wait": bool(wait)})
