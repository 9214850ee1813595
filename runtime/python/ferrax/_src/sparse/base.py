"""What all sparse formats share, and `sparsify`, on which their operators are built."""

import abc
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from ferrax import _core
from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src import hooks
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.shapes import exceeds, to_shape
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, PyTree, Shape
from ferrax._src.numpy import api as jnp
from ferrax._src.sparse import interpreter
from ferrax._src.sparse.dense import to_dense
from ferrax._src.sparse.entries import Entries
from ferrax._src.transforms.checkpoint import checkpoint_name
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.staging import check_callable, stage_function, to_arrays, wraps


class SparseEfficiencyError(ValueError):
    """An operation would store many more values than its operand has."""


class SparseEfficiencyWarning(UserWarning):
    """An operation stores many more values than its operand has."""


class CuSparseEfficiencyWarning(SparseEfficiencyWarning):
    """For programs that filter it. It is never given."""


def is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


def to_sizes(shape: Any, function: str) -> Shape:
    sizes = to_shape(shape, function)
    if any(exceeds(0, size) for size in sizes):
        raise ValueError(f"{here()}{function} needs sizes of 0 or more, but got {sizes}.")
    return sizes


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """`f`, which is written for dense arrays, as a function that also takes sparse ones.

    Products, sums, indexing, reshaping, control flow and the elementwise operations that keep zeros
    zero are done sparsely. Others raise NotImplementedError. `use_tracer` changes nothing.

    >>> from ferrax.experimental import sparse
    >>> sparsify(lambda a, x: jnp.dot(jnp.square(a).T, x))(2 * sparse.eye(2), jnp.ones(2))
    Array([4., 4.], dtype=float32)
    """
    check_callable(f, "sparsify")

    @wraps(f, None)
    def sparsified(*args: Any, **kwargs: Any) -> PyTree:
        leaves, tree = _core.flatten(args, is_sparse)
        sparse = {at: x._entries() for at, x in enumerate(leaves) if is_sparse(x)}
        others = [0 if at in sparse else x for at, x in enumerate(leaves)]
        dense = to_arrays(others, lambda _: "an argument of a sparsified function")
        types = [leaves[at]._aval() if at in sparse else x.aval for at, x in enumerate(dense)]
        # Keyword arguments are not traced, so that they can be options.
        function = functools.partial(f, **kwargs) if kwargs else f
        program, out_tree = stage_function("sparsify", function, tree, types)
        results = interpreter.run(program, [sparse.get(at, x) for at, x in enumerate(dense)])
        given = [(leaves[at], m) for at, m in sparse.items()]
        return out_tree.unflatten(
            _in_format(x, given) if isinstance(x, Entries) else x for x in results
        )

    return sparsified


def _in_format(m: Entries, given: list[tuple["JAXSparse", Entries]]) -> "JAXSparse":
    """A result has the format of the arguments if they have one, and it can."""
    for x, entries in given:
        if entries.shares_places(m):
            return x._with_data(m.data)
    first = given[0][0]
    is_alike = all(type(x) is type(first) for x, _ in given)
    format = type(first) if is_alike and first._can_hold(m) else JAXSparse._general
    return format._from_entries(m, first._index_dtype)


def todense(arr: "JAXSparse | ArrayLike") -> Array:
    """A sparse array as a dense one. A dense one is left as it is, unless it stands for a sparse
    one under `sparsify`."""
    if isinstance(arr, JAXSparse):
        return arr.todense()
    dense: Array = checkpoint_name(_core.operand(arr, "todense"), interpreter.TODENSE)
    return dense


@fused("function")
def _compiled(function: Callable[..., Any], *operands: Any) -> Any:
    return sparsify(function)(*operands)


@fused()
def _densified(x: "JAXSparse") -> Array:
    return to_dense(x._entries())


def _operator(function: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    scales = function in (jnp.matmul, jnp.multiply, jnp.divide)

    def method(self: "JAXSparse", other: Any) -> Any:
        if not is_sparse(other) and not isinstance(other, ArrayLike):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        if is_sparse(other):  # The size of the result may come from the indices.
            return sparsify(function)(*operands)
        if scales or isinstance(other, Symbol) or np.ndim(other):
            return _compiled(function, *operands)
        # Whether zeros stay zero depends on this number.
        return sparsify(lambda x: function(other, x) if is_reflected else function(x, other))(self)

    return method


class JAXSparse(abc.ABC):
    """The base class of sparse arrays. They are pytrees of their values and indices."""

    data: Array
    shape: Shape
    # The format that can hold any array.
    _general: ClassVar[type["JAXSparse"]]

    __hash__ = None  # type: ignore[assignment]
    # NumPy's operators then leave the work to ours.
    __array_ufunc__ = None

    def __init__(self, args: Sequence[ArrayLike], *, shape: Sequence[int]) -> None:
        self.shape = to_sizes(shape, type(self).__name__)

    @abc.abstractmethod
    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        """The buffers, with `data` first, and the rest."""

    @classmethod
    @abc.abstractmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        """Undoes `tree_flatten`."""

    def _entries(self) -> Entries:
        raise NotImplementedError(f"{type(self).__name__} is no format that ferrax knows.")

    @classmethod
    def _from_entries(cls, m: Entries, index_dtype: DTypeLike) -> Self:
        raise NotImplementedError

    @staticmethod
    def _can_hold(m: Entries) -> bool:
        return len(m.shape) == len(m.columns) == 2

    @property
    def _index_dtype(self) -> DType:
        dtype: DType = self.tree_flatten()[0][1].dtype
        return dtype

    def _aval(self) -> ShapedArray:
        return self.data.aval.update(self.shape)

    def _with_data(self, data: Array) -> Self:
        (_, *indices), rest = self.tree_flatten()
        return self.tree_unflatten(rest, [data, *indices])

    @property
    def dtype(self) -> DType:
        """That of the values."""
        return self.data.dtype

    @property
    def nse(self) -> int:
        """The number of stored entries, padding and duplicates included."""
        return self.data.shape[0]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, zeros included."""
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        """With the axes reversed."""
        return self.transpose()

    def todense(self) -> Array:
        """As a dense array."""
        return _densified(self)

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """With the axes in this order, or reversed."""
        if axes is None:
            return _compiled(jnp.transpose, self)
        return sparsify(jnp.transpose)(self, axes=axes)

    def reshape(self, *args: Any, **kwargs: Any) -> Any:
        """As `Array.reshape`."""
        return sparsify(lambda x: x.reshape(*args, **kwargs))(self)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        """As `Array.astype`."""
        return sparsify(lambda x: x.astype(*args, **kwargs))(self)

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """As `Array.sum`. The result is sparse, unless it is a scalar."""
        return sparsify(lambda x: x.sum(*args, **kwargs))(self)

    def block_until_ready(self) -> Self:
        """Wait for the buffers."""
        for buffer in pytrees.leaves(self):
            buffer.block_until_ready()
        return self

    @property
    def __array_struct__(self) -> NoReturn:
        # NumPy would read a sequence, element by element. With `__array__` in the place of this,
        # the operators of dense arrays would try to convert it too.
        raise TypeError(
            f"{here()}{self!r} is not a dense array.\nFix: call its todense(), or wrap the "
            "function in sparse.sparsify."
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a sparse array without axes has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"{here()}{self!r} is neither true nor false.\n"
                "Fix: compare with None, or count its true elements with sum()."
            )
        return bool(self.todense())

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return sparsify(lambda x: x[index])(self)

    def __neg__(self) -> Any:
        return _compiled(jnp.negative, self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Any:
        return _compiled(jnp.abs, self)

    __matmul__, __rmatmul__ = _operator(jnp.matmul), _operator(jnp.matmul, is_reflected=True)
    __mul__, __rmul__ = _operator(jnp.multiply), _operator(jnp.multiply, is_reflected=True)
    __truediv__, __rtruediv__ = _operator(jnp.divide), _operator(jnp.divide, is_reflected=True)
    __add__, __radd__ = _operator(jnp.add), _operator(jnp.add, is_reflected=True)
    __sub__, __rsub__ = _operator(jnp.subtract), _operator(jnp.subtract, is_reflected=True)
    __pow__, __rpow__ = _operator(jnp.power), _operator(jnp.power, is_reflected=True)
    __eq__, __ne__ = _operator(jnp.equal), _operator(jnp.not_equal)
    __lt__, __le__ = _operator(jnp.less), _operator(jnp.less_equal)
    __gt__, __ge__ = _operator(jnp.greater), _operator(jnp.greater_equal)

    def _details(self) -> str:
        """What `repr` says after the type. It may raise if the buffers are no arrays."""
        return f"nse={self.nse}"

    def __repr__(self) -> str:
        name = type(self).__name__
        try:
            text = f"{name}({dtypes.name_of(self.dtype)}{list(self.shape)}, {self._details()})"
        except (AttributeError, IndexError, TypeError, ValueError):
            return f"{name}(<invalid>)"
        return f"Symbol[{text}]" if isinstance(self.data, Symbol) else text

    def _repr_html_(self) -> str | None:
        return hooks.sparse_html(self)
