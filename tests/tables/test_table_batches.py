"""Streams: restartable, with one schema and one coding."""

import signal

import ferrax as fx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from ferrax._src.io.tables import files, progress
from numpy.testing import assert_array_equal

table, batches = fx.data.table, fx.data.batches
ROWS = 500
FRAME = pd.DataFrame(
    {
        "n": np.arange(ROWS),
        "x": [None] * 300 + [0.5] * 200,
        # Labels arrive late, and against their order.
        "word": [None] * 100 + [f"w{9 - row // 50}" for row in range(100, ROWS)],
        "y": ["yes"] * (ROWS - 1) + ["no"],
    }
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 400)


@pytest.fixture
def path(tmp_path):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    return path


def parts():
    return [FRAME[start : start + 70] for start in range(0, ROWS, 70)]


class Frames:
    def __iter__(self):
        yield from parts()


def sources(kind, path):
    if kind == "files":
        for number, part in enumerate(parts()):
            part.to_csv(path.with_name(f"{number}.csv"), index=False)
        return sorted(path.parent.glob("[0-9].csv"))
    if kind == "parquet":
        FRAME.to_parquet(path, row_group_size=64)
    others = {"frame": FRAME, "list": parts(), "function": Frames().__iter__, "iterable": Frames()}
    return others.get(kind, path)


@pytest.mark.parametrize(
    "kind", ["csv", "files", "parquet", "frame", "list", "function", "iterable"]
)
@pytest.mark.parametrize("size", [33, 250, 999])
def test_every_pass_gives_the_whole_table_under_one_schema(path, kind, size):
    options = {"label": "y", "feature_types": {"word": "c"}}
    whole, stream = table(FRAME, **options), batches(sources(kind, path), size, **options)
    assert (stream.shape, stream.label_categories) == ((ROWS, 3), ("no", "yes"))
    next(iter(stream))
    for _ in range(2):
        got = list(stream)
        assert [len(batch) for batch in got] == [
            len(part) for part in np.split(FRAME.index, range(size, ROWS, size))
        ]
        assert len(stream) == len(got)
        for batch in [*got, stream]:
            assert batch.feature_names == whole.feature_names
            assert batch.feature_types == ("int", "float", "c")
            assert batch.categories == whole.categories
        assert_array_equal(np.concatenate([batch.values for batch in got]), whole.values)
        assert_array_equal(np.concatenate([batch.label for batch in got]), whole.label)


def test_two_passes_can_run_side_by_side(path):
    stream = batches(path, 50)
    for a, b in zip(stream, stream, strict=True):
        assert_array_equal(a.values, b.values)


def test_several_files_make_one_table(path):
    assert_array_equal(table(sources("files", path)).values, table(path).values)


def test_libsvm_has_one_width(tmp_path):
    (path := tmp_path / "t.svm").write_text("".join(f"{n} {n}:1\n" for n in range(300)))
    got = list(batches(path, 128))
    assert [batch.shape for batch in got] == [(128, 300), (128, 300), (44, 300)]
    assert (sp.vstack([batch.to_scipy() for batch in got]) != sp.eye(300)).nnz == 0
    assert got[1].label.tolist() == list(range(128, 256))


def test_a_data_iter_is_reset_before_each_pass():
    class DataIter:
        at = 1

        def reset(self):
            self.at = 0

        def next(self, callback):
            if self.at == 3:
                return False
            callback(data=np.full((2, 1), self.at), label=[self.at, 9], feature_names=["a"])
            self.at += 1
            return True

    stream = batches(DataIter(), 4)
    for _ in range(4):
        assert [batch["a"].tolist() for batch in stream] == [[0, 0, 1, 1], [2, 2]]
    assert [batch.label.tolist() for batch in stream] == [[0, 9, 1, 9], [2, 9]]


def test_a_source_that_cannot_restart_is_refused():
    for once in (iter(Frames()), iter(parts()), pa.table({"a": [1]}).to_reader()):
        with pytest.raises(TypeError, match="more than once"):
            batches(once, 5)
    spent = iter([np.eye(2)])
    with pytest.raises(ValueError, match="2 rows on its first pass, and now 0"):
        list(batches(lambda: spent, 5))


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (np.eye(2), np.eye(3), "widths must agree"),
        (FRAME[["n", "x"]], FRAME[["x", "n"]], "'n' where a later one has 'x'"),
        (FRAME[["n"]], FRAME[["n"]].astype("category"), "categories in one part"),
        (np.eye(2), sp.csr_array(np.eye(2)), "sparse"),
    ],
)
def test_parts_must_agree(first, second, words):
    with pytest.raises(ValueError, match=words):
        batches([first, second], 5)


def test_a_changed_source_is_noticed(path):
    stream = batches(path, 5)
    path.write_text("n,x,word,y\n1,2,new,no\n")
    with pytest.raises(ValueError, match="has changed"):
        list(stream)
    labels = iter("ab")
    with pytest.raises(ValueError, match="has changed"):
        list(batches(lambda: [pd.Series([next(labels)], dtype="category")], 5))


def test_sizes():
    assert [len(batch) for batch in batches(batches(np.eye(5), 2), 3)] == [3, 2]
    assert list(batches(np.zeros((0, 2)), 3)) == []
    assert [len(batch) for batch in batches([[1, 2]] * 4, 2)] == [2, 2]
    with pytest.raises(ValueError, match="positive"):
        batches(np.eye(2), 0)


def test_an_interrupt_stops_a_read_and_spoils_nothing(path, monkeypatch):
    stream, show = batches(path, 50), progress.Progress._show
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(progress.Progress, "_show", lambda *_: signal.raise_signal(signal.SIGINT))
    for read in (lambda: table(path), lambda: list(stream)):
        with pytest.raises(KeyboardInterrupt):
            read()
    monkeypatch.setattr(progress.Progress, "_show", show)
    assert sum(map(len, stream)) == ROWS
