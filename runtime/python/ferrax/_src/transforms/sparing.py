"""The donated arrays that a call leaves alone, because Stop would leave the user nothing else.

In `state = train(state)`, where `train` loops over a donating step, Stop ends `train` and its
variables. The caller's `state` is all that remains, so the first step copies it.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from ferrax import _core
from ferrax._core import Value
from ferrax._src.base.devices import memory_of
from ferrax._src.base.frames import arrays_in, is_function, stack, variables
from ferrax._src.base.ownership import is_ours

# A step's temporaries are often a few times its state, and must still fit beside the copy.
_ROOM_PER_BYTE = 4
# An argument with this many more items than the state has arrays is data.
_MOST_OTHERS = 1000


def spared(offered: list[Any], depth: int) -> tuple[list[Value], int]:
    """Those of `offered` that came from the caller of a loop, and their bytes. The loop is among
    the innermost `depth` frames, and its frame gets a mark that tells this run from the next."""
    frames = itertools.takewhile(is_function, itertools.islice(stack(__name__), depth))
    loop = next((x for x in frames if _updates_in_a_loop(x.f_code, x.f_lasti)), None)
    if loop is None or loop.f_back is None:
        return [], 0
    if loop.f_trace is None:
        loop.f_trace = lambda *_: None
    most = len(offered) + _MOST_OTHERS
    given = _leaves(_arguments(loop), most)
    arrays = [x for x in offered if isinstance(x, Value) and id(x) in given]
    code = loop.f_back.f_code
    names = code.co_names + code.co_varnames + code.co_cellvars + code.co_freevars
    held = set(map(id, arrays_in(loop.f_back, names, most) if arrays else ()))
    arrays = [x for x in arrays if id(x) in held]
    size = sum(x.nbytes for x in arrays)
    return (arrays, size) if arrays and _ROOM_PER_BYTE * size <= _room(arrays[0]) else ([], 0)


@functools.lru_cache(256)
def _updates_in_a_loop(code: CodeType, call: int) -> bool:
    """Whether the result of the call at this offset goes to a local variable, which a loop around
    or after the call assigns."""
    if is_ours(code):
        return False
    instructions = list(dis.get_instructions(code))
    stores = [x for x in instructions if x.opname.startswith("STORE_") and x.offset > call]
    if not stores or not stores[0].opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return False
    offsets = [x.offset for x in stores if x.argval == stores[0].argval]
    jumps = [x for x in instructions if "JUMP_BACKWARD" in x.opname]
    return any(jump.argval <= offset < jump.offset for jump in jumps for offset in offsets)


def _arguments(frame: FrameType) -> list[Any]:
    names, rest, keywords = inspect.getargs(frame.f_code)
    return [value for name, value in variables(frame).items() if name in (*names, rest, keywords)]


def _leaves(trees: Iterable[Any], most: int) -> set[int]:
    def is_data(node: Any) -> bool:
        return type(node) in (list, tuple, dict) and len(node) > most

    found: set[int] = set()
    for tree in trees:
        try:
            found.update(map(id, _core.flatten(tree, is_data)[0]))
        except Exception:
            continue  # What cannot be flattened was not passed to a jitted function.
    return found


def _room(array: Value) -> int:
    if "bytes_free" in (stats := memory_of(array).memory_stats()):
        return stats["bytes_free"] + stats["bytes_reserved"] - stats["bytes_in_use"]
    host = _core.host_memory()
    return int(host["free"] + host["pooled"])
