"""Turning the traced values that a function closes over into arguments."""

from collections.abc import Callable
from typing import Any

from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src.base import dtypes
from ferrax._src.base.sites import name_of
from ferrax._src.transforms.staging import flatten_arrays, stage_function, types_of

Converted = tuple[Callable[..., Any], list[Array]]


def hoist(
    fun: Callable[..., Any],
    examples: Any,
    wanted: Callable[[Symbol], bool],
    *,
    reads_refs_now: bool = False,
) -> Converted:
    """With `reads_refs_now`, a function that writes no ref is fixed at what its refs now hold."""
    arrays, tree = flatten_arrays(examples, "arguments")
    types = types_of(arrays)
    staged = stage_function("closure_convert", fun, tree, types)
    if reads_refs_now and {"swap", "addupdate"}.isdisjoint(staged.program.primitives()):
        staged = staged._replace(program=staged.program.with_refs_read())
    captured = staged.program.captured
    slots = [i for i, x in enumerate(captured) if isinstance(x, Symbol) and wanted(x)]
    kept = {i: captured[i] for i in {*range(len(captured))} - {*slots}}
    staged = staged._replace(program=staged.program.capturing([]))
    count = len(examples)

    def converted(*args: Any) -> Any:
        inputs, actual = flatten_arrays(args[:count], "arguments")
        fits = actual == tree and all(map(ShapedArray._matches, types_of(inputs), types))
        if not fits or len(args) != count + len(slots):
            raise TypeError(
                f"the converted `{name_of(fun)}` takes arguments like {tree.unflatten(types)}, "
                f"and then the {len(slots)} values that it closed over."
            )
        values = kept | dict(zip(slots, args[count:], strict=True))
        operands = [values[i] for i in sorted(values)]
        whole = staged._replace(program=staged.program.capturing(operands))
        return staged.out_tree.unflatten(whole(inputs))

    return converted, [captured[i] for i in slots]


def closure_convert(fun: Callable[..., Any], *example_args: Any) -> Converted:
    """A version of `fun` that takes the traced floats it closes over as extra last arguments, and
    those values. A custom derivative rule can then differentiate by them.

    The new function accepts only arguments of the shapes and dtypes of `example_args`.
    """
    return hoist(fun, example_args, lambda x: dtypes.is_inexact(x.dtype))
