"""Tables and progress as a notebook shows them."""

import re

import ferrax as fx
import numpy as np
import pandas as pd
import scipy.sparse as sp

table = fx.data.table


def rows_of(markup):
    cells = [re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row) for row in markup.split("<tr>")[1:]]
    return [[re.sub("<.*?>", "", cell) for cell in row] for row in cells]


def test_each_column_is_summarized_without_compiling():
    frame = pd.DataFrame(
        {
            "x": [1, 2, 6, np.nan, np.inf],
            "c": pd.Categorical(["b", "a", "b", "b", None]),
            "ok": [True, False, True, True, True],
            "y": range(5),
        }
    )
    before = fx.stats()["compiles"]
    _, x, c, ok, y, *rows = rows_of(table(frame, label="y")._repr_html_())
    assert fx.stats()["compiles"] == before
    assert x[:6] == ["x", "float", "1 (20%)", "1", "3", "6"] and x[6].endswith("1 inf")
    assert c == ["c", "category", "1 (20%)", "", "", "", "2 labels: b 60%, a 20%"]
    assert (ok[6], y[:2]) == ("True 80%", [".label", "int"])
    assert rows[-1] == ["4", "inf", "·", "True", "4"]


def test_users_text_stays_text():
    t = table(pd.DataFrame({"a&b>": pd.Categorical(["<script>\n"])}))
    assert "<script>" not in t._repr_html_() and "a&amp;b&gt;" in t._repr_html_()
    assert len(repr(t).splitlines()) == 3


def test_the_display_is_bounded_and_survives_emptiness():
    wide = table(np.random.default_rng(0).normal(size=(100, 500)))
    assert len(wide._repr_html_()) < 22_000 and "485 more columns" in wide._repr_html_()
    assert wide[:, :40]._repr_html_().count("<img") == 40
    assert len(repr(wide).splitlines()) == 10
    empty = table(pd.DataFrame({"c": pd.Categorical(["a"]), "x": [np.nan]}))
    for t in (empty, empty[:0], empty.select(), table(sp.csr_array((3, 10**9)))):
        assert f"{len(t)} row" in t._repr_html_() and f"{len(t)} row" in repr(t)


def test_a_long_read_shows_a_bar_that_then_goes(kernel, tmp_path):
    (path := tmp_path / "long.csv").write_text("a,b\n" + "1,2\n" * 1000)
    kernel.run(
        f"import ferrax as fx\nfrom ferrax._src.io.tables import files, progress\npath = '{path}'"
    )
    quick = kernel.run("fx.data.table(path)")
    assert "1,000 rows" in quick.bundle["text/html"] and not displays(quick)
    kernel.run("files._BLOCK, progress._PATIENCE, progress._PERIOD = 1000, 0, 0")
    shown = displays(kernel.run("stream = fx.data.batches(path, 10)"))
    assert [kind for kind, _ in shown] == ["display_data"] + ["update_display_data"] * 5
    assert "long.csv" in shown[0][1] and "25%" in shown[0][1] and "100%" in shown[-2][1]
    assert shown[-1][1] == ""
    assert not displays(kernel.run("t = fx.data.table(path, progress=False)"))


def displays(run):
    shown = [message for message in run.outputs if message["msg_type"].endswith("display_data")]
    return [(each["msg_type"], each["content"]["data"].get("text/html", "")) for each in shown]
