"""The decorator that compiles a library function into one Program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ferrax import _core
from ferrax._src.array.placement import laid_out
from ferrax._src.base.sites import Subject

F = TypeVar("F", bound=Callable[..., Any])


class Fused(_core.Dispatcher):
    """A jitted function that stays out of sight: it is not counted, hooked or blamed."""

    __wrapped__: Callable[..., Any]
    __qualname__: str

    def _trace(self, parts: Any, types: list[_core.ShapedArray], _stale: None) -> tuple[Any, ...]:
        out_trees = []

        def flat(leaves: list[_core.Array]) -> list[Any]:
            args, kwargs = rebuild_call(parts, leaves)
            outputs, out_tree = _core.flatten(self.__wrapped__(*args, **kwargs))
            out_trees.append(out_tree)
            return outputs

        subject = Subject("jit", self.__wrapped__, lambda: ["an argument"] * len(types))
        return _core.trace(subject, flat, types), out_trees[0], [], None

    def _call_unusual(self, /, *args: Any, **kwargs: Any) -> Any:
        # The function itself gives the clearest error for an odd argument, or copes with it.
        return self.__wrapped__(*args, **kwargs)

    def _call_unhashable(self, /, *args: Any, **kwargs: Any) -> Any:
        """A list given for a shape or axes means the same as a tuple."""
        (positions, values, *others), leaves = self._parse(*args, **kwargs)
        if not any(type(value) is list for value in values):
            return self.__wrapped__(*args, **kwargs)
        frozen = [tuple(value) if type(value) is list else value for value in values]
        new_args, new_kwargs = rebuild_call((positions, frozen, *others), leaves)
        return self(*new_args, **new_kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<function {self.__wrapped__.__name__}>"


def rebuild_call(parts: Any, leaves: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Undo `Dispatcher._parse`."""
    static_positions, static_values, static_names, dynamic_names, tree = parts
    dynamic = tree.unflatten(leaves)
    args = list(dynamic[: len(dynamic) - len(dynamic_names)])
    named = [
        *zip(dynamic_names, dynamic[len(args) :], strict=True),
        *zip(static_names, static_values[len(static_positions) :], strict=True),
    ]
    for position, value in zip(static_positions, static_values, strict=False):
        args.insert(position, value)
    return args, dict(sorted(named, key=lambda item: item[0]))


def _laying_out(function: F, names: tuple[str, ...]) -> F:
    """`function`, whose positional parameters are `names`, made to honour its `out_sharding`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        return laid_out(function(*args, **kwargs), given.get("out_sharding"))

    return cast(F, call)


def fused(*static: str) -> Callable[[F], F]:
    """Trace once for each signature, and run as one Program. `static` names the parameters that
    are not arrays. Python scalars arrive as weak Symbols, and lists as lists of Symbols.

    A static `out_sharding` is applied to the result, so the function need not look at it.
    """

    def decorate(function: F) -> F:
        code = getattr(function, "__wrapped__", function).__code__
        names = code.co_varnames[: code.co_argcount]
        positions = [position for position, name in enumerate(names) if name in static]
        function = _laying_out(function, names) if "out_sharding" in static else function
        return cast(F, functools.update_wrapper(Fused(positions, static, True), function))

    return decorate
