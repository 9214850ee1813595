"""`Jaxpr` and `ClosedJaxpr`.

One that was traced is a view of a Program. Its equations are made when they are first read, and it
runs as that Program for as long as nobody has edited them.
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Program, ShapedArray
from ferrax._src import hooks
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.errors import JaxprTypeError
from ferrax._src.base.sites import Subject, here
from ferrax._src.transforms.jaxprs.equations import Atom, JaxprEqn, Literal, Var, effects_if
from ferrax._src.transforms.primitives.primitive import no_effects
from ferrax._src.transforms.staging import Staged, to_arrays

_FIELDS = ("constvars", "invars", "outvars", "eqns", "effects", "debug_info")


class Jaxpr:
    """Equations that compute `outvars` from `constvars` and `invars`."""

    # It captures the literals, and takes the constants and then the inputs.
    _traced: Program | None = None
    # What `_parts` gave before anybody could edit them.
    _original: list[Any]
    _listing: tuple[list[JaxprEqn], list[Atom]] | None = None
    debug_info: Any = None

    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Atom],
        eqns: Sequence[JaxprEqn],
        effects: Collection[Any] = no_effects,
        debug_info: Any = None,
    ) -> None:
        self._constvars, self._invars = list(constvars), list(invars)
        self._listing = list(eqns), list(outvars)
        self.effects, self.debug_info = effects, debug_info

    @staticmethod
    def _of(program: Program, consts: int = 0) -> "Jaxpr":
        """The first `consts` of the Program's own inputs are the constants."""
        jaxpr = Jaxpr.__new__(Jaxpr)
        inputs = [Var(ty) for ty in program.in_types]
        jaxpr._constvars, jaxpr._invars = inputs[:consts], inputs[consts:]
        jaxpr._traced, jaxpr._original = program, inputs
        jaxpr.effects = effects_if(program.has_effects)
        return jaxpr

    def _read(self) -> tuple[list[JaxprEqn], list[Atom]]:
        if self._listing is None:
            self._listing = eqns, outvars = hooks.read_program(self._traced, self._original)
            self._original = [*self._original, *outvars, *_parts(eqns)]
        return self._listing

    @property
    def constvars(self) -> list[Var]:
        """The variables for the arrays that the function closed over."""
        return self._constvars

    @property
    def invars(self) -> list[Var]:
        """The variables for the function's arguments."""
        return self._invars

    @property
    def eqns(self) -> list[JaxprEqn]:
        """The equations, in the order in which they run."""
        return self._read()[0]

    @property
    def outvars(self) -> list[Atom]:
        """The results."""
        return self._read()[1]

    @property
    def in_avals(self) -> list[ShapedArray]:
        """The types of the inputs."""
        return [var.aval for var in self._invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        """The types of the results."""
        if self._listing is None and self._traced is not None:
            return self._traced.out_types
        return [atom.aval for atom in self.outvars]

    def replace(self, **changes: Any) -> "Jaxpr":
        """A copy with some of the constructor's arguments changed."""
        return Jaxpr(**{name: getattr(self, name) for name in _FIELDS} | changes)

    def _unedited(self) -> Program | None:
        """The Program that it was traced to, if that is still what it says."""
        if self._traced is None:
            return None
        eqns, outvars = self._listing or ([], [])
        parts = [*self._constvars, *self._invars, *outvars, *_parts(eqns)]
        is_same = len(parts) == len(self._original) and all(
            map(operator.is_, parts, self._original)
        )
        return self._traced if is_same and all(x._unedited() for x in _bodies(eqns)) else None

    def _program(self) -> Program:
        """It takes the constants, then the inputs."""
        types = [var.aval for var in (*self._constvars, *self._invars)]
        return self._unedited() or trace_flat(lambda *xs: _interpret(self, xs), types)

    def pretty_print(self, **_: Any) -> str:
        """The text that `print` shows."""
        return repr(self)

    def __repr__(self) -> str:
        return str(self._program())

    def __deepcopy__(self, _: Any) -> "Jaxpr":
        return self


def _parts(eqns: Sequence[JaxprEqn]) -> Iterator[Any]:
    for eqn in eqns:
        yield from (eqn, eqn.primitive, *eqn.invars, *eqn.outvars, *eqn.params)
        yield from (*eqn.params.values(), *jaxprs_in_params(eqn.params))
        yield from (atom.val for atom in eqn.invars if type(atom) is Literal)


class ClosedJaxpr:
    """A jaxpr with the values of its `constvars`."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)
        if len(self.consts) != len(jaxpr.constvars):
            raise ValueError(
                f"{here()}the jaxpr has {len(jaxpr.constvars)} constvars, but got "
                f"{len(self.consts)} consts."
            )

    literals = property(operator.attrgetter("consts"), doc="The same as `consts`.")
    constvars = property(operator.attrgetter("jaxpr.constvars"), doc="Those of `jaxpr`.")
    invars = property(operator.attrgetter("jaxpr.invars"), doc="Those of `jaxpr`.")
    outvars = property(operator.attrgetter("jaxpr.outvars"), doc="Those of `jaxpr`.")
    eqns = property(operator.attrgetter("jaxpr.eqns"), doc="Those of `jaxpr`.")
    effects = property(operator.attrgetter("jaxpr.effects"), doc="Those of `jaxpr`.")
    in_avals = property(operator.attrgetter("jaxpr.in_avals"), doc="Those of `jaxpr`.")
    out_avals = property(operator.attrgetter("jaxpr.out_avals"), doc="Those of `jaxpr`.")
    debug_info = property(operator.attrgetter("jaxpr.debug_info"), doc="That of `jaxpr`.")

    @property
    def _staged(self) -> Staged:
        program = self.jaxpr._program()
        whole = program.capturing([*program.captured, *self.consts])
        return Staged(whole, _core.flatten([0] * len(program.out_types))[1])

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> "ClosedJaxpr":
        """`f(jaxpr)`, with the same constants."""
        return ClosedJaxpr(f(self.jaxpr), self.consts)

    def replace(
        self, *, jaxpr: Jaxpr | None = None, consts: Sequence[Any] | None = None
    ) -> "ClosedJaxpr":
        """A copy with another jaxpr, or other constants."""
        return ClosedJaxpr(jaxpr or self.jaxpr, self.consts if consts is None else consts)

    def pretty_print(self, **_: Any) -> str:
        """The text that `print` shows."""
        return repr(self)

    def __repr__(self) -> str:
        return str(self._staged.program)

    def _repr_html_(self) -> str:
        return hooks.program_html(self._staged.program)


def closed_jaxpr_of(program: Program) -> ClosedJaxpr:
    """The numbers that it captured become literals, and the other arrays constants."""
    pairs = list(zip(program.captured, program.numbers, strict=True))
    numbers = [x if is_number else None for x, is_number in pairs]
    consts = [x for x, is_number in pairs if not is_number]
    return ClosedJaxpr(Jaxpr._of(program.fixing(numbers), len(consts)), consts)


def jaxprs_in_params(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """The jaxprs among the parameters of an equation."""
    for value in params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item if isinstance(item, Jaxpr) else item.jaxpr


def _bodies(eqns: Sequence[JaxprEqn]) -> Iterator[Jaxpr]:
    return (body for eqn in eqns for body in jaxprs_in_params(eqn.params))


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The jaxprs that the equations of `jaxpr` hold, and not those that they hold in turn."""
    return _bodies(jaxpr.eqns)


def trace_flat(
    function: Callable[..., Sequence[Any]],
    types: Sequence[ShapedArray],
    subject: Subject | None = None,
) -> Program:
    """Trace a function from arrays to a list of them."""
    label = subject or Subject("eval_jaxpr", "a jaxpr")

    def flat(arrays: list[Array]) -> list[Array]:
        return to_arrays(function(*arrays), lambda i: f"result {i} of `{label.name}`", refs=True)

    return _core.trace(label, flat, types)


def _interpret(jaxpr: Jaxpr, values: Sequence[Any]) -> list[Any]:
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), values, strict=True))

    def read(atom: Atom) -> Any:
        if isinstance(atom, Literal):
            return atom.val
        if atom not in known:
            raise TypeError(f"{here()}the jaxpr uses {atom} before any equation gives it a value.")
        return known[atom]

    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        results = primitive.bind(*map(read, eqn.invars), **primitive.get_bind_params(eqn.params))
        listed = results if primitive.multiple_results else [results]
        known.update(zip(eqn.outvars, listed, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _fits(value: Any, ty: ShapedArray) -> bool:
    """A Program with named sizes checks its own arguments."""
    return abstract_type(value)._matches(ty) or not all(type(size) is int for size in ty.shape)


def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Any]:
    """The results of `jaxpr` for these values of its `constvars` and `invars`.

    >>> closed = fx.make_jaxpr(lambda x: 2 * x + 1)(1.0)
    >>> eval_jaxpr(closed.jaxpr, closed.consts, 3.0)
    [Array(7., dtype=float32, weak_type=True)]
    """
    if len(consts) != len(jaxpr.constvars) or len(args) != len(jaxpr.invars):
        raise ValueError(
            f"{here()}the jaxpr takes {len(jaxpr.constvars)} consts and {len(jaxpr.invars)} "
            f"arguments, but got {len(consts)} and {len(args)}."
        )
    values, program = [*consts, *args], jaxpr._unedited()
    # The equations may well suit other types than those that were traced.
    if program is None or not all(map(_fits, values, program.in_types)):
        return _interpret(jaxpr, values)
    return program.call(values)


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Any]]:
    """A function from the inputs of a jaxpr to the list of its results."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)


def check_jaxpr(jaxpr: Jaxpr) -> None:
    """Raise `JaxprTypeError` unless every equation gets what it takes, and gives what it says."""
    known = {*jaxpr.constvars, *jaxpr.invars}

    def check_known(atoms: Sequence[Atom]) -> None:
        if unknown := [x for x in atoms if isinstance(x, Var) and x not in known]:
            raise JaxprTypeError(f"the jaxpr uses {unknown[0]}, which is not defined by then.")

    # First, since an equation cannot even be printed if one of its bodies is broken.
    for body in subjaxprs(jaxpr):
        check_jaxpr(body)
    for eqn in jaxpr.eqns:
        check_known(eqn.invars)
        try:
            given, _ = eqn.primitive.abstract_eval(*(x.aval for x in eqn.invars), **eqn.params)
        except (TypeError, ValueError) as error:
            raise JaxprTypeError(f"in the equation {eqn}: {error}") from error
        types = given if eqn.primitive.multiple_results else [given]
        said = [(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        if [(ty.shape, ty.dtype) for ty in types] != said:
            raise JaxprTypeError(f"the equation {eqn} gives {list(types)}.")
        known.update(eqn.outvars)
    check_known(jaxpr.outvars)
