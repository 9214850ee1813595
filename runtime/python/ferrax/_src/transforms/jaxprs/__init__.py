"""Jaxprs: Programs as Python objects, to read, edit and evaluate."""

from ferrax._src.array.abstract import ShapeDtypeStruct
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.staging import Staged


def shapes_of(staged: Staged) -> PyTree:
    structs = [ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in staged.out_types]
    return staged.out_tree.unflatten(structs)
