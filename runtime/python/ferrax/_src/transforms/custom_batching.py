"""`custom_vmap`: a function with a batching rule of the user's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, PyTreeDef, ShapedArray
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import zeros_of
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.transforms.control_flow import map as map_rows
from ferrax._src.transforms.custom_rules import by_position
from ferrax._src.transforms.primitives import ad, batching
from ferrax._src.transforms.primitives.primitive import Primitive
from ferrax._src.transforms.staging import (
    check_callable,
    flatten_arrays,
    look_like,
    stage_function,
    types_of,
)

Mapped = list[tuple[Array, bool]]


class _Call(NamedTuple):
    """The parameter of the primitive: a flat function, with its rule."""

    subject: Subject
    function: Callable[[Sequence[Array]], list[Array]]
    rule: Callable[[int, Mapped], Mapped]
    types: list[ShapedArray]
    has_effects: bool

    def bind(self, arrays: Sequence[Array]) -> list[Array]:
        return list(_custom_vmap_p.bind(*arrays, call=self))


def _derivative(call: _Call, varies: list[bool]) -> _Call:
    """From the operands and the tangents of those that vary, to the results and their tangents."""
    count = len(varies)

    def tangents_among(items: Sequence[Any]) -> list[Any]:
        given = iter(items[count:])
        return [next(given) if flag else None for flag in varies]

    def pushed(function: Callable[..., Any], arrays: Sequence[Array]) -> list[Array]:
        results, tangents = _core.jvp(
            call.subject, function, arrays[:count], tangents_among(arrays)
        )
        pairs = zip(results, tangents, strict=True)
        filled = [zeros_of(y.aval) if t is None else t for y, t in pairs]
        return [*results, *filled]

    def rule(size: int, operands: Mapped) -> Mapped:
        arrays, flags = [x for x, _ in operands], [mapped for _, mapped in operands]
        pairs = list(zip(flags[:count], tangents_among(flags), strict=True))
        mapped_results: list[bool] = []

        def by_rule(mapped: list[bool], primals: Sequence[Array]) -> list[Array]:
            results = call.rule(size, list(zip(primals, mapped, strict=True)))
            mapped_results[:] = [flag for _, flag in results]
            return [y for y, _ in results]

        if any(primal and tangent is not False for primal, tangent in pairs):
            # The rule needs an operand and its tangent alike.
            either = [bool(primal or tangent) for primal, tangent in pairs]
            wanted = either + [flag for flag, kept in zip(either, varies, strict=True) if kept]
            alike = [
                batching.broadcast(x, size, 0) if flag and not mapped else x
                for (x, mapped), flag in zip(operands, wanted, strict=True)
            ]
            results = pushed(functools.partial(by_rule, either), alike)
            return list(zip(results, mapped_results * 2, strict=True))

        # Say only the tangents are mapped, as in `jacfwd`. Then the rule sees one example.
        def of_one(primals: Sequence[Array]) -> list[Array]:
            results = zip(by_rule([False] * count, primals), call.types, strict=True)
            return [y[0] if y.ndim > ty.ndim else y for y, ty in results]

        mapped_arrays = list(zip(arrays, flags, strict=True))
        return _core.vmap(call.subject, lambda x: pushed(of_one, x), mapped_arrays, size, None)

    function = functools.partial(pushed, call.function)
    return call._replace(function=function, rule=rule, types=call.types * 2)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> Any:
    varies = [type(tangent) is not ad.Zero for tangent in tangents]
    given = [tangent for tangent in tangents if type(tangent) is not ad.Zero]
    both, count = _derivative(call, varies).bind([*primals, *given]), len(call.types)
    # Reverse mode needs results that do not come from the tangents. Effects must happen once.
    return both[:count] if call.has_effects else call.bind(primals), both[count:]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call) -> list[Array | None]:
    linear = [x.aval for x in operands if ad.is_undefined_primal(x)]

    def function(arrays: list[Array]) -> list[Array]:
        given = iter(arrays)
        results = call.function([next(given) if ad.is_undefined_primal(x) else x for x in operands])
        return [y for y, t in zip(results, cotangents, strict=True) if type(t) is not ad.Zero]

    nonzero = [cotangent for cotangent in cotangents if type(cotangent) is not ad.Zero]
    pulled = iter(_core.record(call.subject, function, linear).transpose(nonzero))
    return [next(pulled) if ad.is_undefined_primal(x) else None for x in operands]


def _batch(operands: Sequence[Array], axes: batching.Axes, *, call: _Call) -> Any:
    pairs = [(x, axis is not None) for x, axis in zip(operands, axes, strict=True)]
    results = call.rule(next(x.shape[0] for x, mapped in pairs if mapped), pairs)
    return [y for y, _ in results], [0 if mapped else None for _, mapped in results]


_custom_vmap_p = Primitive("custom_vmap_call")
_custom_vmap_p.multiple_results = True
_custom_vmap_p.def_impl(lambda *arrays, call: call.function(arrays))
_custom_vmap_p.def_abstract_eval(lambda *_, call: call.types)
ad.primitive_jvps[_custom_vmap_p] = _jvp
ad.primitive_transposes[_custom_vmap_p] = _transpose
batching.primitive_batchers[_custom_vmap_p] = _batch


class custom_vmap:
    """A function that `vmap` replaces with the rule given to `def_vmap`.

    >>> norm = custom_vmap(lambda x: jnp.sqrt(x @ x))
    >>> @norm.def_vmap
    ... def rule(axis_size, in_batched, xs):
    ...     return jnp.linalg.norm(xs, axis=1), True
    >>> fx.vmap(norm)(jnp.array([[3.0, 4.0]]))
    Array([5.], dtype=float32)
    """

    def __init__(self, fun: Callable[..., Any]) -> None:
        check_callable(fun, "custom_vmap")
        self.fun = fun
        self.vmap_rule: Callable[..., Any] | None = None
        look_like(self, fun)

    def __getattr__(self, name: str) -> Any:
        """Lets `defjvp` and `defvjp` reach a function that has them."""
        if name.startswith("def"):
            return getattr(self.fun, name)
        raise AttributeError(f"a custom_vmap function has no attribute {name!r}.")

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `vmap_rule(axis_size, in_batched, *args)`, which returns `(out, out_batched)`.

        The flags have the structure of the values, and say which have the examples on axis 0.
        """
        check_callable(vmap_rule, "def_vmap")
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name, vmap_rule = name_of(self.fun), self.vmap_rule
        if vmap_rule is None:
            raise AttributeError(
                f"{here()}No batching rule defined for custom_vmap function {name} using def_vmap."
            )
        arrays, in_tree = flatten_arrays(by_position(self.fun, args, kwargs), "arguments")
        if _core.Context().is_eager and not any(isinstance(x, _core.Symbol) for x in arrays):
            return self.fun(*in_tree.unflatten(arrays))
        program, out_tree = stage_function("custom_vmap", self.fun, in_tree, types_of(arrays))
        captured = program.captured
        rule = functools.partial(_apply_rule, name, vmap_rule, len(captured), in_tree, out_tree)
        has_effects = not {"callback", "check"}.isdisjoint(program.primitives())
        function = program.capturing([]).call
        call = _Call(Subject("custom_vmap", name), function, rule, program.out_types, has_effects)
        return out_tree.unflatten(call.bind([*captured, *arrays]))


def _apply_rule(
    name: str,
    rule: Callable[..., Any],
    captured: int,
    in_tree: PyTreeDef,
    out_tree: PyTreeDef,
    size: int,
    operands: Mapped,
) -> Mapped:
    """The first operands are what the function `captured`, which its rule does not take."""
    if any(mapped for _, mapped in operands[:captured]):
        raise ValueError(
            f"{here()}the custom_vmap function `{name}` closes over a value that is being mapped.\n"
            "Fix: pass that value as an argument."
        )
    args, flags = (in_tree.unflatten(part) for part in zip(*operands[captured:], strict=True))
    returned = rule(size, list(flags), *args)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(f"{here()}the vmap rule of `{name}` must return (out, out_batched).")
    results, tree = flatten_arrays(returned[0], f"the result of {name_of(rule)}")
    mapped, flag_tree = _core.flatten(returned[1])
    if tree != flag_tree:
        raise ValueError(
            f"{here()}the structure of output value and output batching specification returned by "
            f"custom vmap rule ({name_of(rule)}) do not match: {tree} and {flag_tree}."
        )
    if tree != out_tree:
        raise ValueError(
            f"{here()}the structure of output returned by custom vmap rule ({name_of(rule)}) does "
            f"not match that of `{name}`: {tree} and {out_tree}."
        )
    return list(zip(results, map(bool, mapped), strict=True))


def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """`f` as a function that `vmap` calls for one example at a time, in a loop."""
    function = custom_vmap(f)

    @function.def_vmap
    def rule(_: int, in_batched: list[Any], *args: Any) -> Any:
        (leaves, tree), flags = _core.flatten(args), _core.flatten(in_batched)[0]
        pairs = list(zip(leaves, flags, strict=True))

        def of_one(rows: list[Array]) -> Any:
            given = iter(rows)
            return function(*tree.unflatten(next(given) if flag else x for x, flag in pairs))

        rows = [x for x, flag in pairs if flag]
        result = map_rows(of_one, rows) if rows else of_one(rows)
        return result, pytrees.tree_map(lambda _: bool(rows), result)

    return function
