"""The batching rules of defined primitives. Rules find the examples on axis 0."""

import ast
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import shapes
from ferrax._src.transforms.primitives.protocol import Bindable, Rule, Rules, each_result

Axes = Sequence[int | None]

fancy_primitive_batchers: dict[Bindable, Rule] = {}
"""`rule(axis_data, operands, axes, **params)` returns the results and their axes."""


class _AxisName:
    """Stands for a name that cannot be read back from its `repr`, which is how axes are known."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __repr__(self) -> str:
        return self._key

    def __eq__(self, other: object) -> bool:
        return repr(other) == self._key

    def __hash__(self) -> int:
        return hash(self._key)


def axis_name(key: str | None) -> Hashable:
    """Undoes `axis_key`."""
    try:
        name: Hashable = None if key is None else ast.literal_eval(key)
    except (ValueError, SyntaxError):
        return _AxisName(str(key))
    return name


@dataclasses.dataclass(frozen=True)
class AxisData:
    """The axis that a `vmap` maps over."""

    name: Hashable
    size: int
    spmd_name: None = None
    explicit_mesh_axis: None = None


class _Table(Rules):
    """Rules with a simpler signature, each of which `adapt` turns into a fancy one."""

    def __init__(self, adapt: Callable[[Bindable, Rule], Rule]) -> None:
        self._adapt = adapt

    def __setitem__(self, primitive: Bindable, rule: Rule) -> None:
        super().__setitem__(primitive, rule)
        fancy_primitive_batchers[primitive] = self._adapt(primitive, rule)

    def __delitem__(self, primitive: Bindable) -> None:
        super().__delitem__(primitive)
        del fancy_primitive_batchers[primitive]


def if_mapped(primitive: Bindable, rule: Rule) -> Rule:
    def fancy(_: AxisData, operands: Sequence[Array], axes: Axes, /, **params: Any) -> Any:
        if any(axis is not None for axis in axes):
            return rule(operands, axes, **params)
        results = primitive.bind(*operands, **params)
        return results, each_result(primitive, lambda _: None, results)

    return fancy


def _with_axis(_: Bindable, rule: Rule) -> Rule:
    return lambda axis, /, *rest, **params: rule(axis.size, axis.name, None, *rest, **params)


primitive_batchers: dict[Bindable, Rule] = _Table(if_mapped)
"""`rule(operands, axes, **params)`, which is called only if an operand is mapped."""

axis_primitive_batchers: dict[Bindable, Rule] = _Table(_with_axis)
"""`rule(size, name, None, operands, axes, **params)`."""


def broadcast(x: Any, sz: int, axis: int, mesh_axis: Any = None) -> Array:
    """`x` repeated `sz` times along a new `axis`."""
    array = _core.operand(x, "broadcast")
    return shapes.move_axis(shapes.broadcast(array, (sz, *array.shape)), 0, axis)


def bdim_at_front(x: Any, bdim: int | None, size: int, mesh_axis: Any = None) -> Array:
    """`x` with its examples on axis 0. If `bdim` is None, it is repeated `size` times."""
    if bdim is None:
        return broadcast(x, size, 0)
    return shapes.move_axis(_core.operand(x, "bdim_at_front"), bdim, 0)


def defbroadcasting(prim: Bindable) -> None:
    """For an elementwise primitive whose operands broadcast."""

    def rule(operands: Sequence[Array], axes: Axes, /, **params: Any) -> Any:
        pairs = list(zip(operands, axes, strict=True))
        rank = max(x.ndim - (axis is not None) for x, axis in pairs)

        def aligned(x: Array, axis: int | None) -> Array:
            if x.ndim == 0:
                return x
            x = bdim_at_front(x, axis, 1)
            return shapes.reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:]))

        results = prim.bind(*(aligned(*pair) for pair in pairs), **params)
        return results, each_result(prim, lambda _: 0, results)

    primitive_batchers[prim] = rule


def defvectorized(prim: Bindable) -> None:
    """For an elementwise primitive whose operands have one shape."""

    def rule(operands: Sequence[Array], axes: Axes, /, **params: Any) -> Any:
        pairs = list(zip(operands, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = prim.bind(*(bdim_at_front(x, axis, size) for x, axis in pairs), **params)
        return results, each_result(prim, lambda _: 0, results)

    primitive_batchers[prim] = rule


def defreducer(prim: Bindable) -> None:
    """For a primitive that reduces its one operand along the parameter `axes`."""

    def rule(operands: Sequence[Array], _: Axes, /, *, axes: Sequence[int], **params: Any) -> Any:
        return prim.bind(*operands, axes=tuple(axis + 1 for axis in axes), **params), 0

    primitive_batchers[prim] = rule
