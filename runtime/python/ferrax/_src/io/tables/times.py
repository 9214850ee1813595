"""Dates and timestamps, which 32 bits cannot hold, as an exact kind of column."""

import datetime
import operator
import re
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ferrax._core import Array
from ferrax._src.array.conversion import from_numpy
from ferrax._src.base import dtypes
from ferrax._src.io.tables.storage import TIME_UNITS, Host, join, read_only

_NO_ARRAY = (
    "{}.\nFix: subtract a start for an array of seconds, as in x - x.min(), or use .to_numpy()."
)


def exact(times: Host, subject: str) -> Host:
    """`datetime64`s in a unit that tables store. They are copied only if theirs is another."""
    unit, step = np.datetime_data(times.dtype)
    if unit in ("ps", "fs", "as"):
        raise ValueError(f"{subject} holds times finer than nanoseconds.\nFix: round them first.")
    return times.astype(f"M8[{unit if unit in TIME_UNITS else 's'}]", copy=step != 1)


def _parts(times: Host) -> tuple[Host, Host]:
    """Whole seconds, or NaN, and the nanoseconds after them. Their differences never overflow."""
    whole = times.astype("M8[s]")
    seconds = (whole - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds, (times - whole) / np.timedelta64(1, "ns")


def seconds(values: Host) -> Host:
    """Times since 1970, and durations, as float64 seconds. Numbers stay as they are."""
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    if values.dtype.kind != "M":
        return values
    whole, nanoseconds = _parts(values)
    return np.asarray(whole + nanoseconds / 1e9)


def zone_name(zone: datetime.tzinfo | None) -> str | None:
    """As Arrow names zones. One whose name is unknown gives UTC, which is what is stored."""
    if zone is None:
        return None
    if isinstance(zone, datetime.timezone) and zone.utcoffset(None):
        return datetime.time(tzinfo=zone).isoformat()[8:14]
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


def _zone(name: str) -> datetime.tzinfo | None:
    if name == "UTC" or re.fullmatch(r"[-+][\d:]+", name):
        return datetime.time.fromisoformat("00:00" + name.replace("UTC", "Z")).tzinfo
    return zoneinfo.ZoneInfo(name)


def moment(value: Any) -> tuple[Any, str | None]:
    """A date or a datetime of Python, pandas or NumPy as a `datetime64`, with its zone."""
    zone = getattr(value, "tzinfo", None)
    if hasattr(value, "to_datetime64"):
        return value.to_datetime64(), zone_name(zone)
    if zone is None:
        return np.datetime64(value), None
    local = np.datetime64(value.replace(tzinfo=None))
    return local - np.timedelta64(value.utcoffset()), zone_name(zone)


def text(times: Host) -> list[str]:
    """ISO 8601, with no more digits than each needs."""
    digits = np.datetime_as_string(times).tolist()
    return [re.sub(r"(T00:00:00)?\.0+$|T00:00:00$|(\.\d+?)0+$", r"\2", each) for each in digits]


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[["Times", Any], Array]:
    def compare(self: "Times", other: Any) -> Array:
        return from_numpy(np.asarray(test(self._since(other), 0)))

    return compare


class Times:
    """A column of dates or timestamps, or one of them, with every digit kept.

    Subtracting gives an array of seconds, as does `jnp.diff`. Comparing gives a mask. The other
    side may be more `Times`, a date, a datetime or ISO 8601 text, which is read in this zone.

    >>> import io
    >>> when = fx.data.table(io.StringIO("at\\n2024-03-01 10:00:00\\n2024-03-01 10:00:01.5"))["at"]
    >>> when - when.min(), when > "2024-03-01 10:00"
    (Array([0. , 1.5], dtype=float32), Array([False,  True], dtype=bool))
    """

    __module__ = "ferrax.data"
    # NumPy then leaves its operators to this class.
    __array_ufunc__ = None

    def __init__(self, values: Host, zone: str | None) -> None:
        self._values, self._zone = np.asarray(values), zone

    @property
    def zone(self) -> str | None:
        """The time zone, if the source had one."""
        return self._zone

    @property
    def shape(self) -> tuple[int, ...]:
        """As of an array."""
        return self._values.shape

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator["Times"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Times":
        return Times(self._values[np.asarray(key) if isinstance(key, Array) else key], self._zone)

    def min(self) -> "Times":
        """The earliest. Gaps are ignored."""
        return Times(np.fmin.reduce(self._values, None), self._zone)

    def max(self) -> "Times":
        """The latest. Gaps are ignored."""
        return Times(np.fmax.reduce(self._values, None), self._zone)

    def argsort(self) -> Array:
        """The positions from the earliest to the latest, and then those of the gaps."""
        return from_numpy(np.argsort(self._values, kind="stable"))

    def to_numpy(self) -> Host:
        """As read-only `datetime64`s, in UTC if there is a zone, with NaT for a gap."""
        return read_only(self._values)

    def _read(self, other: Any) -> "Times":
        if isinstance(other, str):
            given = datetime.datetime.fromisoformat(other)
            if given.tzinfo is None and self._zone is not None:
                given = given.replace(tzinfo=_zone(self._zone))
            # Python stops at microseconds.
            finer = re.search(r"\.\d{6}(\d{1,3})", other)
            value, zone = moment(given)
            return Times(
                value + np.timedelta64(finer[1].ljust(3, "0"), "ns") if finer else value, zone
            )
        if isinstance(other, datetime.datetime):
            return Times(*moment(other))
        if isinstance(other, datetime.date):
            return self._read(other.isoformat())
        if isinstance(other, np.ndarray | np.datetime64) and other.dtype.kind == "M":
            return Times(exact(np.asarray(other), "the array"), self._zone)
        if not isinstance(other, Times):
            raise TypeError(
                f"times go with times, not with {type(other).__name__}.\n"
                'Fix: give a date such as "2024-01-31", or first take seconds, as in x - x.min().'
            )
        return other

    def _as_times(self, other: Any) -> "Times":
        times = self._read(other)
        if (self._zone is None) != (times._zone is None):
            raise TypeError("one of these times has a zone, and the other has none.")
        return times

    def _since(self, other: Any) -> Host:
        other = self._as_times(other)
        (late, late_rest), (early, early_rest) = _parts(self._values), _parts(other._values)
        return np.asarray((late - early) + (late_rest - early_rest) / 1e9)

    def __sub__(self, other: Any) -> Array:
        return from_numpy(self._since(other))

    def __rsub__(self, other: Any) -> Array:
        return self._as_times(other) - self

    def __ferrax_diff__(self, before: Any, after: Any) -> Array:
        parts = [self._as_times(x) for x in (before, self, after) if x is not None]
        whole = Times(join([np.ravel(part._values) for part in parts]), self._zone)
        return whole[1:] - whole[:-1]

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        if dtype is not None and np.dtype(dtype).kind in "MOU":
            return self._values.astype(dtype)
        return self._seconds(np.dtype(dtype))

    def __ferrax_array__(self, dtype: Any = None, name: str | None = None) -> Host:
        # Most functions would go on to round the seconds to float32.
        if name == "an operation":
            raise TypeError(_NO_ARRAY.format("times are not an array of numbers"))
        wide = dtypes.canonicalize_dtype(np.dtype(np.float64)) == np.float64
        return self._seconds(np.dtype(dtype or (np.float64 if wide else np.int32)))

    def _seconds(self, dtype: np.dtype[Any]) -> Host:
        wide = seconds(self._values)
        with np.errstate(all="ignore"):
            cast = wide.astype(dtype)
            # Their differences must fit too.
            wraps = dtype.kind == "i" and cast.size and cast.max() - cast.min() < 0
        if wraps or not np.array_equal(cast, wide, equal_nan=True):
            raise OverflowError(_NO_ARRAY.format(f"{dtype} cannot hold these seconds since 1970"))
        return cast

    def __repr__(self) -> str:
        zone = "" if self._zone is None else f" in UTC, zone={self._zone!r}"
        shown = np.array2string(self._values, separator=", ", prefix="Times(")
        return f"Times({shown}{zone})"
