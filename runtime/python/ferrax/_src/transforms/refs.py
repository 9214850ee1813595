"""What transformations need for refs among their arguments. The runtime does the rest."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ferrax import _core
from ferrax._src.array.indexing.plan import Slice
from ferrax._src.array.indexing.refs import Part, Ref
from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree

_REFS = frozenset({Ref, Part})


class _Shadowed(threading.local):
    by: Any = None


_shadowed = _Shadowed()


@contextlib.contextmanager
def within(shadow: Any) -> Iterator[None]:
    """In this block and thread, refs are read and written through `shadow`, a static Program."""
    outer = _shadowed.by
    try:
        _shadowed.by = shadow
        _core.set_ref_shadow(shadow)
        yield
    finally:
        _shadowed.by = outer
        _core.set_ref_shadow(outer)


def outside_guard() -> contextlib.AbstractContextManager[None]:
    """In this block, refs give their contents even under `program_guard`."""
    return within(None)


class _Closed:
    """A pytree without leaves, which unflattens to a ref."""

    def __init__(self, ref: Ref | Part) -> None:
        self.ref = ref


register_pytree_node(_Closed, lambda x: ((), x.ref), lambda ref, _: ref)


def closing_over_refs(tree: PyTree) -> PyTree:
    """`tree` with its refs in its structure, so that a function traced for it closes over them."""
    if _REFS.isdisjoint(map(type, pytrees.leaves(tree))):
        return tree
    return pytrees.tree_map(lambda x: _Closed(x) if type(x) in _REFS else x, tree)


class _OpenPart:
    """A pytree of a part's ref and the arrays of its index, which unflattens to the part."""

    def __init__(self, part: Part) -> None:
        self.part = part


def open_part(leaf: Any) -> Any:
    return _OpenPart(leaf) if isinstance(leaf, Part) else leaf


def _split_entry(entry: Any) -> tuple[Any, Any]:
    """What may be traced of an index's entry, and the rest."""
    if isinstance(entry, slice):
        return None, (entry.start, entry.stop, entry.step)
    if isinstance(entry, Slice):
        return entry.start, (entry.size, entry.stride)
    return (None, ...) if entry is ... else (entry, None)


def _join_entry(traced: Any, rest: Any) -> Any:
    if isinstance(rest, tuple):
        return slice(*rest) if len(rest) == 3 else Slice(traced, *rest)
    return traced if rest is None else rest


def _flatten_part(x: _OpenPart) -> tuple[list[Any], Any]:
    index = x.part._index
    pairs = [_split_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    return [open_part(x.part._whole), *(pair[0] for pair in pairs)], tuple(
        pair[1] for pair in pairs
    )


register_pytree_node(
    _OpenPart, _flatten_part, lambda rest, xs: Part(xs[0], tuple(map(_join_entry, xs[1:], rest)))
)


def refuse_aliases(leaves: Sequence[Any], function: Any, describe: Callable[[int], str]) -> None:
    """A function that is traced for some refs takes them to be apart."""
    seen: dict[int | None, int] = {}
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Ref) and seen.setdefault(leaf._address, position) != position:
            raise ValueError(
                f"{here()}`{name_of(function)}` was passed the same ref twice: it appeared at both "
                f"{describe(seen[leaf._address])} and {describe(position)}.\nFix: pass it once."
            )


class OfContents:
    """A function of refs as a function of their contents, so that it can be differentiated by them.

    With its result it returns the new contents of each ref, or None where it wrote nothing.
    """

    def __init__(self, function: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        self._function, self._has_aux = function, has_aux
        self._leaves, self._tree = _core.flatten(tuple(primals))
        self.positions = [at for at, x in enumerate(self._leaves) if isinstance(x, Ref)]
        self.refs: list[Ref] = [self._leaves[at] for at in self.positions]
        self.__name__ = name_of(function)
        refuse_aliases(self._leaves, function, lambda at: f"leaf {at}")

    def __call__(self, *args: Any) -> Any:
        leaves = pytrees.leaves(args)
        for at, ref in zip(self.positions, self.refs, strict=True):
            leaves[at] = _core.new_ref(leaves[at], ref.aval.kind is not None, ref)
        inner = [leaves[at] for at in self.positions]
        outer = _core.Context()
        # The function may also close over a ref that it is given.
        outer.replacing_refs(list(zip(self.refs, inner, strict=True))).resume()
        try:
            result = self._function(*self._tree.unflatten(leaves))
        finally:
            outer.resume()
        frozen = [(ref._is_written, ref._freeze()) for ref in inner]
        written = [contents if is_written else None for is_written, contents in frozen]
        if self._has_aux and isinstance(result, tuple | list) and len(result) == 2:
            return (result[0], written), result[1]
        return result if self._has_aux else (result, written)


def read_refs(tree: PyTree) -> PyTree:
    return pytrees.tree_map(lambda x: x[...] if isinstance(x, Ref) else x, tree)


def write_refs(refs: Sequence[Ref], contents: Sequence[Any]) -> None:
    """None leaves a ref as it is."""
    _core.write_refs([pair for pair in zip(refs, contents, strict=True) if pair[1] is not None])
