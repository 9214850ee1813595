"""`Jaxpr` and `ClosedJaxpr`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Program, ShapedArray, Value
from ferrax._src import hooks
from ferrax._src.base.sites import Subject
from ferrax._src.transforms.jaxprs.equations import Var
from ferrax._src.transforms.staging import Staged


class Jaxpr:
    """A Program without the arrays that its function captured."""

    effects: frozenset[Any] = frozenset()
    debug_info = None

    def __init__(self, program: Program) -> None:
        captured = program.captured
        self._literals = [x if isinstance(x, Value) and not x.ndim else None for x in captured]
        self._program = program.capturing([])
        pairs = zip(captured, self._literals, strict=True)
        self.constvars = [Var(x.aval) for x, literal in pairs if literal is None]
        self.invars = [Var(ty) for ty in program.in_types]
        self.outvars = [Var(ty) for ty in program.out_types]

    def _call(self, arguments: Sequence[Any]) -> list[Array]:
        rest = iter(arguments)
        leading = [next(rest) if x is None else x for x in self._literals]
        return self._program.call([*leading, *rest])

    def __repr__(self) -> str:
        types = [var.aval for var in (*self.constvars, *self.invars)]
        return str(_core.trace(Subject("jit", "a jaxpr"), self._call, types))


def split_consts(program: Program) -> tuple[Jaxpr, list[Any]]:
    jaxpr = Jaxpr(program)
    pairs = zip(program.captured, jaxpr._literals, strict=True)
    return jaxpr, [x for x, literal in pairs if literal is None]


class ClosedJaxpr:
    """A jaxpr with the values of its `constvars`."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)

    @staticmethod
    def _of(staged: Staged) -> "ClosedJaxpr":
        closed = ClosedJaxpr(*split_consts(staged.program))
        closed._staged = staged
        return closed

    @functools.cached_property
    def _staged(self) -> Staged:
        program = _core.trace(
            Subject("jit", "a jaxpr"), lambda xs: jaxpr_as_fun(self)(*xs), self.in_avals
        )
        return Staged(program, _core.flatten([0] * len(program.out_types))[1])

    literals = property(lambda self: self.consts)
    constvars = property(lambda self: self.jaxpr.constvars)
    invars = property(lambda self: self.jaxpr.invars)
    outvars = property(lambda self: self.jaxpr.outvars)
    effects = property(lambda self: self.jaxpr.effects)

    @property
    def in_avals(self) -> list[ShapedArray]:
        """The types of the inputs."""
        return [var.aval for var in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        """The types of the results."""
        return [var.aval for var in self.outvars]

    def __repr__(self) -> str:
        return str(self._staged.program)

    def _repr_html_(self) -> str:
        return hooks.program_html(self._staged.program)


def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Any]:
    """The results of `jaxpr` for these values of its `constvars` and `invars`."""
    return jaxpr._call([*consts, *args])


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Any]]:
    """A function from the inputs of a jaxpr to the list of its results."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)
