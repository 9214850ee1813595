"""Running combinations by an associative function: as a tree, or as a loop.

A tree takes few steps, which suits a GPU and eager calls. A loop combines half as many pairs, and
passes over memory once, as does its gradient. But rounding errors add up along it, so it keeps its
totals in double precision.
"""

import math
from collections.abc import Sequence

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, Program, ShapedArray, Symbol, bind
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.config import enable_x64, make_user_context
from ferrax._src.base.devices import used_devices
from ferrax._src.base.shapes import convert, move_axis, to_axis
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.control_flow import Function, scan
from ferrax._src.transforms.staging import check_callable, flatten_arrays, stage_function, types_of

# Set while tracing what may be saved, and then run on a GPU.
for_any_device = make_user_context(False)

# A shorter tree is a few fused kernels.
_SHORTEST_LOOP = 32
# Double precision has nothing wider for its totals. Up to here, a sum keeps 12 digits.
_LONGEST_DOUBLE_LOOP = 4096
# With fewer elements, each step would mostly wait for the one before.
_LEAST_WIDTH = 4

_DOUBLES = {"float32": "float64", "complex64": "complex128"}
# The operations that mean the same in double precision, and only round less.
_WIDENABLE = {
    *("add", "sub", "mul", "div", "neg", "abs", "max", "min", "exp", "log", "log1p", "sqrt"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "select"),
    *("convert", "complex", "real", "imag", "conj", "dot_general", "reduce", "call"),
    *("reshape", "broadcast", "transpose", "slice", "concatenate"),
}


def _widened(x: Array) -> Array:
    return convert(x, np.dtype(_DOUBLES[x.dtype.name])) if x.dtype.name in _DOUBLES else x


def _run_widened(program: Program, operands: list[Array]) -> list[Array]:
    """`program` of its captured arrays and arguments, with double precision in place of single."""
    _, inputs, equations, outputs = program.listing()
    values = dict(zip(inputs, map(_widened, operands), strict=True))

    def read(atoms: list[int | Array]) -> list[Array]:
        return [values[x] if isinstance(x, int) else _widened(x) for x in atoms]

    for operation, atoms, names in equations:
        params = operation.params
        if operation.name == "call":
            results = _run_widened(params["body"], read(atoms))
        else:
            types = {key: params.get(key) for key in ("dtype", "preferred_element_type")}
            changes = {key: _DOUBLES[name] for key, name in types.items() if name in _DOUBLES}
            results = operation.bind(read(atoms), **changes)
        values.update(zip(names, results, strict=True))
    return read(outputs)


def _suits_a_loop(arrays: list[Array]) -> bool:
    length, widths = arrays[0].shape[0], [math.prod(x.shape[1:]) for x in arrays]
    return (
        length >= _SHORTEST_LOOP
        and any(isinstance(width, NamedSize) or width >= _LEAST_WIDTH for width in widths)
        and any(isinstance(x, Symbol) and x.to_concrete_value() is None for x in arrays)
        and all(
            not dtypes.issubdtype(x.dtype, np.inexact)
            or x.dtype.name in _DOUBLES
            or (x.dtype.name in _DOUBLES.values() and length <= _LONGEST_DOUBLE_LOOP)
            for x in arrays
        )
        and len(used_devices()) == 1
        and not for_any_device.value
    )


def _one_by_one(
    combine: Function, arrays: list[Array], reverse: bool, widen: Function = lambda x: x
) -> list[Array]:
    def step(total: list[Array], items: list[Array]) -> tuple[list[Array], list[Array]]:
        total = combine([*total, *(x[None] for x in items)])
        pairs = zip(total, items, strict=True)
        return total, [convert(x[0], like.dtype, like.weak_type) for x, like in pairs]

    firsts = [x[-1:] if reverse else x[:1] for x in arrays]
    others = [x[:-1] if reverse else x[1:] for x in arrays]
    rests = scan(step, [widen(x) for x in firsts], others, reverse=reverse)[1]
    pairs = zip(rests, firsts, strict=True) if reverse else zip(firsts, rests, strict=True)
    return [bind("concatenate", *pair, axis=0) for pair in pairs]


def _as_a_loop(combine: Function, arrays: list[Array], reverse: bool) -> list[Array] | None:
    """None where a tree is quicker or more accurate."""
    if isinstance(arrays[0].shape[0], NamedSize):
        return _one_by_one(combine, arrays, reverse)  # its logarithm is unknown
    if not _suits_a_loop(arrays):
        return None
    if not any(x.dtype.name in _DOUBLES for x in arrays):
        return _one_by_one(combine, arrays, reverse)
    pair = types_of([x[:1] for x in arrays]) * 2
    in_tree = _core.flatten((pair,))[1]
    program = stage_function("associative_scan", combine, in_tree, pair).program
    if not _WIDENABLE.issuperset(program.primitives()):
        return None

    def widely(both: list[Array]) -> list[Array]:
        return _run_widened(program, [*program.captured, *both])

    with enable_x64():
        return _one_by_one(widely, arrays, reverse, _widened)


def associative_scan(fn: Function, elems: PyTree, reverse: bool = False, axis: int = 0) -> PyTree:
    """The running combinations of `elems` along `axis`.

    `fn(a, b)` must be associative, and work on many pairs at once. How it groups elements, and
    whether it rounds the totals in between, depends on their shapes and the device.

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
    totals = _as_a_loop(combine, lines, bool(reverse)) if lines else None
    return back(totals or _core.associative_scan(combine, lines, 0, bool(reverse)))
