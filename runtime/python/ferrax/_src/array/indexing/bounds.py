"""Notices for an index that is out of range, where its value is known."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ferrax import _core
from ferrax._src.base import notices, sites
from ferrax._src.base.ownership import is_users

F = TypeVar("F", bound=Callable[..., Any])

CLAMPED = 'so it was clamped. If that is meant, write `.at[index].get(mode="clip")`'
DROPPED = 'so that update was dropped. If that is meant, pass `mode="drop"`'
DROPPED_FROM_REF = "so nothing was written there"
FILLED = 'so it gave NaN or an extreme integer. If that is meant, pass `mode="fill"`'


def check(index: Any, size: Any, axis: int, outcome: str, *, wrap: bool = True) -> None:
    """Give notice if `index` does not fit an axis of `size`."""
    if type(size) is int and (found := _core.index_outside(index, -size * wrap, size)) is not None:
        _say(f"index {found} is out of range for axis {axis} with size {size}, {outcome}.")


def _say(message: str) -> None:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    # Libraries, ours among them, index out of range on purpose.
    if is_users(frame.f_code):
        site = sites.locate(frame.f_code, frame.f_lasti)
        notices.notice(("index", frame.f_code, frame.f_lasti), f"{site}: {message}")


def checked(inspect: Callable[..., None]) -> Callable[[F], F]:
    """After each call that succeeds, call `inspect` with the same arguments."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            inspect(*args, **kwargs)
            return result

        return cast(F, call)

    return decorate


def _window(start: Any, length: Any, size: Any, axis: int) -> None:
    if type(size) is not int or type(length) is not int:
        return
    found = _core.index_outside(start, -size, size - length + 1)
    found = _core.index_outside(start, 0, size) if found is None else found
    if found is not None and not -size <= found <= -length:
        _say(
            f"a slice of {length} from {found} does not fit axis {axis} with size {size}, so its "
            "start was clamped."
        )


def _shape(x: Any) -> tuple[Any, ...]:
    return tuple(getattr(x, "shape", ()))


def box(operand: Any, start_indices: Any, slice_sizes: Sequence[int], **_: Any) -> None:
    if isinstance(start_indices, tuple | list):
        for axis, bounds in enumerate(zip(start_indices, slice_sizes, _shape(operand))):  # noqa: B905
            _window(*bounds, axis)


def box_update(operand: Any, update: Any, start_indices: Any, **_: Any) -> None:
    box(operand, start_indices, _shape(update))


def slab(operand: Any, start_index: Any, slice_size: int, axis: int = 0, **_: Any) -> None:
    if shape := _shape(operand):
        _window(start_index, slice_size, shape[axis], axis % len(shape))


def slab_update(operand: Any, update: Any, start_index: Any, axis: int, **_: Any) -> None:
    if shape := _shape(update):
        slab(operand, start_index, shape[axis], axis)


def row(operand: Any, index: Any, axis: int = 0, *_: Any, **__: Any) -> None:
    slab(operand, index, 1, axis)


def row_update(operand: Any, update: Any, index: Any, axis: int, **_: Any) -> None:
    slab(operand, index, 1, axis)


def taken(a: Any, indices: Any, axis: int | None = None, *rest: Any, **options: Any) -> None:
    """For `take`, unless a mode or a value to fill with shows that the caller expects it."""
    if rest or options.get("mode") or options.get("fill_value") is not None or not _shape(a):
        return
    size = a.size if axis is None else a.shape[axis]
    check(indices, size, (axis or 0) % a.ndim, FILLED)


def taken_along(arr: Any, indices: Any, axis: int | None = -1, *rest: Any, **options: Any) -> None:
    taken(arr, indices, axis, *rest, **options)
