"""Derivatives: forward mode, reverse mode and what is built on them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Program, PyTreeDef
from ferrax._src.array.abstract import abstract_type
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.pytree_nodes import Partial
from ferrax._src.base.shapes import convert
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.leaks import checked
from ferrax._src.transforms.linear_maps import VJP, Linear, Transposed, dense, fit_tangents
from ferrax._src.transforms.refs import OfContents, read_refs, write_refs
from ferrax._src.transforms.staging import (
    Flat,
    as_tuple,
    check_callable,
    fix_arguments,
    flatten_arrays,
    has_ref,
    types_of,
    wraps,
)

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _with_aux(function: Function, transformation: str, held: list[Any]) -> Function:
    """Return the result and the arrays in the auxiliary data, whose other leaves go to `held`."""

    def split(*args: Any) -> tuple[Any, list[Any]]:
        pair = function(*args)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"{here()}with has_aux=True, {transformation} needs `{name_of(function)}` to "
                f"return a pair (result, aux), but it returned {type(pair).__name__}."
            )
        leaves, tree = _core.flatten(pair[1])
        held[:] = [tree, [... if isinstance(leaf, _core.Symbol) else leaf for leaf in leaves]]
        return pair[0], [leaf for leaf in leaves if isinstance(leaf, _core.Symbol)]

    split.__name__ = name_of(function)
    return split


class _Differentiated:
    """A flat function whose last results are the traced part of any auxiliary data."""

    def __init__(
        self, transformation: str, function: Function, tree: PyTreeDef, has_aux: bool
    ) -> None:
        check_callable(function, transformation)
        self.subject = Subject(transformation, function)
        self._held: list[Any] = []
        body = _with_aux(function, transformation, self._held) if has_aux else function
        self.flat = Flat(body, tree, self.subject.name)

    @property
    def out_tree(self) -> PyTreeDef:
        return self.flat.out_tree.children()[0] if self._held else self.flat.out_tree

    def counted(self, arrays: list[Array]) -> tuple[list[Array], int]:
        outputs = self.flat(arrays)
        return outputs, len(outputs) - self.out_tree.num_leaves

    def split(self, outputs: list[Array]) -> tuple[list[Array], tuple[Any, ...]]:
        """The results proper, and a tuple that holds the auxiliary data if there is any."""
        if not self._held:
            return outputs, ()
        count, (tree, leaves) = self.out_tree.num_leaves, self._held
        traced = iter(outputs[count:])
        return outputs[:count], (tree.unflatten(next(traced) if x is ... else x for x in leaves),)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`, by forward mode.

    With `has_aux`, `fun` returns `(result, aux)`, and `aux` is returned last.

    >>> jvp(lambda x: x**2, (3.0,), (1.0,))[1]
    Array(6., dtype=float32, weak_type=True)
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs its primals and its tangents each in a tuple or a list.")
    arrays, tree = flatten_arrays(tuple(primals), "primals", refs=True)
    if has_ref(arrays):
        return _jvp_by_refs(fun, primals, tangents, has_aux)
    errors = (TypeError, ValueError, TypeError)
    along = fit_tangents(tuple(tangents), tree, types_of(arrays), "tangents", errors)
    function = _Differentiated("jvp", fun, tree, has_aux)
    outputs, derivatives = checked(_core.jvp)(function.subject, function.flat, arrays, along)
    outputs, aux = function.split(outputs)
    derivatives_out = dense(derivatives[: len(outputs)], types_of(outputs))
    return *map(function.out_tree.unflatten, (outputs, derivatives_out)), *aux


def _jvp_by_refs(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool
) -> tuple[Any, ...]:
    """The tangent of a ref is a ref, which is written where the primal is."""
    function = OfContents(fun, primals, has_aux)
    (result, written), (tangent, moved), *aux = jvp(
        function, read_refs(primals), read_refs(tangents), has_aux
    )
    leaves = pytrees.leaves(tangents)
    holders = [leaves[at] for at in function.positions]
    pairs = zip(holders, moved, strict=True)
    moved = [x if isinstance(holder, Ref) else None for holder, x in pairs]
    write_refs(function.refs + holders, written + moved)
    return result, tangent, *aux


def _linearize_flat(
    transformation: str, fun: Function, arrays: list[Array], tree: PyTreeDef, has_aux: bool
) -> tuple[Any, Linear, Program, tuple[Any, ...]]:
    function = _Differentiated(transformation, fun, tree, has_aux)
    outputs, program = checked(_core.linearize)(function.subject, function.counted, arrays)
    outputs, aux = function.split(outputs)
    out_tree = function.out_tree
    linear = Linear(program, (tree, out_tree), types_of(outputs))
    return out_tree.unflatten(outputs), linear, program, aux


def _linearize(
    transformation: str, fun: Function, primals: Sequence[Any], has_aux: bool
) -> tuple[Any, Linear, list[Array], tuple[Any, ...]]:
    arrays, tree = flatten_arrays(tuple(primals), "arguments")
    result, linear, program, aux = _linearize_flat(transformation, fun, arrays, tree, has_aux)
    return result, linear, program.captured, aux


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function that gives its derivative along any tangents without
    evaluating `fun` again. With `has_aux`, `aux` is returned last."""
    result, linear, residuals, aux = _linearize("linearize", fun, primals, has_aux)
    return result, Partial(linear.push, residuals), *aux


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its pullback: a function from a cotangent of the result to a tuple of
    cotangents of the arguments. With `has_aux`, `aux` is returned last. `pullback.with_refs(*refs)`
    adds them to refs instead, and is the only way to get the cotangent of a ref.

    >>> y, pullback = vjp(lambda x: x**2, jnp.arange(3.0))
    >>> pullback(jnp.ones(3))
    (Array([0., 2., 4.], dtype=float32),)
    """
    arrays, tree = flatten_arrays(primals, "arguments", refs=True)
    if not has_ref(arrays):
        result, linear, program, aux = _linearize_flat("vjp", fun, arrays, tree, has_aux)
        transposed = Transposed(linear, {}, program.captured_among(arrays))
        return result, VJP(transposed, program.captured), *aux
    function = OfContents(fun, primals, has_aux)
    (result, new), linear, program, aux = _linearize_flat(
        "vjp", function, read_refs(arrays), tree, has_aux
    )
    write_refs(function.refs, new)
    written = {at: x is not None for at, x in zip(function.positions, new, strict=True)}
    transposed = Transposed(linear, written, program.captured_among([]))
    return result, VJP(transposed, program.captured), *aux


def linear_transpose(fun: Function, *primals: Any) -> Function:
    """The transpose of the linear function `fun`. Only the types of `primals` are used."""
    leaves, tree = _core.flatten(primals)
    types = [abstract_type(leaf) for leaf in leaves]
    flat = Flat(fun, tree)
    program = checked(_core.record)(Subject("linear_transpose", fun), flat, types)
    out_types = program.out_types
    own = {ty.dtype for ty in types + out_types}
    if len(set(map(dtypes.is_inexact, own))) > 1 or any(dtype.kind == "b" for dtype in own):
        raise TypeError(
            "linear_transpose needs arguments and results all floating, or all integer."
        )

    return Partial(Linear(program, (tree, flat.out_tree), out_types).transpose, program.captured)


def choose_arguments(
    transformation: str,
    fun: Function,
    argnums: Argnums,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Function, tuple[Any, ...]]:
    """`fun` of only the arguments to differentiate by, and those arguments."""
    wanted = [operator.index(position) for position in as_tuple(argnums)]
    if any(not -len(args) <= position < len(args) for position in wanted):
        raise TypeError(
            f"{here()}{transformation} with argnums={argnums} needs more than the {len(args)} "
            "positional arguments that it got.\nFix: pass them by position, not by name."
        )
    positions = [position % len(args) for position in wanted]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice.")
    return fix_arguments(fun, args, kwargs, positions), tuple(args[i] for i in positions)


def check_dtypes(transformation: str, side: str, tree: PyTree, kinds: str, fix: str) -> None:
    """Every leaf must be of one of the `kinds` of dtype."""
    for array in flatten_arrays(tree, side)[0]:
        if dtypes.kind(array.dtype) not in kinds:
            needed = {"c": "complex", "f": "real floating"}.get(kinds, "floating or complex")
            raise TypeError(
                f"{here()}{transformation} requires {needed} {side}, but got {array.aval}.\nFix: "
                f"{fix}."
            )


def check_reverse_inputs(
    transformation: str, inputs: PyTree, holomorphic: bool, allow_int: bool
) -> None:
    if holomorphic:
        check_dtypes(transformation, "inputs", inputs, "c", "leave out holomorphic=True")
    elif not allow_int:
        check_dtypes(
            transformation, "inputs", inputs, "fc", "pass 1.0 for 1, or set allow_int=True"
        )


def check_reverse_outputs(transformation: str, outputs: PyTree, holomorphic: bool) -> None:
    fix = "return a real number; for a complex function set holomorphic=True, or use vjp"
    check_dtypes(transformation, "outputs", outputs, "c" if holomorphic else "f", fix)


def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `grad`, but returning `(value, gradient)`, or `((value, aux), gradient)`."""
    check_callable(fun, "grad")

    @wraps(fun, argnums)
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, inputs = choose_arguments("grad", fun, argnums, args, kwargs)
        check_reverse_inputs("grad", inputs, holomorphic, allow_int)
        value, linear, residuals, aux = _linearize("grad", function, inputs, has_aux)
        if not isinstance(value, Array) or value.ndim:
            found = (
                f"shape {value.shape}"
                if isinstance(value, Array)
                else f"type {type(value).__name__}"
            )
            raise TypeError(
                f"{here()}Gradient only defined for scalar-output functions, but `{name_of(fun)}` "
                f"returned a value of {found}.\nFix: reduce it with .sum() or .mean(), use "
                "jacobian for all derivatives, or set has_aux=True to return more."
            )
        check_reverse_outputs("grad", value, holomorphic)
        one = convert(_core.operand(True, "grad"), value.dtype, value.weak_type)
        gradients = linear.pull(residuals, _core.beside(one, value))
        chosen = gradients if isinstance(argnums, Sequence) else gradients[0]
        return ((value, *aux) if has_aux else value), chosen

    return value_and_gradient


def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of the scalar function `fun`, by the arguments at `argnums`.

    Arguments may be pytrees. With `has_aux`, `fun` returns `(value, aux)` and the gradient function
    returns `(gradient, aux)`. `holomorphic` promises a complex-differentiable function.
    `allow_int` permits integer arguments, whose gradients have the empty dtype float0.

    >>> grad(lambda x: x**3)(2.0)
    Array(12., dtype=float32, weak_type=True)
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @wraps(fun, argnums)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def stop_gradient(x: PyTree) -> PyTree:
    """`x` itself, except that derivatives treat it as a constant."""

    if callable(x) and pytrees.structure(x).node_data() is None:
        raise TypeError(
            f"{here()}stop_gradient needs arrays, but got the function `{name_of(x)}`.\n"
            "Fix: apply it to what the function returns."
        )

    def stop(leaf: Any) -> Any:
        return _core.bind("stop_gradient", leaf) if isinstance(leaf, _core.Symbol) else leaf

    return pytrees.tree_map(stop, x)
