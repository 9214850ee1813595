"""The exceptions that tracing raises. Their names and bases are JAX's."""


class JAXTypeError(TypeError):
    """The base of the type errors in this module."""


class JAXIndexError(IndexError):
    """The base of the index errors in this module."""


class ConcretizationTypeError(JAXTypeError):
    """A value was needed, but the array is being traced and has none yet."""


class TracerBoolConversionError(ConcretizationTypeError):
    """Python control flow depended on a traced array."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced array was used as a Python index, size or range."""


class TracerArrayConversionError(JAXTypeError):
    """A traced array was passed to NumPy."""


class UnexpectedTracerError(JAXTypeError):
    """A traced array was used outside the transformation that made it."""


class CustomVJPException(JAXTypeError):
    """A function with a custom derivative closed over a value that is being differentiated."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the size of the result is unknown."""


class InconclusiveDimensionOperation(ValueError):
    """The answer depends on what a named size stands for."""


TypePromotionError = ValueError
"""What is raised for dtypes that have no common dtype, or that strict promotion keeps apart."""


class JaxprTypeError(TypeError):
    """A jaxpr whose equations do not fit together."""
