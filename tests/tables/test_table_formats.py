"""Arrow in memory, polars, Parquet, Arrow's files and LIBSVM."""

import datetime
import gzip
import io
import random
import subprocess
import sys
from decimal import Decimal

import ferrax as fx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from pyarrow import dataset, feather
from sklearn.datasets import dump_svmlight_file

table = fx.data.table
nan = np.nan
ARROW = pa.table(
    {
        "int": pa.array([9, 1, None, -3], pa.int16()),
        "float": pa.array([9, 0.5, None, 2], pa.float32()),
        "bool": [True, False, None, True],
        "money": pa.array([None, Decimal("1.25"), Decimal("-2.50"), None], pa.decimal128(9, 2)),
        "kind": pa.DictionaryArray.from_arrays([0, 0, None, 1], ["z", "a"]),
    }
).slice(1)
VALUES = [[1, 0.5, 0, 1.25, 0], [nan, nan, nan, -2.5, nan], [-3, 2, 1, nan, 1]]


def check(t):
    assert t.feature_names == tuple(ARROW.column_names)
    assert t.feature_types == ("int", "float", "i", "float", "c")
    assert t.categories == {"kind": ("z", "a")}
    assert_array_equal(t.values, VALUES)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: x.to_batches()[0],
        lambda x: x.to_reader(max_chunksize=1),
        lambda x: pl.from_arrow(x).with_columns(pl.col("kind").cast(pl.Enum(["z", "a"]))),
        lambda x: x.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_arrow_in_memory(make):
    check(table(make(ARROW)))


def write_stream(x, path):
    with pa.ipc.new_stream(path, x.schema) as writer:
        writer.write_table(x, max_chunksize=2)


WRITERS = {
    **{
        f"parquet {codec}": lambda x, path, codec=codec: pq.write_table(x, path, compression=codec)
        for codec in ("none", "snappy", "gzip", "lz4", "zstd")
    },
    **{
        f"feather {codec}": lambda x, path, codec=codec: feather.write_feather(x, path, codec)
        for codec in ("uncompressed", "lz4", "zstd")
    },
    "stream": write_stream,
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_are_known_by_their_contents(tmp_path, name):
    WRITERS[name](ARROW, path := str(tmp_path / "table.bin"))
    check(table(path))
    assert_array_equal(table(path, columns=["kind", "int"]).values, np.array(VALUES)[:, [4, 0]])
    assert table(path, columns=[]).shape == (3, 0)
    with open(path, "rb") as file:
        check(table(file))
        file.seek(0)
        check(table(io.BytesIO(gzip.compress(file.read()))))
    WRITERS[name](ARROW.slice(0, 0), path)
    assert table(path, drop="int").feature_types == ("float", "i", "float", "c")


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
def test_text_in_a_file_becomes_categories(tmp_path, write):
    write(pl.DataFrame({"s": ["b", None, "a"], "zip": [90210, 7, None]}), path := tmp_path / "t")
    t = table(path, feature_types={"zip": "c"})
    assert t.categories == {"s": ("a", "b"), "zip": (7, 90210)}
    assert_array_equal(t.values, [[1, 1], [nan, 0], [0, nan]])


def test_the_index_that_pandas_saves_is_no_feature(tmp_path):
    frame, index = pd.DataFrame({"a": [1, 2, 3], "y": [0, 1, 0]}, [7, 3, 5]), "__index_level_0__"
    frame.to_parquet(path := tmp_path / "t.parquet")
    for source in (path, pa.Table.from_pandas(frame)):
        assert table(source).feature_names == ("a", "y")
        for t in (table(source, label=-1), table(source, label=-1, drop=[index])):
            assert t.feature_names == ("a",) and t.label.tolist() == [0, 1, 0]
        assert table(source, drop=[-1]).feature_names == ("a",)
        assert table(source, columns=[-1]).feature_names == ("y",)
        assert table(source, feature_names=["p", "q"]).feature_names == ("p", "q")
        assert table(source, columns=[index])[index].tolist() == [7, 3, 5]
        assert table(source, feature_names=["p", "q", "id"])["id"].tolist() == [7, 3, 5]


def test_chunks_with_different_dictionaries_are_recoded():
    chunks = [pa.array(words).dictionary_encode() for words in (["d", "b"], ["a", None, "d"])]
    t = table(pa.table({"c": pa.chunked_array(chunks)}))
    assert t.categories == {"c": ("a", "b", "d")}
    assert_array_equal(t["c"], [2, 1, 0, nan, 2])


def test_arrow_columns_are_shared():
    numbers = pa.array(np.arange(9, dtype=np.float32))
    assert np.shares_memory(np.asarray(table(pa.table({"x": numbers}))["x"]), numbers.to_numpy())


def test_strings_and_lists_are_refused_until_dealt_with():
    day = datetime.date(1970, 1, 3)
    x = pa.table({"s": ["a"], "d": [day], "t": pa.array([1500], pa.timestamp("ms")), "l": [[1]]})
    for name, words in [("s", "strings"), ("l", "List")]:
        with pytest.raises(ValueError, match=f"column .{name}. holds {words}"):
            table(x, columns=[name])
    t = table(x, drop="l", feature_types=["c", "float", "q"])
    assert t.values.tolist() == [[0, 2 * 86400, 1.5]]


def test_decimals_without_places_keep_every_digit():
    ids = pa.array([Decimal(2**60 + 1), Decimal(-3)], pa.decimal128(38, 0))
    assert table(pa.table({"id": ids})).to_pandas()["id"].tolist() == [2**60 + 1, -3]


PARTED = pd.DataFrame(
    {"x": [0.5, 1.5, 2.5], "year": [2023, 2024, 2024], "city": ["São/Paulo", None, "Lyon"]}
)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: PARTED.to_parquet(path, partition_cols=["year", "city"]),
        lambda path: pl.from_pandas(PARTED).write_parquet(path, partition_by=["year", "city"]),
        *(
            lambda path, kind=kind: dataset.write_dataset(
                pa.table(PARTED),
                path,
                format=kind,
                partitioning=["year", "city"],
                partitioning_flavor="hive",
            )
            for kind in ("csv", "feather")
        ),
    ],
)
def test_a_partitioned_folder_keeps_its_columns(tmp_path, write):
    write(tmp_path)
    for stray in "_SUCCESS", ".part.crc", "README.md":
        (tmp_path / stray).write_text("a note")
    t = table(tmp_path)
    assert (t.feature_names, t.feature_types) == (("x", "year", "city"), ("float", "int", "c"))
    assert t.categories == {"city": ("Lyon", "São/Paulo")}
    assert_array_equal(t.values, [[0.5, 2023, 1], [2.5, 2024, 0], [1.5, 2024, nan]])
    stream = fx.data.batches(tmp_path, 2, columns=["year"], label="x", feature_types={"year": "c"})
    assert stream.categories == {"year": (2023, 2024)}
    assert [batch.label.tolist() for batch in stream] == [[0.5, 2.5], [1.5]]
    assert table(tmp_path, columns=["year"]).values.tolist() == [[2023], [2024], [2024]]


def test_a_folder_is_read_in_order_and_its_names_are_typed(tmp_path):
    for day, month, part in (
        ("2024-01-02", "01", 10),
        ("2024-01-02", "01", 2),
        ("2024-03-01", "12", 1),
    ):
        (folder := tmp_path / f"day={day}" / f"month={month}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": [part]}), folder / f"part-{part}.parquet")
    t = table(tmp_path)
    assert (t["n"].tolist(), t.categories) == ([2, 10, 1], {"month": ("01", "12")})
    assert (t["day"] - "2024-01-01").tolist() == [86400, 86400, 60 * 86400]
    assert table(tmp_path, feature_types={"month": "int"})["month"].tolist() == [1, 1, 12]
    (tmp_path / "other.csv").write_text("n\n1\n")
    with pytest.raises(ValueError, match="csv and parquet files"):
        table(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta Lake"):
        table(tmp_path)


def test_series():
    assert table(pl.Series("n", [1, 2])).feature_names == ("n",)
    for column in (pa.array([1, 2]), pa.chunked_array([[1], [2]])):
        with pytest.raises(ValueError, match="2-D"):
            table(column)


@pytest.mark.parametrize("name", ["parquet snappy", "feather lz4", "stream"])
def test_a_damaged_file_gives_a_table_or_an_error(tmp_path, name):
    WRITERS[name](ARROW, str(path := tmp_path / "t.arrow"))
    good, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(good)
        damaged[rng.randrange(8, len(good))] = rng.choice([0, 1, 64, 127, 255])
        path.write_bytes(damaged)
        try:
            table(path)
        except (ValueError, MemoryError):
            refused += 1
    assert refused
    path.write_bytes(good[: len(good) // 2 + 1])
    with pytest.raises(ValueError, match=r"t\.arrow: it cannot be read"):
        table(path)


def test_files_need_neither_pyarrow_nor_pandas(tmp_path):
    pq.write_table(ARROW, tmp_path / "t.parquet")
    (tmp_path / "t.svm").write_text("1 0:1\n")
    code = (
        "import sys, ferrax as fx\n"
        "for name in ('t.parquet', 't.svm'): fx.data.table(name)._repr_html_()\n"
        "assert fx.data.table([[1]]).values.tolist() == [[1]]\n"
        "assert not {'pyarrow', 'pandas', 'scipy', 'IPython'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_libsvm_as_scikit_learn_writes_it(tmp_path):
    x = sp.csr_matrix(sp.random(40, 9, 0.3, rng=0, dtype=np.float32))
    y, queries = np.arange(40) % 3, np.arange(40) // 8
    dump_svmlight_file(x, y, path := str(tmp_path / "rank.txt"), query_id=queries, comment="hi")
    t = table(path)
    assert (t.is_sparse, t.feature_names) == (True, None)
    assert (t.to_scipy() != x).nnz == 0
    assert (t.label.tolist(), t[8:].qid.tolist()) == (y.tolist(), queries[8:].tolist())


@pytest.mark.parametrize(
    ("start", "end", "encoding"),
    [
        ("", "\r\n", "utf-8-sig"),
        ("", "\n", "utf-16"),
        ("# a note\r", "\r", "utf-8"),
        ("# " + "long " * 1000 + "\n", "\n", "utf-8"),
        ("0\n-1 \n", "\n", "utf-8"),
        ("0 1:NaN\n", "\n", "utf-8"),
    ],
    ids=["mark", "utf-16", "cr", "long comment", "no features", "nan"],
)
def test_libsvm_is_known_under_any_name(tmp_path, start, end, encoding):
    (path := tmp_path / "t.txt").write_bytes(f"{start}+1 0:1e-1 1:2{end}".encode(encoding))
    last = table(path, encoding=encoding)[-1]
    assert (last.label.tolist(), np.asarray(last, float).tolist()) == ([1], [[0.1, 2]])


def test_a_date_and_a_time_are_no_label_and_pair(tmp_path):
    (path := tmp_path / "t.txt").write_text("1970-01-01 00:02\t5\n")
    assert table(path, feature_types=["float", "int"]).values.tolist() == [[120, 5]]


def test_libsvm_indices_are_columns(tmp_path):
    (path := tmp_path / "t.libsvm").write_text("+1 3:0 1:2.5 # a note\r\n\n-1\n")
    assert_array_equal(table(path).values, [[nan, 2.5, nan, 0], [nan] * 4])
    assert (table(path).label.tolist(), table(path).qid) == ([1, -1], None)
    assert table(path, width=10**9).shape == (2, 10**9)
    with pytest.raises(ValueError, match="line 1: the index 3 needs a width over 3"):
        table(path, width=3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 2:1 2:3", "line 2: the index 2 is given twice"),
        ("1 2:1,5", 'line 2: "2:1,5" is not a pair'),
        ("1 -2:1", "line 2: .* not a pair"),
        ("1,2 2:1", "line 2: the label"),
        ("1 3000000000:1", "line 2: the index"),
        ("1 qid:1 2:1", "line 1 has no qid, but line 2"),
    ],
)
def test_bad_libsvm(tmp_path, line, words):
    (path := tmp_path / "t.svm").write_text(f"0 1:1\n{line}\n")
    with pytest.raises(ValueError, match=words):
        table(path)
