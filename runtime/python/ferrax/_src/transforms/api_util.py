"""What the author of a transformation needs to get from pytrees to flat lists."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import PyTreeDef
from ferrax._src.base import pytrees
from ferrax._src.base.sites import name_of
from ferrax._src.transforms.linear_util import (
    Function,
    Store,
    WrappedFun,
    transformation_with_aux2,
)
from ferrax._src.transforms.staging import as_tuple, fix_arguments


class DebugInfo(NamedTuple):
    """Which function was traced, and for what."""

    traced_for: str
    func_src_info: str
    arg_names: tuple[str, ...] | None = None
    result_paths: tuple[str, ...] | None = None

    @property
    def func_name(self) -> str:
        """The name of the function."""
        return self.func_src_info.partition(" ")[0]

    @property
    def func_filename(self) -> str | None:
        """The file that defines it, if that is known."""
        return self.func_src_info.partition(" at ")[2].rpartition(":")[0] or None

    @property
    def func_lineno(self) -> int | None:
        """Its first line there."""
        return int(self.func_src_info.rpartition(":")[2]) if self.func_filename else None

    def replace_func_name(self, name: str) -> "DebugInfo":
        """A copy in which the function has this name."""
        return self._replace(func_src_info=name + self.func_src_info.removeprefix(self.func_name))

    def with_unknown_names(self) -> "DebugInfo":
        """A copy without the names of arguments and results."""
        return DebugInfo(self.traced_for, self.func_src_info)

    def safe_arg_names(self, expected_count: int) -> tuple[str, ...]:
        """A name for each of so many leaves of the arguments, empty if they are unknown."""
        return _counted(self.arg_names, expected_count)

    def safe_result_paths(self, expected_count: int) -> tuple[str, ...]:
        """Likewise for the results."""
        return _counted(self.result_paths, expected_count)

    def filter_arg_names(self, keep: Sequence[bool]) -> tuple[str, ...] | None:
        """The names of the arguments that are kept, if they are known."""
        return self.arg_names and tuple(compress(self.safe_arg_names(len(keep)), keep))

    def filter_result_paths(self, keep: Sequence[bool]) -> tuple[str, ...] | None:
        """Likewise for the results."""
        return self.result_paths and tuple(compress(self.safe_result_paths(len(keep)), keep))


def _counted(names: tuple[str, ...] | None, count: int) -> tuple[str, ...]:
    if names is not None and len(names) != count:
        raise ValueError(f"expected {count} names, but there are {len(names)}: {names}.")
    return names or ("",) * count


def debug_info(traced_for: str, fun: Function, args: Any, kwargs: Any, **_: Any) -> DebugInfo:
    """Names `fun`, for `linear_util.wrap_init`."""
    code = getattr(inspect.unwrap(fun), "__code__", None)
    place = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
    return DebugInfo(traced_for, name_of(fun) + place)


def _flat(result: Any, store: Store) -> list[Any]:
    leaves, tree = _core.flatten(result)
    store.store(tree)
    return leaves


@transformation_with_aux2
def flatten_fun(f: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """`flatten_fun(fun, in_tree)` is `fun` over the leaves of `(args, kwargs)`, and a function that
    gives the structure of its result once it has been called."""
    args, kwargs = in_tree.unflatten(leaves)
    return _flat(f(*args, **kwargs), store)


@transformation_with_aux2
def flatten_fun_nokwargs(f: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """Like `flatten_fun`, where `in_tree` is the structure of `args` alone."""
    return _flat(f(*in_tree.unflatten(leaves)), store)


def argnums_partial(
    f: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[Any],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`f` of only the arguments at `dyn_argnums`, and those arguments."""
    free = as_tuple(dyn_argnums)

    def partial(inner: Function, /, *values: Any, **kwargs: Any) -> Any:
        return fix_arguments(inner, args, kwargs, free)(*values)

    return f.wrap(partial, (), None), tuple(args[position] for position in free)


def flatten_axes(
    name: str, treedef: PyTreeDef, axis_tree: Any, *, kws: bool = False, tupled_args: bool = False
) -> list[Any]:
    """An entry of `axis_tree`, which is a prefix of `treedef`, for each leaf of that."""
    axes, prefix = pytrees.flatten(axis_tree, is_leaf=lambda x: x is None)
    try:
        subtrees = prefix.flatten_up_to(treedef.unflatten(range(treedef.num_leaves)))
    except ValueError as error:
        raise ValueError(
            f"{name} specification must be a tree prefix of the corresponding value: {error}"
        ) from None
    return [axis for axis, tree in zip(axes, subtrees, strict=True) for _ in pytrees.leaves(tree)]


def safe_map(f: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """`list(map(f, *iterables))`, for iterables that must have one length."""
    return [f(*items) for items in list(zip(*iterables, strict=True))]
