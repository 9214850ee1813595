"""The kinds of failure, and the sets of them that `checkify` can look for."""


class JaxException(Exception):
    """A failure that `checkify` found."""


class FailedCheckError(JaxException):
    """The predicate of a `check` was false."""


class NaNError(JaxException):
    """An operation gave a NaN."""


class DivisionByZeroError(JaxException):
    """A divisor was zero."""


class OOBError(JaxException):
    """An index was out of range."""


class BatchedError(JaxException):
    """The failures of the examples of a `vmap`, by index."""

    def __init__(self, error_mapping: dict[tuple[int, ...], JaxException]) -> None:
        super().__init__(error_mapping)
        self.error_mapping = error_mapping

    def __str__(self) -> str:
        return "\n".join(
            f"at mapped index {', '.join(map(str, index))}: {error}"
            for index, error in self.error_mapping.items()
        )


class JaxRuntimeError(ValueError):
    """What a failed check raises. As in JAX, it is not the class of this name in `errors`."""


ErrorCategory = type[JaxException]

user_checks: frozenset[ErrorCategory] = frozenset({FailedCheckError})
nan_checks: frozenset[ErrorCategory] = frozenset({NaNError})
div_checks: frozenset[ErrorCategory] = frozenset({DivisionByZeroError})
index_checks: frozenset[ErrorCategory] = frozenset({OOBError})
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks
