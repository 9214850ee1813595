"""A pytree of arrays as one vector."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

from ferrax import _core
from ferrax._core import Array, PyTreeDef
from ferrax._src.base import dtypes as _dtypes
from ferrax._src.base.types import ArrayLike, DType, PyTree, Shape
from ferrax._src.naming import stored
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.staging import flatten_arrays


@stored
@dataclasses.dataclass(frozen=True)
class _Unravel:
    """Equal for equal layouts, so that it can be a static argument."""

    tree: PyTreeDef
    shapes: tuple[Shape, ...]
    ends: tuple[int, ...]
    dtypes: tuple[DType, ...]
    common: DType

    def __call__(self, flat: ArrayLike) -> PyTree:
        vector = _core.operand(flat, "unravel")
        if vector.shape != (self.ends[-1],):
            raise ValueError(f"unravel needs a vector of {self.ends[-1]}, but got {vector.aval}.")
        pieces = zip(self.shapes, itertools.pairwise(self.ends), strict=True)
        leaves = [vector[start:end].reshape(shape) for shape, (start, end) in pieces]
        if len(set(self.dtypes)) > 1:
            if vector.dtype != self.common:
                raise TypeError(f"unravel needs a vector of {self.common}, but got {vector.aval}.")
            leaves = list(map(_narrow, leaves, self.dtypes))
        return self.tree.unflatten(leaves)


def _narrow(x: Array, dtype: DType) -> Array:
    return (x if _dtypes.kind(dtype) == "c" else x.real).astype(dtype)


def ravel_pytree(pytree: PyTree) -> tuple[Array, Callable[[ArrayLike], PyTree]]:
    """All leaves joined into one vector, and a function that makes such a pytree of a vector.

    If the leaves have one dtype, that function keeps its argument's. Otherwise it restores theirs.

    >>> flat, unravel = ravel_pytree({"a": jnp.zeros(2), "b": 1.0})
    >>> unravel(flat + 1)
    {'a': Array([1., 1.], dtype=float32), 'b': Array(2., dtype=float32)}
    """
    leaves, tree = flatten_arrays(pytree, "pytree")
    dtypes = tuple(leaf.dtype for leaf in leaves)
    common = functools.reduce(jnp.promote_types, dtypes or [jnp.dtype("float32")])
    common = _dtypes.canonicalize_dtype(common)
    flat = jnp.concatenate([x.astype(common).reshape(-1) for x in leaves] or [jnp.zeros(0, common)])
    ends = (0, *itertools.accumulate(leaf.size for leaf in leaves))
    return flat, _Unravel(tree, tuple(leaf.shape for leaf in leaves), ends, dtypes, common)
