"""Ordering effects, and keeping work that nothing uses."""

from typing import Any

from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.callbacks import callback


class Token:
    """What code passes from one effect to the next to order them. Effects run in the order of the
    program anyway, so it is a pytree without leaves."""

    def block_until_ready(self) -> None:
        """There is nothing to wait for."""

    def __repr__(self) -> str:
        return "Token()"


register_pytree_node(Token, lambda _: ((), None), lambda *_: Token())


def create_token(_: Any = None) -> Token:
    """A token that comes after no effect. The argument is ignored."""
    return Token()


def after_all(*operands: Token) -> Token:
    """A token that comes after all of these."""
    for token in operands:
        if not isinstance(token, Token):
            raise TypeError(f"after_all needs tokens, but got {type(token).__name__}.")
    return Token()


def _ignore(*_: Any) -> None:
    pass


def dce_sink(val: PyTree, *, prevent_mlir_dce: bool = False) -> None:
    """With `prevent_mlir_dce`, `val` is computed even if nothing else uses it. Without, the
    compiler may drop it, as in JAX."""
    if prevent_mlir_dce:
        callback(_ignore, *pytrees.leaves(val))
