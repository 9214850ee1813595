"""Derivatives with respect to the stored values of sparse arguments."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._core import Array
from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.shapes import broadcast
from ferrax._src.base.types import PyTree
from ferrax._src.lax.common import named
from ferrax._src.sparse.base import JAXSparse, is_sparse
from ferrax._src.sparse.formats import BCOO
from ferrax._src.transforms import autodiff, jacobians
from ferrax._src.transforms.staging import as_tuple, wraps

Function = Callable[..., Any]


class _Values:
    """A sparse array as a pytree of its `data` alone."""

    def __init__(self, data: Array, array: Callable[[], JAXSparse]) -> None:
        # A function is compared by identity, as the fixed part of a pytree has to be.
        self.data, self.array = data, array

    def restored(self) -> JAXSparse:
        """The axes that a Jacobian adds to the data become batch axes."""
        array = self.array()
        new = self.data.shape[: self.data.ndim - array.data.ndim]
        if not new:
            return array._with_data(self.data)
        m = array._entries()
        columns = tuple(broadcast(c, new + c.shape) for c in m.columns)
        m = m.replace(
            data=self.data, columns=columns, shape=new + m.shape, n_batch=len(new) + m.n_batch
        )
        return BCOO._from_entries(m, array._index_dtype)


register_pytree_node(
    _Values, lambda x: ((x.data,), x.array), lambda array, data: _Values(data[0], array)
)


def _is_values(x: Any) -> bool:
    return type(x) is _Values


def _hidden(tree: PyTree) -> PyTree:
    def hide(x: Any) -> Any:
        return _Values(x.data, lambda: x) if is_sparse(x) else x

    return pytrees.tree_map(hide, tree, is_leaf=is_sparse)


def _restored(tree: PyTree) -> PyTree:
    def restore(x: Any) -> Any:
        return x.restored() if _is_values(x) else x

    return pytrees.tree_map(restore, tree, is_leaf=_is_values)


def _by_values(transformation: Function, doc: str) -> Function:
    def sparse_transformation(
        fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **kwargs: Any
    ) -> Function:
        def changed(change: Function, args: Sequence[Any]) -> list[Any]:
            chosen = [at + len(args) * (at < 0) for at in map(operator.index, as_tuple(argnums))]
            return [change(x) if at in chosen else x for at, x in enumerate(args)]

        @wraps(fun, None)
        def of_values(*args: Any, **keywords: Any) -> Any:
            return fun(*changed(_restored, args), **keywords)

        derivative = transformation(of_values, argnums, has_aux=has_aux, **kwargs)

        @wraps(fun, None)
        def function(*args: Any, **keywords: Any) -> Any:
            return _restored(derivative(*changed(_hidden, args), **keywords))

        return function

    name = transformation.__name__
    return named(sparse_transformation, name, doc, "ferrax.experimental.sparse")


_SPARSELY = "The derivative by a sparse argument is sparse, with that argument's indices."
grad = _by_values(autodiff.grad, f"As `ferrax.grad`. {_SPARSELY}")
value_and_grad = _by_values(autodiff.value_and_grad, f"As `ferrax.value_and_grad`. {_SPARSELY}")
jacfwd = _by_values(jacobians.jacfwd, f"As `ferrax.jacfwd`. {_SPARSELY}")
jacobian = jacrev = _by_values(jacobians.jacrev, f"As `ferrax.jacrev`. {_SPARSELY}")
