"""`fwd_and_bwd`: the two passes of a gradient, to run at different times."""

from collections.abc import Sequence
from typing import Any

from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import Argnums, Function, choose_arguments, vjp
from ferrax._src.transforms.jit import jit
from ferrax._src.transforms.linear_maps import VJP
from ferrax._src.transforms.staging import check_callable, wraps


def fwd_and_bwd(
    fun: Function, argnums: Argnums, has_aux: bool = False, jitted: bool = True
) -> tuple[Function, Function]:
    """The two halves of `vjp` as functions, each jitted unless `jitted` is false.

    `fwd(*args)` returns the result and the residuals, and then `aux` if there is one.
    `bwd(residuals, cotangent)` returns the cotangents of the arguments at `argnums`.

    >>> fwd, bwd = fwd_and_bwd(jnp.multiply, argnums=0)
    >>> y, residuals = fwd(2.0, 3.0)
    >>> float(bwd(residuals, 1.0))
    3.0
    """
    check_callable(fun, "fwd_and_bwd")

    @wraps(fun, argnums)
    def fwd(*args: Any, **kwargs: Any) -> Any:
        function, inputs = choose_arguments("fwd_and_bwd", fun, argnums, args, kwargs)
        return vjp(function, *inputs, has_aux=has_aux)

    def bwd(residuals: VJP, cotangent: PyTree) -> PyTree:
        cotangents = residuals(cotangent)
        return cotangents if isinstance(argnums, Sequence) else cotangents[0]

    return (jit(fwd), jit(bwd)) if jitted else (fwd, bwd)
