"""The parts of a jaxpr: variables, literals and equations."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ferrax._core import ShapedArray
from ferrax._src.transforms.primitives.primitive import Primitive, no_effects


class Var:
    """A value that a jaxpr takes or computes. It equals only itself."""

    __slots__ = ("__weakref__", "aval")

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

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

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Atom = Var | Literal


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class JaxprEqn:
    """`outvars = primitive.bind(*invars, **params)`."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: Primitive
    params: dict[str, Any]
    effects: Collection[Any] = no_effects
    source_info: Any = None
    ctx: Any = None

    def replace(self, **changes: Any) -> "JaxprEqn":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **{k: v for k, v in changes.items() if v is not None})

    def __repr__(self) -> str:
        return f"{self.outvars} = {self.primitive}{self.invars}"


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
    return JaxprEqn(list(invars), list(outvars), primitive, params, effects, source_info, ctx)


def gensym() -> Callable[[ShapedArray], Var]:
    """A function that makes a new variable of a given type."""
    return Var
