"""Trading time for memory in reverse mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._src.base import pytrees
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import Argnums, Function
from ferrax._src.transforms.checkpoint_policies import as_question, nothing_saveable
from ferrax._src.transforms.refs import closing_over_refs
from ferrax._src.transforms.shared_traces import stage_body
from ferrax._src.transforms.staging import (
    as_tuple,
    check_callable,
    fix_arguments,
    flatten_arrays,
    look_like,
    parameter_names,
    types_of,
    wraps,
)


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

        is_plain = not (static or fixed or kwargs)
        traced = closing_over_refs(args if is_plain else (*(args[i] for i in free), kwargs))
        arrays, tree = flatten_arrays(traced, "arguments")
        body = fun if is_plain else look_like(call, fun)
        staged = stage_body("checkpoint", body, tree, types_of(arrays))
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
