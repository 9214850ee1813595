"""Excel workbooks."""

import datetime
import io
import random
import zipfile

import ferrax as fx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

table = fx.data.table


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_frame_comes_back(tmp_path):
    frame = pd.DataFrame(
        {
            "n": [1, -2, 3],
            "x [m]": [1.234, np.nan, 52.521],
            "huge": [1e300, 2.5e-12, 0],
            "word": pd.Categorical(['a "b"\tc', "two\nlines", None]),
            "zip": pd.Categorical(["0150", "8001", "8001"]),
            "ok": [True, False, True],
            "at": np.array(["1850-01-01T06:00", "2024-03-01T10:00:20.25", "NaT"], "M8[us]"),
        }
    )
    frame.to_excel(path := tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(table(path).to_pandas(), frame, check_exact=True)
    assert [len(batch) for batch in fx.data.batches(path, 2)] == [2, 1]


def test_a_sheet_as_people_lay_it_out():
    rows = [[], [None, "Sales in May"], [], [None, "shop", "n", "opens"]]
    rows += [[None, "north", 1, datetime.time(9, 30)], [None, "south", 2, "#N/A"]]
    t = table(workbook(May=[*rows, [], [None, "Total", 3]]))
    assert t.feature_names == ("shop", "n", "opens")
    assert_array_equal(t.values, [[0, 1, 34200], [1, 2, np.nan]])
    with pytest.raises(ValueError, match=r'line 7: column "n" .* "#DIV/0!"'):
        table(workbook(May=[*rows, [None, "east", "#DIV/0!"]]))
    with pytest.raises(ValueError, match="line 7: field 3 holds a formula"):
        table(workbook(May=[*rows, [None, "east", "=1+1"]]))


def test_a_cell_merged_over_rows_is_in_each():
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["group", "run"])
    pd.DataFrame({"v": [5, np.nan, 7, 8]}, index).to_excel(file := io.BytesIO())
    t = table(io.BytesIO(file.getvalue()))
    assert_array_equal(t.values, [[0, 1, 5], [0, 2, np.nan], [1, 1, 7], [1, 2, 8]])


def test_sheets_are_chosen_by_name_or_position():
    sheets = {"one": [["a"], [1]], "two": [["a"], [2]]}
    # The first sheet of each workbook here is empty.
    for sheet, value in (None, 1), ("two", 2), (2, 2):
        assert table(workbook(**sheets), sheet=sheet)["a"].tolist() == [value]
    with pytest.raises(ValueError, match=r'sheet= .* "one", "two"'):
        table(workbook(**sheets), sheet="three")
    with pytest.raises(ValueError, match='sheet="notes" or sheet="one"'):
        table(workbook(notes=[["Exported by", "Ann"]], **sheets))


def test_a_damaged_workbook_gives_a_table_or_an_error():
    good, rng = zipfile.ZipFile(workbook(one=[["a", "b"], [1, "x"], [2, "y"]])), random.Random(0)
    outcomes = set()
    for _ in range(100):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as damaged:
            for name in good.namelist():
                part = bytearray(good.read(name))
                if name.endswith("sheet2.xml"):
                    part[rng.randrange(part.index(b"<row"), len(part))] = rng.choice(b'09AZ"<s')
                damaged.writestr(name, bytes(part))
        try:
            outcomes.add(type(table(io.BytesIO(file.getvalue()))))
        except ValueError:
            outcomes.add(ValueError)
    assert outcomes == {fx.data.Table, ValueError}
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = 1, 2
    book.save(file := io.BytesIO())
    with pytest.raises(ValueError, match="stray cells"):
        table(io.BytesIO(file.getvalue()))
