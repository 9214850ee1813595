"""Dates and timestamps: from each source, and as seconds."""

import datetime
import io
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ferrax._src.io.tables import files
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")
table = fx.data.table
STAMPS = ["2044-03-01 10:00:00.000000001", "2044-03-01 10:00:00.000000251", "2044-03-02", None]
FRAME = pd.DataFrame({"at": pd.to_datetime(STAMPS, format="ISO8601"), "n": range(4)})


def read(text, **options):
    return table(io.StringIO(text), **options)


def parquet(x, **options):
    pq.write_table(pa.table(x), file := io.BytesIO(), **options)
    return io.BytesIO(file.getvalue())


SOURCES = {
    "pandas": lambda x: x,
    "objects": lambda x: x.astype({"at": object}),
    "pandas on Arrow": lambda x: pa.table(x).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "polars": pl.from_pandas,
    "parquet": parquet,
    "parts": lambda x: [
        x[3:].assign(at=np.nan)[:0],
        x[:2],
        x[2:].assign(at=x["at"].dt.as_unit("s")),
    ],
    "pickle": lambda x: pickle.loads(pickle.dumps(table(x))),
    "text": lambda x: io.StringIO(x.to_csv(index=False)),
}


@pytest.mark.parametrize("zone", [None, "Europe/Oslo", "-03:30"])
@pytest.mark.parametrize("name", SOURCES)
def test_every_digit_and_the_zone_are_kept(name, zone):
    zone = "UTC" if zone and name in ("text", "polars") else zone
    frame = FRAME.assign(at=FRAME["at"].dt.tz_localize(zone))
    t = table(SOURCES[name](frame))
    assert (t.feature_types, t["at"].zone) == (("time", "int"), zone)
    pd.testing.assert_frame_equal(t.to_pandas(), frame)
    assert_allclose(jnp.diff(t["at"]), [250e-9, 50400, np.nan], rtol=1e-7)
    assert (t["at"] == STAMPS[1]).tolist() == [False, True, False, False]


@pytest.mark.parametrize("unit", ["Y", "D", "m", "ms"])
def test_numpy_and_python_give_times(unit):
    days = np.array(["1500", "2999"], f"M8[{unit}]")
    for source in (days[:, None], list(days[:, None]), days[:, None].tolist()):
        assert_array_equal(table(source).column(0).to_numpy(), days)
    masked = table(np.ma.array(days, mask=[True, False])[:, None])
    assert np.isnat(masked.column(0).to_numpy()).tolist() == [True, False]


def test_the_durations_that_pandas_and_python_write():
    spans = [1.5, 90000, -3600, 3e6]
    frame = pd.DataFrame({"pandas": pd.to_timedelta(spans, unit="s")})
    frame["python"] = [str(datetime.timedelta(seconds=x)) for x in spans]
    assert_array_equal(read(frame.to_csv()).values.T, [spans, spans])
    assert read("terms\n30 days\n60 days\n").feature_types == ("c",)


def test_seasons_are_not_months():
    for seasons in ("2009-10", "2010-11"), ("2009-10", "2010-11", "2011-12", "2012-13"):
        assert read("\n".join(["season", *seasons])).categories == {"season": seasons}
    assert read("month\n2009-10\n2009-11\n").feature_types == ("time",)
    assert read("month\n2009-10\n", feature_types=["time"])["month"][0] == "2009-10-01"


def test_durations_and_times_of_day_are_seconds():
    spans = {"span": [datetime.timedelta(milliseconds=1500)], "clock": [datetime.time(9, 30)]}
    text = io.StringIO("span,clock\n0:01.5,9:30 AM\n")
    for source in (pd.DataFrame(spans), pa.table(spans), text):
        assert table(source).values.tolist() == [[1.5, 34200]]


@pytest.mark.parametrize(
    "years", [("1500-01-01", "9999-12-31T01:02:03.000004"), ("2024-01-01T00:00:00.000000001",)]
)
@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_holds_any_year(years, store_schema):
    times = np.array(years, "M8[us]" if len(years) == 2 else "M8[ns]")
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    file = parquet({"n": range(len(times)), "at": times}, **options)
    assert_array_equal(table(file)["at"].to_numpy(), times)


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        '"%A, %B %d, %Y %H:%M"',
        "%d-%b-%y %H:%M",
        "%Y%m%dT%H%M%S",
    ],
)
def test_dates_as_people_write_them(style, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 500)
    # Only the last of them shows the order of day and month.
    times = pd.date_range("2024-02-01", "2024-02-13 01:00", freq="67min")
    text = "at,n\n" + "".join(f"{each},1\n" for each in times.strftime(style))
    assert_array_equal(read(text)["at"].to_numpy(), times)
    stream = fx.data.batches(io.StringIO(text), 100)
    assert_array_equal(np.concatenate([batch["at"].to_numpy() for batch in stream]), times)


def test_offsets_are_applied():
    at = read("at\n2024-03-31T01:59:00+01:00\n2024-03-31T03:00:00+0200\n2024-03-31 01:01Z\n")["at"]
    assert (jnp.diff(at).tolist(), at.zone) == ([60, 60], "UTC")
    assert (jnp.ediff1d(at).tolist(), jnp.diff(at, 2).tolist()) == ([60, 60], [0])


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("01/01/2024\n01/02/2024", 'line 3: "01/02/2024" .*\n.*date_order="dmy" or .*"mdy"'),
        ("24-01-31", 'line 2: .*\n.*date_order="dmy" or .*"ymd"'),
        ("13/02/2024\n02/13/2024", "line 3: .* another order"),
        ("2024-02-28\n2024-02-30", 'line 3: .* "2024-02-30".*\n.*missing='),
        ("2024-01-01 10:00\n2024-01-01 10:00Z", "line 3: .* time zone"),
        ("2024-01-01 10:00 CST", "line 2: .* zone"),
        ("1/13/45", "line 2: .* century"),
        ("9999-01-01\n2024-01-01 00:00:00.000000001", "line 3: .* nanoseconds"),
        ("12:30\n1:02:10", "line 3"),
    ],
)
def test_dates_in_doubt_are_refused(cells, words):
    with pytest.raises(ValueError, match=words):
        read(f"at\n{cells}\n")
    assert read(f"at\n{cells}\n", feature_types=["c"]).categories["at"] == tuple(
        sorted(cells.split("\n"))
    )


def test_options_settle_and_change_the_type():
    t = read("a,b\n01/02/03,01/02/03\n", date_order={"a": "mdy", "b": "ymd"})
    assert bool(t["a"] == "2003-01-02") and bool(t["b"] == datetime.date(2001, 2, 3))
    assert bool(read("a\n20240131\n", feature_types=["time"])["a"] == "2024-01-31")
    text = "day,n\n1970-01-02,1\n1970-01-01T00:01:00Z,2\n,3\n"
    assert_array_equal(read(text, feature_types={"day": "float"})["day"], [86400, 60, np.nan])
    days = table(pd.DataFrame({"a": ["2024-01-31", None]}), feature_types=["time"])
    assert table(days, feature_types=["c"]).categories == {"a": ("2024-01-31",)}
    with pytest.raises(ValueError, match="numbers, not 'time'"):
        table([[1]], feature_types=["time"])


def test_differences_are_exact_and_nothing_rounds_a_time():
    t = read("born,seen\n1931-05-01,2024-03-01 10:00:20\n1970-01-02,2024-03-01 10:00:00\n")
    seen = t["seen"]
    assert_allclose(seen - t["born"], t.to_pandas().eval("seen - born").dt.total_seconds(), 1e-7)
    assert (seen - seen.min()).tolist() == jnp.diff(seen[::-1], prepend=seen[1])[::-1].tolist()
    assert (seen.argsort().tolist(), float(seen[0] - seen[1])) == ([1, 0], 20)
    assert len(t[seen > datetime.datetime(2024, 3, 1, 10)]) == 1
    assert jnp.asarray(seen).tolist() == np.asarray(seen).tolist() == [1709287220, 1709287200]
    assert t.select("born").values.tolist() == [[-1220400000], [86400]]
    assert np.asarray(t, np.float64)[0, 1] == 1709287220
    with pytest.raises(ValueError, match=r"'seen' holds times.*\n.*drop"):
        t.to_array()
    for use in (lambda: jnp.trapezoid(jnp.ones(2), seen), lambda: seen - 1):
        with pytest.raises(TypeError, match=r"x - x\.min\(\)"):
            use()
    for unfit in (lambda: jnp.asarray(seen, "float32"), lambda: jnp.asarray(table(FRAME)["at"])):
        with pytest.raises(OverflowError, match="cannot hold"):
            unfit()
    with pytest.raises(TypeError, match="zone"):
        seen - "2024-01-01T00:00Z"


def test_times_are_shown_as_times():
    t = table(FRAME)
    assert "2044-03-01T10:00:00.000000251" in repr(t) and "2044-03-02 " in repr(t)
    assert t._repr_html_().count("2044-03-02") == 2


def test_a_forest_gets_seconds_since_1970():
    days = pd.DataFrame({"at": pd.date_range("2024-01-01 00:00:20", periods=20, freq="h")})
    y = np.repeat([1.0, 9.0], 10)
    forest = fx.trees.train({"eta": 1, "lambda": 0}, days, y, 2)
    for x in (days, read(days.to_csv()), np.asarray(table(days), np.float64)):
        assert_allclose(forest.predict(x), y)
    close = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=20, freq="s")})
    for x in (close, fx.data.batches(close, 1)):
        with pytest.raises(ValueError, match="'at' lie too close"):
            fx.trees.train({}, x, y, 2)
    # Only the whole column shows that few of its times are close.
    days.loc[1, "at"] = days["at"][0] + pd.Timedelta("1s")
    for x in (days, fx.data.batches(days, 2)):
        assert_allclose(fx.trees.train({"eta": 1, "lambda": 0}, x, y, 2).predict(days), y)


def test_times_for_a_forest_that_had_something_else():
    days, y = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=2)}), np.array([1.0, 9.0])
    labelled = table(days, feature_types=["c"])
    for kind, x in ("integers", days.astype("int64")), ("categories", labelled):
        forest = fx.trees.train({"eta": 1, "lambda": 0}, x, y, 1)
        for predict in forest.predict, fx.trace_program(forest.predict, fx.Spec((None, 1))):
            with pytest.raises(ValueError, match=f"'at' holds times, but the model had {kind}"):
                predict(days + pd.Timedelta("1h"))
    assert_allclose(forest.predict(days[::-1]), y[::-1])


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_label_of_durations_is_in_seconds(unit):
    x, wait = np.arange(2.0)[:, None], pd.Series(pd.to_timedelta([1, 2], unit="m")).dt.as_unit(unit)
    assert_allclose(fx.trees.train({"eta": 1, "lambda": 0}, x, wait, 1).predict(x), [60, 120])
