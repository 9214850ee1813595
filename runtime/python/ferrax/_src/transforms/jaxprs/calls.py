"""The primitives that hold jaxprs: calls, custom rules, checkpoints and control flow."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, Operation, Program
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.shapes import convert
from ferrax._src.base.sites import Subject
from ferrax._src.transforms.checkpoint import checkpoint, checkpoint_name
from ferrax._src.transforms.jaxprs.jaxpr import ClosedJaxpr, Jaxpr, jaxpr_as_fun, trace_flat
from ferrax._src.transforms.linear_util import WrappedFun, wrap_init
from ferrax._src.transforms.primitives.builtin import Builtin

__all__ = [
    "call_p", "closed_call_p", "cond_p", "custom_jvp_call_p", "custom_vjp_call_p", "jit_p",
    "name_p", "remat_p", "scan_p", "while_p",
]  # fmt: skip

Function = Callable[..., Sequence[Any]]


def _function(jaxpr: Jaxpr | ClosedJaxpr) -> Function:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, ()) if isinstance(jaxpr, Jaxpr) else jaxpr)


def _trace(jaxpr: Jaxpr | ClosedJaxpr, operands: Sequence[Any], subject: Subject) -> Program:
    return trace_flat(_function(jaxpr), [abstract_type(x) for x in operands], subject)


def _jit(*operands: Any, jaxpr: ClosedJaxpr, name: str = "a jaxpr", **_: Any) -> list[Array]:
    return _trace(jaxpr, operands, Subject("jit", name)).call(operands)


class _CallPrimitive(Builtin):
    """`bind` takes its function as `call_jaxpr`, or as the first of `subfuns`, where interpreters
    look for it after `get_bind_params`."""

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return {"subfuns": (wrap_init(_function(params["call_jaxpr"])),), **params}

    def bind(self, /, *args: Any, subfuns: Sequence[WrappedFun] = (), **params: Any) -> Any:
        function = subfuns[0].call_wrapped if subfuns else _function(params["call_jaxpr"])
        return super().bind(function, *args, **params)


def _call(function: Function, *operands: Any, **_: Any) -> Sequence[Any]:
    return function(*operands)


@dataclasses.dataclass(frozen=True, eq=False)
class CustomRule:
    """The derivative of a custom call. `fixed` has the operands that its equation does not show."""

    operation: Operation = dataclasses.field(repr=False)
    fixed: Sequence[Array | None] = dataclasses.field(repr=False)

    def _apply(self, operands: list[Array]) -> list[Array]:
        rest = iter(operands)
        return self.operation.bind([next(rest) if x is None else x for x in self.fixed])

    def __call__(self, primals: list[Array], tangents: list[Array | None]) -> Any:
        return _core.jvp(Subject("jvp", "a custom call"), self._apply, primals, tangents)

    def provenance(self) -> tuple[None, None, bool, bool]:
        """As `DescribedRule` has it."""
        return None, None, False, self.operation.has_forward_rule


def _custom_call(function: Function, *operands: Any, rule: CustomRule, **_: Any) -> list[Array]:
    subject = Subject("eval_jaxpr", "a custom call")
    return _core.custom_call(subject, lambda arrays: function(*arrays), rule, operands)


def _remat(
    *operands: Any, jaxpr: Jaxpr, policy: Any = None, prevent_cse: bool = True, **_: Any
) -> Any:
    """The `policy` of an equation is its operation, which holds the user's."""
    if not isinstance(policy, Operation):
        return checkpoint(_function(jaxpr), policy=policy, prevent_cse=prevent_cse)(*operands)
    body = _trace(jaxpr, operands, Subject("checkpoint", "a jaxpr"))
    return policy.bind([*body.captured, *operands], body=body, prevent_cse=prevent_cse)


def _cond(index: Any, *operands: Any, branches: Sequence[ClosedJaxpr], **_: Any) -> Any:
    bodies = [_trace(branch, operands, Subject("cond", "a jaxpr")) for branch in branches]
    return _core.cond(convert(_core.operand(index, "cond"), np.dtype("int32")), bodies, operands)


def _loop_body(
    name: str, jaxpr: ClosedJaxpr, consts: Sequence[Any], types: Sequence[Any]
) -> Program:
    function = functools.partial(jaxpr_as_fun(jaxpr), *consts)
    return trace_flat(function, types, Subject(name, "a jaxpr"))


def _scan(
    *operands: Any,
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    length: int,
    reverse: bool,
    **_: Any,
) -> list[Any]:
    types = [abstract_type(x) for x in operands[num_consts:]]
    types[num_carry:] = [ty.update(ty.shape[1:]) for ty in types[num_carry:]]
    body = _loop_body("scan", jaxpr, operands[:num_consts], types)
    return _core.scan(body, num_carry, length, reverse, operands[num_consts:])


def _while(
    *operands: Any,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> Any:
    first = cond_nconsts + body_nconsts
    types = [abstract_type(x) for x in operands[first:]]
    return _core.while_loop(
        _loop_body("while_loop", cond_jaxpr, operands[:cond_nconsts], types),
        _loop_body("while_loop", body_jaxpr, operands[cond_nconsts:first], types),
        operands[first:],
    )


jit_p = Builtin("jit", _jit, True)
call_p = _CallPrimitive("call", _call, True)
closed_call_p = _CallPrimitive("closed_call", _call, True)
call_p.call_primitive = closed_call_p.call_primitive = True
custom_jvp_call_p = _CallPrimitive("custom_jvp_call", _custom_call, True)
custom_vjp_call_p = _CallPrimitive("custom_vjp_call", _custom_call, True)
name_p = Builtin("name", checkpoint_name)
remat_p = Builtin("remat2", _remat, True)
cond_p = Builtin("cond", _cond, True)
scan_p = Builtin("scan", _scan, True)
while_p = Builtin("while", _while, True)
