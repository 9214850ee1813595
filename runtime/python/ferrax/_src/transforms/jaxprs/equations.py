"""The parts of a jaxpr: variables, literals and equations."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ferrax._core import ShapedArray
from ferrax._src.transforms.jaxprs.source_info import SourceInfo
from ferrax._src.transforms.primitives.primitive import Primitive, no_effects


class Var:
    """A value that a jaxpr takes or computes. It equals only itself."""

    __slots__ = ("__weakref__", "aval")

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def pretty_print(self, context: Any = None, *, print_dtype: bool = True) -> str:
        """Its `repr`, with or without the type."""
        return repr(self) if print_dtype else repr(self).partition(":")[0]

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval.str_short()}"


class DropVar(Var):
    """A result that nothing uses."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "_"


class Literal:
    """A number that is written in a jaxpr."""

    __slots__ = ("aval", "val")

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.val, self.aval = val, aval

    def pretty_print(self, context: Any = None, *, print_dtype: bool = True) -> str:
        """The number, with or without the type."""
        return f"{self.val}:{self.aval.str_short(True)}" if print_dtype else str(self.val)

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Atom = Var | Literal


class Effect:
    """Something that an equation does besides giving results, for which it is never removed."""


_EFFECTS = frozenset([Effect()])


def effects_if(has_any: bool) -> frozenset[Effect]:
    """The runtime does not tell one kind of effect from another."""
    return _EFFECTS if has_any else no_effects


class _Context:
    """The options that an equation is bound under. They are all in its parameters here."""

    manager = contextlib.nullcontext()


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class JaxprEqn:
    """`outvars = primitive.bind(*invars, **params)`."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: Primitive
    params: dict[str, Any]
    effects: Collection[Any] = no_effects
    source_info: SourceInfo = dataclasses.field(default_factory=SourceInfo)
    ctx: Any = _Context

    def replace(self, **changes: Any) -> "JaxprEqn":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **{k: v for k, v in changes.items() if v is not None})

    def __repr__(self) -> str:
        params = [f"{k}={v!r}" for k, v in self.params.items() if v is not None]
        arguments = ", ".join([*map(repr, self.invars), *params])
        return f"{', '.join(map(repr, self.outvars))} = {self.primitive}({arguments})"


def new_jaxpr_eqn(
    invars: Sequence[Atom],
    outvars: Sequence[Var],
    primitive: Primitive,
    params: dict[str, Any],
    effects: Collection[Any],
    source_info: Any = None,
    ctx: Any = None,
) -> JaxprEqn:
    """An equation, for a jaxpr that is built by hand."""
    eqn = JaxprEqn(list(invars), list(outvars), primitive, params, effects)
    return eqn.replace(source_info=source_info, ctx=ctx)


def gensym() -> Callable[[ShapedArray], Var]:
    """A function that makes a new variable of a given type."""
    return Var
