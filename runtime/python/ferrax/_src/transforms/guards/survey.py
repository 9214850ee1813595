"""Following calls: into the user's functions, through wrappers, and around what is built in."""

import collections
import functools
import importlib
import types
from collections.abc import Iterable
from typing import Any

from ferrax import _core
from ferrax._src.base.pytree_nodes import REGISTRY
from ferrax._src.transforms import callbacks
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.bytecode import decode
from ferrax._src.transforms.guards.contents import ANY_NEW, Contents, class_member
from ferrax._src.transforms.guards.coverage import Coverage
from ferrax._src.transforms.guards.interpreter import (
    Interpreter,
    attribute,
    cell_of,
    globals_of,
    key_of,
    known,
    owner_of,
)
from ferrax._src.transforms.guards.leaves import guard_leaf
from ferrax._src.transforms.guards.lookup import Lookup
from ferrax._src.transforms.guards.origins import FERRAX, USER
from ferrax._src.transforms.guards.places import MISSING, Ledger, Place, is_key
from ferrax._src.transforms.guards.values import (
    Bound,
    Closure,
    Known,
    Scope,
    Super,
    Transformed,
    Updated,
    Value,
)
from ferrax._src.transforms.staging import as_tuple

# Past these, a function is followed once, and its arguments are read whole.
_MOST_NESTED_CALLS = 16
_MOST_CALLS = 2000

_CALLBACKS = (callbacks.callback, callbacks.io_callback, callbacks.pure_callback)
_TRANSFORMATIONS = {
    "checkpoint", "grad", "hessian", "jacfwd", "jacrev", "jit", "value_and_grad", "vmap",
}  # fmt: skip
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict)
_WRITERS = {"add", "append", "appendleft", "clear", "extend", "insert", "update"}
_GETTERS = {"__getitem__", "get", "pop", "setdefault"}
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)

Args = tuple[Value, ...]
Kwargs = dict[str, Value]


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    pass


def _argnums(wrapper: Any) -> tuple[int, ...] | None:
    argnums = getattr(wrapper, "_argnums", ())
    return None if argnums is None else as_tuple(argnums)


def _is_users_node(kind: type) -> bool:
    return kind in REGISTRY and origins.of_class(kind) is USER


def _is_library_module(value: Value) -> bool:
    is_module = isinstance(value, Place) and type(value.value) is types.ModuleType
    return is_module and origins.of_module(value.value) is not USER  # type: ignore[union-attr]


class Survey:
    """Gathers in `ledger` the guards for all that the calls made through it can read.

    A call is open when the function was handed to other code, so its arguments are not all known.
    With `coverage`, code that did not run is left out.
    """

    def __init__(self, coverage: Coverage | None) -> None:
        self.ledger = Ledger()
        self.contents = Contents(self.ledger, coverage)
        self.lookup = Lookup(self.ledger, self.contents)
        self._coverage = coverage
        self._strays = set(coverage.steps if coverage else ())
        self._open: list[Value] = []
        self._results: dict[tuple[Any, ...], Value] = {}
        self._scopes: list[Scope] = []
        self._running: list[types.CodeType] = []

    @property
    def has_users_code(self) -> bool:
        return bool(self._scopes)

    def finish(self) -> None:
        contents = self.contents
        while contents.advance() or self._open or self._mention_strays():
            self._open += contents.functions
            contents.functions.clear()
            while self._open:
                self.use(self._call(self._open.pop(), (), {}, None, is_open=True))
        for scope in self._scopes:
            scope.variables.clear()  # A closure among them makes a cycle.

    def _mention_strays(self) -> bool:
        """Code can run that no guard leads to, and it too can name fields."""
        strays = self._strays - {scope.code for scope in self._scopes}
        for code in strays:
            self.contents.mention(code.co_names)
        self._strays.clear()
        return bool(strays)

    def use(self, *values: Value) -> None:
        """Anything may be done with these."""
        for value in values:
            if value is None or type(value) is Known:
                continue
            if type(value) is Updated:
                value = value.place
            elif type(value) is Super:
                value = value.instance
            if isinstance(value, Place):
                kind = type(value.value)
                if kind not in (types.MethodType, functools.partial):
                    self.contents.read(value)
                if kind not in (types.FunctionType, types.MethodType, functools.partial):
                    continue
            self._open.append(value)

    def _keep(self, value: Value) -> None:
        """A callback reads its values when it runs, so all that matters is which one it is."""
        if isinstance(value, Place):
            self.ledger.pin(value)
        elif isinstance(value, Bound):
            for part in (value.function, *value.args, *value.kwargs.values()):
                self._keep(part)
        elif isinstance(value, Closure):
            for name in value.code.co_freevars:
                captured = owner_of(value.scope, name).variables.get(name)
                (self.use if isinstance(captured, Closure) else self._keep)(captured)
        else:
            self.use(value)

    def call(
        self, callee: Value, args: Iterable[Value], kwargs: Kwargs, caller: Scope | None
    ) -> Value:
        return self._call(callee, tuple(args), kwargs, caller, is_open=False)

    def _call(
        self, callee: Value, args: Args, kwargs: Kwargs, caller: Scope | None, is_open: bool
    ) -> Value:
        while isinstance(callee, Place) and (inner := self._unwrapped(callee)) is not callee:
            callee = inner
        if isinstance(callee, Bound):
            merged = (*callee.args, *args), callee.kwargs | kwargs
            return self._call(callee.function, *merged, caller, is_open)
        if isinstance(callee, Transformed):
            self._inspected(callee, args, kwargs, is_open)
            self.use(self._call(callee.function, args, kwargs, caller, is_open))
            return None
        if isinstance(callee, Closure):
            return self._run(callee, callee.code, args, kwargs, is_open)
        if isinstance(callee, Place):
            function = callee.value
            if type(function) is types.FunctionType and origins.of_code(function.__code__) is USER:
                return self._run(
                    self.ledger.first(callee), function.__code__, args, kwargs, is_open
                )
            result = MISSING if is_open else self._special(function, args, kwargs, caller)
            if isinstance(function, _DESCRIPTORS) and args and isinstance(args[0], Place):
                result = self._method(function, args[0], args[1:], kwargs, is_open)
            if result is not MISSING:
                return result  # type: ignore[no-any-return]
            self.contents.read(callee)
        self.use(*args, *kwargs.values())
        return None

    def _unwrapped(self, place: Place) -> Value:
        """What calling the object comes down to."""
        value, kind = place.value, type(place.value)
        self.ledger.touch(place)
        if place.is_sealed:
            return place
        if kind is types.MethodType:
            return Bound(place.part("__func__"), (place.part("__self__"),))
        if kind is types.BuiltinMethodType and type(value.__self__) in _CONTAINERS:
            method = getattr(type(value.__self__), value.__name__)
            return Bound(Place(method), (place.part("__self__"),))
        if issubclass(kind, functools.partial) and origins.of_class(kind) is not USER:
            given, named = place.part("args"), place.part("keywords")
            self.ledger.touch(named.applied(len, f"len({place.label}.keywords)"))
            args = tuple(given.item(position) for position in range(len(value.args)))
            return Bound(place.part("func"), args, {x: named.item(x, x) for x in value.keywords})
        is_ours = kind is types.FunctionType and origins.of_code(value.__code__) is FERRAX
        if hasattr(value, "_argnums") if is_ours else issubclass(kind, _core.Dispatcher):
            self.ledger.pin(place)
            self.contents.wrappers.append(value)
            return Transformed(place.part("__wrapped__"), _argnums(value))
        if origins.of_class(kind) is USER and not issubclass(kind, type):
            method = class_member(self.ledger, kind.__mro__, "__call__")
            if method and callable(method.value) and hasattr(type(method.value), "__get__"):
                return Bound(method, (place,))
        return place

    def _inspected(self, callee: Transformed, args: Args, kwargs: Kwargs, is_open: bool) -> None:
        """A transformation itself reads arrays, and all of what it maps or differentiates by."""
        argnums = callee.argnums
        if argnums is None or (is_open and any(position < 0 for position in argnums)):
            self.use(*args, *kwargs.values())
            return
        self.use(*(x for at, x in enumerate(args) if at in argnums or at - len(args) in argnums))
        named = [x for x in kwargs.values() if isinstance(x, Place)]
        self.use(*(x for x in named if hasattr(type(x.value), "shape")))
        # The function gets what unflattening builds, whose fields can depend on any others.
        given = (*args, *named)
        self.use(*(x for x in given if isinstance(x, Place) and _is_users_node(type(x.value))))

    def _run(
        self,
        callee: Place | Closure,
        code: types.CodeType,
        args: Args,
        kwargs: Kwargs,
        is_open: bool,
    ) -> Value:
        coverage = self._coverage
        ran = coverage and coverage.ran(code)
        key = (callee, coverage, is_open, *args, *kwargs.items())
        if key in self._results:
            return self._results[key]
        if coverage and not ran and is_open and not coverage.is_partial:
            self._results[key] = None
            self._keep(Bound(callee, args, kwargs))  # It can only be a callback.
            return None
        is_bare = is_open and not args and not kwargs and not self._running
        is_too_far = len(self._running) >= _MOST_NESTED_CALLS or len(self._results) >= _MOST_CALLS
        if not is_bare and (is_too_far or code in self._running):
            self.use(*args, *kwargs.values())
            self._open.append(callee)
            return None
        if isinstance(callee, Closure):
            scope = Scope(callee.scope.function, code, callee.scope)
        else:
            scope, callee.is_managed = Scope(callee, code, None), False
            self.ledger.touch(callee.part("__code__", is_fixed=False))
        self._scopes.append(scope)
        self._bind(scope, args, kwargs, is_open)
        if not coverage and guard_leaf(self.ledger, self.contents, scope):
            self._results[key] = None
            return None
        self._running.append(code)
        # What a function that did not run calls, it may call in ways that were not recorded.
        self._coverage = coverage if ran else None
        result = self._results[key] = Interpreter(self, scope, decode(code, ran)).run()
        self._coverage = coverage
        self._running.pop()
        return result

    def _bind(self, scope: Scope, args: Args, kwargs: Kwargs, is_open: bool) -> None:
        code, variables = scope.code, scope.variables
        count = code.co_argcount
        names = code.co_varnames[: count + code.co_kwonlyargcount]
        variables.update(zip(names[:count], args, strict=False))
        by_name = names[code.co_posonlyargcount :]
        variables.update((name, value) for name, value in kwargs.items() if name in by_name)
        self.use(*args[count:], *(value for name, value in kwargs.items() if name not in by_name))
        for position, name in enumerate(names):
            if name not in variables and scope.outer is None:
                default = self._default(scope.function, name, position - count)
                self.use(default if is_open else None)
                variables[name] = None if is_open else default
            if isinstance(value := variables.get(name), Place) and not value.is_named:
                value.label, value.is_named = name, True

    def _default(self, function: Place, name: str, position: int) -> Value:
        """`position` counts back from the last positional parameter."""
        defaults = function.part("__defaults__" if position < 0 else "__kwdefaults__", False)
        if defaults.value is None:
            return None
        return self.lookup.found(defaults.item(position if position < 0 else name, name))

    def _method(self, method: Any, owner: Place, args: Args, kwargs: Kwargs, is_open: bool) -> Any:
        """A method of a built-in container, or else missing."""
        if method.__objclass__ not in _CONTAINERS:
            return MISSING
        self.ledger.has_writes |= method.__name__ in (*_WRITERS, "pop", "setdefault")
        if method.__name__ in _WRITERS:
            # Handed on, it may become a callback, which holds this very container.
            (self.ledger.pin if is_open else self.ledger.touch)(owner)
            self.use(*args, *kwargs.values())
            return None
        key = key_of(self.ledger, args[0]) if args and not kwargs else MISSING
        if method.__name__ in _GETTERS and isinstance(owner.value, dict) and is_key(key):
            return self.lookup.found(owner.item(key)) or (args[1] if len(args) > 1 else None)
        return MISSING

    def _special(self, function: Any, args: Args, kwargs: Kwargs, caller: Scope | None) -> Any:
        """A function that is known to read less than all of its arguments, or more than them.
        Gives missing for any other."""
        first = args[0] if args else None
        if function is functools.partial and args:
            return Bound(first, args[1:], kwargs)
        if any(function is callback for callback in _CALLBACKS) and args:
            self._keep(first)
            self.use(*args[1:], *kwargs.values())
            return None
        if type(function) is types.FunctionType and function.__name__ in _TRANSFORMATIONS:
            is_ours = origins.of_code(function.__code__) is FERRAX
            return self._transform(function, args, kwargs) if is_ours and args else MISSING
        if function is getattr or function is hasattr:
            name = known(self.ledger, args[1]) if len(args) > 1 else MISSING
            if type(name) is not str:
                if not _is_library_module(first):
                    return MISSING
                # Whatever the name, it is of no member of the user's objects.
                self.use(*args)
                return None
            found = attribute(self, first, name)
            self.use(*args[2:])
            self.contents.mention([] if found else [ANY_NEW])
            if function is hasattr and isinstance(found, Place):
                self.ledger.touch(found)
            return found if function is getattr else None
        if function is importlib.import_module and type(name := known(self.ledger, first)) is str:
            return self.lookup.module(name)
        if isinstance(first, Place) and not kwargs:
            if function is len:
                return self.lookup.length(first)
            if function is type and len(args) == 1:
                self.ledger.touch(first)
                return Place.of_class(type(first.value))
            if function is vars:
                return attribute(self, first, "__dict__")
            if function is isinstance or function is callable:
                self.ledger.touch(first)
                self.use(*args[1:])
                return None
        if caller and function is globals:
            return globals_of(self.ledger, caller)
        return self._super(args, caller) if caller and function is super else MISSING

    def _transform(self, transformation: Any, args: Args, kwargs: Kwargs) -> Value:
        self.use(*args[1:], *kwargs.values())
        options = [known(self.ledger, value) for value in args[1:]]
        named = {name: known(self.ledger, value) for name, value in kwargs.items()}
        if any(option is MISSING for option in (*options, *named.values())):
            return Transformed(args[0], None)
        try:
            made = transformation(_nothing, *options, **named)
        except (NotImplementedError, RuntimeError, TypeError, ValueError):
            return Transformed(args[0], None)
        return Transformed(args[0], _argnums(made))

    def _super(self, args: Args, caller: Scope) -> Value:
        first = (caller.variables.get(name) for name in caller.code.co_varnames[:1])
        given = args or (cell_of(caller, "__class__"), *first)
        match given:
            case Place() as cls, Place() as instance if cls.value in type(instance.value).__mro__:
                return Super(instance, cls.value)
        self.use(*given)
        return None
