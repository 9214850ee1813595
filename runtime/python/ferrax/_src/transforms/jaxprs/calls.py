"""The primitives that call a jaxpr."""

from typing import Any

from ferrax._src.transforms.jaxprs.jaxpr import ClosedJaxpr, Jaxpr, eval_jaxpr, jaxpr_as_fun
from ferrax._src.transforms.primitives.builtin import Builtin


def _jit(*operands: Any, jaxpr: ClosedJaxpr, **_: Any) -> list[Any]:
    return jaxpr_as_fun(jaxpr)(*operands)


def _call(*operands: Any, call_jaxpr: Jaxpr, **_: Any) -> list[Any]:
    return eval_jaxpr(call_jaxpr, (), *operands)


def _closed_call(*operands: Any, call_jaxpr: ClosedJaxpr, **_: Any) -> list[Any]:
    return jaxpr_as_fun(call_jaxpr)(*operands)


def _custom_call(*operands: Any, rule: Any, **_: Any) -> Any:
    return rule(*operands)


jit_p = Builtin("jit", _jit, True)
call_p = Builtin("call", _call, True)
closed_call_p = Builtin("closed_call", _closed_call, True)
custom_jvp_call_p = Builtin("custom_jvp_call", _custom_call, True)
custom_vjp_call_p = Builtin("custom_vjp_call", _custom_call, True)
