"""Running combinations by an associative function: as a tree, or as a loop.

A tree takes few steps, which suits a GPU and eager calls. A loop combines half as many pairs, and
passes over memory once, as does its gradient.
"""

import math
from collections.abc import Sequence

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, ShapedArray, Symbol, bind
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.devices import default_backend
from ferrax._src.base.shapes import move_axis, to_axis
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.control_flow import Function, scan
from ferrax._src.transforms.staging import check_callable, flatten_arrays, types_of

# A shorter tree is a few fused kernels.
_SHORTEST_LOOP = 32
# Rounding errors add up along a loop. Beyond this, single precision would lose over three digits.
_LONGEST_SINGLE_LOOP = 4096
# With fewer elements, each step would mostly wait for the one before.
_LEAST_WIDTH = 4


def _stays_accurate(x: Array, length: int) -> bool:
    if not dtypes.issubdtype(x.dtype, np.inexact):
        return True
    part = x.dtype.itemsize // (2 if x.dtype.kind == "c" else 1)
    return part == 8 or (part == 4 and length <= _LONGEST_SINGLE_LOOP)


def _suits_a_loop(arrays: list[Array]) -> bool:
    length = arrays[0].shape[0]
    if isinstance(length, NamedSize):
        return True  # its logarithm is unknown
    widths = [math.prod(x.shape[1:]) for x in arrays]
    return (
        length >= _SHORTEST_LOOP
        and any(isinstance(width, NamedSize) or width >= _LEAST_WIDTH for width in widths)
        and any(isinstance(x, Symbol) and x.to_concrete_value() is None for x in arrays)
        and all(_stays_accurate(x, length) for x in arrays)
        and default_backend() == "cpu"
    )


def _one_by_one(combine: Function, arrays: list[Array], reverse: bool) -> list[Array]:
    def step(total: list[Array], items: list[Array]) -> tuple[list[Array], list[Array]]:
        total = combine([*total, *(x[None] for x in items)])
        return total, [x[0] for x in total]

    firsts = [x[-1:] if reverse else x[:1] for x in arrays]
    rests = scan(step, firsts, [x[:-1] if reverse else x[1:] for x in arrays], reverse=reverse)[1]
    pairs = zip(rests, firsts, strict=True) if reverse else zip(firsts, rests, strict=True)
    return [bind("concatenate", *pair, axis=0) for pair in pairs]


def associative_scan(fn: Function, elems: PyTree, reverse: bool = False, axis: int = 0) -> PyTree:
    """The running combinations of `elems` along `axis`.

    `fn(a, b)` must be associative, and work on many pairs at once. The order in which it groups
    elements depends on their shapes and the device.

    >>> associative_scan(jnp.add, jnp.arange(5))
    Array([ 0,  1,  3,  6, 10], dtype=int32)
    """
    check_callable(fn, "associative_scan")
    arrays, tree = flatten_arrays(elems, "elems")
    axes = [to_axis(axis, x.ndim) for x in arrays]
    if len({x.shape[along] for x, along in zip(arrays, axes, strict=True)}) > 1:
        raise ValueError(
            f"associative_scan needs one size along axis {axis}, but got {types_of(arrays)}."
        )

    def to_front(xs: Sequence[Array]) -> list[Array]:
        return [move_axis(x, along, 0) for x, along in zip(xs, axes, strict=True)]

    def back(xs: Sequence[Array]) -> PyTree:
        return tree.unflatten(move_axis(x, 0, along) for x, along in zip(xs, axes, strict=True))

    def combine(both: list[Array]) -> list[Array]:
        # As in JAX only the leaves count, so a plain tuple may stand for a named one.
        combined, _ = flatten_arrays(
            fn(back(both[: len(axes)]), back(both[len(axes) :])), "fn's result"
        )
        given = types_of(pytrees.leaves(back(both[: len(axes)])))
        if len(combined) != len(given) or not all(
            map(ShapedArray._matches, types_of(combined), given)
        ):
            raise TypeError(
                f"{here()}associative_scan needs `{name_of(fn)}` to return what it takes, "
                f"{tree.unflatten(given)}."
            )
        return to_front(combined)

    lines = to_front(arrays)
    if lines and _suits_a_loop(lines):
        return back(_one_by_one(combine, lines, bool(reverse)))
    return back(_core.associative_scan(combine, lines, 0, bool(reverse)))
