"""Which outside values a piece of code reads, as paths such as `config.rates["decay"]`."""

import dis
import functools
import sys
from types import CodeType
from typing import Any, NamedTuple

_MUTATORS = {"add", "append", "appendleft", "extend", "insert", "setdefault", "update"}
_MUTATORS |= {"clear", "discard", "pop", "popleft", "remove"}
_ATTRIBUTE_SHIFT = int(sys.version_info >= (3, 12))


class Step(NamedTuple):
    is_attribute: bool
    key: Any

    def __str__(self) -> str:
        return f".{self.key}" if self.is_attribute else f"[{self.key!r}]"


class Path(NamedTuple):
    is_global: bool
    """Otherwise it starts at a parameter, a local or a closure variable."""
    name: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Path":
        return Path(self.is_global, self.name, (*self.steps, step))


def _instructions(code: CodeType) -> list[tuple[str, int]]:
    """What `dis` gives, at a twentieth of its cost."""
    found, high, raw = [], 0, code.co_code
    for opcode, low in zip(raw[::2], raw[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif opcode:  # 0 marks a cache entry.
            found.append((dis.opname[opcode], high | low))
            high = 0
    return found


@functools.lru_cache(maxsize=1024)
def paths(code: CodeType) -> tuple[Path, ...]:
    """What `code` reads, less what it also changes, such as a counter of its own traces."""
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    variables = [*code.co_varnames, *cells, *code.co_freevars]
    read: dict[Path, None] = {}
    written: set[Path] = set()
    path: Path | None = None
    # The constant that follows `path`, and may turn out to be its subscript.
    item: Step | None = None
    instructions = _instructions(code)
    for at, (name, argument) in enumerate(instructions):
        if path and not item and name in ("LOAD_ATTR", "LOAD_METHOD"):
            key = code.co_names[argument >> (_ATTRIBUTE_SHIFT if name == "LOAD_ATTR" else 0)]
            if key in _MUTATORS:
                written.add(path)
            path = path.then(Step(True, key))
            continue
        if path and not item and name == "LOAD_CONST":
            item = Step(False, code.co_consts[argument])
            if type(item.key) in (int, str):
                continue
        if path and item and name == "BINARY_SUBSCR":
            path, item = path.then(item), None
            continue
        if path:
            read[path] = None
            if name == "STORE_ATTR":
                written.update([path, path.then(Step(True, code.co_names[argument]))])
            elif name == "COPY" and instructions[at + 1][0] == "LOAD_ATTR":  # `path.key += ...`
                key = code.co_names[instructions[at + 1][1] >> _ATTRIBUTE_SHIFT]
                written.update([path, path.then(Step(True, key))])
            elif name == "STORE_SUBSCR" or (name == "COPY" and item):
                written.update([path, path.then(item)] if item else [path])
        path = item = None
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            path = Path(True, code.co_names[argument >> (name == "LOAD_GLOBAL")])
        elif name == "LOAD_DEREF" or name.startswith("LOAD_FAST"):
            if name.count("LOAD_FAST") == 2:
                read[Path(False, variables[argument >> 4])] = None
                argument &= 15
            path = Path(False, variables[argument])
        elif name == "STORE_GLOBAL":
            written.add(Path(True, code.co_names[argument]))
        elif name == "STORE_DEREF":
            written.add(Path(False, variables[argument]))
    return tuple(path for path in read if path not in written)
