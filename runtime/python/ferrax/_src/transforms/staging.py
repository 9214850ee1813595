"""Calling users' functions on flat lists of arrays, and tracing them into Programs."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from ferrax import _core
from ferrax._core import Array, Program, PyTreeDef, ShapedArray
from ferrax._src.array.abstract import ShapeDtypeStruct, abstract_type
from ferrax._src.array.indexing.refs import Part, Ref
from ferrax._src.array.narrowing import check_narrowing
from ferrax._src.array.placement import typed_sharding
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import zeros_of
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.traces import working_in
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.leaks import checked

F = TypeVar("F", bound=Callable[..., Any])


def check_callable(function: Any, transformation: str) -> None:
    if not callable(function):
        raise TypeError(f"{transformation} needs a function, but got {function!r}.")
    # Every eager derivative comes here, and `inspect` is slow to see through what is not wrapped.
    if type(function) is FunctionType and not function.__code__.co_flags & inspect.CO_GENERATOR:
        return
    if inspect.isgeneratorfunction(function):
        raise TypeError(f"{transformation} cannot trace the generator `{name_of(function)}`.")


def parameter_names(function: Any, count: int) -> list[str]:
    """What `function` calls its first positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}[{position}]" for position in range(count - len(names)))][:count]


def to_arrays(
    leaves: Sequence[Any], describe: Callable[[int], str], *, refs: bool = False
) -> list[Array]:
    """`describe` says where the leaf at a position came from, if it is no array. With `refs`, those
    are left as they are."""
    arrays: list[Any] = []
    for position, leaf in enumerate(leaves):
        cause = None
        try:
            array = leaf if isinstance(leaf, Array) else _core.try_operand(leaf)
        except TypeError as error:
            array, cause = None, error
        if array is None and isinstance(leaf, Ref | Part):
            if not refs or isinstance(leaf, Part):
                what = "part of a ref" if isinstance(leaf, Part) else "a ref"
                raise TypeError(
                    f"{here()}{describe(position)} is {what}, but has to be an array.\n"
                    "Fix: read it with r[...], or let the function close over it."
                )
            arrays.append(leaf)
            continue
        if array is None:
            kind = type(leaf).__name__
            raise TypeError(
                f"{describe(position)} is of type {kind}, which is not a valid array type.\n"
                "Fix: use arrays, numbers, or containers that are registered as pytrees."
            ) from cause
        check_narrowing(array, array.dtype)
        arrays.append(array)
    return arrays


def flatten_arrays(tree: PyTree, name: str, *, refs: bool = False) -> tuple[list[Array], PyTreeDef]:
    leaves, treedef = _core.flatten(tree)
    return to_arrays(leaves, lambda i: pytrees.leaf_names([name], [treedef])[i], refs=refs), treedef


def has_ref(leaves: Sequence[Any]) -> bool:
    """Every eager derivative asks this, and a loop is quicker than `any`."""
    for leaf in leaves:  # noqa: SIM110
        if type(leaf) is Ref:
            return True
    return False


def types_of(arrays: Sequence[Array]) -> list[ShapedArray]:
    return [array.aval for array in arrays]


class Flat:
    """A function from a list of arrays to a list of arrays, made of one over pytrees."""

    out_tree: PyTreeDef
    is_faithful = True
    """Whether the last call gave the function's own results."""

    def __init__(self, function: Callable[..., Any], in_tree: PyTreeDef, name: str = "") -> None:
        """`in_tree` is that of a tuple of arguments."""
        self._function, self._in_tree, self._name = function, in_tree, name or name_of(function)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        leaves, tree = _core.flatten(self._function(*self._in_tree.unflatten(arrays)))
        self.out_tree, label = tree, f"{self._name}'s result"
        outputs = self._to_arrays(leaves, lambda i: pytrees.leaf_names([label], [tree])[i])
        if has_ref(outputs):
            raise ValueError(
                f"{here()}`{self._name}` returned a mutable array reference, which a traced "
                "function cannot.\nFix: return r[...] or freeze(r). In a loop, close over the ref."
            )
        return outputs

    def _to_arrays(self, leaves: list[Any], describe: Callable[[int], str]) -> list[Array]:
        return to_arrays(leaves, describe, refs=True)


class FlatForShapes(Flat):
    """Where only the types of the results matter, a `ShapeDtypeStruct` will do for one."""

    def _to_arrays(self, leaves: list[Any], describe: Callable[[int], str]) -> list[Array]:
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, ShapeDtypeStruct):
                leaves[position], self.is_faithful = zeros_of(abstract_type(leaf)), False
        return super()._to_arrays(leaves, describe)


def subject_for(transformation: str, function: Any, in_tree: PyTreeDef) -> Subject:
    """For a function that is called with the tuple of arguments `in_tree`."""

    def inputs() -> list[str]:
        trees = in_tree.children()
        return pytrees.leaf_names(parameter_names(function, len(trees)), trees)

    return Subject(transformation, function, inputs)


class Staged(NamedTuple):
    """A traced function."""

    program: Program
    out_tree: PyTreeDef

    @property
    def out_types(self) -> list[ShapedArray]:
        return self.program.out_types

    @property
    def is_concrete(self) -> bool:
        """If it captured a symbol, it is good only while that symbol's transformation runs."""
        return self.program.is_concrete

    def __call__(
        self,
        arrays: Sequence[Any],
        checkpoint: bool = False,
        policy: Any = None,
        prevent_cse: bool = True,
    ) -> list[Array]:
        # Closures that the first release pickled call this with `checkpoint=True`.
        return self.program.call(arrays, (policy, prevent_cse) if checkpoint else None)


def shapes_of(staged: Staged, shardings: Sequence[Any] = ()) -> PyTree:
    """The results as structs. Each has the sharding that its type shows, or one of `shardings`."""
    return staged.out_tree.unflatten(
        ShapeDtypeStruct._of(ty, sharding)
        for ty, sharding in zip(
            staged.out_types, shardings or map(typed_sharding, staged.out_types), strict=True
        )
    )


def stage(subject: Subject, flat: Flat, types: Sequence[ShapedArray]) -> Staged:
    return Staged(checked(_core.trace)(subject, flat, types), flat.out_tree)


def stage_function(
    transformation: str, function: Any, in_tree: PyTreeDef, types: Sequence[ShapedArray]
) -> Staged:
    return stage(subject_for(transformation, function, in_tree), Flat(function, in_tree), types)


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """In this block, operations on concrete arrays run at once, even while jit traces.

    >>> @fx.jit
    ... def f(x):
    ...     with ensure_compile_time_eval():
    ...         size = int(jnp.arange(3).sum())
    ...     return jnp.full(size, x)
    >>> f(1.0).shape
    (3,)
    """
    outer = _core.Context()
    with working_in(outer if outer.is_eager else outer.folding()):
        yield


def as_tuple(value: Any) -> tuple[Any, ...]:
    """An option that is one item, several, or None."""
    if value is None:
        return ()
    return (value,) if isinstance(value, int | str) or hasattr(value, "__index__") else tuple(value)


def look_like(wrapper: F, function: Any) -> F:
    """`functools.update_wrapper` for any callable: a class, or an object whose `__name__` is no
    string. No attribute of `function` hides one that the wrapper has."""
    try:
        functools.update_wrapper(wrapper, function, updated=())
    except TypeError:
        wrapper.__doc__, vars(wrapper)["__wrapped__"] = function.__doc__, function
    if (attributes := getattr(function, "__dict__", None)) and not isinstance(function, type):
        own = vars(wrapper)
        for name, value in attributes.items():
            if name != "_argnums" and not hasattr(wrapper, name):
                own[name] = value
    return wrapper


def wraps(
    function: Callable[..., Any], argnums: Any
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`look_like`, for a transformation that passes every argument on to `function`, and
    itself depends only on those at `argnums`, or on all if that is None. Guards rely on this."""

    def decorate(wrapper: Callable[..., Any]) -> Callable[..., Any]:
        vars(wrapper)["_argnums"] = argnums
        return look_like(wrapper, function)

    return decorate


def fix_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], free: Sequence[int]
) -> Callable[..., Any]:
    """`function` of only the arguments at the positions `free`."""

    def partial(*values: Any) -> Any:
        merged = list(args)
        for position, value in zip(free, values, strict=True):
            merged[position] = value
        return function(*merged, **kwargs)

    partial.__name__ = name_of(function)
    return partial
