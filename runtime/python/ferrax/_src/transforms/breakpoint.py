"""`debug.breakpoint`: a prompt at which the variables of traced code have values."""

import cmd
import linecache
import pprint
import sys
import traceback
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from ferrax import _core
from ferrax._src.base import pytrees
from ferrax._src.base.traceback_util import include_frame
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.callbacks import pure_callback, split_traced, when_known


class _Frame(NamedTuple):
    file: str
    line: int
    function: str
    variables: dict[str, Any]


class _Prompt(cmd.Cmd):
    """`frames` start with the innermost."""

    prompt = "(jdb) "

    def __init__(self, frames: list[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput, self.frames, self.position = stdin is None, frames, 0

    def _show(self, expression: str, text_of: Callable[[Any], str]) -> None:
        try:
            text = text_of(eval(expression, self.frames[self.position].variables))
        except Exception as error:
            text = f"*** {traceback.format_exception_only(error)[-1].strip()}"
        print(text, file=self.stdout)

    def _list(self, around: int) -> None:
        file, line, *_ = self.frames[self.position]
        print(f"> {file}({line})", file=self.stdout)
        for number in range(line - around, line + around + 1):
            if text := linecache.getline(file, number):
                print("-> " if number == line else "   ", text.rstrip(), file=self.stdout)

    def _move(self, steps: int) -> None:
        self.position = min(max(self.position + steps, 0), len(self.frames) - 1)
        self._list(2)

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: print its value."""
        self._show(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: pretty-print its value."""
        self._show(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """u(p): go to the caller's frame."""
        self._move(1)

    def do_down(self, _: str) -> None:
        """d(own): go back one frame."""
        self._move(-1)

    def do_list(self, _: str) -> None:
        """l(ist): show the source around this frame's line."""
        self._list(5)

    def do_where(self, _: str) -> None:
        """w(here): show the frames, the innermost last."""
        summary = [(file, line, function, None) for file, line, function, _ in self.frames[::-1]]
        print("Traceback:", "".join(traceback.format_list(summary)), sep="\n", file=self.stdout)

    def do_continue(self, _: str) -> bool:
        """c(ontinue): run on."""
        return True

    def do_quit(self, _: str) -> None:
        """q(uit): end the program."""
        sys.exit(0)

    def default(self, line: str) -> None:
        self.do_p(line)

    do_u, do_d, do_l, do_w, do_bt = do_up, do_down, do_list, do_where, do_where
    do_c, do_cont, do_q, do_exit = do_continue, do_continue, do_quit, do_quit
    do_EOF = do_quit


def _is_traced(value: Any) -> bool:
    """Whether it is a pytree with traced leaves, all of which can be used here."""
    context = _core.Context()
    try:
        symbols = [leaf for leaf in pytrees.leaves(value) if isinstance(leaf, _core.Symbol)]
    except Exception:
        return False
    return bool(symbols) and all(map(context.sees, symbols))


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: PyTree = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> PyTree:
    """Open a prompt when the code gets here, with the variables of `num_frames` frames.

    `p x` prints, `u` and `d` change the frame, and `c` runs on. A `token` is returned, and the
    prompt then opens only if that is used.
    """
    stack = traceback.walk_stack(sys._getframe(1))
    chosen = [entry for entry in stack if not filter_frames or include_frame(entry[0])][:num_frames]
    frames, traced = [], []
    for frame, line in chosen:
        own = dict(frame.f_locals)
        traced.append({name: own.pop(name) for name in list(own) if _is_traced(own[name])})
        code = frame.f_code
        frames.append(_Frame(code.co_filename, line, code.co_name, frame.f_globals | own))

    def interact(values: list[dict[str, Any]]) -> None:
        pairs = zip(frames, values, strict=True)
        now = [frame._replace(variables=frame.variables | more) for frame, more in pairs]
        _Prompt(now or [_Frame("", 0, "", {})], stdin, stdout).cmdloop("Entering jdb:")

    if token is None:
        return when_known(interact, traced)
    symbols, rebuild = split_traced(traced)

    def passing(token: PyTree, arrays: list[_core.Array]) -> PyTree:
        interact(rebuild(arrays))
        return token

    return pure_callback(passing, token, *stop_gradient((token, symbols)), vmap_method="sequential")
