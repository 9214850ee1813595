"""Run-time checks that work under every transformation: failures become values."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.checkify.api import check, check_error, checkify, debug_check
from ferrax._src.transforms.checkify.error import Error, init_error
from ferrax._src.transforms.checkify.exceptions import (
    BatchedError,
    DivisionByZeroError,
    ErrorCategory,
    FailedCheckError,
    JaxException,
    JaxRuntimeError,
    NaNError,
    OOBError,
    all_checks,
    automatic_checks,
    div_checks,
    float_checks,
    index_checks,
    nan_checks,
    user_checks,
)

__all__ = [
    "BatchedError",
    "DivisionByZeroError",
    "Error",
    "ErrorCategory",
    "FailedCheckError",
    "JaxException",
    "JaxRuntimeError",
    "NaNError",
    "OOBError",
    "all_checks",
    "automatic_checks",
    "check",
    "check_error",
    "checkify",
    "debug_check",
    "div_checks",
    "float_checks",
    "index_checks",
    "init_error",
    "nan_checks",
    "user_checks",
]

_naming.publish(__name__)
