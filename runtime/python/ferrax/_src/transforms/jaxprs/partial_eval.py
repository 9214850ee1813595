"""Tracing flat functions into jaxprs, in whole or only where they depend on unknown inputs."""

import functools
from collections.abc import Sequence
from typing import Any, Self

from ferrax import _core
from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.sites import Subject
from ferrax._src.base.traces import find_top_trace
from ferrax._src.transforms.jaxprs.jaxpr import Jaxpr, closed_jaxpr_of, trace_flat
from ferrax._src.transforms.linear_util import WrappedFun
from ferrax._src.transforms.shared_traces import holding_arrays
from ferrax._src.transforms.staging import to_arrays

Flags = bool | Sequence[bool]


def _each(flags: Flags, count: int, name: str) -> list[bool]:
    listed = [flags] * count if isinstance(flags, bool) else [bool(flag) for flag in flags]
    if len(listed) != count:
        raise ValueError(f"`{name}` must have {count} flags, but has {len(listed)}.")
    return listed


class PartialVal(tuple[ShapedArray | None, Any]):
    """`(None, value)` for a known value, or `(type, None)` for an unknown one."""

    __slots__ = ()

    @classmethod
    def known(cls, const: Any) -> Self:
        """One whose value is `const`."""
        return cls((None, const))

    @classmethod
    def unknown(cls, aval: ShapedArray) -> Self:
        """One of which only the type is known."""
        return cls((aval, None))

    def is_known(self) -> bool:
        """Whether it has a value."""
        return self[0] is None

    def get_known(self) -> Any:
        """Its value, or None."""
        return self[1]

    def get_aval(self) -> ShapedArray:
        """Its type."""
        return abstract_type(self[1]) if self[0] is None else self[0]


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: Flags = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Run what depends only on known inputs, and trace the rest.

    Returns the jaxpr from the unknown inputs to the unknown results, a `PartialVal` for every
    result, and the jaxpr's constants. Results in `instantiate` count as unknown in any case.
    """
    outputs: list[PartialVal] = []

    def run(unknowns: list[Array]) -> list[Array]:
        rest, here = iter(unknowns), find_top_trace().main
        results = list(fun.call_wrapped(*(x if ty is None else next(rest) for ty, x in pvals)))
        waiting = []
        for x, forced in zip(results, _each(instantiate, len(results), "instantiate"), strict=True):
            if forced or (isinstance(x, Symbol) and x._trace.main is here):
                waiting.append(x)
                outputs.append(PartialVal.unknown(abstract_type(x)))
            else:
                outputs.append(PartialVal.known(x))
        return to_arrays(waiting, lambda _: f"a result of `{fun.__name__}`")

    types = [abstract_type(ty) for ty, _ in pvals if ty is not None]
    subject = Subject("partial evaluation", fun)
    closed = closed_jaxpr_of(holding_arrays(lambda: _core.record(subject, run, types)))
    return closed.jaxpr, outputs, closed.consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """Trace all of `fun`. Returns the jaxpr, the types of its results, and its constants."""
    types = [abstract_type(ty) for ty in in_avals]
    trace = functools.partial(trace_flat, fun.call_wrapped, types, Subject("jit", fun))
    closed = closed_jaxpr_of(holding_arrays(trace))
    return closed.jaxpr, closed.out_avals, closed.consts


def _pruned(
    jaxpr: Jaxpr, used_outputs: Flags, kept: list[bool]
) -> tuple[Jaxpr, list[bool], list[bool]]:
    outputs = _each(used_outputs, len(jaxpr.out_avals), "used_outputs")
    program, used = jaxpr._program().pruned(outputs, kept)
    count = len(jaxpr.constvars)
    return Jaxpr._of(program, sum(used[:count])), used[:count], used[count:]


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: Flags, instantiate: Flags = False
) -> tuple[Jaxpr, list[bool]]:
    """Only what the used results and the effects need, and which inputs that leaves. Those in
    `instantiate` stay in any case, as do the constants.

    >>> closed = fx.make_jaxpr(lambda x, y: (jnp.sin(x), x * y))(1.0, 2.0)
    >>> dce_jaxpr(closed.jaxpr, [True, False])[1]
    [True, False]
    """
    kept = [True] * len(jaxpr.constvars) + _each(instantiate, len(jaxpr.invars), "instantiate")
    pruned, _, used = _pruned(jaxpr, used_outputs, kept)
    return pruned, used


def dce_jaxpr_consts(
    jaxpr: Jaxpr, used_outputs: Flags, instantiate: Flags = False
) -> tuple[Jaxpr, list[bool], list[bool]]:
    """Like `dce_jaxpr`, but it drops constants too. It says which stay, then which inputs do.
    `instantiate` covers both."""
    count = len(jaxpr.constvars) + len(jaxpr.invars)
    return _pruned(jaxpr, used_outputs, _each(instantiate, count, "instantiate"))
