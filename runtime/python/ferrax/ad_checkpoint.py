"""Seeing and choosing what reverse mode keeps in memory."""

from collections.abc import Callable
from typing import Any

from ferrax import _tree
from ferrax._abstract import typeof
from ferrax._autodiff import checkpoint, vjp
from ferrax._inspect import eval_shape
from ferrax._labels import checkpoint_name, checkpoint_policies

__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies", "print_saved_residuals"]


def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the type of each array that the gradient of `f` keeps from the forward pass.

    >>> print_saved_residuals(checkpoint(lambda x: jnp.sin(jnp.sin(x))), jnp.ones(3))
    float32[3]
    """

    def residuals(*arguments: Any) -> list[Any]:
        return _tree.leaves(vjp(lambda a, k: f(*a, **k), *arguments)[1])

    for residual in eval_shape(residuals, args, kwargs):
        print(typeof(residual))
