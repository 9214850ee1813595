"""Mutable arrays.

A ref is a cell that holds an immutable array. When a staged function touches a ref from outside,
the contents become one more input of its Program, and, if written, one more result. Programs
therefore stay pure, and accesses keep their order through data flow.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from ferrax import _core
from ferrax._core import Array, Value
from ferrax._src.array import indexing
from ferrax._src.array.conversion import to_array
from ferrax._src.array.export import labelled
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.shapes import convert
from ferrax._src.base.sites import here
from ferrax._src.base.types import DType, Shape


class Scope:
    """The refs from outside that one staged function has touched, with their contents in it."""

    is_static = False

    def __init__(self) -> None:
        self.context = _core.Context()
        self.contents: dict[Ref, Array] = {}
        self.written: dict[Ref, None] = {}

    def call(
        self, function: Callable[[list[Array]], list[Array]], arrays: list[Array]
    ) -> list[Array]:
        """Not a context manager, whose exit Stop could skip and so leave every ref unreadable."""
        outer = _active.scope
        try:
            _active.scope = self
            return function(arrays)
        finally:
            _active.scope = outer

    def open(self, ref: "Ref") -> Array:
        """A new input for the contents of `ref`."""
        return self.context.late_input(ref._type)

    def sees(self, contents: Array) -> bool:
        return self.context.sees(contents)

    def is_immediate(self, ref: "Ref", contents: Array) -> bool:
        """Whether an assignment goes to the ref itself, and not into the Program."""
        return False

    def read(self, ref: "Ref") -> Array:
        if ref not in self.contents:
            self.contents[ref] = self.open(ref)
        return self.contents[ref]

    def write(self, ref: "Ref", contents: Array) -> None:
        self.contents[ref], self.written[ref] = contents, None


class _Active(threading.local):
    scope: Scope | None = None


_active = _Active()


@contextlib.contextmanager
def within(scope: Scope | None) -> Iterator[None]:
    outer, _active.scope = _active.scope, scope
    try:
        yield
    finally:
        _active.scope = outer


def outside_guard() -> contextlib.AbstractContextManager[None]:
    """In this block, refs give their contents even under `program_guard`."""
    return within(None if _active.scope and _active.scope.is_static else _active.scope)


class Ref:
    """A mutable array: read it with `r[...]`, and write it with `r[...] = value`.

    A jitted function that closes over a ref sees its contents at each call, without a new trace.
    Assignment cannot change the shape or the dtype. Make one with `new_ref`.
    """

    def __init__(self, contents: Array) -> None:
        self._contents: Array | None = convert(contents, contents.dtype)
        self._type = self._contents.aval
        self._scope = _active.scope
        self._context = _core.Context()
        is_guarded = self._scope and self._scope.is_static and self._context.is_eager
        if is_guarded and isinstance(contents, Value):
            self._scope = None  # A parameter, which outlives the guard.

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._type.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._type.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._type.size

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a ref cannot be pickled or copied, nor can a function that closes over one.\n"
            "Fix: send its contents, r[...], and make a new ref there."
        )

    def _foreign_scope(self) -> Scope | None:
        return None if _active.scope is self._scope else _active.scope

    def _read(self) -> Array:
        if self._contents is None:
            raise RuntimeError("this ref was frozen, and can no longer be used.")
        if (scope := self._foreign_scope()) is None:
            return self._contents
        return scope.read(self)

    def _prepare_write(self, contents: Array) -> Array | None:
        """What the ref itself is to hold, unless the write has gone into a Program."""
        previous, scope = self._read(), self._foreign_scope()
        if not scope and isinstance(previous, Value) and _core.is_static(contents):
            raise ValueError(
                f"{here()}a ref cannot hold a symbol of a static Program.\n"
                "Fix: assign it under program_guard, and fetch the ref."
            )
        if not (scope or self._context).sees(contents):
            raise ValueError(
                f"{here()}a value that grad or vmap is tracing cannot be written to a ref made "
                "outside it.\nFix: make the ref inside the function, or return the value; under "
                "grad, write lax.stop_gradient(value)."
            )
        contents = convert(contents, self.dtype)
        if scope and not scope.is_immediate(self, contents):
            scope.write(self, contents)
            return None
        return contents

    def __getitem__(self, index: Any) -> Array:
        return self._read()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        new = _core.operand(value, "assignment to a ref")
        common, _ = _core.result_type("assignment", [(self.dtype, False), (new.dtype, True)])
        if common != self.dtype or (new.dtype != self.dtype and not new.weak_type):
            raise ValueError(
                f"cannot assign {new.aval} to a ref of {self._type}.\nFix: use .astype()."
            )
        is_whole = (
            index is ... or (type(index) is tuple and not index)
        ) and new.shape == self.shape
        write([(self, new if is_whole else indexing.Indexer(self._read())[index].set(new))])

    def __len__(self) -> int:
        return len(self._read())

    def __iter__(self) -> Iterator[Array]:
        # Python would otherwise count up until an IndexError, which clamping never raises.
        return iter(self._read())

    def __repr__(self) -> str:
        contents = self._contents
        return labelled(contents, "Ref(") if isinstance(contents, Value) else f"Ref({self._type})"


def write(pairs: Iterable[tuple[Ref, Array]]) -> None:
    """Give each ref its new contents. Whatever is raised meanwhile, all change or none does."""
    refs, arrays = [], []
    for ref, contents in pairs:
        if (array := ref._prepare_write(contents)) is not None:
            refs.append(ref)
            arrays.append(array)
    # Signal handlers run between bytecodes, and this loop has none.
    list(map(setattr, refs, itertools.repeat("_contents"), arrays))


class Writes:
    """Refs and their new contents, as a pytree whose leaves are the contents."""

    def __init__(self, refs: Iterable[Ref], contents: Iterable[Array]) -> None:
        self.pairs = list(zip(refs, contents, strict=True))


register_pytree_node(
    Writes, lambda x: ([pair[1] for pair in x.pairs], tuple(pair[0] for pair in x.pairs)), Writes
)


def take_writes() -> Writes:
    """What the staged function has written to refs from outside, for its caller to write."""
    if (scope := _active.scope) is None:
        return Writes([], [])
    written, scope.written = scope.written, {}
    return Writes(written, [scope.contents[ref] for ref in written])


def new_ref(init_val: Any) -> Ref:
    """A mutable array that starts with the contents of `init_val`.

    >>> total = new_ref(jnp.zeros(2))
    >>> total[0] += 5
    >>> total[...]
    Array([5., 0.], dtype=float32)
    """
    return Ref(_core.operand(to_array(init_val, None, "new_ref"), "new_ref"))


def freeze(ref: Ref) -> Array:
    """The final contents of `ref`, which can then no longer be used."""
    if ref._foreign_scope():
        raise ValueError("a ref can be frozen only by the function that made it.")
    contents, ref._contents = ref._read(), None
    return contents
