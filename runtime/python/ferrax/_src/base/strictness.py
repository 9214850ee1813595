"""Whose promotion it is. The options that forbid promotion are about the operands that a caller
passes, and say nothing of what a function's own formula mixes."""

import inspect
import itertools
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from ferrax._src.base import frames
from ferrax._src.base.config import option
from ferrax._src.base.ownership import is_ours
from ferrax._src.base.sites import warn
from ferrax._src.base.types import Shape

_TRANSFORMS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "transforms")


def _entries(frame: FrameType | None) -> list[FrameType]:
    """The package's running functions that were called from outside or by a transformation,
    innermost first."""
    ours = []
    while frame and is_ours(frame.f_code):
        ours.append(frame)
        frame = frame.f_back
    runs = itertools.groupby(ours, lambda frame: frame.f_code.co_filename.startswith(_TRANSFORMS))
    return [list(run)[-1] for is_transform, run in runs if not is_transform] or ours[:1]


def _arguments(frame: FrameType) -> list[Any]:
    variables, parameters = frames.variables(frame), inspect.getargs(frame.f_code)
    given: list[Any] = [variables.get(x) for x in (*parameters.args, parameters.varargs or "")]
    return given + [item for x in given if type(x) in (list, tuple) for item in x]


def _type(x: Any) -> tuple[Any, Any]:
    return getattr(x, "shape", ()), getattr(x, "dtype", None)


def is_callers(function: str, operands: Sequence[Any] | None) -> bool:
    """Whether what `function` promotes came from the caller. It may have only dtypes, and no
    `operands`."""
    if not (entries := _entries(sys._getframe().f_back)):
        return True
    if operands is None:
        return function == entries[-1].f_code.co_name
    # Operands are known by their types, since conversion and tracing make new objects of them.
    types = [_type(x) for x in operands if hasattr(x, "dtype") and not getattr(x, "weak_type", 0)]
    passed = [list(map(_type, _arguments(entry))) for entry in (entries[0], entries[-1])]
    return all(ty in given for ty in types for given in passed)


def object_to_ranks(function: str, shapes: Sequence[Shape], operands: Sequence[Any] | None) -> None:
    """Raise or warn, as the option says, if the caller has shapes of different ranks broadcast."""
    mode, shapes = option("numpy_rank_promotion"), [shape for shape in shapes if shape]
    if mode == "allow" or len(set(map(len, shapes))) < 2 or not is_callers(function, operands):
        return
    message = (
        f"{function} would promote the ranks of {' and '.join(map(str, shapes))}, which "
        "jax_numpy_rank_promotion asks about.\nFix: insert the axes yourself, as in x[None]."
    )
    if mode == "raise":
        raise ValueError(message)
    warn(message, UserWarning)


def check_ranks(function: str, *operands: Any) -> None:
    """For an elementwise function whose formula does not apply a ufunc to these very operands."""
    object_to_ranks(function, [_type(x)[0] for x in operands], operands)
