"""Finding what keeps arrays alive: variables, IPython's record of outputs, and the last error."""

import collections
import dataclasses
import gc
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from ferrax import _core
from ferrax._src.base import html
from ferrax._src.base.sites import running_shell

NUMPY = "NumPy"
Kind = Literal["variable", "output", "traceback", "traces"]
Buffers = dict[int, tuple[int, str]]
"""The bytes and the device of each buffer, by its identity."""

_UNDERSCORES = ("_", "__", "___")
_OUTPUT_NAME = re.compile(r"_{1,3}|_[0-9]+")
_LAST_ERROR = ("last_type", "last_value", "last_traceback", "last_exc")


@dataclasses.dataclass
class Holder:
    name: str
    kind: Kind
    description: str
    buffers: Buffers
    """Those that it is the reason for keeping. Variables may share one; others come after them."""
    reach: Buffers
    """All that it keeps alive."""
    identity: int

    @property
    def bytes(self) -> int:
        return total(self.buffers)


def total(buffers: Buffers, device: str | None = None) -> int:
    return sum(size for size, place in buffers.values() if device in (None, place))


def _ndarray() -> Any:
    return getattr(sys.modules.get("numpy"), "ndarray", ())


def _is_wanted(kind: type) -> bool:
    return issubclass(kind, (_core.Array, _core.Program, _ndarray())) or any(
        "_held_arrays" in vars(base) for base in kind.__mro__
    )


def _barriers(shell: Any) -> list[int]:
    """Nearly everything leads to these, and they lead to everything."""
    shared = gc.get_referents(*sys.modules.values())
    if shell is not None:
        shared += (shell, *vars(shell).values(), shell.history_manager.output_hist)
    return [id(each) for each in shared if type(each) is dict or hasattr(type(each), "traits")]


def _buffers(root: Any, barriers: list[int], most: int = sys.maxsize) -> tuple[Buffers, bool]:
    """Those of the first `most` arrays that `root` keeps alive, and whether that is all."""
    if type(root) in (int, float, str, bool, type(None), type(sys)):
        return {}, True
    if issubclass(type(root), type):
        root = dict(vars(root)) if root.__module__ == "__main__" else None
    buffers: Buffers = {}
    pending, seen = _core.reachable(root, barriers, _is_wanted, most), {}
    is_whole = len(pending) < most
    while pending:
        if id(found := pending.pop()) in seen:
            continue
        seen[id(found)] = found
        if isinstance(found, _core.Array):
            if buffer := _core.buffer_of(found):
                buffers[buffer[0]] = buffer[1:]
        elif isinstance(found, _core.Program):
            pending += found.captured
        elif not isinstance(found, _ndarray()):
            pending += found._held_arrays()
        elif found.flags.owndata:
            buffers[id(found)] = found.nbytes, NUMPY
        else:
            pending += _core.reachable(found.base, [], _is_wanted, most)
    return buffers, is_whole


def describe(value: Any, buffers: Buffers | None = None, is_whole: bool = True) -> str:
    """A few words for a value, found without running any of its code."""
    if issubclass(type(value), (_core.Array, _ndarray())):
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    count = len(_buffers(value, _barriers(running_shell()))[0] if buffers is None else buffers)
    arrays = _count(count, is_whole)
    if issubclass(type(value), _core.Dispatcher):
        return f"jitted function that captured {arrays}"
    return f"{type(value).__name__} of {arrays}"


def _count(arrays: int, is_whole: bool) -> str:
    return ("" if is_whole else "at least ") + html.plural(arrays, "array")


def _is_automatic(shell: Any, name: str, value: Any) -> bool:
    """Whether IPython bound this name to an output, rather than the user to anything."""
    return bool(_OUTPUT_NAME.fullmatch(name)) and shell.user_ns_hidden.get(name, shell) is value


def _roots(shell: Any) -> Iterator[tuple[str, Kind, Any]]:
    namespace = shell.user_ns if shell else vars(sys.modules["__main__"])
    for name, value in list(namespace.items()):
        if not (shell and _is_automatic(shell, str(name), value)):
            yield str(name), "variable", value
    if shell:
        outputs = list(shell.history_manager.output_hist.items())
        outputs = [(f"Out[{number}]", value) for number, value in outputs]
        outputs += ((name, getattr(shell.displayhook, name)) for name in _UNDERSCORES)
        outputs += (x for x in shell.user_ns_hidden.items() if _OUTPUT_NAME.fullmatch(x[0]))
        first_names = {id(value): (name, value) for name, value in reversed(outputs)}
        yield from ((name, "output", value) for name, value in reversed(first_names.values()))
        error = [getattr(sys, name, None) for name in _LAST_ERROR]
        yield "the last traceback", "traceback", [*error, getattr(shell.InteractiveTB, "tb", None)]
    if traces := sys.modules.get("ferrax._src.transforms.shared_traces"):
        yield "cached traces", "traces", list(traces._traces.values())


def find_holders(
    more_variables: Iterable[tuple[str, Any]] = (), most: int = sys.maxsize
) -> list[Holder]:
    """All that keeps arrays alive, with the most bytes first, counting `most` arrays of each."""
    shell = running_shell()
    barriers, holders = _barriers(shell), []
    claimed: set[int] = set()
    roots: list[tuple[str, Kind, Any]] = [(n, "variable", value) for n, value in more_variables]
    for name, kind, value in (*roots, *_roots(shell)):
        reach, is_whole = _buffers(value, barriers, most)
        if reach:
            own = {key: x for key, x in reach.items() if kind == "variable" or key not in claimed}
            claimed.update(reach)
            is_object = kind in ("variable", "output")
            what = describe(value, reach, is_whole) if is_object else _count(len(own), is_whole)
            holders.append(Holder(name, kind, what, own, reach, id(value)))
    return sorted(holders, key=lambda holder: -holder.bytes)


def holders_by_buffer(holders: list[Holder]) -> dict[int, list[Holder]]:
    sharers = collections.defaultdict(list)
    for holder in holders:
        for key in holder.reach:
            sharers[key].append(holder)
    return sharers


def forget_leftovers(shell: Any) -> list[str]:
    """Drop each output, and the last error, if it keeps an array that no variable does.

    Returns their names.
    """
    holders = find_holders()
    needed = {key for holder in holders if holder.kind == "variable" for key in holder.reach}
    leftovers = [
        holder
        for holder in holders
        if holder.kind in ("output", "traceback") and not needed.issuperset(holder.reach)
    ]
    _forget_outputs(shell, {holder.identity for holder in leftovers if holder.kind == "output"})
    if any(holder.kind == "traceback" for holder in leftovers):
        for name in _LAST_ERROR:
            vars(sys).pop(name, None)
        shell.InteractiveTB.tb = None
        # The debugger keeps the frames that it last stood in.
        shell.InteractiveTB.pdb = None
    shell.last_execution_result = None
    return [holder.name for holder in leftovers]


def _forget_outputs(shell: Any, identities: set[int]) -> None:
    history = shell.history_manager.output_hist
    for number in [number for number, value in history.items() if id(value) in identities]:
        del history[number]
    for name, value in list(shell.user_ns_hidden.items()):
        if _OUTPUT_NAME.fullmatch(name) and id(value) in identities:
            is_bound = shell.user_ns.get(name) is value
            for namespace in (shell.user_ns_hidden, *[shell.user_ns] * is_bound):
                if name in _UNDERSCORES:
                    namespace[name] = ""
                else:
                    del namespace[name]
    for name in _UNDERSCORES:
        if id(getattr(shell.displayhook, name)) in identities:
            setattr(shell.displayhook, name, "")
