"""`vmap`."""

from collections.abc import Callable, Hashable
from typing import Any

from ferrax import _core
from ferrax._core import Array, PyTreeDef, Symbol
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.array.narrowing import to_seed
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import broadcast, move_axis, to_size
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.leaks import checked
from ferrax._src.transforms.refs import refuse_aliases
from ferrax._src.transforms.shaped_nodes import SHAPED_NODES, as_batches, as_examples
from ferrax._src.transforms.staging import (
    check_callable,
    has_ref,
    parameter_names,
    to_arrays,
    wraps,
)


class _Traced:
    """Stands for a result's symbol, which would look like a leak if it outlived the trace."""

    __slots__ = ("is_repeated",)

    def __init__(self, is_repeated: bool) -> None:
        self.is_repeated = is_repeated


def axis_key(name: Hashable) -> str:
    """The runtime names axes by text."""
    return repr(name)


def axes_of_leaves(option: str, axes: PyTree, tree: PyTree) -> list[Any]:
    """For each leaf of `tree`, the axis, spec or None that the prefix `axes` gives it."""
    try:
        return pytrees.spread_prefix(axes, tree, lambda axis: axis is None)
    except ValueError:
        raise ValueError(
            f"{here()}{option} must be a tree prefix of the values that it describes, but "
            f"got {axes!r} for {pytrees.structure(tree)}."
        ) from None


def _argument_names(fun: Any, tree: PyTreeDef) -> list[str]:
    positional, named = (child.children() for child in tree.children())
    keywords = (tree.children()[1].node_data() or (dict, []))[1]
    return pytrees.leaf_names(
        [*parameter_names(fun, len(positional)), *keywords], positional + named
    )


def _common_size(
    mapper: str, sizes: dict[int, int], given: Any, describe: Callable[[int], str]
) -> int:
    found = {*sizes.values()} | (set() if given is None else {to_size(given, mapper)})
    if not found:
        raise ValueError(
            f"{here()}{mapper} has nothing to map over.\nFix: map an argument, or give axis_size."
        )
    if len(found) > 1:
        examples = {size: describe(position) for position, size in reversed(sizes.items())}
        listed = [f"{size} for {examples.get(size, 'axis_size')}" for size in found]
        raise ValueError(
            f"{here()}{mapper} got inconsistent sizes for the axes to be mapped: "
            f"{', '.join(sorted(listed))}.\n"
            "Fix: give None in in_axes for an argument that all examples share."
        )
    return found.pop()


def _to_front(x: Any, axis: int) -> Any:
    if isinstance(x, Ref):
        return x._permuted([axis, *range(axis), *range(axis + 1, x.ndim)])
    return move_axis(x, axis, 0)


def _place_output(
    mapper: str, array: Array, mapped: bool, axis: int | None, size: int, name: Callable[[], str]
) -> Array:
    if axis is None:
        if mapped:
            raise ValueError(
                f"{here()}{mapper}'s out_axes is None for {name()}, which differs between examples."
            )
        return array
    array = array if mapped else broadcast(array, (size, *array.shape))
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(
            f"{here()}{mapper} cannot put the examples on axis {axis} of {name()}, which is "
            f"{array.aval}."
        )
    return move_axis(array, 0, axis % array.ndim)


class Mapping:
    """How arguments and results are mapped. `pmap` runs the function in another way."""

    transformation = "vmap"
    # Whether a result that is not mapped may differ between the examples.
    takes_first = False

    def __init__(self, name: Hashable | None) -> None:
        self.key = None if name is None else axis_key(name)

    @classmethod
    def checked_axes(cls, in_axes: PyTree, out_axes: PyTree) -> PyTree:
        """`in_axes`, with a list as a tuple."""
        mapper = cls.transformation
        in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        if not (in_axes is None or type(in_axes) in (int, tuple)):
            raise TypeError(
                f"{mapper}'s in_axes must be an int, None, or a tuple with one entry for each "
                f"argument, but got {in_axes!r}."
            )
        if not all(type(axis) is int for axis in pytrees.leaves((in_axes, out_axes))):
            raise TypeError(
                f"{mapper}'s axes must be ints or None, but got {in_axes!r} and {out_axes!r}."
            )
        return in_axes

    def run(
        self,
        subject: Subject,
        function: Callable[[list[Array]], list[Array]],
        arguments: list[tuple[Array, bool]],
        size: int,
    ) -> list[tuple[Array, bool]]:
        return _core.vmap(subject, function, arguments, size, self.key)

    def call(
        self,
        fun: Callable[..., Any],
        in_axes: PyTree,
        out_axes: PyTree,
        axis_size: int | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> PyTree:
        mapper = self.transformation
        leaves, tree = _core.flatten((args, kwargs))
        leaves = (
            list(map(to_seed, leaves)) if getattr(fun, "_takes_seeds", None) is True else leaves
        )
        axes = axes_of_leaves(f"{mapper}'s in_axes", in_axes, args) + [0] * len(
            pytrees.leaves(kwargs)
        )
        if SHAPED_NODES:
            leaves, tree = as_examples(leaves, tree, axes)
        mapped = {position: axis for position, axis in enumerate(axes) if axis is not None}

        def describe(position: int) -> str:
            return f"`{_argument_names(fun, tree)[position]}`"

        chosen = [leaves[i] for i in mapped]
        arrays = to_arrays(chosen, lambda i: describe(list(mapped)[i]), refs=True)
        if has_ref(chosen):
            refuse_aliases(leaves, fun, describe)
        inputs = {}
        for (position, axis), array in zip(mapped.items(), arrays, strict=True):
            if not -array.ndim <= axis < array.ndim:
                raise ValueError(
                    f"{here()}{mapper} cannot map over axis {axis} of {describe(position)}, "
                    f"which is {array.aval}.\nFix: give None in in_axes for it."
                )
            inputs[position] = _to_front(array, axis % array.ndim)
        size = _common_size(mapper, {i: x.shape[0] for i, x in inputs.items()}, axis_size, describe)
        results: list[Any] = []

        def flat(examples: list[Array]) -> list[Array]:
            given = dict(zip(inputs, examples, strict=True))
            one_args, one_kwargs = tree.unflatten(given.get(i, x) for i, x in enumerate(leaves))
            result = fun(*one_args, **one_kwargs)
            outputs, out_tree = _core.flatten(result)
            kept = [_Traced(x._is_repeated) if isinstance(x, Symbol) else x for x in outputs]
            targets = axes_of_leaves(f"{mapper}'s out_axes", out_axes, result)
            results.extend((targets, kept, out_tree))
            return [leaf for leaf in outputs if isinstance(leaf, Symbol)]

        arguments = [(array, True) for array in inputs.values()]
        traced = iter(checked(self.run)(Subject(mapper, fun), flat, arguments, size))
        targets, outputs, out_tree = results
        placed = []
        for position, target in enumerate(targets):
            output = outputs[position]

            def label(position: int = position) -> str:
                return pytrees.leaf_names([f"{name_of(fun)}'s result"], [out_tree])[position]

            if type(output) is _Traced:
                array, is_mapped = next(traced)
                is_shared = output.is_repeated or self.takes_first
                if is_mapped and target is None and is_shared and size != 0:
                    array, is_mapped = array[0], False
                output = _place_output(mapper, array, is_mapped, target, size, label)
            elif target is not None:
                output = _place_output(
                    mapper, to_arrays([output], lambda _: label())[0], False, target, size, label
                )
            placed.append(output)
        if SHAPED_NODES:
            placed, out_tree = as_batches(placed, out_tree, targets)
        return out_tree.unflatten(placed)


def vmap(
    fun: Callable[..., Any],
    in_axes: PyTree = 0,
    out_axes: PyTree = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
) -> Callable[..., Any]:
    """`fun` applied to each slice of its arguments, computed as whole-array operations.

    `in_axes` gives the axis to map for each positional argument, or None for one that all examples
    share; keyword arguments are mapped over axis 0. `out_axes` says where the examples go in each
    result. Both may be pytree prefixes. `axis_name` lets `lax.psum` and its relatives refer to the
    axis.

    >>> vmap(jnp.dot, in_axes=(0, None))(jnp.eye(2), jnp.array([3.0, 4.0]))
    Array([3., 4.], dtype=float32)
    """
    check_callable(fun, "vmap")
    in_axes, mapping = Mapping.checked_axes(in_axes, out_axes), Mapping(axis_name)
    is_listed = type(in_axes) is tuple
    argnums = [i for i, axis in enumerate(in_axes) if axis is not None] if is_listed else None

    @wraps(fun, argnums)
    def mapped_function(*args: Any, **kwargs: Any) -> PyTree:
        return mapping.call(fun, in_axes, out_axes, axis_size, args, kwargs)

    return mapped_function
