"""Magics that differ between a terminal and a kernel."""

from pathlib import Path
from typing import Any

from IPython.core import page
from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class


@magics_class
class KernelMagics(Magics):
    shell: Any

    @line_magic
    def edit(self, line: str) -> None:
        """Ask the frontend to open a file, or an object's source, in its editor."""
        from IPython.core.magics.code import CodeMagics, MacroToEdit

        options, target = self.parse_options(line, "prn:")
        try:
            path, number, _ = CodeMagics._find_edit_target(self.shell, target, options, ["", ""])
        except MacroToEdit:
            raise UsageError("a macro has no file to edit") from None
        if path:
            self.shell.add_payload(
                "edit_magic", filename=str(Path(path).resolve()), line_number=number
            )

    @line_magic
    def clear(self, line: str) -> None:
        """Clear the cell's output."""
        self.shell.display_pub.clear_output()

    @line_magic
    def autosave(self, line: str) -> None:
        """Accepted, as by ipykernel, though frontends take no autosave interval from a kernel."""
        print("%autosave has no effect; set the interval in the frontend's settings.")

    @line_magic
    def less(self, line: str) -> None:
        """Show a file in the pager."""
        if not line:
            raise UsageError("name the file to show")
        text = Path(line).expanduser().read_text(errors="replace")
        page.page(self.shell.pycolorize(text) if line.endswith(".py") else text)

    @line_magic
    def man(self, line: str) -> None:
        """Show a manual page in the pager."""
        page.page(self.shell.getoutput(f"man {line} | col -b", split=False))

    @line_magic
    def connect_info(self, line: str) -> None:
        """Print how to attach another client to this kernel."""
        import shlex

        path = self.shell.parent.connection_file
        print(Path(path).read_text())
        print(f"\nTo attach a console: jupyter console --existing {shlex.quote(path)}")
