"""The magics that explain a notebook's work. They load the package only when they are used."""

import ast
import contextlib
import gc
import re
import shlex
from pathlib import Path
from types import FunctionType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_cell_magic, line_magic, magics_class
from IPython.core.magic import no_var_expand as as_written
from IPython.display import display

from ferrax import _core
from ferrax._src.notebook.ipython import timers


def _without_comment(line: str) -> str:
    return re.sub(r"(?<!\S)#.*", "", line).strip()


def arguments(line: str) -> list[str]:
    """The words of a magic's line, as a shell would split them."""
    try:
        return shlex.split(_without_comment(line))
    except ValueError as error:
        raise UsageError(f"{error} in {line!r}") from None


@magics_class
class ArrayMagics(Magics):
    shell: Any

    def _run(self, code: str, *, below_magic: bool = True) -> Any:
        """Run as a part of the current cell, and return the value of a last expression."""
        shell = self.shell
        blank = len(code) - len(code.lstrip("\n"))
        source = "\n" * (below_magic + blank) + shell.transform_cell(code)
        name = shell.compile.cache(source, shell.displayhook.prompt_count, raw_code=source)
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
        if last is None:
            return None
        expression = shell.compile(ast.Expression(last.value), name, "eval")
        value = eval(expression, shell.user_global_ns, shell.user_ns)
        return None if shell.displayhook.semicolon_at_end_of_expression(source) else value

    @line_magic
    def jit(self, line: str) -> Any:
        """List jitted functions with their signatures, hits, times and retraces.

        `%jit f` gives the cause of each trace of `f`.
        """
        from ferrax._src.notebook.debugging.jit_report import overview
        from ferrax._src.transforms.guards.search import Search
        from ferrax._src.transforms.jit import Jitted, _everyone

        if expression := _without_comment(line):
            function = self.shell.ev(expression)
            function = getattr(function, "__func__", function)
            # A library's own `jit` gives an object that holds ours.
            is_wrapper = callable(function) and not isinstance(function, FunctionType | type)
            held = Search().inside([function]) if is_wrapper else []
            jitted = next((x for x in (function, *held) if isinstance(x, Jitted)), None)
            if jitted is None:
                raise UsageError(f"{expression} is a {type(function).__name__}, and is not jitted")
            return jitted.explain()
        variables = self.shell.user_ns.items()
        names = {id(x): name for name, x in variables if not name.startswith("_")}
        # A function that was defined again lingers until the next collection.
        named = [x for x in _everyone if id(x) in names]
        taken = {x.__name__ for x in named}
        others = [x for x in _everyone if x._cache_size() and x.__name__ not in taken]
        others = [x for x in others if not str(x.__module__).startswith("ferrax")]
        others = [x for x in others if x._history.concerns_user()]
        return overview([(names.get(id(x), x.__name__), x) for x in [*named, *others]])

    @line_cell_magic
    @as_written
    def profile(self, line: str, cell: str | None = None) -> Any:
        """Show a timeline, and a table of the kernels that ran, with their lines.

        `%%profile [--trace FILE] [--output NAME]` also writes a Chrome trace, or keeps the profile
        in a variable. `%profile STATEMENT` profiles one line.
        """
        from ferrax._src.notebook.debugging.profile import profile

        words = [] if cell is None else arguments(line)
        options = dict(zip(words[::2], words[1::2], strict=False))
        if len(words) % 2 or not options.keys() <= {"--trace", "--output"}:
            raise UsageError("%%profile takes only --trace FILE and --output NAME")
        if not options.get("--output", "name").isidentifier():
            raise UsageError(f"--output needs a variable's name, not {options['--output']!r}")
        path = Path(options["--trace"]).expanduser() if "--trace" in options else None
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise UsageError(f"--trace needs a file in a folder that exists, not {str(path)!r}")
        recorded = None
        try:
            with profile() as recorded:
                return self._run(line if cell is None else cell, below_magic=cell is not None)
        finally:
            # What ran before an error or Stop is worth seeing too.
            if recorded is not None:
                if "--output" in options:
                    self.shell.user_ns[options["--output"]] = recorded
                display(recorded)
                if path:
                    recorded.save(path)

    @cell_magic
    def debug_nans(self, line: str, cell: str) -> Any:
        """Run the cell with the NaN finder on. `%%debug_nans --infs` stops at infinities too."""
        from ferrax._src.base.options import debug_infs, debug_nans

        words = arguments(line)
        if words not in ([], ["--infs"]):
            raise UsageError("%%debug_nans takes only --infs")
        with debug_nans(), debug_infs() if words else contextlib.nullcontext():
            return self._run(cell)

    @cell_magic
    def progress(self, line: str, cell: str) -> Any:
        """Run the cell with a bar for each compiled loop that takes over a quarter of a second."""
        from ferrax._src.base.options import progress

        if arguments(line):
            raise UsageError("%%progress takes no options")
        with progress():
            return self._run(cell)

    @line_magic
    def notices(self, line: str) -> None:
        """Turn notices on or off: `%notices on|off`."""
        from ferrax._src.base import settings

        words = arguments(line)
        if not words:
            print(f"notices are {'on' if settings.read('ferrax_notices') else 'off'}")
        elif words in (["on"], ["off"]):
            settings.update("ferrax_notices", words == ["on"])
        else:
            raise UsageError(f"%notices takes on or off, not {line!r}")

    @line_magic
    def memory(self, line: str) -> None:
        """Show what holds arrays in memory, by variable and device.

        `%memory` lists the largest holders, and `%memory all` lists every one.

        `%memory free` forgets each output (`Out[n]`, `_`) and the last traceback, if it holds an
        array that no variable does. It then gives pooled memory back to the system.
        """
        from ferrax._src.notebook.memory.report import report

        match arguments(line):
            case [] | ["all"] as words:
                display(report(everything=bool(words)))
            case ["free"]:
                print(self._free())
            case words:
                raise UsageError(f"%memory takes all, free or nothing, not {' '.join(words)!r}")

    def _free(self) -> str:
        from ferrax._src.base import devices as _devices
        from ferrax._src.base import html
        from ferrax._src.notebook.memory.holders import forget_leftovers

        before = _core.stats()["live_bytes"]
        names = forget_leftovers(self.shell)
        gc.collect()
        _devices.release_memory()
        after = _core.stats()["live_bytes"]
        if len(names) > 6:
            names[5:] = [f"{len(names) - 5:,} more"]
        forgot = f"Forgot {', '.join(names)}." if names else "No output or traceback held memory."
        freed = f" Freed {html.size(before - after)}." * (before > after)
        return f"{forgot}{freed} Arrays now hold {html.size(after)}."

    @line_magic
    def devices(self, line: str) -> None:
        """Show each device with its memory, and why a GPU cannot be used."""
        from ferrax._src.notebook.display.devices import report

        if arguments(line):
            raise UsageError("%devices takes no arguments")
        display(report())


def register(shell: Any) -> None:
    """Add the magics, but replace none that another library has defined."""
    timers.register(shell)
    for kind, magics in ArrayMagics(shell).magics.items():
        for name, magic in magics.items():
            shell.magics_manager.magics[kind].setdefault(name, magic)
