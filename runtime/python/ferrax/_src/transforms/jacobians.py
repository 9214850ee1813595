"""Whole Jacobians and Hessians, by mapping derivatives over a basis."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import convert, iota, reshape, slice_along
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import (
    Argnums,
    Function,
    check_dtypes,
    check_reverse_inputs,
    check_reverse_outputs,
    choose_arguments,
    jvp,
    vjp,
)
from ferrax._src.transforms.staging import check_callable, flatten_arrays, wraps
from ferrax._src.transforms.vmap import vmap


def _starts(arrays: Sequence[Array]) -> list[int]:
    return [0, *itertools.accumulate(array.size for array in arrays)]


def _basis(arrays: Sequence[Array]) -> list[Array]:
    """Along a leading axis, each unit vector of the space that the arrays span together."""
    *starts, total = _starts(arrays)
    rows = iota("int32", (total, 1), 0)
    units = [
        rows == iota("int32", (1, x.size), 1) + start
        for x, start in zip(arrays, starts, strict=True)
    ]
    return [
        reshape(convert(unit, x.dtype, x.weak_type), (total, *x.shape))
        for unit, x in zip(units, arrays, strict=True)
    ]


def _blocks(stacked: Array, axis: int, arrays: Sequence[Array]) -> list[Array]:
    """Cut the basis axis of `stacked` into the shapes of `arrays`."""
    before, after = stacked.shape[:axis], stacked.shape[axis + 1 :]
    return [
        reshape(slice_along(stacked, axis, start, x.size), (*before, *x.shape, *after))
        for x, start in zip(arrays, _starts(arrays), strict=False)
    ]


def jacfwd(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian of `fun`, a column at a time, which suits few inputs and many outputs.

    Each block has the shape of an output followed by that of an input.

    >>> jacfwd(lambda x: x * x[::-1])(jnp.array([1.0, 2.0]))
    Array([[2., 1.],
           [2., 1.]], dtype=float32)
    """
    check_callable(fun, "jacfwd")

    @wraps(fun, argnums)
    def jacobian(*args: Any, **kwargs: Any) -> PyTree:
        function, inputs = choose_arguments("jacfwd", fun, argnums, args, kwargs)
        fix = "pass 1.0 for 1; for a complex function set holomorphic=True, or use jvp"
        check_dtypes("jacfwd", "inputs", inputs, "c" if holomorphic else "f", fix)
        arrays, tree = flatten_arrays(inputs, "arguments")
        push = functools.partial(jvp, function, inputs, has_aux=has_aux)
        out_axes = (None, -1, None) if has_aux else (None, -1)
        result, columns, *aux = vmap(push, out_axes=out_axes)(tree.unflatten(_basis(arrays)))
        if holomorphic:
            check_dtypes("jacfwd", "outputs", result, "c", "leave out holomorphic=True")
        inner = tree if isinstance(argnums, Sequence) else tree.children()[0]
        blocks = pytrees.tree_map(
            lambda x: inner.unflatten(_blocks(x, x.ndim - 1, arrays)), columns
        )
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def jacrev(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The Jacobian of `fun`, a row at a time, which suits many inputs and few outputs.

    Each block has the shape of an output followed by that of an input.
    """
    check_callable(fun, "jacrev")

    @wraps(fun, argnums)
    def jacobian(*args: Any, **kwargs: Any) -> PyTree:
        function, inputs = choose_arguments("jacrev", fun, argnums, args, kwargs)
        check_reverse_inputs("jacrev", inputs, holomorphic, allow_int)
        result, pull, *aux = vjp(function, *inputs, has_aux=has_aux)
        check_reverse_outputs("jacrev", result, holomorphic)
        outputs, out_tree = _core.flatten(result)
        rows = vmap(pull)(out_tree.unflatten(_basis(outputs)))
        leaves, inner = _core.flatten(rows if isinstance(argnums, Sequence) else rows[0])
        cut = [_blocks(leaf, 0, outputs) for leaf in leaves]
        blocks = out_tree.unflatten(
            inner.unflatten(row[i] for row in cut) for i in range(len(outputs))
        )
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The second derivatives of `fun`, by forward mode over reverse mode."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
