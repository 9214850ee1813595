"""The functions that `linearize`, `vjp` and `linear_transpose` return. Each is a pytree."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._core import Array, Program, PyTreeDef, ShapedArray
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import dtypes, pytrees, treedefs
from ferrax._src.base.pytree_nodes import Partial, register_pytree_node, register_static
from ferrax._src.base.shapes import zeros_of
from ferrax._src.base.sites import here
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.staging import flatten_arrays, types_of


def dense(tangents: Sequence[Array | None], types: Sequence[ShapedArray]) -> list[Array]:
    """Tangents of arrays of these types, with zeros written out."""
    return [
        zeros_of(types[at].to_tangent_aval()) if t is None else t for at, t in enumerate(tangents)
    ]


def fit_tangents(
    given: PyTree,
    tree: PyTreeDef,
    types: Sequence[ShapedArray],
    what: str,
    errors: tuple[type[Exception], type[Exception], type[Exception]],
    lenient: bool = False,
) -> list[Array]:
    """Flatten `given`, which must be like the primals. `errors` are the classes that JAX raises
    for a wrong structure, shape and dtype. If `lenient`, any dtype will do where the primal has no
    derivative."""
    arrays, actual = flatten_arrays(given, what)
    if actual != tree:
        raise errors[0](f"{here()}{what} must have the structure {tree}, but has {actual}.")
    for position, array in enumerate(arrays):
        ty = types[position]
        expected = ty.to_tangent_aval()
        if not array.aval._matches(expected):
            if lenient and array.shape == ty.shape and not dtypes.is_inexact(ty.dtype):
                arrays[position] = zeros_of(expected)
                continue
            name = pytrees.leaf_names([what], [tree])[position]
            error = errors[1] if array.dtype == expected.dtype else errors[2]
            raise error(f"{here()}{name} must be {expected}, like its primal, but is {array.aval}.")
    return arrays


class Linear:
    """The static part of a linear function. Its residuals are the leaves of a `Partial`."""

    def __init__(
        self, program: Program, trees: tuple[PyTreeDef, PyTreeDef], out_types: list[ShapedArray]
    ) -> None:
        self.in_types, self.out_types = program.in_types, out_types
        self.in_tree, self.out_tree = trees
        self._program = program.capturing([])

    def push(self, residuals: list[Array], *tangents: Any) -> PyTree:
        errors = (TypeError, ValueError, ValueError)
        arrays = fit_tangents(tangents, self.in_tree, self.in_types, "tangents", errors)
        return self.out_tree.unflatten(self._program.capturing(residuals).call(arrays))

    def pull(self, residuals: list[Array], *cotangents: Any) -> PyTree:
        if len(cotangents) != 1:
            raise TypeError(
                f"{here()}a pullback takes one argument, shaped like the function's result, but "
                f"got {len(cotangents)}.\nFix: pass a tuple as one argument."
            )
        errors = (ValueError, ValueError, ValueError)
        arrays = fit_tangents(
            cotangents[0], self.out_tree, self.out_types, "cotangent", errors, True
        )
        pulled = self._program.capturing(residuals).transpose(arrays)
        return self.in_tree.unflatten(dense(pulled, self.in_types))

    def _refuse_unasked_sum(self, cotangents: list[Array]) -> None:
        """A caller whose cotangent and arguments are all shared has not thought of devices."""
        for x, ty in zip(cotangents, self.out_types, strict=True):
            for axis in ty._varying:
                if not any(axis in own._varying for own in (x.aval, *self.in_types)):
                    raise TypeError(
                        f"{here()}the result {ty} differs between the devices along {axis}, but "
                        f"its cotangent {x.aval} and the arguments do not.\n"
                        f'Fix: apply lax.pcast(x, {axis}, to="varying") to the arguments, such as '
                        "a solver's first guess, or give shard_map check_vma=False. For the sum "
                        "over the devices, apply pcast to the cotangent."
                    )

    def transpose(self, residuals: list[Array], cotangent: PyTree) -> PyTree:
        """Unlike `pull`, it keeps integers."""
        arrays, tree = flatten_arrays(cotangent, "cotangent")
        if tree != self.out_tree or not all(
            map(ShapedArray._matches, types_of(arrays), self.out_types)
        ):
            expected = self.out_tree.unflatten(self.out_types)
            raise TypeError(
                f"{here()}the cotangent must be like the function's result, {expected}."
            )
        self._refuse_unasked_sum(arrays)
        pulled = self._program.capturing(residuals).transpose(arrays)
        pairs = zip(pulled, self.in_types, strict=True)
        return self.in_tree.unflatten(zeros_of(ty) if x is None else x for x, ty in pairs)


class _Marker:
    """It says nothing but its class. A dataclass would delay the first derivative."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class GradValue(_Marker):
    """Tells `with_refs` to return a cotangent."""


class DontWant(_Marker):
    """Tells `with_refs` to drop a cotangent."""


@register_static
class GradRef(_Marker):
    """Stands in a pullback's result for a cotangent that went into a ref."""


@register_static
class DidntWant(_Marker):
    """Stands in a pullback's result for a cotangent that was dropped."""


@register_static
class NotNeeded(_Marker):
    """Stands in a pullback's `args_res` for an argument that it does not keep."""


class Transposed:
    """The static part of a pullback. `written` says for each leaf of the primals that is a ref
    whether the function wrote it. The new contents of those follow the result. `sources` says
    for each residual which leaf of the primals it is, if any."""

    def __init__(self, linear: Linear, written: dict[int, bool], sources: list[int | None]) -> None:
        self._linear, self._written, self.sources = linear, written, sources
        self.in_tree, self.out_tree = linear.in_tree, linear.out_tree

    def __call__(self, residuals: list[Array], *cotangents: Any) -> PyTree:
        if self._written:
            raise ValueError(
                f"{here()}the cotangent of a ref has to go into a ref.\n"
                "Fix: give one with pullback.with_refs(...)."
            )
        return self._linear.pull(residuals, *cotangents)

    def into(self, residuals: list[Array], targets: Sequence[Any], *cotangents: Any) -> PyTree:
        linear = self._linear
        sinks = linear.in_tree.flatten_up_to(tuple(targets))
        for at in self._written:
            if dtypes.is_inexact(linear.in_types[at].dtype) and not isinstance(sinks[at], Ref):
                raise ValueError(f"{here()}with_refs needs a ref for each argument that is one.")
        if self._written and len(cotangents) == 1:
            # What the sink of a written ref holds is the cotangent of that ref's final contents.
            types = [linear.in_types[at] for at in self._written]
            ends = [sinks[at][...] if isinstance(sinks[at], Ref) else None for at in self._written]
            pairs = zip(dense(ends, types), self._written.values(), strict=True)
            cotangents = ((cotangents[0], [x if written else None for x, written in pairs]),)
        pulled = pytrees.leaves(linear.pull(residuals, *cotangents))
        for at, sink in enumerate(sinks):
            if isinstance(sink, Ref):
                if self._written.get(at):
                    sink[...] = pulled[at]
                else:
                    sink.addupdate(pulled[at])
                pulled[at] = GradRef()
            elif isinstance(sink, DontWant):
                pulled[at] = DidntWant()
        return linear.in_tree.unflatten(pulled)


class VJP(Partial):
    """A pullback. It is a pytree, whose leaves are what the forward pass kept."""

    func: Transposed
    # Its function needs no shield, and every eager `vjp` makes one.
    __new__ = functools.partial.__new__

    in_tree = property(lambda self: self.func.in_tree, doc="The structure of the primals.")
    out_tree = property(lambda self: self.func.out_tree, doc="The structure of the result.")

    @functools.cached_property
    def args_res(self) -> list[Any]:
        """For each argument, the leaves that are kept, in tuples. To free one, set it to None, and
        put it back before the call."""
        kept: list[Any] = [NotNeeded()] * self.in_tree.num_leaves
        [residuals] = self.args
        for at, source in enumerate(self.func.sources):
            if source is not None:
                kept[source], residuals[at] = residuals[at], None
        return list(treedefs.walk(self.in_tree, lambda children, _: children, None, kept))

    @property
    def opaque_residuals(self) -> list[Array]:
        """What is kept apart from arguments."""
        pairs = zip(self.args[0], self.func.sources, strict=True)
        return [residual for residual, source in pairs if source is None]

    def _residuals(self) -> list[Any]:
        if "args_res" not in self.__dict__:
            return [*self.args[0]]
        kept = _with_gaps(self.args_res, self.in_tree)
        pairs = zip(self.args[0], self.func.sources, strict=True)
        return [residual if source is None else kept[source] for residual, source in pairs]

    def _whole(self) -> list[Array]:
        residuals = self._residuals()
        for residual in residuals:
            if residual is None:
                raise ValueError(
                    f"{here()}this pullback needs an argument that is None in its args_res.\n"
                    "Fix: put that argument back."
                )
        return residuals

    def __copy__(self) -> Any:
        # `args_res` takes arrays out of the list of residuals, so no two may share it.
        return VJP(self.func, self._residuals())

    def __call__(self, /, *cotangents: Any) -> PyTree:
        return self.func(self._whole(), *cotangents)

    def with_refs(self, *targets: Any) -> Callable[..., PyTree]:
        """The same, but adding cotangents to refs. `targets` are shaped like the primals. A leaf
        that is no ref leaves its cotangent to be returned, unless it is `ad.DontWant()`."""
        return functools.partial(self.func.into, self._whole(), targets)


def _with_gaps(argument: Any, tree: PyTreeDef) -> list[Any]:
    """The leaves of an entry of `args_res`, in which None may stand for any part of `tree`."""
    if argument is None or not tree.num_leaves:
        return [None] * tree.num_leaves
    if tree.num_nodes == 1:
        return [argument]
    pairs = zip(pytrees.flatten_one_level(argument)[0], tree.children(), strict=True)
    return [leaf for part, child in pairs for leaf in _with_gaps(part, child)]


register_pytree_node(VJP, lambda x: ((x._residuals(),), x.func), lambda f, args: VJP(f, *args))
