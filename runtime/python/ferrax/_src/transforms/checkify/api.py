"""`checkify`, and the checks that it turns into values."""

from collections.abc import Callable
from typing import Any, TypeVar

from ferrax._src.transforms.callbacks import callback
from ferrax._src.transforms.checkify.exceptions import ErrorCategory, JaxRuntimeError, user_checks

Out = TypeVar("Out")


class Error:
    """The first failure of a checked function, if there was one."""


def check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """Fail with `msg.format(...)` unless `pred` holds."""

    def test(holds: Any, args: Any, kwargs: Any) -> None:
        if not holds:
            raise JaxRuntimeError(f"{msg.format(*args, **kwargs)} (`check` failed)")

    callback(test, pred, fmt_args, fmt_kwargs)


def checkify(
    f: Callable[..., Out], errors: frozenset[ErrorCategory] = user_checks
) -> Callable[..., tuple[Error, Out]]:
    """Make `f` return its first failure, with its results."""
    raise NotImplementedError("checkify cannot transform functions yet.")
