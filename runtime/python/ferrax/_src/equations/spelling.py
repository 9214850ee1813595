"""JAX's primitive and parameters for each operation that has no body.

Where JAX's primitive asks more of its operands than ours, equations that prepare them come first:

    add(a: f32[3,4], b: f32[4])   =>   c: f32[1,4] = broadcast_in_dim b;  add a c
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._core import ShapedArray
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast_shapes
from ferrax._src.lax import api as lax
from ferrax._src.lax import primitives as p
from ferrax._src.lax.common import BOOL, real_dtype
from ferrax._src.linalg import primitives as linalg
from ferrax._src.transforms.jaxprs import calls
from ferrax._src.transforms.jaxprs.equations import Atom, JaxprEqn, Literal, Var
from ferrax._src.transforms.primitives.batching import axis_name
from ferrax._src.transforms.primitives.builtin import Builtin
from ferrax._src.transforms.primitives.primitive import Primitive

Shape = Sequence[int]


class Spelling(NamedTuple):
    primitive: Primitive
    operands: Sequence[Atom]
    params: dict[str, Any]
    # Whether JAX's primitive gives its results in the opposite order.
    is_reversed: bool = False


def spelled(primitive: Primitive, /, *operands: Atom, **params: Any) -> Spelling:
    return Spelling(primitive, operands, params)


class Preparations(list[JaxprEqn]):
    """The equations that come before an operation's own."""

    def add(self, aval: ShapedArray, spelling: Spelling) -> Var:
        result = Var(aval)
        self.append(JaxprEqn([*spelling.operands], [result], spelling.primitive, spelling.params))
        return result

    def broadcast(self, x: Atom, shape: Shape, first: int | None = None) -> Atom:
        if x.aval.shape == tuple(shape):
            return x
        return self.add(x.aval.update(shape), _broadcast(self, x, shape=shape, first=first))

    def clamped(self, index: Atom, last: int) -> Atom:
        low, high = (_core.operand(index.aval.dtype.type(x), "clamp") for x in (0, last))
        bounds = Literal(low, low.aval), index, Literal(high, high.aval)
        return self.add(low.aval, spelled(p.clamp_p, *bounds))

    def stacked(self, indices: Sequence[Atom]) -> Atom:
        """Index arrays as one, with a vector on its last axis for each position."""
        shape = broadcast_shapes(*(x.aval.shape for x in indices))
        dtype = max((x.aval.dtype for x in indices), key=lambda dtype: dtype.itemsize)
        columns = []
        for x in indices:
            if x.aval.dtype != dtype:
                x = self.add(ShapedArray(x.aval.shape, dtype), _convert(self, x, dtype=dtype))
            columns.append(self.broadcast(x, (*shape, 1), 0))
        if len(columns) == 1:
            return columns[0]
        joined = spelled(p.concatenate_p, *columns, dimension=len(shape))
        return self.add(ShapedArray((*shape, len(columns)), dtype), joined)


# `rule(preparations, *operands, **params)`, which gives None if JAX has no such operation.
Rule = Callable[..., Spelling | None]
_RULES: dict[str, Rule] = {}


def _rule(name: str) -> Callable[[Rule], Any]:
    return lambda rule: _RULES.setdefault(name, rule)


def _renaming(primitive: Primitive, /, **names: str) -> Rule:
    """The same operands and parameters. `names` has JAX's names where they differ."""
    return lambda _, *xs, **params: Spelling(
        primitive, xs, {names.get(name, name): value for name, value in params.items()}
    )


def _elementwise(primitive: Primitive, /, **params: Any) -> Rule:
    def rule(before: Preparations, *xs: Atom) -> Spelling:
        rank = max(x.aval.ndim for x in xs)
        ones = [(1,) * (rank - x.aval.ndim) if x.aval.ndim else () for x in xs]
        padded = [before.broadcast(x, (*o, *x.aval.shape)) for x, o in zip(xs, ones, strict=True)]
        return spelled(primitive, *padded, **params)

    return rule


_APPROXIMATED = "cbrt cos exp expm1 log log1p logistic rsqrt sin sqrt tan tanh"
_EXACT = """abs acos acosh add and asin asinh atan atan2 atanh ceil clz complex conj copy cosh
    digamma div eq erf erf_inv erfc floor ge gt imag le lgamma lt max min mul ne neg not or
    population_count pow real rem shift_left shift_right_arithmetic shift_right_logical sign sinh
    stop_gradient sub xor"""

_RULES |= {name: _elementwise(getattr(p, f"{name}_p")) for name in _EXACT.split()}
_RULES |= {
    name: _elementwise(getattr(p, f"{name}_p"), accuracy=None) for name in _APPROXIMATED.split()
}
_RULES |= {
    "barrier": _renaming(p.optimization_barrier_p),
    "checkpoint_name": _renaming(calls.name_p),
    "cholesky": _renaming(linalg.cholesky_p),
    "concatenate": _renaming(p.concatenate_p, axis="dimension"),
    "hessenberg": _renaming(linalg.hessenberg_p),
    "integer_pow": _renaming(p.integer_pow_p, exponent="y"),
    "lu": _renaming(linalg.lu_p),
    "lu_pivots_to_permutation": _renaming(
        linalg.lu_pivots_to_permutation_p, size="permutation_size"
    ),
    "qr": _renaming(linalg.qr_p),
    "rint": _elementwise(p.round_p, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
    "transpose": _renaming(p.transpose_p),
}


@_rule("select")
def _select(before: Preparations, which: Atom, x: Atom, y: Atom) -> Spelling:
    shape = broadcast_shapes(which.aval.shape, x.aval.shape, y.aval.shape)
    which = before.broadcast(which, shape if which.aval.ndim else ())
    return spelled(p.select_n_p, which, before.broadcast(y, shape), before.broadcast(x, shape))


@_rule("convert")
def _convert(_: Any, x: Atom, *, dtype: Any, weak: bool = False) -> Spelling:
    new_dtype = dtypes.from_name(str(dtype))
    return spelled(p.convert_element_type_p, x, new_dtype=new_dtype, weak_type=weak, sharding=None)


@_rule("bitcast")
def _bitcast(_: Any, x: Atom, *, dtype: str) -> Spelling:
    return spelled(p.bitcast_convert_type_p, x, new_dtype=dtypes.from_name(dtype))


@_rule("broadcast")
def _broadcast(_: Any, x: Atom, *, shape: Shape, first: int | None = None) -> Spelling:
    """The axes of `x` are the last of `shape`, or else start at `first`."""
    first = len(shape) - x.aval.ndim if first is None else first
    axes = tuple(range(first, first + x.aval.ndim))
    return spelled(
        p.broadcast_in_dim_p, x, shape=tuple(shape), broadcast_dimensions=axes, sharding=None
    )


def _among(part: Shape, whole: Shape) -> tuple[int, ...] | None:
    """The axes of `whole` that make up `part`, if it has others and they are all of size 1."""
    axes: list[int] = []
    for axis, size in enumerate(whole):
        if len(axes) < len(part) and size == part[len(axes)]:
            axes.append(axis)
        elif size != 1:
            return None
    return tuple(axes) if len(axes) == len(part) < len(whole) else None


@_rule("reshape")
def _reshape(_: Any, x: Atom, *, shape: Shape) -> Spelling:
    if (axes := _among(x.aval.shape, shape)) is not None:
        return spelled(
            p.broadcast_in_dim_p, x, shape=shape, broadcast_dimensions=axes, sharding=None
        )
    if (axes := _among(shape, x.aval.shape)) is not None:
        lost = tuple(axis for axis in range(x.aval.ndim) if axis not in axes)
        return spelled(p.squeeze_p, x, dimensions=lost)
    return spelled(p.reshape_p, x, new_sizes=shape, dimensions=None, sharding=None)


@_rule("iota")
def _iota(_: Any, *, dtype: str, shape: Shape, axis: int) -> Spelling:
    return spelled(
        p.iota_p, dtype=dtypes.from_name(dtype), shape=shape, dimension=axis, sharding=None
    )


def _span(count: int, step: int) -> int:
    return 0 if count == 0 else (count - 1) * abs(step) + 1


@_rule("slice")
def _slice(before: Preparations, x: Atom, *, starts: Shape, steps: Shape, shape: Shape) -> Spelling:
    spans = list(map(_span, shape, steps))
    lows = tuple(
        0 if span == 0 else start if step > 0 else start + 1 - span
        for start, step, span in zip(starts, steps, spans, strict=True)
    )
    forwards = spelled(
        p.slice_p,
        x,
        start_indices=lows,
        limit_indices=tuple(low + span for low, span in zip(lows, spans, strict=True)),
        strides=None if all(abs(step) == 1 for step in steps) else tuple(map(abs, steps)),
    )
    if not (backwards := tuple(axis for axis, step in enumerate(steps) if step < 0)):
        return forwards
    part = x if shape == x.aval.shape else before.add(x.aval.update(shape), forwards)
    return spelled(p.rev_p, part, dimensions=backwards)


@_rule("pad")
def _pad(_: Any, x: Atom, fill: Atom, *, starts: Shape, steps: Shape, shape: Shape) -> Spelling:
    config = tuple(
        (start, whole - start - _span(size, step), step - 1)
        for start, step, size, whole in zip(starts, steps, x.aval.shape, shape, strict=True)
    )
    return spelled(p.pad_p, x, fill, padding_config=config)


def _window_axes(x: Atom, indices: Atom) -> tuple[int, ...]:
    first = indices.aval.ndim - 1
    return tuple(range(first, first + x.aval.ndim))


@_rule("gather")
def _gather(before: Preparations, x: Atom, *starts: Atom, axes: Shape, window: Shape) -> Spelling:
    indices, cut = before.stacked(starts), dict(zip(axes, window, strict=True))
    return spelled(
        p.gather_p,
        x,
        indices,
        dimension_numbers=lax.GatherDimensionNumbers(_window_axes(x, indices), (), tuple(axes)),
        slice_sizes=tuple(cut.get(axis, size) for axis, size in enumerate(x.aval.shape)),
        unique_indices=False,
        indices_are_sorted=False,
        mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS,
        fill_value=None,
    )


@_rule("scatter")
def _scatter(
    before: Preparations,
    x: Atom,
    updates: Atom,
    *starts: Atom,
    axes: Shape,
    combine: str | None,
    unique: bool,
) -> Spelling:
    indices = before.stacked(starts)
    return spelled(
        getattr(p, f"scatter_{combine}_p" if combine else "scatter_p"),
        x,
        indices,
        updates,
        dimension_numbers=lax.ScatterDimensionNumbers(_window_axes(x, indices), (), tuple(axes)),
        indices_are_sorted=False,
        unique_indices=unique,
        mode=lax.GatherScatterMode.FILL_OR_DROP,
    )


@_rule("reduce")
def _reduce(_: Any, x: Atom, *, combine: str, axes: Shape) -> Spelling:
    names = {"max": "or", "min": "and"} if x.aval.dtype is BOOL else {}
    name = (names | {"add": "sum", "mul": "prod"}).get(combine, combine)
    return spelled(getattr(p, f"reduce_{name}_p"), x, axes=axes)


@_rule("arg_reduce")
def _arg_reduce(_: Any, x: Atom, *, combine: str, axis: int, dtype: str) -> Spelling:
    primitive = getattr(p, f"arg{combine}_p")
    return spelled(primitive, x, axes=(axis,), index_dtype=dtypes.from_name(dtype))


@_rule("cumulative")
def _cumulative(_: Any, x: Atom, *, combine: str, **params: Any) -> Spelling:
    name = {"add": "sum", "mul": "prod"}.get(combine, combine)
    return spelled(getattr(p, f"cum{name}_p"), x, **params)


@_rule("sort")
def _sort(_: Any, *xs: Atom, axis: int, keys: int) -> Spelling:
    return spelled(p.sort_p, *xs, dimension=axis, is_stable=True, num_keys=keys)


@_rule("top_k")
def _top_k(_: Any, x: Atom, *, largest: bool, **params: Any) -> Spelling | None:
    return spelled(p.top_k_p, x, **params) if largest else None


def _of_product(x: Atom, precision: str | None, preferred_element_type: str | None) -> Any:
    wide = preferred_element_type
    return {
        "precision": precision and (lax.Precision(precision),) * 2,
        "preferred_element_type": dtypes.from_name(wide) if wide else x.aval.dtype,
        "out_sharding": None,
    }


@_rule("dot_general")
def _dot_general(_: Any, x: Atom, y: Atom, *, dimension_numbers: Any, **params: Any) -> Spelling:
    return spelled(
        p.dot_general_p, x, y, dimension_numbers=dimension_numbers, **_of_product(x, **params)
    )


@_rule("conv")
def _conv(_: Any, x: Atom, kernel: Atom, **params: Any) -> Spelling | None:
    numbers = lax.ConvDimensionNumbers(*map(params.pop, ("lhs_spec", "rhs_spec", "out_spec")))
    if x.aval.ndim != len(numbers.lhs_spec):
        return None
    params |= _of_product(x, params["precision"], params["preferred_element_type"])
    return spelled(p.conv_general_dilated_p, x, kernel, dimension_numbers=numbers, **params)


@_rule("reduce_window")
def _reduce_window(_: Any, x: Atom, *, reducer: str, **windows: Any) -> Spelling | None:
    primitive = getattr(p, f"reduce_window_{'sum' if reducer == 'add' else reducer}_p", None)
    if primitive is None:
        return None
    leading = x.aval.ndim - len(windows["padding"])
    fills = {name: (0, 0) if name == "padding" else 1 for name in windows}
    return spelled(primitive, x, **{k: (fills[k],) * leading + v for k, v in windows.items()})


@_rule("fft")
def _fft(
    before: Preparations,
    x: Atom,
    *,
    signal: str,
    inverse: bool,
    length: int,
    scale: float,
    weight: float,
    trailing: int = 0,
) -> Spelling | None:
    usual = {
        ("complex", False, 1): lax.FftType.FFT,
        ("complex", True, 1): lax.FftType.IFFT,
        ("from_real", False, 1): lax.FftType.RFFT,
        ("to_real", True, 2): lax.FftType.IRFFT,
    }
    kind = usual.get((signal, inverse, int(weight)))
    if kind is None or type(length) is not int or scale != float(length ** -int(inverse)):
        return None
    if not trailing:
        return spelled(p.fft_p, x, fft_type=kind, fft_lengths=(length,))
    # JAX's primitive works along the last axis, so two axes change places around it.
    order, shape = [*range(x.aval.ndim)], [*x.aval.shape]
    for items in (order, shape):
        items[-1], items[-1 - trailing] = items[-1 - trailing], items[-1]
    lines = before.add(x.aval.update(shape), spelled(p.transpose_p, x, permutation=(*order,)))
    shape[-1] = length // 2 + 1 if signal == "from_real" else length
    real = real_dtype(x.aval.dtype)
    dtype = real if signal == "to_real" else np.promote_types(real, "complex64")
    transform = spelled(p.fft_p, lines, fft_type=kind, fft_lengths=(length,))
    lines = before.add(ShapedArray(shape, dtype), transform)
    return spelled(p.transpose_p, lines, permutation=(*order,))


@_rule("eig")
def _eig(
    _: Any, x: Atom, *, left_vectors: bool, right_vectors: bool, vector_derivatives: bool
) -> Spelling:
    return spelled(
        linalg.eig_p,
        x,
        compute_left_eigenvectors=left_vectors,
        compute_right_eigenvectors=right_vectors,
        enable_eigvec_derivs=vector_derivatives,
        implementation=None,
    )


@_rule("schur")
def _schur(_: Any, x: Atom) -> Spelling:
    return spelled(
        linalg.schur_p, x, compute_schur_vectors=True, sort_eig_vals=False, select_callable=None
    )


@_rule("ormqr")
def _ormqr(_: Any, *xs: Atom, adjoint: bool) -> Spelling:
    return spelled(linalg.ormqr_p, *xs, left=True, transpose=adjoint)


@_rule("eigh")
def _eigh(_: Any, x: Atom, *, vectors: bool) -> Spelling | None:
    params = {"lower": True, "sort_eigenvalues": True, "subset_by_index": None, "algorithm": None}
    return Spelling(linalg.eigh_p, [x], params, is_reversed=True) if vectors else None


@_rule("svd")
def _svd(_: Any, x: Atom, *, vectors: bool, full_matrices: bool) -> Spelling:
    params = {"subset_by_index": None, "algorithm": None}
    return spelled(linalg.svd_p, x, full_matrices=full_matrices, compute_uv=vectors, **params)


@_rule("triangular_solve")
def _triangular_solve(_: Any, a: Atom, b: Atom, *, transposed: bool, **params: Any) -> Spelling:
    params |= {"left_side": True, "transpose_a": transposed, "conjugate_a": False}
    return spelled(linalg.triangular_solve_p, a, b, **params)


@_rule("psum")
def _psum(_: Any, x: Atom, *, axis: str, **_invariant: bool) -> Spelling:
    return spelled(p.psum_p, x, axes=(axis_name(axis),), axis_index_groups=None)


@_rule("axis_index")
def _axis_index(_: Any, *, axis: str, **_checked: bool) -> Spelling:
    return spelled(p.axis_index_p, axis_name=axis_name(axis))


@_rule("all_gather")
def _all_gather(_: Any, x: Atom, *, axis: str, size: int, invariant: bool = False) -> Any:
    if invariant:
        return None
    params = {"all_gather_dimension": 0, "axis_index_groups": None, "tiled": False}
    return spelled(p.all_gather_p, x, axis_name=(axis_name(axis),), axis_size=size, **params)


@functools.cache
def own_primitive(name: str) -> Primitive:
    """For an operation that JAX does not have. It always gives a list of results.

    One that holds code or takes a ref has itself among its parameters, as `operation`.
    """

    def apply(*operands: Any, operation: _core.Operation | None = None, **params: Any) -> Any:
        if operation is None:
            return _core.bind_many(name, *operands, **params)
        own = operation.params
        return operation.bind(operands, **{k: v for k, v in params.items() if v != own[k]})

    # Interpreters match on names, and JAX's `top_k` would take these very parameters.
    return Builtin("bottom_k" if name == "top_k" else name, apply, multiple_results=True)


def spell(
    before: Preparations, name: str, operands: Sequence[Atom], params: dict[str, Any]
) -> Spelling | None:
    """None if JAX has no such operation."""
    if name not in _RULES or any(x.aval.is_ref for x in operands):
        return None
    return _RULES[name](before, *operands, **params)


_WITH_BODIES = {
    "call": calls.jit_p,
    "checkpoint": calls.remat_p,
    "cond": calls.cond_p,
    "custom_call": calls.custom_jvp_call_p,
    "scan": calls.scan_p,
    "while": calls.while_p,
}


def describe(
    name: str, types: Sequence[ShapedArray], params: dict[str, Any]
) -> tuple[Primitive, list[ShapedArray], dict[str, Any]]:
    """What a checkpoint's policy is told of an operation."""
    if (definition := params.get("definition")) is not None:
        return definition.primitive, list(types[params["captured"] :]), definition.params
    if name in _WITH_BODIES:
        return _WITH_BODIES[name], list(types), params
    spelling = spell(Preparations(), name, [Var(ty) for ty in types], params)
    if spelling is None:
        return own_primitive(name), list(types), params
    return spelling.primitive, [x.aval for x in spelling.operands], spelling.params
