"""One use of a defined primitive, as the runtime calls it: flat lists in, checked lists out."""

from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Program, ShapedArray, Value
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.shapes import convert, move_axis, to_axis
from ferrax._src.base.sites import Subject, here
from ferrax._src.transforms.custom_rules import SymbolicZero, Tangents
from ferrax._src.transforms.primitives import ad, batching, lowering
from ferrax._src.transforms.primitives.protocol import Bindable
from ferrax._src.transforms.staging import to_arrays


def _fits(array: Array, ty: ShapedArray) -> bool:
    return array.shape == ty.shape and (array.dtype == ty.dtype or array.weak_type)


class _Untraceable(Exception):
    """An `impl` refused traced arrays. It is written for values, so it may do that in any way."""


class Definition:
    """Rules are looked up when they are needed, since a library may replace one. The parameters are
    never hashed or copied: they may be mutable, and a rule may leave something in them."""

    def __init__(self, primitive: Bindable, params: dict[str, Any]) -> None:
        self.primitive, self.params = primitive, params

    def _source(self, rule: str) -> str:
        return f"the {rule} rule of the primitive '{self.primitive.name}'"

    def _listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.multiple_results else [results]

    def _arrays(self, results: Any, rule: str) -> list[Array]:
        return to_arrays(self._listed(results), lambda i: f"result {i} of {self._source(rule)}")

    def _check_count(self, given: Sequence[Any], count: int, what: str, rule: str) -> None:
        if len(given) != count:
            raise TypeError(
                f"{here()}{self._source(rule)} must return {count} {what}, but gave {len(given)}."
            )

    def _typed(self, results: list[Array], types: list[ShapedArray], rule: str) -> list[Array]:
        self._check_count(results, len(types), "results", rule)
        for array, ty in zip(results, types, strict=True):
            if not _fits(array, ty):
                raise TypeError(
                    f"{here()}{self._source(rule)} returns {array.aval}, but its abstract "
                    f"evaluation says {ty}."
                )
        return [convert(x, ty.dtype, ty.weak_type) for x, ty in zip(results, types, strict=True)]

    def _tangents(self, given: list[Any], like: Sequence[Any], rule: str) -> Tangents:
        """`like` has the type of each primal, or None where no tangent is wanted."""
        self._check_count(given, len(like), "tangents", rule)
        tangents: Tangents = []
        for tangent, ty in zip(given, like, strict=True):
            is_zero = tangent is None or type(tangent) in (ad.Zero, SymbolicZero)
            if is_zero or ty is None or ty.to_tangent_aval().dtype != ty.dtype:
                tangents.append(None)
                continue
            [array] = to_arrays([tangent], lambda _: f"a tangent from {self._source(rule)}")
            if not _fits(array, ty):
                raise TypeError(
                    f"{here()}{self._source(rule)} returns a tangent {array.aval} for {ty}."
                )
            tangents.append(convert(array, ty.dtype, array.weak_type))
        return tangents

    def evaluate(self, operands: list[Array]) -> list[Array]:
        return self._arrays(self.primitive.impl(*operands, **self.params), "evaluation")

    def stage(self, types: list[ShapedArray]) -> tuple[list[ShapedArray], Program | str]:
        described, effects = self.primitive.abstract_eval(*types, **self.params)
        results = list(map(abstract_type, self._listed(described)))
        subject = Subject("jit", self.primitive.name)
        is_lowered = lowering.lowering_of(self.primitive) is not None

        def lowered(operands: list[Array]) -> list[Array]:
            outputs = lowering.apply_primitive(self.primitive, *operands, **self.params)
            return self._typed(self._arrays(outputs, "lowering"), results, "lowering")

        def evaluated(operands: list[Array], _: Any = None) -> list[Array]:
            return self._typed(self.evaluate(operands), results, "evaluation")

        def traced(operands: list[Array]) -> list[Array]:
            try:
                outputs = self.evaluate(operands)
            except (NotImplementedError, RecursionError):
                raise
            except Exception as error:
                line, *_ = f"{type(error).__name__}: {error}".splitlines()
                raise _Untraceable(line) from error
            return self._typed(outputs, results, "evaluation")

        def called_back(operands: list[Array]) -> list[Array]:
            return _core.callback(evaluated, operands, results, bool(effects), "sequential")

        # An `impl` with effects, or one that needs values, runs on the host at each call.
        function = lowered if is_lowered else called_back if effects else traced
        try:
            body = _core.trace(subject, function, types)
        except _Untraceable as error:
            if not lowering.emits_mlir(self.primitive):
                return results, (
                    f"{here()}the primitive '{self.primitive.name}' has no lowering, and its impl "
                    f"cannot be traced. {error}\n"
                    "Fix: give it one with interpreters.mlir.register_lowering."
                )
            body = _core.trace(subject, called_back, types)
        except NotImplementedError as error:
            return results, f"{here()}{error}"
        if not all(isinstance(x, Value) for x in body.captured):
            return results, (
                f"{here()}the primitive '{self.primitive.name}' closes over a traced array or a "
                "ref.\nFix: pass it to bind as an operand."
            )
        return results, body

    def jvp(self, primals: list[Array], tangents: Tangents) -> tuple[list[Array], Tangents]:
        if self.primitive not in ad.primitive_jvps:
            raise NotImplementedError(
                f"{here()}Differentiation rule for '{self.primitive.name}' not implemented.\n"
                "Fix: give it one in interpreters.ad.primitive_jvps."
            )
        pairs = zip(primals, tangents, strict=True)
        filled = tuple(ad.Zero(x.aval.to_tangent_aval()) if t is None else t for x, t in pairs)
        result, tangent = ad.primitive_jvps[self.primitive](tuple(primals), filled, **self.params)
        results = self._arrays(result, "JVP")
        return results, self._tangents(self._listed(tangent), [x.aval for x in results], "JVP")

    def transpose(
        self, operands: list[Array | ShapedArray], results: list[ShapedArray], cotangents: Tangents
    ) -> Tangents:
        pairs = zip(cotangents, results, strict=True)
        filled = [ad.Zero(ty.to_tangent_aval()) if t is None else t for t, ty in pairs]
        linear = [x if isinstance(x, ShapedArray) else None for x in operands]
        given = [ad.UndefinedPrimal(x) if isinstance(x, ShapedArray) else x for x in operands]
        rule = ad.get_primitive_transpose(self.primitive)
        cotangent = filled if self.primitive.multiple_results else filled[0]
        pulled = rule(cotangent, *given, **self.params)
        if pulled is ad.Zero:
            return [None] * len(operands)
        return self._tangents(list(pulled), linear, "transpose")

    def batch(
        self, size: int, name: str | None, operands: list[tuple[Array, bool]]
    ) -> list[tuple[Array, bool]]:
        def refuse(*_: Any, **__: Any) -> None:
            raise NotImplementedError(
                f"{here()}Batching rule for '{self.primitive.name}' not implemented.\n"
                "Fix: give it one in interpreters.batching.primitive_batchers."
            )

        rule = batching.fancy_primitive_batchers.get(self.primitive)
        result, axis = (rule or batching.if_mapped(self.primitive, refuse))(
            batching.AxisData(batching.axis_name(name), size),
            tuple(x for x, _ in operands),
            tuple(0 if mapped else None for _, mapped in operands),
            **self.params,
        )
        results, axes = self._arrays(result, "batching"), self._listed(axis)
        self._check_count(axes, len(results), "axes", "batching")
        placed = []
        for array, at in zip(results, axes, strict=True):
            if at is not None:
                if not -array.ndim <= at < array.ndim or array.shape[at] != size:
                    raise ValueError(
                        f"{here()}{self._source('batching')} says that {array.aval} has the "
                        f"{size} examples on axis {at}."
                    )
                array = move_axis(array, to_axis(at, array.ndim), 0)
            placed.append((array, at is not None))
        return placed
