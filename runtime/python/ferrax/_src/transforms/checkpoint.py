"""Trading time for memory in reverse mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import PyTreeDef, ShapedArray
from ferrax._src.base import pytrees
from ferrax._src.base.sites import Subject
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import Argnums, Function
from ferrax._src.transforms.checkpoint_policies import as_question, nothing_saveable
from ferrax._src.transforms.refs import closing_over_refs
from ferrax._src.transforms.shared_traces import stage_body, stage_shared
from ferrax._src.transforms.signature import Parts
from ferrax._src.transforms.staging import (
    Flat,
    Staged,
    as_tuple,
    check_callable,
    fix_arguments,
    flatten_arrays,
    look_like,
    parameter_names,
    stage_function,
    types_of,
    wraps,
)


def _stage_with_statics(
    fun: Function, args: Sequence[Any], free: list[int], tree: PyTreeDef, types: list[ShapedArray]
) -> Staged:
    static = tuple(at for at in range(len(args)) if at not in free)
    parts = Parts(static, tuple(args[at] for at in static), (), (), tree)
    subject = Subject("checkpoint", fun, lambda: parts.leaf_names(fun))
    return stage_shared(subject, Flat(fix_arguments(fun, args, {}, free), tree), fun, parts, types)


def checkpoint(
    fun: Function | None = None,
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Callable[..., Any] | None = None,
    static_argnums: Argnums = (),
    static_argnames: str | Sequence[str] = (),
) -> Function:
    """`fun`, except that reverse mode computes its intermediates again and does not keep them.

    That trades time for memory, and changes no result. A `policy` from `checkpoint_policies` names
    results to keep all the same. Without `prevent_cse`, the compiler may share the work with the
    forward pass, unless a loop lies between the two. Static arguments are not traced.

    >>> f = checkpoint(lambda w: jnp.sin(w @ w), policy=fx.checkpoint_policies.dots_saveable)
    >>> fx.ad_checkpoint.print_saved_residuals(f, jnp.ones((3, 3)))
    float32[3,3]
    float32[3,3]
    """
    if fun is None:
        return functools.partial(
            checkpoint,
            prevent_cse=prevent_cse,
            policy=policy,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
        )
    check_callable(fun, "checkpoint")
    names = as_tuple(static_argnames)
    keeps = None if policy is None or policy is nothing_saveable else as_question(policy)
    prevents = any(pytrees.leaves(prevent_cse))

    @wraps(fun, ())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        if any(not -len(args) <= position < len(args) for position in as_tuple(static_argnums)):
            raise ValueError(
                f"static_argnums={static_argnums}, but got {len(args)} positional arguments."
            )
        static = {position % len(args) for position in as_tuple(static_argnums)}
        if names:
            static |= {i for i, x in enumerate(parameter_names(fun, len(args))) if x in names}
        free = [position for position in range(len(args)) if position not in static]
        fixed = {name: kwargs.pop(name) for name in names if name in kwargs}

        def call(*values: Any) -> Any:
            return fix_arguments(fun, args, fixed | values[-1], free)(*values[:-1])

        dynamic = [args[i] for i in free] + [kwargs] * bool(fixed or kwargs)
        arrays, tree = flatten_arrays(closing_over_refs(tuple(dynamic)), "arguments")
        if not (static or fixed or kwargs):
            staged = stage_body("checkpoint", fun, tree, types_of(arrays))
        elif fixed or kwargs:
            staged = stage_function("checkpoint", look_like(call, fun), tree, types_of(arrays))
        else:
            staged = _stage_with_statics(fun, args, free, tree, types_of(arrays))
        outputs = staged(arrays, checkpoint=True, policy=keeps, prevent_cse=prevents)
        return staged.out_tree.unflatten(outputs)

    return recomputed


def checkpoint_name(x: PyTree, name: str) -> PyTree:
    """`x` itself, under a name that the `policy` of a `checkpoint` can ask for."""
    if not isinstance(name, str):
        raise TypeError(f"checkpoint_name needs a string, but got {name!r}.")

    def mark(leaf: Any) -> Any:
        is_traced = isinstance(leaf, _core.Symbol)
        return _core.bind("checkpoint_name", leaf, name=name) if is_traced else leaf

    return pytrees.tree_map(mark, x)
