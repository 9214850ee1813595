"""Mutable arrays, and reading and writing them by index."""

import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from ferrax import _core
from ferrax._core import Array, ShapedArray
from ferrax._src.array.abstract import abstract_type
from ferrax._src.array.conversion import to_array
from ferrax._src.array.export import labelled
from ferrax._src.array.indexing import Selection, as_windows, bounds, fit_updates, in_result_order
from ferrax._src.array.indexing.plan import Plan
from ferrax._src.base.shapes import broadcast, reshape, zeros_of
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, DType, Shape


class _Indexed:
    """What a ref and a part of one have in common."""

    __slots__ = ()

    @property
    def _type(self) -> ShapedArray:
        raise NotImplementedError

    def _get(self) -> Array:
        raise NotImplementedError

    def _update(self, index: Any, value: Array, *, adds: bool, returns: bool) -> Array | None:
        raise NotImplementedError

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

    @property
    def at(self) -> "_RefParts":
        """`r.at[index]` is that part of the ref, to read and write as a ref of its own."""
        return _RefParts(self)

    def addupdate(self, x: ArrayLike, idx: Any = ()) -> None:
        """Add `x` to the elements at `idx`, once for each repeat of an index."""
        self._update(idx, self._converted(x), adds=True, returns=False)

    def _converted(self, value: Any) -> Array:
        new = _core.operand(value, "assignment to a ref")
        if new.dtype == self.dtype:
            return new
        common, _ = _core.result_type("assignment", [(self.dtype, False), (new.dtype, True)])
        if common != self.dtype or not new.weak_type:
            raise ValueError(
                f"{here()}cannot assign {new.aval} to a ref of {self._type.inner_aval}.\n"
                "Fix: use .astype()."
            )
        return to_array(value, self.dtype, "assignment to a ref")

    def __getitem__(self, index: Any) -> Array:
        return self._get()[index]

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        self._update(index, self._converted(value), adds=False, returns=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: a scalar has no axes.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        # Python would otherwise count up until an IndexError, which clamping never raises.
        return iter(self._get())

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a ref cannot be pickled or copied, nor can a function that closes over one.\n"
            "Fix: send its contents, r[...], and make a new ref there."
        )


class Ref(_core.RefBase, _Indexed):
    """A mutable array: read it with `r[...]`, and write it with `r[...] = value`.

    A jitted function sees a ref's contents at each call, without a new trace, and updates them in
    place. Assignment cannot change the shape or the dtype. Make one with `new_ref`.
    """

    __slots__ = ()

    @property
    def _type(self) -> ShapedArray:
        return self.aval

    def _update(self, index: Any, value: Array, *, adds: bool, returns: bool) -> Array | None:
        name = "addupdate" if adds else "assignment to a ref"
        value = _constant(value) if self.aval.kind else value
        if index is ... or (type(index) is tuple and not index):
            value = fit_updates(value, self.shape, name)
            padded = (1,) * (self.ndim - value.ndim) + value.shape
            whole = reshape(value, padded) if adds else broadcast(value, self.shape)
            return self._apply([whole], [], True, adds, returns)
        plan = Plan(self.shape, index)
        value = fit_updates(value, plan.result_shape, name)
        if 0 in plan.result_shape or 0 in self.shape:
            return self[index] if returns else None
        plan.check_bounds(bounds.DROPPED_FROM_REF, wrap=True)
        places = plan.locate(wrap=True, clip=False)
        # The plan gives each None and each scalar mask an axis, which the ref does not have.
        own = [axis for axis in range(len(plan.shape)) if axis not in plan.added]
        indices = {own.index(axis): x for axis, x in places.indices.items() if axis in own}
        shape = (*(places.positions if indices else ()), *(places.window[axis] for axis in own))
        windows = reshape(as_windows(value, plan, places), shape)
        old = self._apply([windows, *indices.values()], [*indices], plan.is_unique, adds, returns)
        return None if old is None else in_result_order(old, plan, places)

    def _apply(
        self, operands: list[Array], axes: list[int], unique: bool, adds: bool, returns: bool
    ) -> Array | None:
        if adds:
            self._add(operands, axes, unique)
            return None
        return next(iter(self._swap(operands, axes, unique, returns)), None)

    def _held(self, wanted: str) -> _core.Value:
        for contents in self._held_arrays():
            return contents
        raise AttributeError(f"a ref that is traced or frozen has no {wanted}.")

    @property
    def sharding(self) -> Any:
        """Where the contents are."""
        return self._held("sharding").sharding

    @property
    def format(self) -> Any:
        """The sharding and the layout of the contents."""
        return self._held("format").format

    @property
    def committed(self) -> bool:
        """Whether the contents were placed on their device by request."""
        return self._held("device").committed

    def unsafe_buffer_pointer(self) -> int:
        """The address of the first element, which an update in place leaves as it is."""
        return self._held("buffer").unsafe_buffer_pointer()

    def __repr__(self) -> str:
        held = self._held_arrays() if self._is_lasting else []
        return labelled(held[0], "Ref(") if held else f"Ref({self.aval.inner_aval})"


class Part(_Indexed):
    """Some of a ref's elements, as chosen by `r.at[index]`."""

    def __init__(self, whole: _Indexed, index: Any) -> None:
        self._whole, self._index = whole, index

    @functools.cached_property
    def _plan(self) -> Plan:
        """Made late, since a pytree may be rebuilt with leaves that are no arrays."""
        return Plan(self._whole.shape, self._index)

    @property
    def _type(self) -> ShapedArray:
        return ShapedArray(self._plan.result_shape, self._whole.dtype)

    def _get(self) -> Array:
        return self._whole[self._index]

    def _joined(self, index: Any) -> tuple[Any, ...] | None:
        """One index of the whole for `index` of this part, if the two can just be put together."""
        leading = self._plan.leading_scalars()
        if leading is None:
            return None
        joined = (*leading, *(index if isinstance(index, tuple) else (index,)))
        is_same = Plan(self.shape, index).places_block_like(Plan(self._whole.shape, joined))
        return joined if is_same else None

    def __getitem__(self, index: Any) -> Array:
        joined = self._joined(index)
        return self._get()[index] if joined is None else self._whole[joined]

    def _update(self, index: Any, value: Array, *, adds: bool, returns: bool) -> Array | None:
        joined = self._joined(index)
        if joined is None and any(size != 1 for size in self._plan.block) and self.size != 0:
            # The part may hold an element twice, and rewriting both would undo the write to one.
            joined = tuple(Selection(x, index).get(mode="fill") for x in self._plan.coordinates())
        if joined is not None:
            return self._whole._update(joined, value, adds=adds, returns=returns)
        part = zeros_of(self._type) if adds else self._get()
        chosen = Selection(part, index)
        new = chosen.add(value) if adds else chosen.set(value)
        self._whole._update(self._index, new, adds=adds, returns=False)
        return part[index] if returns else None

    def __repr__(self) -> str:
        return f"<{self._type} of {self._whole!r}>"


class _RefParts:
    def __init__(self, whole: _Indexed) -> None:
        self._whole = whole

    def __getitem__(self, index: Any) -> Part:
        part = Part(self._whole, index)
        _ = part._plan  # A bad index fails here.
        return part


class _TypeOfRefs(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ShapedArray) and instance.is_ref


class AbstractRef(metaclass=_TypeOfRefs):
    """The type of a ref that holds an array of the type `inner_aval`, as `typeof` gives it."""

    def __new__(cls, inner_aval: Any, memory_space: Any = None, kind: str | None = None) -> Any:
        return abstract_type(inner_aval)._as_ref(_stops_gradients(kind))


def _stops_gradients(kind: str | None) -> bool:
    if kind not in (None, "no_grad_no_remat"):
        raise ValueError(f"{here()}a ref's kind must be None or 'no_grad_no_remat', not {kind!r}.")
    return kind is not None


def _constant(x: Array) -> Array:
    return _core.bind("stop_gradient", x) if isinstance(x, _core.Symbol) else x


def _checked(ref: Any, function: str, kind: type = _Indexed) -> Any:
    if not isinstance(ref, kind):
        raise TypeError(
            f"{here()}{function} needs a ref, but got {type(ref).__name__}.\n"
            "Fix: make one with new_ref."
        )
    return ref


def _or_whole(idx: Any) -> Any:
    return ... if idx is None else idx


def new_ref(init_val: Any, *, memory_space: Any = None, kind: str | None = None) -> Ref:
    """A mutable array that starts with the contents of `init_val`, which it never changes.

    With `kind="no_grad_no_remat"`, what is written to it loses its derivatives. A device has one
    kind of memory, so `memory_space` changes nothing.

    >>> total = new_ref(jnp.zeros(2))
    >>> total[0] += 5
    >>> total[...]
    Array([5., 0.], dtype=float32)
    """
    if isinstance(init_val, _Indexed):
        raise TypeError(f"{here()}a ref cannot hold a ref.\nFix: use new_ref(r[...]).")
    contents = to_array(init_val, None, "new_ref")
    no_grad = _stops_gradients(kind)
    ref: Ref = _core.new_ref(_constant(contents) if no_grad else contents, no_grad)
    return ref


def empty_ref(ty: Any, memory_space: Any = None) -> Ref:
    """A ref of the shape and dtype of `ty`, to write before reading. It starts with zeros."""
    return new_ref(zeros_of(abstract_type(ty).inner_aval))


def freeze(ref: Ref) -> Array:
    """The final contents of `ref`, which can then no longer be used."""
    contents: Array = _checked(ref, "freeze", Ref)._freeze()
    return contents


def free_ref(ref: Ref) -> tuple[()]:
    """Let go of the contents of `ref`, which can then no longer be used."""
    _checked(ref, "free_ref", Ref)._freeze()
    return ()


def get(ref: Ref | Part, idx: Any = None) -> Array:
    """`ref[idx]`, or all the contents."""
    contents: Array = _checked(ref, "get")[_or_whole(idx)]
    return contents


def set(ref: Ref | Part, idx: Any, value: ArrayLike) -> None:
    """`ref[idx] = value`."""
    _checked(ref, "set")[_or_whole(idx)] = value


def swap(ref: Ref | Part, idx: Any, value: ArrayLike) -> Array:
    """Write `value` to `ref[idx]`, and return what was there.

    >>> r = new_ref(jnp.arange(3))
    >>> swap(r, 1, 7), r
    (Array(1, dtype=int32), Ref([0, 7, 2], dtype=int32))
    """
    new = _checked(ref, "swap")._converted(value)
    old = ref._update(_or_whole(idx), new, adds=False, returns=True)
    assert old is not None
    return old


def addupdate(ref: Ref | Part, idx: Any, x: ArrayLike) -> None:
    """Add `x` to `ref[idx]`, once for each repeat of an index.

    >>> r = new_ref(jnp.zeros(2, "int32"))
    >>> addupdate(r, jnp.array([1, 1]), 3)
    >>> r
    Ref([0, 6], dtype=int32)
    """
    _checked(ref, "addupdate").addupdate(x, _or_whole(idx))
