"""Tracing a function to see what it would do, without running it."""

from collections.abc import Callable
from typing import Any, TypeGuard

from ferrax._src import hooks
from ferrax._src.array.abstract import typeof
from ferrax._src.base import pytrees
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.autodiff import vjp
from ferrax._src.transforms.jit import Jitted, Positions, jit
from ferrax._src.transforms.shared_traces import holding_arrays
from ferrax._src.transforms.staging import check_callable, look_like, shapes_of
from ferrax._src.transforms.vmap import vmap


def _is_plain_jit(fun: Any) -> TypeGuard[Jitted]:
    """An input signature must see a real call, to convert its arguments."""
    return isinstance(fun, Jitted) and fun._options.specs is None


def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PyTree:
    """The shapes and dtypes of `fun(*args, **kwargs)`, found without computing anything.

    Arguments may be arrays, or anything with a `shape` and a `dtype`.

    >>> eval_shape(jnp.matmul, jnp.ones((2, 3)), fx.ShapeDtypeStruct((3, 5), "float32"))
    ShapeDtypeStruct(shape=(2, 5), dtype=float32)
    """
    return (fun if _is_plain_jit(fun) else jit(fun)).eval_shape(*args, **kwargs)


def _within_axes(axes: list[tuple[Any, int]], function: Callable[[], Any]) -> Any:
    """`function()`, with these named axes in scope."""
    if not axes:
        return function()
    (name, size), results = axes[0], []
    vmap(lambda: results.append(_within_axes(axes[1:], function)), axis_name=name, axis_size=size)()
    return results[0]


def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: Positions = (),
    axis_env: Any = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """A function that takes example arguments, and returns the `ClosedJaxpr` that `fun` traces to.

    With `return_shape`, it also returns what `eval_shape` would. `axis_env` has the name and the
    size of each axis that collectives in `fun` act along.

    >>> make_jaxpr(lambda x: jnp.sin(x) * 2)(jnp.ones(3))
    program(a: f32[3]):
      b: f32[3] = sin(a)
      c: f32[3] = mul(b, 2.0)
      return c
    """
    inherits = _is_plain_jit(fun) and static_argnums == ()
    check_callable(fun, "make_jaxpr")
    jitted: Any = fun if inherits else jit(fun, static_argnums=static_argnums)

    def trace(*args: Any, **kwargs: Any) -> Any:
        def stage() -> Any:
            return holding_arrays(lambda: jitted._stage_abstract(*args, **kwargs))

        staged = _within_axes(list(axis_env or ()), stage)
        jaxpr = hooks.closed_jaxpr_of(staged.program)
        return (jaxpr, shapes_of(staged)) if return_shape else jaxpr

    return look_like(trace, fun)


def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the type of each array that the gradient of `f` keeps from the forward pass.

    >>> print_saved_residuals(fx.checkpoint(lambda x: jnp.sin(jnp.sin(x))), jnp.ones(3))
    float32[3]
    """

    def residuals(*arguments: Any) -> list[Any]:
        return pytrees.leaves(vjp(lambda a, k: f(*a, **k), *arguments)[1])

    for residual in eval_shape(residuals, args, kwargs):
        print(typeof(residual))
