"""What users see of a trace."""

from ferrax._core import ShapedArray
from ferrax._src import hooks
from ferrax._src.array.abstract import ShapeDtypeStruct
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.staging import Staged


class Jaxpr:
    """A traced Program, to read."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged

    @property
    def in_avals(self) -> list[ShapedArray]:
        """The types of the inputs."""
        return self._staged.program.in_types

    @property
    def out_avals(self) -> list[ShapedArray]:
        """The types of the results."""
        return self._staged.out_types

    def __repr__(self) -> str:
        return str(self._staged.program)

    def _repr_html_(self) -> str:
        return hooks.program_html(self._staged.program)


def shapes_of(staged: Staged) -> PyTree:
    structs = [ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in staged.out_types]
    return staged.out_tree.unflatten(structs)
