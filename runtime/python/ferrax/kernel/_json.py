"""Writing what libraries put into messages as JSON that every client can parse."""

import binascii
import datetime
import json
import math
import numbers
from collections.abc import Iterable, Mapping


def _convert(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"cannot send a {type(value).__name__} to the frontend, as it is not JSON")


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | None) or (
        isinstance(value, float) and math.isfinite(value)
    )


def _spell_out(value: object) -> object:
    """Turn NaN, infinities and keys that JSON has no form for into strings."""
    if _is_plain(value):
        return value
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, dict):
        return {k if _is_plain(k) else str(k): _spell_out(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_out(item) for item in value]
    return _spell_out(_convert(value))


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert
).encode


def dumps(value: object) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        return _encode(_spell_out(value))
