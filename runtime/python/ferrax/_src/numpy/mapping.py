"""Applying a function of small arrays across larger ones, by `vmap`."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ferrax._core import Array, bind, operand
from ferrax._src.array.conversion import to_array
from ferrax._src.base.dtypes import requested
from ferrax._src.base.shapes import broadcast_shapes, convert, reshape, to_axis, to_shape
from ferrax._src.base.strictness import object_to_ranks
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.common import filled, flat, pick, positions, truth
from ferrax._src.numpy.shaping import expand_dims
from ferrax._src.transforms.vmap import vmap

__all__ = ["apply_along_axis", "apply_over_axes", "fromfunction", "piecewise", "vectorize"]

_Cores = list[tuple[str, ...]]
_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*")


def _parse(signature: str) -> list[_Cores]:
    text = "".join(signature.split())
    if not _SIGNATURE.fullmatch(text):
        raise ValueError(f'vectorize needs a signature like "(m,n),(n)->(m)", not {signature!r}.')
    sides = (re.findall(_CORE, side) for side in text.split("->"))
    return [[tuple(re.findall(r"\w+", core)) for core in side] for side in sides]


def _record_sizes(shape: Shape, core: tuple[str, ...], sizes: dict[str, int], exact: bool) -> None:
    """Check the last axes of `shape` against the names of a signature."""
    if len(shape) < len(core) or (exact and len(shape) > len(core)):
        raise ValueError(f"vectorize expected the core axes {core}, but got the shape {shape}.")
    for name, size in zip(core, shape[len(shape) - len(core) :], strict=True):
        if sizes.setdefault(name, size) != size:
            raise ValueError(f"vectorize got both {sizes[name]} and {size} for the size {name}.")


def _check_outputs(result: Any, cores: _Cores, sizes: dict[str, int]) -> None:
    outputs = result if isinstance(result, tuple) else (result,)
    if len(outputs) != len(cores):
        raise TypeError(f"the signature has {len(cores)} outputs, but the function {len(outputs)}.")
    for output, core in zip(outputs, cores, strict=True):
        _record_sizes(operand(output, "vectorize").shape, core, sizes, exact=True)


def _map_over(function: Callable[..., Any], arrays: list[Array], ranks: list[int]) -> Any:
    """Call `function` on the last `ranks` axes of each array, broadcasting the others."""
    loops = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
    object_to_ranks("vectorized", loops, None)
    shape = broadcast_shapes(*loops)
    # An array is mapped only along the axes that it has in full, so the others are not copied.
    mapped = [
        [len(loop) >= back and loop[-back] == shape[-back] for back in range(len(shape), 0, -1)]
        for loop in loops
    ]
    for axis in reversed(range(len(shape))):
        function = vmap(function, tuple(0 if flags[axis] else None for flags in mapped))
    squeezed = (
        reshape(
            x, [n for n, flag in zip(shape, flags, strict=True) if flag] + [*x.shape[len(loop) :]]
        )
        for x, loop, flags in zip(arrays, loops, mapped, strict=True)
    )
    return function(*squeezed)


def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """Make a function of scalars, or of the core axes that `signature` names, broadcast.

    The positions and keywords in `excluded`, and any None, are passed on as they are.

    >>> vectorize(jnp.dot, signature="(n),(n)->()")(jnp.ones((2, 3)), jnp.ones(3))
    Array([3., 3.], dtype=float32)
    """
    if not all(isinstance(key, str | int) for key in excluded):
        raise TypeError(f"vectorize needs positions and names for `excluded`, but got {excluded}.")
    if any(isinstance(key, int) and key < 0 for key in excluded):
        raise ValueError(f"vectorize cannot exclude negative positions, but got {excluded}.")
    inputs, outputs = _parse(signature) if signature else (None, None)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if unknown := set(kwargs) - set(excluded):
            raise TypeError(f"a vectorized function takes only excluded keywords, not {unknown}.")
        slots = [slot for slot in range(len(args)) if slot not in excluded]
        if inputs is not None and len(inputs) != len(slots):
            raise TypeError(f"the signature has {len(inputs)} inputs, but got {len(slots)}.")
        cores = dict(zip(slots, inputs or [()] * len(slots), strict=True))
        arrays = {
            slot: to_array(args[slot], None, "vectorize")
            for slot in slots
            if args[slot] is not None or cores[slot]
        }
        sizes: dict[str, int] = {}
        for slot, x in arrays.items():
            _record_sizes(x.shape, cores[slot], sizes, exact=False)

        def once(*parts: Array) -> Any:
            given = dict(zip(arrays, parts, strict=True))
            result = pyfunc(*(given.get(slot, arg) for slot, arg in enumerate(args)), **kwargs)
            if outputs is not None:
                _check_outputs(result, outputs, sizes)
            return result

        return _map_over(once, list(arrays.values()), [len(cores[slot]) for slot in arrays])

    return vectorized


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Any:
    """Call `func1d` on each vector along `axis`, whose place the axes of its result take."""
    x = operand(arr, "apply_along_axis")
    axis = to_axis(axis, x.ndim)

    def function(vector: Array) -> Any:
        return func1d(vector, *args, **kwargs)

    mapped: Callable[..., Any] = function
    for later in range(1, x.ndim - axis):
        mapped = vmap(mapped, later, -1)
    for _ in range(axis):
        mapped = vmap(mapped)
    return mapped(x)


def apply_over_axes(func: Callable[[Array, int], Array], a: ArrayLike, axes: ShapeSpec) -> Array:
    """Call `func(array, axis)` for each of `axes` in turn, putting back an axis that it removes."""
    x = operand(a, "apply_over_axes")
    for axis in to_shape(axes, "apply_over_axes"):
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"apply_over_axes got the shape {result.shape} from {x.shape}.")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


def fromfunction(
    function: Callable[..., Any], shape: ShapeSpec, *, dtype: DTypeLike = float, **kwargs: Any
) -> Any:
    """An array of `function(i, j, ...)` for each index in `shape`, given as scalars of `dtype`."""
    sizes, dtype = to_shape(shape, "fromfunction"), requested(dtype, "fromfunction")
    mapped: Callable[..., Any] = functools.partial(function, **kwargs)
    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, tuple(0 if other == axis else None for other in range(len(sizes))))
    return mapped(*(positions(size, dtype) for size in sizes))


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """For each element, the function or constant of the last condition that holds there.

    One more function than conditions covers the rest, which is otherwise zero.
    """
    x = operand(x, "piecewise")
    is_single = getattr(condlist, "ndim", None) == x.ndim or isinstance(condlist, bool)
    conditions = [truth(c, "piecewise") for c in ([condlist] if is_single else condlist)]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"piecewise got {len(funclist)} pieces for {len(conditions)} conditions.")
    chosen = filled(x.shape, len(conditions), positions(0).dtype)
    for number, condition in enumerate(conditions):
        chosen = pick(condition, number, chosen)
    result = filled(x.shape, 0, x.dtype)
    for number, piece in enumerate(funclist):
        if callable(piece):
            # Elsewhere the input is cut off from the gradient, where this piece may give NaN.
            own = pick(chosen == number, x, bind("stop_gradient", x))
            piece = reshape(vmap(lambda x, piece=piece: piece(x, *args, **kw))(flat(own)), x.shape)
        result = pick(chosen == number, convert(operand(piece, "piecewise"), x.dtype), result)
    return result
