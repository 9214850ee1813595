"""The enumerations that operations take, and the checks of options that are only hints."""

import dataclasses
import enum
from typing import Any, TypeAlias

from ferrax._src.lax.algorithms import DotAlgorithm, DotAlgorithmPreset
from ferrax._src.lax.contraction import PRECISION_LEVELS


class Precision(enum.Enum):
    """The least precision that a product must have. The CPU always gives the highest."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        is_known = isinstance(value, str | None) and value in PRECISION_LEVELS
        return cls(PRECISION_LEVELS[value]) if is_known else None

    def __str__(self) -> str:
        return self.name


PrecisionLike: TypeAlias = (
    str
    | Precision
    | tuple[str, str]
    | tuple[Precision, Precision]
    | DotAlgorithm
    | DotAlgorithmPreset
    | None
)


class RoundingMethod(enum.IntEnum):
    """Where `round` takes a number that is halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


class AccuracyMode(enum.Enum):
    """A wish for the accuracy of a function. Both give the same values. With `HIGHEST`, the slopes
    of `tanh`, `logistic` and `expm1` keep their digits where those functions level off."""

    HIGHEST = 1
    DEFAULT = 2


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """A bound on the error of a function. Operations refuse it, as they cannot promise one."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0


class GatherScatterMode(enum.Enum):
    """What an index that is out of range does: it is moved into range (`CLIP`), reads a fill
    value and writes nothing (`FILL_OR_DROP`), or is assumed not to occur."""

    CLIP = 1
    FILL_OR_DROP = 2
    PROMISE_IN_BOUNDS = 3
    ONE_HOT = 4

    @classmethod
    def from_any(cls, s: "str | GatherScatterMode | None") -> "GatherScatterMode":
        """The mode that a string names. None is `FILL_OR_DROP`."""
        if isinstance(s, cls):
            return s
        name = "FILL_OR_DROP" if s in (None, "fill", "drop") else str(s).upper()
        if name not in cls.__members__:
            raise ValueError(f'mode must be "clip", "fill", "drop" or "promise_in_bounds": {s!r}.')
        return cls[name]


def check_accuracy(function: str, accuracy: Any) -> None:
    if accuracy is not None and not isinstance(accuracy, AccuracyMode):
        raise NotImplementedError(f"{function} does not support accuracy={accuracy!r}.")
