"""Functions with a stack of transformations, each of which may leave something on the side."""

import dataclasses
import functools
from collections.abc import Callable, Generator
from typing import Any

from ferrax._src.base.sites import name_of

Function = Callable[..., Any]
Coroutine = Callable[..., Generator[Any, Any, Any]]


class StoreException(Exception):
    """A store was read before it was filled, or was filled twice."""


class Store:
    """Holds the one thing that a transformation leaves on the side."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def store(self, val: Any) -> None:
        if self._held:
            raise StoreException("the store is full: a wrapped function may be called only once.")
        self._held.append(val)

    @property
    def val(self) -> Any:
        if not self._held:
            raise StoreException("the store is empty: the wrapped function has not been called.")
        return self._held[0]


@dataclasses.dataclass(frozen=True, eq=False)
class WrappedFun:
    """The function `f` under the transformations that have been put on it."""

    f: Function
    f_transformed: Function
    debug_info: Any = None

    @property
    def __name__(self) -> str:
        return name_of(self.f)

    def wrap(self, gen: Function, gen_static_args: Any, out_store: Store | None) -> "WrappedFun":
        """One more transformation, `gen(inner, [store,] *static_args, *args, **kwargs)`."""
        stores = () if out_store is None else (out_store,)
        outer = functools.partial(gen, self.f_transformed, *stores, *gen_static_args)
        return WrappedFun(self.f, outer, self.debug_info)

    def call_wrapped(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the transformed function."""
        return self.f_transformed(*args, **kwargs)


def wrap_init(f: Function, params: Any = None, *, debug_info: Any = None) -> WrappedFun:
    """`f`, ready for transformations. `params` are keyword arguments for every call."""
    return WrappedFun(f, functools.partial(f, **params) if params else f, debug_info)


def transformation2(gen: Function) -> Callable[..., WrappedFun]:
    """Make a transformation of `gen(f, *static_args, *args, **kwargs)`, which calls `f`."""
    return functools.wraps(gen)(lambda fun, *static: fun.wrap(gen, static, None))


def transformation_with_aux2(gen: Function) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    """The same where `gen` gets a store after `f`. The transformation also returns a function that
    gives what was stored."""

    @functools.wraps(gen)
    def transform(fun: WrappedFun, *static: Any) -> tuple[WrappedFun, Callable[[], Any]]:
        store = Store()
        return fun.wrap(gen, static, store), lambda: store.val

    return transform


def _drive(gen: Coroutine, f: Function, /, *args: Any, **kwargs: Any) -> Any:
    steps = gen(*args, **kwargs)
    inner_args, inner_kwargs = next(steps)
    try:
        return steps.send(f(*inner_args, **inner_kwargs))
    finally:
        # Its `with` blocks must end now, and not when it is collected.
        steps.close()


def transformation(gen: Coroutine) -> Callable[..., WrappedFun]:
    """Make a transformation of a generator, which yields `(args, kwargs)` for the function, is sent
    its result, and yields its own."""
    return transformation2(functools.partial(_drive, gen))


def transformation_with_aux(gen: Coroutine) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    """The same for a generator that ends by yielding its result and something on the side."""

    def keep(f: Function, store: Store, /, *args: Any, **kwargs: Any) -> Any:
        result, aside = _drive(gen, f, *args, **kwargs)
        store.store(aside)
        return result

    return transformation_with_aux2(keep)
