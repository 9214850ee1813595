"""Abstract interpretation of the user's functions, to find which outside objects they can read.

Each function's instructions are gone through once for each way that it is called, branches not
taken included. An outside object is followed through attributes, known subscripts, variables that
are assigned once, and calls of the user's own functions. Used in any other way, it is read whole.
"""

import contextlib
import enum
import importlib.util
import re
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, Protocol

from ferrax._src.transforms.guards.bytecode import Decoded
from ferrax._src.transforms.guards.contents import Contents
from ferrax._src.transforms.guards.lookup import Lookup
from ferrax._src.transforms.guards.places import MISSING, Ledger, Place, is_constant
from ferrax._src.transforms.guards.values import (
    Closure,
    Computed,
    Known,
    Scope,
    Super,
    Updated,
    Value,
)

# Beside a callable on the stack, where a method has `self`.
_NULL = Known(None)


class Calls(Protocol):
    ledger: Ledger
    contents: Contents
    lookup: Lookup

    def use(self, *values: Value) -> None: ...
    def call(
        self, callee: Value, args: Iterable[Value], kwargs: dict[str, Value], caller: Scope | None
    ) -> Value: ...


def known(ledger: Ledger, value: Value) -> Any:
    """The constant that `value` is, on which the trace then depends, or else missing."""
    if isinstance(value, Known):
        return value.value
    if isinstance(value, Place) and is_constant(value.value):
        ledger.touch(value)
        return value.value
    return MISSING


def key_of(ledger: Ledger, value: Value) -> Any:
    """Like `known`, but a member of an enum will do too."""
    if isinstance(value, Place) and isinstance(value.value, enum.Enum):
        ledger.pin(value)
        return value.value
    return known(ledger, value)


def attribute(calls: Calls, owner: Value, name: str) -> Value:
    found = None
    if isinstance(owner, Place):
        found = calls.lookup.attribute(owner, name)
    elif isinstance(owner, Super):
        found = calls.lookup.inherited(owner, name)
    else:
        calls.use(owner)
    if found is None:
        # It may be of any object that is read whole.
        calls.contents.mention([name])
        calls.contents.has_every_name |= name == "__dict__"
    return _resolved(calls, found)


def _resolved(calls: Calls, value: Value) -> Value:
    return calls.call(value.call, (), {}, None) if isinstance(value, Computed) else value


def globals_of(ledger: Ledger, scope: Scope) -> Place:
    return ledger.first(scope.function.part("__globals__"))


def owner_of(scope: Scope, name: str) -> Scope:
    """The scope that has the variable, or the outermost if it is a cell of that one's function."""
    while scope.outer and name in scope.code.co_freevars:
        scope = scope.outer
    return scope


def cell_of(scope: Scope, name: str) -> Place | None:
    """The variable, if it is in the closure of a function from outside."""
    scope = owner_of(scope, name)
    if name not in scope.code.co_freevars:
        return None
    cell = scope.function.part("__closure__").item(scope.code.co_freevars.index(name))
    contents = MISSING
    with contextlib.suppress(ValueError):
        contents = cell.value.cell_contents
    return cell.child("attribute", "cell_contents", contents, name)


class Interpreter:
    """One call. The stack holds only its top: below that, everything is unknown."""

    def __init__(self, calls: Calls, scope: Scope, code: Decoded) -> None:
        self._calls, self._scope, self._code = calls, scope, code
        self._ledger, self._lookup, self._use = calls.ledger, calls.lookup, calls.use
        self._stack: list[Value] = []
        self._keywords: tuple[str, ...] = ()
        self._result: Value = None
        self._evaluators: list[Value] = []

    def run(self) -> Value:
        self._calls.contents.mention(self._code.texts)
        for name in self._code.reassigned & self._scope.variables.keys():
            self._use(self._scope.variables.pop(name))
        for verb, argument in self._code.instructions:
            _ACTIONS[verb](self, argument)
        if self._evaluators:  # They may run any text.
            self._expose(self._variables())
            self.do_reflect(None)
            self._use(globals_of(self._ledger, self._scope))
        return self._result

    # The stack

    def _take(self) -> Value:
        value = self._stack.pop() if self._stack else None
        if type(value) is not Updated:
            return value
        self._use(value)
        return None

    def _take_many(self, count: int) -> list[Value]:
        return [self._take() for _ in range(count)][::-1]

    def _deepen(self, count: int) -> None:
        self._stack[:0] = [None] * (count - len(self._stack))

    def do_flush(self, _: None) -> None:
        self._use(*self._stack)
        self._stack.clear()

    def do_consume(self, count: int) -> None:
        self._use(*self._take_many(count))
        self._stack.append(None)

    def do_pop(self, _: None) -> None:
        self._take()

    def do_copy(self, depth: int) -> None:
        self._deepen(depth)
        self._stack.append(self._stack[-depth])

    def do_swap(self, depth: int) -> None:
        self._deepen(depth)
        self._stack[-1], self._stack[-depth] = self._stack[-depth], self._stack[-1]

    def do_null(self, _: None) -> None:
        self._stack.append(_NULL)

    def do_constant(self, constant: Known) -> None:
        self._stack.append(constant)

    def _build(self, count: int, make: Callable[[list[Any]], Any]) -> None:
        parts = self._take_many(count)
        self._use(*parts)
        values = [known(self._ledger, part) for part in parts]
        self._stack.append(None if any(x is MISSING for x in values) else Known(make(values)))

    def do_tuple(self, count: int) -> None:
        self._build(count, tuple)

    def do_slice(self, count: int) -> None:
        self._build(count, lambda parts: slice(*parts))

    # Variables

    def _global(self, name: str) -> Place:
        return globals_of(self._ledger, self._scope).item(name, name)

    def do_global(self, name: str) -> None:
        found = self._lookup.found(self._global(name))
        builtins = self._scope.function.value.__builtins__
        self._stack.append(found or (Place(builtins[name], name) if name in builtins else None))
        if not found and name in ("eval", "exec"):
            self._evaluators.append(self._stack[-1])
        elif not found and name == "locals":
            self._expose(self._variables())

    def _variables(self) -> set[str]:
        code = self._scope.code
        return {*code.co_varnames, *code.co_cellvars, *code.co_freevars}

    def _expose(self, names: set[str]) -> None:
        """Code that cannot be seen gets these variables, also those assigned from here on."""
        for name in sorted(names):
            (self.do_load if name in self._variables() else self.do_global)(name)
            self._use(self._take())

    def _evaluate(self, evaluator: Value, args: list[Value]) -> None:
        """For `eval(text)`. If the text is known, it reads only what it names."""
        text = known(self._ledger, args[0])
        if type(text) is str:
            names = set(re.findall(r"[^\W\d]\w*", text))
            self._calls.contents.mention(names)
            self._evaluators.remove(evaluator)
            self._expose(names)
            if not names.isdisjoint(("globals", "vars")):
                self._evaluators.append(None)

    def do_reflect(self, _: None) -> None:
        self._calls.contents.has_every_name = True

    def do_load(self, name: str) -> None:
        if cell := cell_of(self._scope, name):
            self._stack.append(self._lookup.found(cell))
        else:
            # One that is read before it is assigned, as in a loop, stays unknown.
            self._stack.append(owner_of(self._scope, name).variables.setdefault(name, None))

    def _take_unless_update(self, target: Callable[[], Value]) -> Value:
        if self._stack and type(top := self._stack[-1]) is Updated and top.place is target():
            self._stack.pop()
            return None
        return self._take()

    def do_store(self, name: str) -> None:
        value, scope = self._take_unless_update(lambda: cell_of(self._scope, name)), self._scope
        self._ledger.has_writes |= cell_of(scope, name) is not None
        is_shared = name in self._code.reassigned or name in scope.code.co_freevars
        if is_shared or (name in scope.variables and name not in self._code.exact):
            self._use(value)
        else:
            scope.variables[name] = value

    def do_store_global(self, name: str) -> None:
        self._ledger.has_writes = True
        self._use(self._take_unless_update(lambda: self._global(name)))

    def do_import(self, name: str) -> None:
        level, names = (known(self._ledger, value) for value in self._take_many(2))
        if level:
            package = self._scope.function.value.__globals__.get("__package__")
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name("." * level + name, package)
        self._stack.append(self._lookup.module(name if names else name.partition(".")[0]))

    def do_import_from(self, name: str) -> None:
        self.do_copy(1)
        self.do_attribute(name)

    # Objects

    def do_attribute(self, name: str) -> None:
        self._stack.append(attribute(self._calls, self._take(), name))

    def _item(self, owner: Value, key: Value) -> Value:
        if not isinstance(owner, Place):
            self._use(owner, key)
            return None
        self._use(key)
        return _resolved(self._calls, self._lookup.item(owner, key_of(self._ledger, key), key))

    def do_item(self, _: None) -> None:
        self._stack.append(self._item(*self._take_many(2)))

    def _store(self, owner: Value, name: str | None, target: Callable[[], Value]) -> None:
        self._use(self._take_unless_update(target))
        if isinstance(owner, Place):
            self._lookup.assign(owner, name)

    def do_store_attribute(self, name: str) -> None:
        owner = self._take()
        self._store(owner, name, lambda: attribute(self._calls, owner, name))

    def do_store_item(self, _: None) -> None:
        owner, key = self._take_many(2)
        self._use(key)
        self._store(owner, None, lambda: self._item(owner, key))

    def do_operate(self, _: None) -> None:
        right, left = self._take(), self._take()
        self._use(right, None if isinstance(left, Place) else left)
        self._stack.append(Updated(left) if isinstance(left, Place) else None)

    def do_contains(self, _: None) -> None:
        key, owner = self._take_many(2)
        self._use(key)
        if isinstance(owner, Place):
            self._lookup.contains(owner, key_of(self._ledger, key))
        self._stack.append(None)

    def do_identical(self, _: None) -> None:
        pair = self._take_many(2)
        has_constant = any(isinstance(value, Known) for value in pair)
        for value in pair:
            if isinstance(value, Place):
                (self._ledger.touch if has_constant else self._ledger.pin)(value)
        self._stack.append(None)

    def do_test(self, _: None) -> None:
        if isinstance(value := self._take(), Place):
            self._lookup.test(value)

    def do_test_none(self, _: None) -> None:
        if isinstance(value := self._take(), Place):
            self._ledger.touch(value)

    # Functions

    def do_function(self, operands: int) -> None:
        code = known(self._ledger, self._take())
        self._use(*self._take_many(operands))
        assert type(code) is CodeType
        self._stack.append(Closure(code, self._scope))

    def do_keywords(self, _: None) -> None:
        self._keywords = known(self._ledger, self._take())

    def do_call(self, count: int) -> None:
        callee, *args = (value for value in self._take_many(count + 2) if value is not _NULL)
        names, self._keywords = self._keywords, ()
        if not args and isinstance(callee, Place) and callee.value is vars:
            self._expose(self._variables())
        if args and callee in self._evaluators:
            self._evaluate(callee, args)
        kwargs = {name: args.pop() for name in reversed(names)}
        self._stack.append(self._calls.call(callee, args, kwargs, self._scope))

    def do_super(self, _: None) -> None:
        callee, *args = self._take_many(3)
        self._stack.append(self._calls.call(callee, args, {}, self._scope))

    def do_return(self, _: None) -> None:
        if self._code.has_one_result:
            self._result = self._take()
        self.do_flush(None)


_ACTIONS = {name[3:]: x for name, x in vars(Interpreter).items() if name.startswith("do_")}
