"""Functions with derivative rules of the user's own."""

import dataclasses
import functools
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, PyTreeDef, ShapedArray, Symbol, Value
from ferrax._src.array.abstract import typeof
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.pytree_nodes import Partial
from ferrax._src.base.shapes import convert, zeros_of
from ferrax._src.base.sites import name_of
from ferrax._src.base.types import PyTree
from ferrax._src.base.varying import varied_like
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.linear_maps import dense
from ferrax._src.transforms.provenance import DescribedRule
from ferrax._src.transforms.refs import refuse_aliases
from ferrax._src.transforms.staging import (
    Flat,
    as_tuple,
    fix_arguments,
    flatten_arrays,
    look_like,
    parameter_names,
    subject_for,
    to_arrays,
    types_of,
)

Function = Callable[..., Any]
Tangents = list[Array | None]


class SymbolicZero:
    """A tangent that is known to be zero. Rules get these if they ask for `symbolic_zeros`."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval, self.shape, self.dtype = aval, aval.shape, aval.dtype
        self.ndim, self.size, self.weak_type = aval.ndim, aval.size, aval.weak_type

    itemsize = property(lambda self: self.dtype.itemsize, doc="The bytes of an element.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The bytes that it stands for.")

    @staticmethod
    def from_primal_value(val: Any) -> "SymbolicZero":
        """The zero tangent of `val`."""
        return SymbolicZero(typeof(val).to_tangent_aval())

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval})"


@dataclasses.dataclass
class CustomVJPPrimal:
    """An argument of a forward rule with `symbolic_zeros`, and whether it is differentiated."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: PyTree) -> PyTree:
    """The values in a pytree of `CustomVJPPrimal`s."""

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, CustomVJPPrimal):
            raise TypeError(
                "custom_vjp_primal_tree_values needs CustomVJPPrimal leaves, but got "
                f"{type(leaf).__name__}.\n"
                "Fix: use it in a forward rule that has symbolic_zeros=True."
            )
        return leaf.value

    return pytrees.tree_map(value, tree)


def zero_from_primal(val: PyTree, symbolic_zeros: bool = False) -> PyTree:
    """A zero tangent for each leaf of `val`: an array, or else a `SymbolicZero`."""
    zero = SymbolicZero if symbolic_zeros else zeros_of
    return pytrees.tree_map(lambda leaf: zero(typeof(leaf).to_tangent_aval()), val)


def _fill(tangents: Tangents, like: Sequence[ShapedArray], symbolic: bool) -> Sequence[Any]:
    if not symbolic:
        return dense(tangents, like)
    pairs = zip(tangents, like, strict=True)
    return [SymbolicZero(ty.to_tangent_aval()) if t is None else t for t, ty in pairs]


def _converts(array: Array, ty: ShapedArray) -> bool:
    """Dropping an imaginary part would hide a mistake."""
    return dtypes.kind(array.dtype) in ("biufc" if dtypes.kind(ty.dtype) == "c" else "biuf")


def _checked(
    leaves: Sequence[Any],
    like: Sequence[ShapedArray],
    describe: Callable[[int], str],
    is_reverse: bool,
) -> Tangents:
    """What a rule returned for arrays of the types `like`, with None for zero. A backward rule may
    work in another precision than the primal's."""
    tangents: Tangents = []
    error = ValueError if is_reverse else TypeError
    for position, (leaf, ty) in enumerate(zip(leaves, like, strict=True)):
        if isinstance(leaf, SymbolicZero) and leaf.shape != ty.shape:
            raise error(
                f"{describe(position)} must be {ty}, like its primal, but is {leaf}.\n"
                "Fix: check the order of what the rule returns."
            )
        if leaf is None or isinstance(leaf, SymbolicZero) or not dtypes.is_inexact(ty.dtype):
            tangents.append(None)
            continue
        [array] = to_arrays([leaf], lambda _, i=position: describe(i))  # type: ignore[misc]
        if array.dtype != ty.dtype:
            if is_reverse and array.shape == ty.shape and not array.dtype.itemsize:
                tangents.append(None)
                continue
            if array.weak_type or (is_reverse and _converts(array, ty)):
                array = convert(array, ty.dtype, array.weak_type)
        if not array.aval._matches(ty):
            raise error(f"{describe(position)} must be {ty}, like its primal, but is {array.aval}.")
        tangents.append(array)
    return tangents


class _CustomCall:
    """One call: the differentiable arguments, flattened, and the others. It keeps the rules of the
    moment, since they may run after the function has been given others."""

    out_tree: PyTreeDef | None = None

    def __init__(self, custom: "_Custom", fixed: list[Any], tree: PyTreeDef) -> None:
        self.name, self.fixed, self.tree = name_of(custom.fun), fixed, tree
        self.rules, self.symbolic_zeros = custom._rules(), custom.symbolic_zeros

    def flatten_result(self, result: PyTree, source: str) -> list[Array]:
        arrays, tree = flatten_arrays(result, f"the result of {source}")
        if self.out_tree is not None and tree != self.out_tree:
            raise TypeError(f"`{self.name}` returns {self.out_tree}, but {source} returns {tree}.")
        self.out_tree = tree
        return arrays


def _pair(result: Any, source: str, parts: str) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{source} must return a pair ({parts}), but returned {result!r}.")
    return result


def by_position(fun: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Rules take every argument by position, defaults included."""
    code = getattr(fun, "__code__", None)
    if not kwargs and code is not None and len(args) >= code.co_argcount:
        return args
    try:
        bound = inspect.signature(fun).bind(*args, **kwargs)
    except ValueError:
        return args
    bound.apply_defaults()
    if passed := set(kwargs) & set(bound.kwargs):
        raise TypeError(
            f"`{name_of(fun)}` has a custom rule, which cannot take the keyword-only {passed}."
        )
    return bound.args


class _Custom:
    def __init__(
        self,
        fun: Function,
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        look_like(self, fun)
        self.fun, self.symbolic_zeros = fun, False
        names = parameter_names(fun, 64) if nondiff_argnames else []
        if unknown := set(as_tuple(nondiff_argnames)) - set(names):
            raise ValueError(f"`{name_of(fun)}` has no positional arguments called {unknown}.")
        named = map(names.index, as_tuple(nondiff_argnames))
        self.nondiff_argnums = tuple(sorted({*as_tuple(nondiff_argnums), *named}))

    def _rules(self) -> tuple[Function, ...]:
        """Raises if there are none yet."""
        raise NotImplementedError

    def _differentiate(
        self, call: _CustomCall, primals: list[Array], tangents: Tangents
    ) -> tuple[list[Array], Tangents]:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._rules()
        args = by_position(self.fun, args, kwargs)
        if any(not -len(args) <= position < len(args) for position in self.nondiff_argnums):
            raise ValueError(
                f"`{name_of(self.fun)}` has nondiff_argnums={self.nondiff_argnums}, but got "
                f"{len(args)} arguments."
            )
        static = sorted(position % len(args) for position in self.nondiff_argnums)
        free = [position for position in range(len(args)) if position not in static]
        is_eager = _core.Context().is_eager
        # Outside every transformation, only a static Program has symbols, and a use for the rule.
        if is_eager and _core.Symbol not in map(type, pytrees.leaves([args[i] for i in free])):
            return self.fun(*args)
        args = tuple(
            stop_gradient(x) if i in static and isinstance(x, Array) else x
            for i, x in enumerate(args)
        )
        arrays, tree = flatten_arrays(tuple(args[at] for at in free), "arguments", refs=True)
        call = _CustomCall(self, [args[position] for position in static], tree)
        flat = Flat(fix_arguments(self.fun, args, {}, free), tree)

        def function(inputs: list[Array]) -> list[Array]:
            outputs = flat(inputs)
            call.out_tree = flat.out_tree
            return outputs

        subject = subject_for("jit", self.fun, tree)
        refuse_aliases(arrays, self.fun, subject.input)
        rule = DescribedRule(
            functools.partial(self._differentiate, call),
            call.name,
            (self, call.rules, call.symbolic_zeros, tuple(call.fixed), tree),
            not call.symbolic_zeros,
            is_forward=isinstance(self, custom_jvp),
        )
        apply = functools.partial(_core.custom_call, subject, function, rule)
        outputs = (_core.trace(subject, apply, types_of(arrays)).call if is_eager else apply)(
            arrays
        )
        assert call.out_tree is not None
        return call.out_tree.unflatten(outputs)

    def __getattr__(self, name: str) -> Any:
        """Decorators stack, so the `def_vmap` or the like of the one beneath can be reached."""
        if not name.startswith("def"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return getattr(self.fun, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


class custom_jvp(_Custom):
    """Give a function a forward derivative of your own. Reverse mode is derived from it.

    Arguments at `nondiff_argnums` need not be arrays, and come first in the rule's arguments.

    >>> @custom_jvp
    ... def softplus(x):
    ...     return jnp.log1p(jnp.exp(x))
    >>> @softplus.defjvp
    ... def _(primals, tangents):
    ...     return softplus(*primals), tangents[0] / (1 + jnp.exp(-primals[0]))
    >>> float(fx.grad(softplus)(100.0))
    1.0
    """

    jvp: Function | None = None

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Set the rule: `jvp(*nondiff, primals, tangents)` returns `(result, tangent)`."""
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set a rule for each argument: `jvp(tangent, result, *primals)`, or None for zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums.\nFix: use defjvp.")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            terms = [
                rule(t, result, *primals) for rule, t in zip(jvps, tangents, strict=False) if rule
            ]
            zero = pytrees.tree_map(lambda x: SymbolicZero(x.aval), result)
            return result, pytrees.tree_map(lambda x, *xs: sum(xs, x), *terms) if terms else zero

        self.defjvp(jvp)

    def _rules(self) -> tuple[Function, ...]:
        if self.jvp is None:
            raise AttributeError(
                f"`{name_of(self.fun)}` has no rule yet.\nFix: give it one with defjvp."
            )
        return (self.jvp,)

    def _differentiate(
        self, call: _CustomCall, primals: list[Array], tangents: Tangents
    ) -> tuple[list[Array], Tangents]:
        [jvp] = call.rules
        source = f"the custom JVP rule of `{call.name}`"
        filled = _fill(tangents, types_of(primals), call.symbolic_zeros)
        returned = jvp(*call.fixed, call.tree.unflatten(primals), call.tree.unflatten(filled))
        result, tangent = _pair(returned, source, "result, tangent")
        outputs = call.flatten_result(result, source)
        leaves, tree = _core.flatten(tangent)
        if tree != call.out_tree:
            raise TypeError(f"{source} returns a result {call.out_tree}, but a tangent {tree}.")
        return outputs, _checked(
            leaves, types_of(outputs), lambda _: f"a tangent from {source}", is_reverse=False
        )


class custom_vjp(_Custom):
    """Give a function a reverse derivative of your own. Forward mode then cannot be applied to it.

    Arguments at `nondiff_argnums` need not be arrays, and come first in the backward rule's.

    >>> @custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
    >>> float(fx.grad(lambda x: 5 * clip_gradient(x))(2.0))
    1.0
    """

    fwd: Function | None = None
    bwd: Function | None = None
    optimize_remat = False

    def defvjp(
        self,
        fwd: Function,
        bwd: Function,
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set the rules: `fwd(*args)` returns `(result, residuals)`, and `bwd(*nondiff, residuals,
        cotangent)` returns a tuple with a cotangent, or None, for each differentiable argument."""
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros
        self.optimize_remat = optimize_remat

    def _rules(self) -> tuple[Function, ...]:
        if self.fwd is None or self.bwd is None:
            raise AttributeError(
                f"`{name_of(self.fun)}` has no rules yet.\nFix: give it them with defvjp."
            )
        return self.fwd, self.bwd

    def _differentiate(
        self, call: _CustomCall, primals: list[Array], tangents: Tangents
    ) -> tuple[list[Array], Tangents]:
        fwd, bwd = call.rules
        varying = [tangent is not None for tangent in tangents]
        given = [t[...] if isinstance(t, Ref) else t for t in tangents if t is not None]
        inputs = map(CustomVJPPrimal, primals, varying) if call.symbolic_zeros else primals
        args = list(call.tree.unflatten(inputs))
        count = len(args) + len(call.fixed)
        for position, value in zip(
            sorted(i % count for i in self.nondiff_argnums), call.fixed, strict=True
        ):
            args.insert(position, value)
        source = f"the custom VJP forward rule of `{call.name}`"
        result, saved = _pair(fwd(*args), source, "result, residuals")
        outputs = call.flatten_result(result, source)
        residuals, restore = _flatten_residuals(saved, source)
        in_types, out_types = [x.aval.inner_aval for x in primals], types_of(outputs)

        def pullback(residuals: list[Array], cotangents: Tangents) -> Tangents:
            assert call.out_tree is not None
            cotangent = call.out_tree.unflatten(_fill(cotangents, out_types, call.symbolic_zeros))

            def pull(residuals: list[Array]) -> Tangents:
                pulled = bwd(*call.fixed, restore(residuals), cotangent)
                every = _flatten_cotangents(pulled, call, in_types)
                return list(itertools.compress(every, varying))

            return _summed_once(pull, residuals, list(itertools.compress(in_types, varying)))

        results = [ty.to_tangent_aval() for ty in out_types]
        described = DescribedRule(pullback, call.name, None, not call.symbolic_zeros)
        return outputs, [*_core.custom_linear(described, residuals, given, results)]


def _is_summed(cotangent: Array | None, ty: ShapedArray) -> bool:
    """Whether it varies more than its argument, and so will be summed over devices."""
    return isinstance(cotangent, Symbol) and not {*cotangent.aval._varying} <= {*ty._varying}


def _summed_once(
    pull: Callable[[list[Array]], Tangents], residuals: list[Array], like: list[ShapedArray]
) -> Tangents:
    """`pull(residuals)`, for a backward rule that may not have been written for `shard_map`.

    A gradient that the rule takes by a shared residual is summed over the devices already. If the
    rule's result is yet to be summed, it is run again with residuals that are each device's own.
    """
    first = pull(residuals)
    if not (own := list(itertools.compress(first, map(_is_summed, first, like)))):
        return first
    varied = [x if isinstance(x, Ref) else varied_like(x, *own) for x in residuals]
    if all(map(operator.is_, varied, residuals)):
        return first
    # What the rule has summed by itself is right as it was.
    triples = zip(first, pull(varied), like, strict=True)
    return [a if _is_summed(b, ty) and not _is_summed(a, ty) else b for a, b, ty in triples]


def _flatten_residuals(
    saved: PyTree, source: str
) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """Python's and NumPy's scalars go round any staging, so that the backward rule may branch on
    them, and Python's come back as they were."""
    arrays, tree = flatten_arrays(saved, f"the residuals of {source}", refs=True)
    kept = {
        at: leaf if type(leaf) in (bool, int, float, complex) else array
        for at, (leaf, array) in enumerate(zip(pytrees.leaves(saved), arrays, strict=True))
        if not isinstance(leaf, Array | Ref) and isinstance(array, Value) and not array.ndim
    }

    def restore(residuals: list[Array]) -> PyTree:
        staged = iter(residuals)
        return tree.unflatten(
            kept[i] if i in kept else next(staged) for i in range(tree.num_leaves)
        )

    return [array for at, array in enumerate(arrays) if at not in kept], restore


def _flatten_cotangents(pulled: Any, call: _CustomCall, like: list[ShapedArray]) -> Tangents:
    source = f"the custom VJP backward rule of `{call.name}`"
    prefix = tuple(pulled) if isinstance(pulled, list) else pulled
    # None stands for zeros of any structure, and anything will do for an argument that is None.
    given, tree = _core.flatten(prefix, lambda x: x is None)
    leaves: list[Any] = []
    try:
        fits = isinstance(prefix, tuple)
        for value, part in zip(given, tree.flatten_up_to(call.tree.unflatten(like)), strict=True):
            count = len(pytrees.leaves(part))
            fits = fits and (value is None or part is None or count == 1)
            leaves += [value] * count
    except ValueError:
        fits = False
    if not fits:
        raise TypeError(
            f"{source} must return a tuple shaped like the arguments, {call.tree}, but returned "
            f"{pytrees.structure(pulled)}.\nFix: for one argument, return (cotangent,)."
        )
    return _checked(leaves, like, lambda i: f"cotangent {i} from {source}", is_reverse=True)


def custom_gradient(fun: Function) -> custom_vjp:
    """A `custom_vjp` from one function, which returns `(result, pullback)`.

    The pullback returns a cotangent for each argument, and may close over intermediate values.
    """

    def forward(*args: Any) -> tuple[Any, Any]:
        result, pullback = fun(*args)
        outputs, tree = flatten_arrays((result,), "the result")
        flat = Flat(pullback, tree)
        program = _core.trace(
            subject_for("custom_gradient", fun, tree),
            flat,
            [x.aval.to_tangent_aval() for x in outputs],
        )
        bare = program.capturing([])

        def pull(captured: list[Array], cotangent: PyTree) -> tuple[Any, ...]:
            pulled = flat.out_tree.unflatten(bare.call([*captured, *pytrees.leaves(cotangent)]))
            return tuple(pulled) if isinstance(pulled, tuple | list) else (pulled,)

        return result, Partial(pull, program.captured)

    wrapped = custom_vjp(functools.wraps(fun)(lambda *args: fun(*args)[0]))
    wrapped.defvjp(forward, lambda pull, cotangent: pull(cotangent))
    return wrapped
