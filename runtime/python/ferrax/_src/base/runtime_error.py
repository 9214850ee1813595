"""What a callback's exception becomes on its way out of compiled code."""

import contextlib
import functools
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class JaxRuntimeError(RuntimeError):
    """A callback raised an exception. This is also an instance of that exception's own class."""

    error_code_string = "INTERNAL"
    """XLA's name for the kind of failure. A callback's is always this."""

    @property
    def error_message(self) -> str:
        """What went wrong."""
        return str(self)

    @classmethod
    def _of(cls, error: Exception) -> Exception:
        """A copy of `error` that is of this class too. One that cannot be copied stays as it is."""
        kind: Any = type(error)
        try:
            both = _with_base(kind)
            # A class's own constructor need not take its `args`.
            built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            copy: Exception = built_in.__new__(both, *error.args)
        except Exception:
            return error
        vars(copy).update(vars(error), _original=error)
        object.__setattr__(copy, "args", error.args)
        # Slots, such as the `errno` of an OSError.
        for member in (member for base in kind.__mro__ for member in vars(base).values()):
            if isinstance(member, MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    member.__set__(copy, member.__get__(error))
        object.__setattr__(copy, "__cause__", error.__cause__)
        return BaseException.with_traceback(copy, error.__traceback__)


@functools.lru_cache(maxsize=256)
def _with_base(kind: type[Exception]) -> type:
    members = {
        "__module__": JaxRuntimeError.__module__,
        # Libraries tell their own errors by this text.
        "__str__": lambda self: f"{kind.__name__}: {self._original}",
        "__reduce_ex__": lambda self, _: (JaxRuntimeError._of, (self._original,)),
    }
    bases = (JaxRuntimeError,) if issubclass(JaxRuntimeError, kind) else (kind, JaxRuntimeError)
    return type(JaxRuntimeError.__name__, bases, members)


def reported(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, raising its errors as JaxRuntimeErrors. Stop and exits pass untouched."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except JaxRuntimeError:
            raise
        except Exception as error:
            raise JaxRuntimeError._of(error) from error.__cause__

    return call
