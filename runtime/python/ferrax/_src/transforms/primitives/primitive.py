"""`Primitive`."""

from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._src.base.traces import Trace, set_current_trace
from ferrax._src.transforms.primitives import ad, batching, lowering
from ferrax._src.transforms.primitives.definition import Definition
from ferrax._src.transforms.primitives.protocol import Rule
from ferrax._src.transforms.staging import to_arrays

no_effects: frozenset[Any] = frozenset()


class Primitive:
    """An operation with rules of your own, which transformations see whole.

    Give it derivatives in `interpreters.ad`, and batching in `interpreters.batching`. Under `jit`
    its lowering, or else its `impl`, is traced, and fuses with the code around it.

    >>> double = Primitive("double")
    >>> _ = double.def_impl(lambda x: x + x)
    >>> _ = double.def_abstract_eval(lambda x: x)
    >>> fx.interpreters.ad.deflinear(double, lambda cotangent: [double.bind(cotangent)])
    >>> float(fx.jit(fx.grad(double.bind))(3.0))
    2.0
    """

    multiple_results = False
    call_primitive = False
    map_primitive = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def bind(self, /, *args: Any, **params: Any) -> Any:
        """Apply it to arrays. `params` may be any objects, and every rule gets them."""
        operands = to_arrays(args, lambda i: f"operand {i} of the primitive '{self.name}'")
        results = _core.bind_defined(self.name, Definition(self, params), operands)
        return results if self.multiple_results else results[0]

    def bind_with_trace(
        self, trace: Trace, args: Sequence[Any], avals: Any, params: dict[str, Any], /
    ) -> Any:
        """`bind`, in the transformation that `take_current_trace` gave."""
        with set_current_trace(trace):
            return self.bind(*args, **params)

    def impl(self, /, *args: Any, **params: Any) -> Any:
        """Its results for concrete arrays."""
        raise NotImplementedError(
            f"Evaluation rule for '{self.name}' not implemented.\nFix: give it one with def_impl."
        )

    def abstract_eval(self, /, *args: Any, **params: Any) -> Any:
        """The types of its results for operands of these types, and its effects."""
        raise NotImplementedError(
            f"Abstract evaluation for '{self.name}' not implemented.\n"
            "Fix: give it a rule with def_abstract_eval."
        )

    def def_impl(self, impl: Rule) -> Rule:
        """Set `impl(*operands, **params)`, which computes the results."""
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, abstract_eval: Rule) -> Rule:
        """Set `abstract_eval(*types, **params)`, which gives the `ShapedArray` of each result."""
        self.def_effectful_abstract_eval(lambda *a, **k: (abstract_eval(*a, **k), no_effects))
        return abstract_eval

    def def_effectful_abstract_eval(self, effectful_abstract_eval: Rule) -> Rule:
        """Set a rule that also returns a set of effects. With any, `impl` runs at every call."""
        vars(self)["abstract_eval"] = effectful_abstract_eval
        return effectful_abstract_eval

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """The parameters of an equation, as `bind` takes them."""
        return params


def rule_entries(primitive: Primitive) -> list[tuple[dict[Any, Any], Any]]:
    """The table and the key of each rule that the primitive does not hold itself."""
    tables = (ad.primitive_jvps, ad.primitive_transposes, batching.fancy_primitive_batchers)
    return [*((table, primitive) for table in tables), *lowering.entries(primitive)]
