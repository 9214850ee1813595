"""Python's bytecode as a few instructions that are the same in every version.

    return x * config["rate"]

becomes `load x`, `global config`, `constant "rate"`, `item`, `operate`, `return`. Whatever is not
understood becomes `flush`, which counts all that is on the stack as read whole. So an unknown
opcode costs precision, and never hides a read.
"""

import collections
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ferrax._guards.values import Constant

Instruction = tuple[str, Any]

_FLUSH: Instruction = ("flush", None)
_NULL: Instruction = ("null", None)
_UNKNOWN: Instruction = ("consume", 0)
_HAS_METHOD_BIT = int(sys.version_info >= (3, 12))
# From 3.14 on, a subscript is a binary operation.
_SUBSCRIPT = None if "BINARY_SUBSCR" in dis.opmap else 26
_JUMPS = frozenset(dis.hasjrel)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_FIXED: dict[str, list[Instruction]] = {
    **{name: [] for name in ("COPY_FREE_VARS", "MAKE_CELL", "NOP", "PRECALL", "RESUME")},
    "BINARY_SLICE": [("slice", 2), ("item", None)],
    "BINARY_SUBSCR": [("item", None)],
    "COMPARE_OP": [("consume", 2)],
    "CONTAINS_OP": [("contains", None)],
    "IS_OP": [("identical", None)],
    "LOAD_CLOSURE": [_UNKNOWN],
    "POP_TOP": [("pop", None)],
    "PUSH_NULL": [_NULL],
    "RETURN_VALUE": [("return", None)],
    "STORE_SUBSCR": [("store_item", None)],
    "TO_BOOL": [("test", None), _UNKNOWN],
    "UNARY_NEGATIVE": [("consume", 1)],
    "UNARY_NOT": [("test", None), _UNKNOWN],
}
_COUNTED = {
    "BUILD_LIST": "consume",
    "BUILD_SLICE": "slice",
    "BUILD_TUPLE": "tuple",
    "COPY": "copy",
    "SWAP": "swap",
}
_NAMED = {
    "IMPORT_FROM": "import_from",
    "IMPORT_NAME": "import",
    "LOAD_NAME": "global",
    "STORE_ATTR": "store_attribute",
    "STORE_GLOBAL": "store_global",
}


class Decoded(NamedTuple):
    instructions: list[Instruction]
    reassigned: frozenset[str]
    """Variables that can hold more than one value in a call."""
    nonlocals: frozenset[str]
    """The variables of enclosing functions that this code, or code inside it, assigns."""
    has_one_result: bool
    names: frozenset[str]
    """All that it could look up as an attribute."""


def _opcodes(code: CodeType) -> Iterator[tuple[str, int]]:
    """What `dis` gives, at a twentieth of its cost. Where paths join, there is a "LABEL"."""
    raw, high = code.co_code, 0
    labels = () if _JUMPS.isdisjoint(raw[::2]) else frozenset(dis.findlabels(raw))  # type: ignore[arg-type]
    for at in range(0, len(raw), 2):
        if at in labels:
            yield "LABEL", 0
        if raw[at] == dis.EXTENDED_ARG:
            high = (high | raw[at + 1]) << 8
        elif raw[at]:  # 0 marks a cache entry.
            yield dis.opname[raw[at]], high | raw[at + 1]
            high = 0


def _variables(code: CodeType, name: str, argument: int) -> Iterator[Instruction]:
    """One opcode can move two variables, as `STORE_FAST_LOAD_FAST` does."""
    cells = (*code.co_cellvars, *code.co_freevars)
    variables = [*code.co_varnames, *(cell for cell in cells if cell not in code.co_varnames)]
    verbs = [word.lower() for word in name.split("_") if word in ("LOAD", "STORE")]
    positions = divmod(argument, 16) if len(verbs) == 2 else (argument,)
    for verb, position in zip(verbs, positions, strict=True):
        is_cell = verb == "load" and "FAST" in name and variables[position] in cells
        yield _UNKNOWN if is_cell else (verb, variables[position])


def _translate(code: CodeType, name: str, argument: int) -> list[Instruction]:
    if name in _FIXED:
        return _FIXED[name]
    if name in _COUNTED:
        return [(_COUNTED[name], argument)]
    if name in _NAMED:
        return [(_NAMED[name], code.co_names[argument])]
    if name.startswith(("LOAD_", "STORE_")) and ("FAST" in name or "DEREF" in name):
        return [_FLUSH] * ("FROM_DICT" in name) + list(_variables(code, name, argument))
    if name.startswith("POP_JUMP"):
        return [("test_none" if name.endswith("NONE") else "test", None), _FLUSH]
    match name:
        case "LOAD_CONST":
            return [("constant", Constant(code.co_consts[argument]))]
        case "LOAD_SMALL_INT":
            return [("constant", Constant(argument))]
        case "RETURN_CONST":
            return [_UNKNOWN, ("return", None)]
        case "LOAD_GLOBAL":
            pushed = [_NULL] * (argument & 1) + [("global", code.co_names[argument >> 1])]
            return pushed if sys.version_info < (3, 13) else pushed[::-1]
        case "LOAD_METHOD":
            return [("attribute", code.co_names[argument]), _NULL]
        case "LOAD_ATTR":
            load = ("attribute", code.co_names[argument >> _HAS_METHOD_BIT])
            return [load] + [_NULL] * (argument & _HAS_METHOD_BIT)
        case "LOAD_SUPER_ATTR":
            load = ("attribute", code.co_names[argument >> 2])
            return [("super", None), load] + [_NULL] * (argument & 1)
        case "BINARY_OP":
            return [("item" if argument == _SUBSCRIPT else "operate", None)]
        case "KW_NAMES":
            return [("constant", Constant(code.co_consts[argument])), ("keywords", None)]
        case "CALL":
            return [("call", argument)]
        case "CALL_KW":
            return [("keywords", None), ("call", argument)]
        case "MAKE_FUNCTION":
            return [("function", argument.bit_count() if sys.version_info < (3, 13) else 0)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("swap", 2), ("consume", 1), ("pop", None)]
    return [_FLUSH]


@functools.lru_cache(maxsize=4096)
def decode(code: CodeType) -> Decoded:
    instructions = [x for opcode in _opcodes(code) for x in _translate(code, *opcode)]
    stores = collections.Counter(name for verb, name in instructions if verb == "store")
    inner = [decode(constant) for constant in code.co_consts if type(constant) is CodeType]
    from_inside = frozenset[str]().union(*(x.nonlocals for x in inner))
    nonlocals = from_inside.union(stores).intersection(code.co_freevars)
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    stores.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred])
    returns = sum(verb == "return" for verb, _ in instructions)
    return Decoded(
        instructions,
        from_inside.union(name for name, count in stores.items() if count > 1),
        nonlocals,
        returns == 1 and not code.co_flags & _SUSPENDS,
        frozenset((*code.co_names, *(text for text in code.co_consts if type(text) is str))),
    )
