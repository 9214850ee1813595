"""Checking derivatives against finite differences."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ferrax._src.array.abstract import typeof
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import jvp, linearize, vjp

_Function = Callable[..., Any]
_Tolerance = float | dict[Any, float] | None

_STEP = 1e-4
_TOLERANCES = {"bfloat16": 0.1, "float16": 1e-2, "float32": 2e-3, "complex64": 1e-3}
_TOLERANCES |= {"float64": 1e-5, "complex128": 1e-5}


def _like(x: Any, values: Any) -> Any:
    """A Python number stays one, so that it keeps its weak type."""
    if type(x) in (float, complex):
        return type(x)(values)
    return np.asarray(values).astype(typeof(x).dtype)


def _wide(x: Any) -> Any:
    is_number = dtypes.is_inexact(typeof(x).dtype)
    return np.asarray(x).astype(np.complex128) if is_number else np.zeros(np.shape(x))


def _direction(rng: np.random.RandomState, tree: PyTree) -> PyTree:
    def draw(x: Any) -> Any:
        ty = typeof(x)
        if not dtypes.is_inexact(ty.dtype):
            return np.zeros(ty.shape, dtypes.float0)
        real = rng.standard_normal(ty.shape)
        return _like(x, real + 1j * rng.standard_normal(ty.shape) if ty.dtype.kind == "c" else real)

    return pytrees.tree_map(draw, tree)


def _central_difference(f: _Function, args: PyTree, along: PyTree, eps: float) -> PyTree:
    def at(step: float) -> PyTree:
        def move(x: Any, direction: Any) -> Any:
            if not dtypes.is_inexact(typeof(x).dtype):
                return x
            return _like(x, np.asarray(x) + step * np.asarray(direction))

        return pytrees.tree_map(_wide, f(*pytrees.tree_map(move, args, along)))

    def slope(after: Any, before: Any) -> Any:
        with np.errstate(invalid="ignore"):  # An infinite result that stays put has slope 0.
            return np.where(after == before, 0, after - before) / (2 * eps)

    return pytrees.tree_map(slope, at(eps), at(-eps))


def _bound(given: _Tolerance, dtype: Any) -> float:
    if given is not None and not isinstance(given, dict):
        return given
    by_name = {np.dtype(key).name: value for key, value in (given or {}).items()}
    return (_TOLERANCES | by_name).get(dtype.name, 0.0)


def _compare(actual: PyTree, wanted: PyTree, atol: _Tolerance, rtol: _Tolerance, what: str) -> None:
    def compare(a: Any, b: Any) -> None:
        ty = typeof(a)
        if not dtypes.is_inexact(ty.dtype):
            return
        a, b = _wide(a), np.asarray(b).astype(np.complex128)
        if ty.dtype.kind != "c":
            a, b = a.real, b.real
        # Errors add up over the elements, so the bounds grow with their number.
        relative, absolute = (_bound(given, ty.dtype) * ty.size for given in (rtol, atol))
        np.testing.assert_allclose(a, b, relative, absolute, err_msg=what.strip(), strict=True)

    pytrees.tree_map(compare, actual, wanted)


def check_jvp(
    f: _Function,
    f_jvp: _Function,
    args: Sequence[Any],
    atol: _Tolerance = None,
    rtol: _Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_jvp(args, tangents)` gives `f` and its derivative."""
    along = _direction(np.random.RandomState(0), args)
    value, derivative = f_jvp(args, along)
    _compare(value, f(*args), atol, rtol, f"{err_msg} primal")
    _compare(derivative, _central_difference(f, args, along, eps), atol, rtol, f"{err_msg} tangent")


def check_vjp(
    f: _Function,
    f_vjp: _Function,
    args: Sequence[Any],
    atol: _Tolerance = None,
    rtol: _Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_vjp(*args)` gives `f` and its pullback."""

    def pairing(xs: PyTree, ys: PyTree) -> float:
        products = pytrees.tree_map(lambda x, y: np.sum(_wide(x) * y).real, xs, ys)
        return float(sum(pytrees.leaves(products)))

    value, pullback = f_vjp(*args)
    _compare(value, f(*args), atol, rtol, f"{err_msg} primal")
    rng = np.random.RandomState(0)
    along = _direction(rng, tuple(args))
    cotangent = _direction(rng, value)
    # A pullback is the transpose of the derivative, so both pairings are one number.
    pulled = pairing(along, pytrees.tree_map(_wide, tuple(pullback(cotangent))))
    pushed = pairing(cotangent, _central_difference(f, tuple(args), along, eps))
    found = {typeof(x).dtype for x in pytrees.leaves((args, value))}
    relative, absolute = (max(_bound(given, dtype) for dtype in found) for given in (rtol, atol))
    what = f"{err_msg} cotangent projection".strip()
    np.testing.assert_allclose(pulled, pushed, relative, absolute, err_msg=what)


def _by_linearizing(f: _Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    value, derivative = linearize(f, *primals)
    return value, derivative(*tangents)


def _pull_back_result(f: _Function, *args: Any) -> Any:
    value, pullback = vjp(f, *args)
    return pullback(value)


def check_grads(
    f: _Function,
    args: Iterable[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: _Tolerance = None,
    rtol: _Tolerance = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args`, up to `order`, agree with
    central differences of step `eps` along one seeded random direction.

    `modes` are "fwd" for `jvp`, "rev" for `vjp` and "lin" for `linearize`.

    >>> check_grads(jnp.sin, (1.0,), order=2)
    """
    chosen = [modes] if isinstance(modes, str) else list(modes)
    if not chosen or not {*chosen} <= {"fwd", "rev", "lin"}:
        raise ValueError(f'modes must be some of "fwd", "rev" and "lin", but got {modes!r}.')

    def check(function: _Function, point: tuple[Any, ...], remaining: int, path: str) -> None:
        for mode in chosen:
            options = (atol, rtol, eps or _STEP, f"{mode} {path}".strip())
            if mode == "rev":
                check_vjp(function, functools.partial(vjp, function), point, *options)
                derived, at = functools.partial(_pull_back_result, function), point
            else:
                derived = functools.partial(jvp if mode == "fwd" else _by_linearizing, function)
                check_jvp(function, derived, point, *options)
                at = (point, point)
            if remaining > 1:
                check(derived, at, remaining - 1, f"of {options[-1]}")

    check(f, tuple(args), order, "")
