"""The exceptions that tracing and callbacks raise. Their names and bases are JAX's."""

from ferrax._src import naming as _naming
from ferrax._src.base.errors import (
    ConcretizationTypeError,
    CustomVJPException,
    InconclusiveDimensionOperation,
    JAXIndexError,
    JaxprTypeError,
    JAXTypeError,
    NonConcreteBooleanIndexError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    TracerIntegerConversionError,
    UnexpectedTracerError,
)
from ferrax._src.base.runtime_error import JaxRuntimeError

__all__ = [
    "ConcretizationTypeError",
    "CustomVJPException",
    "InconclusiveDimensionOperation",
    "JAXIndexError",
    "JAXTypeError",
    "JaxRuntimeError",
    "JaxprTypeError",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "UnexpectedTracerError",
]

_naming.publish(__name__)
