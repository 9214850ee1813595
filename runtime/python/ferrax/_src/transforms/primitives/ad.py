"""The derivative rules of defined primitives, and the objects that those rules exchange."""

import functools
from collections.abc import Sequence
from typing import Any, TypeGuard

from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src.array.abstract import typeof
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.shapes import zeros_of
from ferrax._src.base.sites import here
from ferrax._src.transforms.primitives.protocol import Bindable, Rule, Rules, each_result


class _Derivatives(Rules):
    """The other rules must agree with the evaluation, so the runtime may ignore those for its own
    primitives. A derivative need not, and ignoring it would give other numbers."""

    def __setitem__(self, primitive: Bindable, rule: Rule) -> None:
        if getattr(primitive, "is_builtin", False):
            raise NotImplementedError(
                f"{here()}ferrax cannot replace the derivative of its own '{primitive.name}'.\n"
                "Fix: wrap the function in custom_jvp, and call that."
            )
        super().__setitem__(primitive, rule)


primitive_jvps: dict[Bindable, Rule] = _Derivatives()
"""`rule(primals, tangents, **params)` returns the results and their tangents."""

primitive_transposes: dict[Bindable, Rule] = {}
"""`rule(cotangent, *operands, **params)` returns a cotangent, or None, for each operand."""


class _Typed:
    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __init_subclass__(cls) -> None:
        # With no leaves, it passes through transformations as it is.
        register_pytree_node(cls, lambda x: ((), x.aval), lambda aval, _: cls(aval))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.aval})"


class Zero(_Typed):
    """A tangent or a cotangent that is known to be zero."""

    __slots__ = ()

    @staticmethod
    def from_primal_value(primal: Any) -> "Zero":
        """The zero tangent of `primal`."""
        return Zero(typeof(primal).to_tangent_aval())

    def instantiate(self) -> Array:
        """An array of zeros."""
        return zeros_of(self.aval)


class UndefinedPrimal(_Typed):
    """What a transpose rule gets for an operand that the primitive is linear in."""

    __slots__ = ()


class _HasTangent(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return type(instance) is Symbol and instance._has_tangent


class JVPTracer(metaclass=_HasTangent):
    """For `isinstance`: an array whose innermost transformation is a derivative."""


def is_undefined_primal(x: Any) -> TypeGuard[UndefinedPrimal]:
    """Whether this operand of a transpose rule is one that it must give a cotangent for."""
    return type(x) is UndefinedPrimal


def zeros_like_aval(aval: ShapedArray) -> Array:
    """Zeros of this type."""
    return zeros_of(aval)


def instantiate_zeros(tangent: Any) -> Any:
    """`tangent`, with a `Zero` written out as an array."""
    return tangent.instantiate() if type(tangent) is Zero else tangent


def add_tangents(x: Any, y: Any) -> Any:
    """The sum of two tangents, either of which may be a `Zero`."""
    return y if type(x) is Zero else x if type(y) is Zero else x + y


def get_primitive_transpose(primitive: Bindable) -> Rule:
    """The transpose rule of `primitive`."""
    if primitive not in primitive_transposes:
        raise NotImplementedError(
            f"Transpose rule (for reverse-mode differentiation) for '{primitive.name}' not "
            "implemented.\nFix: its derivative applies it to tangents, so give it a rule in "
            "interpreters.ad.primitive_transposes."
        )
    return primitive_transposes[primitive]


def _sum_terms(primitive: Bindable, rules: Sequence[Rule | None], with_result: bool) -> None:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any], /, **params: Any) -> Any:
        result = primitive.bind(*primals, **params)
        known = (result, *primals) if with_result else primals
        terms = [
            rule(tangent, *known, **params)
            for rule, tangent in zip(rules, tangents, strict=False)
            if rule is not None and type(tangent) is not Zero
        ]
        return result, functools.reduce(add_tangents, terms, Zero.from_primal_value(result))

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Bindable, *jvprules: Rule | None) -> None:
    """Give a term of the derivative for each operand: `rule(tangent, *primals, **params)`."""
    _sum_terms(primitive, jvprules, with_result=False)


def defjvp2(primitive: Bindable, *jvprules: Rule | None) -> None:
    """Like `defjvp`, with the result before the primals."""
    _sum_terms(primitive, jvprules, with_result=True)


def deflinear2(primitive: Bindable, transpose_rule: Rule) -> None:
    """For a primitive that is linear in all operands together. The rule never gets a `Zero`."""

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], /, **params: Any) -> Any:
        result = primitive.bind(*primals, **params)
        if all(type(tangent) is Zero for tangent in tangents):
            return result, each_result(primitive, Zero.from_primal_value, result)
        return result, primitive.bind(*map(instantiate_zeros, tangents), **params)

    def transpose(cotangent: Any, /, *operands: Any, **params: Any) -> Any:
        if type(cotangent) is Zero:
            return [None] * len(operands)
        return transpose_rule(cotangent, *operands, **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose


def deflinear(primitive: Bindable, transpose_rule: Rule) -> None:
    """Like `deflinear2`, for a rule that takes no operands."""
    deflinear2(primitive, lambda cotangent, /, *_, **params: transpose_rule(cotangent, **params))


def defbilinear(prim: Bindable, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """For a product. Each `rule(cotangent, x, y, **params)` gives one factor's cotangent."""

    def transpose(cotangent: Any, x: Any, y: Any, /, **params: Any) -> Any:
        if type(cotangent) is Zero:
            return None, None
        if is_undefined_primal(x):
            return lhs_rule(cotangent, x, y, **params), None
        return None, rhs_rule(cotangent, x, y, **params)

    defjvp(
        prim,
        lambda t, x, y, /, **params: prim.bind(t, y, **params),
        lambda t, x, y, /, **params: prim.bind(x, t, **params),
    )
    primitive_transposes[prim] = transpose
