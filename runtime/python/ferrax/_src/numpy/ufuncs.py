"""The `ufunc` class: an elementwise function that can also reduce, accumulate and scatter."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from ferrax._core import Array, Ufunc
from ferrax._src import hooks
from ferrax._src.base.types import ArrayLike, Axes, DTypeLike
from ferrax._src.lax.common import named, no_out

__all__ = ["frompyfunc", "ufunc"]

F = TypeVar("F", bound=Callable[..., Any])
_DEFINITION = ("_func", "nin", "nout", "nargs", "identity")


class ufunc:
    """An elementwise function with the methods of NumPy's ufuncs. Make one with `frompyfunc`.

    `func` takes scalars. `call`, `reduce`, `accumulate`, `at` and `reduceat` are quicker ways of
    doing what would otherwise be derived from it.
    """

    _func: Callable[..., Any] | None = None

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Callable[..., Any] | None = None,
        reduce: Callable[..., Any] | None = None,
        accumulate: Callable[..., Any] | None = None,
        at: Callable[..., Any] | None = None,
        reduceat: Callable[..., Any] | None = None,
    ) -> None:
        self.__name__ = name or getattr(func, "__name__", "ufunc")
        self.__doc__ = func.__doc__
        self._func = func
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity
        self._call = call or hooks.ufunc_methods.vectorize(func)
        self._given = {"reduce": reduce, "accumulate": accumulate, "at": at, "reduceat": reduceat}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _DEFINITION and name in vars(self):
            raise AttributeError(f"the `{name}` of a ufunc is fixed.\nFix: use jnp.frompyfunc.")
        super().__setattr__(name, value)

    def _key(self) -> tuple[Any, ...]:
        # The default call is made anew for each ufunc, around `_func`.
        call = getattr(self._call, "__wrapped__", self._call)
        definition = (getattr(self, name) for name in _DEFINITION)
        return (self.__name__, call, *self._given.values(), *definition)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, ufunc) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((self.__name__, self.nin, self.nout))

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        if out is not None or where is not None:
            no_out(out, self.__name__)
            raise NotImplementedError(f"{self.__name__} does not support `where`.")
        return self._call(*args)

    def _method(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self.nout != 1 or (self.nin != 2 and name != "at"):
            raise ValueError(f"{self.__name__}.{name} needs a function of two inputs, one output.")
        given = self._given.get(name)
        return (
            given(*args, **kwargs)
            if given
            else getattr(hooks.ufunc_methods, name)(self, *args, **kwargs)
        )

    def reduce(
        self,
        a: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Any:
        """Combine the elements along `axis`, from the first to the last."""
        no_out(out, f"{self.__name__}.reduce")
        options = {"keepdims": keepdims, "initial": initial, "where": where}
        return self._method("reduce", a, axis=axis, dtype=dtype, **options)

    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: None = None
    ) -> Any:
        """Like `reduce`, but keeping every intermediate result."""
        no_out(out, f"{self.__name__}.accumulate")
        return self._method("accumulate", a, axis=axis, dtype=dtype)

    def at(
        self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> Any:
        """`a` with the function applied at `indices`, once for each time that one appears.

        Arrays are immutable, so `inplace=False` is required."""
        if inplace:
            raise NotImplementedError(f"{self.__name__}.at needs inplace=False.")
        return self._method("at", a, indices, *([] if b is None else [b]))

    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: DTypeLike = None, out: None = None
    ) -> Any:
        """Reduce each run of `axis` that starts at one of `indices` and ends before the next."""
        no_out(out, f"{self.__name__}.reduceat")
        return self._method("reduceat", a, indices, axis=axis, dtype=dtype)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Any:
        """Apply the function to every pair of an element of `A` and an element of `B`."""
        return self._method("outer", A, B)


class Builtin(ufunc):
    def __reduce__(self) -> str:
        return self.__name__


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """Make a ufunc from a traceable function of `nin` scalars that returns `nout`.

    >>> frompyfunc(lambda a, b: 10 * a + b, 2, 1).reduce(jnp.array([1, 2, 3]))
    Array(123, dtype=int32)
    """
    return ufunc(func, nin, nout, identity=identity)


def builtin(name: str, call: Callable[..., Array], doc: str, identity: Any, nin: int = 2) -> ufunc:
    return named(Builtin(call, nin, 1, identity=identity, call=call), name, doc)


def alias(name: str, function: F) -> F:
    """A plain function under a second name. It is a copy, since a wrapper would slow each call."""
    source = cast(FunctionType, function)
    copy = FunctionType(
        source.__code__, source.__globals__, name, source.__defaults__, source.__closure__
    )
    copy.__kwdefaults__, copy.__annotations__ = source.__kwdefaults__, source.__annotations__
    return named(cast(F, copy), name, f"Another name for `{source.__name__}`.")


def unary(name: str, apply: Ufunc, doc: str) -> Callable[[ArrayLike], Array]:
    def function(x: ArrayLike, /) -> Array:
        return apply(x)

    return named(function, name, doc)


def binary(name: str, apply: Ufunc, doc: str) -> Callable[[ArrayLike, ArrayLike], Array]:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return apply(x1, x2)

    return named(function, name, doc)
