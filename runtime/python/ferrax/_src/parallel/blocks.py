"""Arrays as the blocks that devices have. The runtime maps each mesh axis along a leading axis.

f32[8,6] as P("i", "j") on a 4 x 2 mesh   =>   f32[4,2,2,3]: i, j, and the block's own axes
"""

import math
from collections.abc import Callable, Hashable, Set
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array import placement
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import pytrees
from ferrax._src.base.meshes import AnyMesh, get_abstract_mesh
from ferrax._src.base.partition_spec import PartitionSpec, names_in
from ferrax._src.base.shapes import permute, reshape, zeros_of
from ferrax._src.base.sharding import NamedSharding
from ferrax._src.base.sites import Subject, here
from ferrax._src.base.types import PyTree
from ferrax._src.lax import collectives
from ferrax._src.transforms import leaks
from ferrax._src.transforms.vmap import axes_of_leaves, axis_key


class Stacked(NamedTuple):
    """An array with a leading axis for each of the mesh axes `names`, in the mesh's order."""

    array: Any
    names: tuple[Hashable, ...]


class ManualAxes:
    """The mesh axes that one `shard_map` makes manual."""

    def __init__(self, mesh: AnyMesh, names: Set[Hashable], check_vma: bool) -> None:
        self.mesh = mesh
        self.sizes = {name: size for name, size in mesh.shape.items() if name in names}
        # Nothing can differ along an axis of one device.
        self.checked = {name for name, size in self.sizes.items() if check_vma and size > 1}

    def _ordered(self, names: Any) -> tuple[Hashable, ...]:
        return tuple(name for name, size in self.sizes.items() if size > 1 and name in names)

    def _parts(
        self, spec: PartitionSpec, x: Array, what: Callable[[], str]
    ) -> list[tuple[Hashable, ...]]:
        """The mesh axes that divide each axis of `x`."""
        if len(spec) > x.ndim:
            raise ValueError(
                f"{here()}shard_map has {spec} for {what()}, which is {x.aval}, with fewer axes.\n"
                "Fix: shorten the spec, or give the array another axis, as in x[None]."
            )
        parts = [*map(names_in, spec), *[()] * (x.ndim - len(spec))]
        return [tuple(name for name in names if self.sizes[name] > 1) for names in parts]

    def _layout(self, parts: list[tuple[Hashable, ...]]) -> tuple[tuple[Hashable, ...], list[int]]:
        """With each axis split into its mesh axes and a block's: the order that stacks them."""
        split = [name for names in parts for name in (*names, None)]
        names = self._ordered(split)
        blocks = [at for at, name in enumerate(split) if name is None]
        return names, [*map(split.index, names), *blocks]

    def divide(self, x: Array, spec: PartitionSpec, what: Callable[[], str]) -> Stacked:
        parts, shape = self._parts(spec, x, what), []
        for axis, (size, names) in enumerate(zip(x.shape, parts, strict=True)):
            counts = [self.sizes[name] for name in names]
            if names and size % math.prod(counts):
                raise ValueError(
                    f"{here()}shard_map cannot divide axis {axis} of {what()}, which is {x.aval}, "
                    f"among the {math.prod(counts)} devices that {spec} gives it.\n"
                    "Fix: pad or trim the axis to a multiple of that, or leave it undivided."
                )
            shape += [*counts, size // math.prod(counts)]
        names, order = self._layout(parts)
        # The first of these is for the cotangent.
        x = placement.constrain(self.labelled(x, spec), None)
        return Stacked(permute(reshape(x, shape), order) if names else x, names)

    def join(self, x: Array, parts: list[tuple[Hashable, ...]]) -> Array:
        """Undoes `divide`."""
        names, order = self._layout(parts)
        if not names:
            return x
        counts = [math.prod(self.sizes[name] for name in own) for own in parts]
        shape = [size * count for size, count in zip(x.shape[len(names) :], counts, strict=True)]
        return reshape(permute(x, sorted(range(x.ndim), key=order.__getitem__)), shape)

    def received(self, block: Array, spec: PartitionSpec) -> Array:
        """An unreduced argument is a sum, and the first device gets its only term."""
        if spec.unreduced:
            is_first = collectives.axis_index(self._ordered(spec.unreduced)) == 0
            block = _core.bind("select", is_first, block, zeros_of(block.aval))
        return collectives.pcast(block, self._ordered(spec.reduced), to="varying")  # type: ignore[no-any-return]

    def sent(
        self, block: Array, spec: PartitionSpec, what: Callable[[], str]
    ) -> tuple[Stacked, list[Any]]:
        """A result as the runtime takes it, and what `join` needs."""
        parts = self._parts(spec, block, what)
        if spec.unreduced:
            block = collectives.psum(block, self._ordered(spec.unreduced))
        if spec.reduced:
            block = collectives.all_gather(block, self._ordered(spec.reduced), to="invarying")[0]
        names = self._layout(parts)[0]
        varying = [name for name in self.checked if axis_key(name) in block.aval._varying]
        if unnamed := self._ordered({*varying} - {*names}):
            listed = ", ".join(map(repr, unnamed))
            raise ValueError(
                f"{here()}shard_map has {spec} for {what()}, which says that it is the same on all "
                f"devices along {listed}, but it may differ there.\n"
                f"Fix: name {listed} in out_specs, or apply psum or pmean to it. If you know that "
                "it is the same, pass check_vma=False."
            )
        return Stacked(collectives.pcast(block, names, to="varying"), names), parts

    def run(
        self,
        subject: Subject,
        function: Callable[[list[Array]], list[Stacked]],
        arguments: list[Stacked],
        depth: int = 0,
    ) -> list[Stacked]:
        """Map `function` over the axes from `depth` on, the first outermost."""
        if depth == len(self.sizes):
            return function([x.array for x in arguments])
        name, size = [*self.sizes.items()][depth]
        results: list[Stacked] = []

        def inside(blocks: list[Array]) -> tuple[list[Array], list[bool]]:
            inner = [x._replace(array=block) for x, block in zip(arguments, blocks, strict=True)]
            results[:] = self.run(subject, function, inner, depth + 1)
            return [x.array for x in results], [name in x.names for x in results]

        flagged = [(x.array, name in x.names) for x in arguments]
        key, is_checked = axis_key(name), name in self.checked
        arrays = leaks.checked(_core.shard_map)(subject, inside, flagged, size, key, is_checked)
        return [x._replace(array=array) for x, array in zip(results, arrays, strict=True)]

    def specs_for(self, option: str, specs: PyTree, values: PyTree) -> list[Any]:
        """A spec or None for each leaf of `values`."""
        for spec in pytrees.leaves(specs):
            if not isinstance(spec, PartitionSpec):
                raise TypeError(f"{here()}shard_map's {option} must hold specs, but has {spec!r}.")
            NamedSharding(self.mesh, spec)
            if others := {name for part in spec for name in names_in(part)} - {*self.sizes}:
                raise ValueError(
                    f"{here()}shard_map's {option} has {spec}, but the axes that it maps are "
                    f"{tuple(self.sizes)}.\nFix: add {others} to axis_names."
                )
        return axes_of_leaves(f"shard_map's {option}", specs, values)

    def own_spec(self, x: Any) -> PartitionSpec:
        """How the type of `x` divides it along these axes."""
        typed = placement.typed_sharding(x.aval) if isinstance(x, Array | Ref) else None
        if typed is None:
            return PartitionSpec()
        own, spec = self.sizes.keys(), typed.spec
        parts = [[name for name in names_in(part) if name in own] for part in spec]
        return PartitionSpec(*parts, unreduced=spec.unreduced & own, reduced=spec.reduced & own)

    def labelled(self, x: Array, spec: PartitionSpec) -> Array:
        return labelled(x, self.mesh, spec)


def labelled(x: Array, mesh: AnyMesh, spec: PartitionSpec) -> Array:
    """A whole array with its sharding. Inside another map it is a block, and has none."""
    if get_abstract_mesh().manual_axes:
        return x
    return placement.laid_out(x, NamedSharding(mesh, spec))
