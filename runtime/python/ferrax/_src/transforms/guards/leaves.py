"""A shortcut for functions that use nothing from outside but ferrax and the built-ins.

Most small helpers are such. They have nothing to follow, so it is enough to guard their names.
"""

import dis
from types import CodeType, ModuleType

from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.contents import Contents
from ferrax._src.transforms.guards.interpreter import cell_of, globals_of
from ferrax._src.transforms.guards.places import MISSING, Ledger
from ferrax._src.transforms.guards.values import Known, Scope

_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_REACH_FURTHER = frozenset(
    dis.opmap[name]
    for name in ("EXTENDED_ARG", "IMPORT_NAME", "LOAD_NAME", "MATCH_CLASS", "STORE_GLOBAL")
)
_REFLECTIVE = frozenset(
    ("__dict__", "dir", "eval", "exec", "format", "getattr", "globals", "hasattr", "locals", "vars")
)


def guard_leaf(ledger: Ledger, contents: Contents, scope: Scope) -> bool:
    """Guard a call of such a function, or return False if it is none."""
    if scope.outer or any(x and type(x) is not Known for x in scope.variables.values()):
        return False
    codes, names, loaded = [scope.code], set[str](), dict[str, None]()
    for code in codes:
        opcodes, arguments = code.co_code[::2], code.co_code[1::2]
        if not _REACH_FURTHER.isdisjoint(opcodes) or not _REFLECTIVE.isdisjoint(code.co_names):
            return False
        at = -1
        while (at := opcodes.find(_LOAD_GLOBAL, at + 1)) >= 0:
            loaded[code.co_names[arguments[at] >> 1]] = None
        names.update(code.co_names, (x for x in code.co_consts if type(x) is str))
        codes += [x for x in code.co_consts if type(x) is CodeType]
    places = [globals_of(ledger, scope).item(name, name) for name in loaded]
    places += filter(None, (cell_of(scope, name) for name in scope.code.co_freevars))
    if not all(x.value is MISSING or isinstance(x.value, ModuleType) for x in places):
        return False
    modules: set[ModuleType] = set()
    for place in places:
        value = place.value
        if value is not MISSING and not origins.is_from_ferrax(value):
            if isinstance(value, ModuleType) or callable(value):
                return False
        elif isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            members = sorted(vars(value).keys() & names)
            namespace = ledger.first(place.part("__dict__")) if members else place
            places += (namespace.item(name, f"{place.label}.{name}") for name in members)
    for place in places:
        ledger.touch(place)
    contents.mention(names)
    return True
