"""Python's bytecode as a few instructions that are the same in every version.

    return x * config["rate"]

becomes `load x`, `global config`, `constant "rate"`, `item`, `operate`, `return`. Whatever is not
understood becomes `flush`, which counts all that is on the stack as read whole. So an unknown
opcode costs precision, and never hides a read.
"""

import bisect
import collections
import dis
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ferrax._src.transforms.guards.values import Known

Instruction = tuple[str, Any]
Steps = frozenset[tuple[int, int]]
"""Pairs of offsets of instructions that ran one after the other. A call starts from -1."""

_FLUSH: Instruction = ("flush", None)
_NULL: Instruction = ("null", None)
_UNKNOWN: Instruction = ("consume", 0)
_HAS_METHOD_BIT = int(sys.version_info >= (3, 12))
# From 3.14 on, a subscript is a binary operation.
_SUBSCRIPT = None if "BINARY_SUBSCR" in dis.opmap else 26
_JUMPS = frozenset(dis.hasjrel)
_LABEL = ("LABEL", 0)
# These never go on to the next instruction.
_LEAVES = {
    "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "JUMP_FORWARD", "RAISE_VARARGS", "RERAISE",
    "RETURN_CONST", "RETURN_VALUE",
}  # fmt: skip
_IDLE = (
    "COPY_FREE_VARS", "EXTENDED_ARG", "JUMP_FORWARD", "MAKE_CELL", "NOP", "NOT_TAKEN", "PRECALL",
    "RESUME",
)  # fmt: skip
_VERBS = ("LOAD", "STORE")
_UNARY = ("CONVERT_VALUE", "FORMAT_SIMPLE", "GET_ITER", "UNARY_INVERT", "UNARY_NEGATIVE")
_FORMATTED = re.compile(r"\.(\w+)")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_FIXED: dict[str, list[Instruction]] = {
    **{
        name: [("test_none" if name.endswith("NONE") else "test", None)]
        for name in dis.opmap
        if name.startswith("POP_JUMP")
    },
    **{name: [] for name in _IDLE},
    **{name: [("consume", 1)] for name in _UNARY},
    "BINARY_SLICE": [("slice", 2), ("item", None)],
    "BINARY_SUBSCR": [("item", None)],
    "COMPARE_OP": [("consume", 2)],
    "CONTAINS_OP": [("contains", None)],
    "FORMAT_WITH_SPEC": [("consume", 2)],
    "IS_OP": [("identical", None)],
    "LOAD_CLOSURE": [_UNKNOWN],
    "MATCH_CLASS": [("reflect", None), _FLUSH],
    "POP_TOP": [("pop", None)],
    "PUSH_NULL": [_NULL],
    "RETURN_VALUE": [("return", None)],
    "STORE_SUBSCR": [("store_item", None)],
    "TO_BOOL": [("test", None), _UNKNOWN],
    "UNARY_NOT": [("test", None), _UNKNOWN],
}
# One opcode can move two variables, as `STORE_FAST_LOAD_FAST` does.
_ACCESSES = {
    **{
        name: ["FAST" if word == "LOAD" else word for word in name.split("_") if word in _VERBS]
        for name in dis.opmap
        if "_FAST" in name
    },
    "LOAD_CLASSDEREF": ["LOAD"],
    "LOAD_DEREF": ["LOAD"],
    "STORE_DEREF": ["STORE"],
}
_COUNTED = {
    "BUILD_LIST": "consume",
    "BUILD_SET": "consume",
    "BUILD_STRING": "consume",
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
    exact: frozenset[str]
    """Those that are assigned only before the first branch, and so in the order written."""
    nonlocals: frozenset[str]
    """The variables of enclosing functions that this code, or code inside it, assigns."""
    has_one_result: bool
    texts: frozenset[str]
    """Its strings, any of which could come to name an attribute."""


def _opcodes(code: CodeType) -> Iterator[tuple[str, int]]:
    """What `dis` gives, at a twentieth of its cost. A label stands where paths part or join."""
    raw, high = code.co_code, 0
    labels = () if _JUMPS.isdisjoint(raw[::2]) else frozenset(dis.findlabels(raw))  # type: ignore[arg-type]
    for at in range(0, len(raw), 2):
        if at in labels:
            yield _LABEL
        if raw[at] == dis.EXTENDED_ARG:
            high = (high | raw[at + 1]) << 8
        elif raw[at]:  # 0 marks a cache entry.
            yield dis.opname[raw[at]], high | raw[at + 1]
            high = 0
        if raw[at] in _JUMPS:
            yield _LABEL


def _opcodes_that_ran(code: CodeType, ran: Steps) -> Iterator[tuple[str, int]]:
    """The basic blocks that were entered. A branch that went only one way leaves no label."""
    blocks: list[list[dis.Instruction]] = []
    for x in dis.get_instructions(code):
        last = blocks[-1][-1] if blocks else None
        if not last or x.is_jump_target or last.opcode in _JUMPS or last.opname in _LEAVES:
            blocks.append([])
        blocks[-1].append(x)
    starts = [block[0].offset for block in blocks]
    live, edges = set(), set()
    for old, new in ran:
        source, target = (bisect.bisect(starts, offset) - 1 for offset in (old, new))
        live.add(target)
        if source != target or new <= old:
            edges.add((source, target))
    exits, entries = (collections.Counter(edge[end] for edge in edges) for end in (0, 1))
    for before, at in itertools.pairwise([-1, *sorted(live)]):
        if (before, at) not in edges or exits[before] > 1 or entries[at] > 1:
            yield _LABEL
        yield from ((x.opname, x.arg or 0) for x in blocks[at])


def _variable_moves(code: CodeType) -> dict[str, list[Instruction]]:
    """For each kind of access, the instruction for each variable, in the order of their numbers."""
    cells = (*code.co_cellvars, *code.co_freevars)
    names = dict.fromkeys((*code.co_varnames, *cells))
    loads: list[Instruction] = [("load", name) for name in names]
    # A fast load of a cell gives the cell itself, for a closure.
    fast = [_UNKNOWN if load[1] in cells else load for load in loads] if cells else loads
    return {"LOAD": loads, "FAST": fast, "STORE": [("store", name) for name in names]}


def _translate(
    code: CodeType, moves: dict[str, list[Instruction]], name: str, argument: int
) -> list[Instruction]:
    if name in _FIXED:
        return _FIXED[name]
    if name in _COUNTED:
        return [(_COUNTED[name], argument)]
    if name in _NAMED:
        return [(_NAMED[name], code.co_names[argument])]
    if kinds := _ACCESSES.get(name):
        if len(kinds) == 1:
            return [moves[kinds[0]][argument]]
        return [moves[kinds[0]][argument >> 4], moves[kinds[1]][argument & 15]]
    match name:
        case "LOAD_CONST":
            return [("constant", Known(code.co_consts[argument]))]
        case "LOAD_FROM_DICT_OR_DEREF":
            return [_FLUSH, moves["LOAD"][argument]]
        case "LOAD_SMALL_INT":
            return [("constant", Known(argument))]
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
        case "BUILD_MAP":
            return [("consume", 2 * argument)]
        case "BUILD_CONST_KEY_MAP":
            return [("consume", argument + 1)]
        case "FORMAT_VALUE":
            return [("consume", 2 if argument & 4 else 1)]
        case "BINARY_OP":
            return [("item" if argument == _SUBSCRIPT else "operate", None)]
        case "KW_NAMES":
            return [("constant", Known(code.co_consts[argument])), ("keywords", None)]
        case "CALL":
            return [("call", argument)]
        case "CALL_KW":
            return [("keywords", None), ("call", argument)]
        case "MAKE_FUNCTION":
            return [("function", argument.bit_count() if sys.version_info < (3, 13) else 0)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("swap", 2), ("consume", 1), ("pop", None)]
    return [_FLUSH]


def _texts(constant: Any) -> Iterator[str]:
    if type(constant) is str:
        yield constant
        yield from _FORMATTED.findall(constant) if "{" in constant else ()
    elif type(constant) in (tuple, frozenset):
        yield from (item for item in constant if type(item) is str)


@functools.lru_cache(maxsize=4096)
def decode(code: CodeType, ran: Steps | None = None) -> Decoded:
    """All of `code`, or only the part that `ran`."""
    opcodes = [*(_opcodes(code) if ran is None else _opcodes_that_ran(code, ran))]
    moves = _variable_moves(code)
    first_label = next((at for at, x in enumerate(opcodes) if at and x is _LABEL), len(opcodes))
    opening, rest = (
        [x for opcode in part for x in _translate(code, moves, *opcode)]
        for part in (opcodes[:first_label], opcodes[first_label:])
    )
    instructions = opening + rest
    early, late = ([name for verb, name in part if verb == "store"] for part in (opening, rest))
    inner = [decode(constant) for constant in code.co_consts if type(constant) is CodeType]
    from_inside = frozenset[str]().union(*(x.nonlocals for x in inner))
    nonlocals = from_inside.union(early, late).intersection(code.co_freevars)
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    early += code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    # Before any branch each store simply replaces the last, unless a closure or a handler sees it.
    exact = set() if code.co_exceptiontable else {*early} - {*code.co_cellvars}
    stores = collections.Counter([*exact, *(name for name in early if name not in exact), *late])
    returns = sum(verb == "return" for verb, _ in instructions)
    constants = (constant.value for verb, constant in instructions if verb == "constant")
    return Decoded(
        instructions,
        from_inside.union(name for name, count in stores.items() if count > 1),
        frozenset(exact.difference(late)),
        nonlocals,
        returns == 1 and not code.co_flags & _SUSPENDS,
        frozenset(text for constant in constants for text in _texts(constant)),
    )
