"""Delimited text as people save it."""

import bz2
import csv
import gzip
import io
import lzma
import random
import tempfile

import ferrax as fx
import numpy as np
import pandas as pd
import pytest
from ferrax._src.io.tables import files
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan
CLEAN = 'name,n,price,ok\nZürich,1,1234.5,true\n"Lee, C",,-0.25,false\n,3,,true\n'
VALUES = [[1, 1, 1234.5, 1], [0, nan, -0.25, 0], [nan, 3, nan, 1]]
SEMICOLONS = "name;n;price;ok\nZürich;1;1234,5;true\nLee, C;;-0,25;false\n;3;;true\n"


@pytest.fixture
def read(tmp_path):
    def read(contents, name="t.csv", **options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return fx.data.table(tmp_path / name, **options)

    return read


def check_clean(t):
    assert t.feature_names == ("name", "n", "price", "ok")
    assert t.feature_types == ("c", "int", "float", "i")
    assert t.categories == {"name": ("Lee, C", "Zürich")}
    assert_array_equal(t.values, VALUES)


def rewritten(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("true\n", "true\n\n  \n"),
    "padding below": (CLEAN + ",,,\n" * 3).replace("\n", "\r\n"),
    "yes and no": CLEAN.replace("true", "Yes", 1).replace("true", "yes").replace("false", "NO"),
    "a total": CLEAN + ",,,\nTotal,4,1234.25,\n",
    "an index": ',name,n,price,ok\n0,Zürich,1,1234.5,true\n1,"Lee, C",,-0.25,false\n2,,3,,true\n',
    "R's write.csv": '"","name","n","price","ok"\n"1","Zürich",1,1234.5,TRUE\n'
    '"2","Lee, C",NA,-0.25,FALSE\n"3",NA,3,NA,TRUE\n',
    "R's write.table": '"name" "n" "price" "ok"\n"a b" "Zürich" 1 1234.5 TRUE\n'
    '"c" "Lee, C" NA -0.25 FALSE\n"d" NA 3 NA TRUE\n',
    "R's, without row names": '"name" "n" "price" "ok"\n"Zürich" 1 1234.5 TRUE\n'
    '"Lee, C" NA -0.25 FALSE\nNA 3 NA TRUE\n',
    "R's, without quotes": "name\tn\tprice\tok\n1\tZürich\t1\t1234.5\tTRUE\n"
    "2\tLee, C\tNA\t-0.25\tFALSE\n3\tNA\t3\tNA\tTRUE\n",
    "UTF-16": CLEAN.encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "tabs": rewritten(delimiter="\t"),
    "bars": rewritten(delimiter="|"),
    "spaces after commas": rewritten(delimiter=";", quoting=csv.QUOTE_ALL).replace(";", " , "),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03").replace("-0.25", "-25e-2"),
    "NA": CLEAN.replace(",,", ",NA,").replace("\n,", "\nNA,"),
    "other gaps": CLEAN.replace('",,', '",?,').replace("3,,", "3,#N/A,"),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "no-break space": CLEAN.replace(" ", "\xa0"),
    "title": "Prices, May 2024\n\n" + CLEAN,
    "padded title": "Prices,,,\n,,,\nExported,2024-05-01,,\n" + CLEAN,
    "many titles": "a\nb\nc\nd\ne\nf\n" + CLEAN,
    "title over semicolons": "Prices, May 2024\n" + SEMICOLONS,
    "comments": "# made by hand, with care, in May, 2024\n# version 2\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "groups over the names": "Who,,What,\n" + CLEAN,
    "Excel's hint": "sep=;\r\n" + SEMICOLONS,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the data": CLEAN.replace("e\n", "e,\n"),
    "blank first column": "".join("," + line for line in CLEAN.splitlines(True)),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table(read, name):
    check_clean(read(SAME[name]))


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(read, suffix, codec):
    packed = codec.compress(CLEAN.encode())
    check_clean(read(packed, f"t.CSV.{suffix}"))
    for damaged in (packed[:-12], CLEAN):
        with pytest.raises(ValueError, match="cannot be decompressed"):
            read(damaged, f"t.csv.{suffix}")


def test_open_files():
    check_clean(fx.data.table(io.StringIO(CLEAN)))
    check_clean(fx.data.table(io.BytesIO(CLEAN.encode("cp1252")), encoding="cp1252"))
    check_clean(fx.data.table(io.BytesIO(CLEAN.encode("utf-16"))))
    for packed in gzip.compress(CLEAN.encode()), bz2.compress(CLEAN.encode()):
        check_clean(fx.data.table(io.BytesIO(packed)))
    with tempfile.NamedTemporaryFile() as file:
        file.write(CLEAN.encode())
        file.seek(0)
        check_clean(fx.data.table(file))
    with tempfile.SpooledTemporaryFile(mode="w+", encoding="utf-8") as file:
        file.write(CLEAN)
        file.seek(0)
        check_clean(fx.data.table(file))


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("latin-1", 2)])
def test_encodings_are_named_and_never_guessed(read, encoding, line):
    with pytest.raises(ValueError, match=rf"t\.csv: line {line}: .*\n.*encoding="):
        read(CLEAN.encode(encoding))
    check_clean(read(CLEAN.encode(encoding), encoding=encoding))


# The text, what the error says, the option that it names, and the values that then follow.
SETTLED = [
    ("a;b\n1.234;1\n", 'line 2: "1.234" .* ambiguous', {"decimal": ","}, [[1234, 1]]),
    ("a;b\n1.234;1\n", 'line 2: "1.234" .* ambiguous', {"decimal": "."}, [[1.234, 1]]),
    ('a,b\n7,1\n"1,234",1\n', 'line 3: "1,234"', {"decimal": "."}, [[7, 1], [1234, 1]]),
    ("a\tb\n1,234\t1\n", 'line 2: "1,234"', {"decimal": ","}, [[1.234, 1]]),
    ("a;b\n1,234;0.5\n", 'line 2: "1,234"', {"decimal": "."}, [[1234, 0.5]]),
    ("a,b\n1,2\n-,4\n", 'line 3: column "a" .* "-"', {"missing": "-"}, [[1, 2], [nan, 4]]),
    ("0.5,-\n1,2\n3,4\n", 'line 1: .* "-"', {"missing": "-"}, [[0.5, nan], [1, 2], [3, 4]]),
    ("a,b\ncm,kg\n1,2\n", 'line 2: .* "cm"', {"skip_lines": [2]}, [[1, 2]]),
    ("a,b\n1,2\nSource: us\n", "line 3: .* 1 of .* 2", {"skip_lines": [3]}, [[1, 2]]),
    ("a,b\n1,2\n3+,4\n", 'line 3: .* "3\\+"', {"feature_types": {"a": "c"}}, [[0, 2], [1, 4]]),
    ("0,1\n5,6\n", "line 1: .* names", {"header": True}, [[5, 6]]),
    ("0,1\n5,6\n", "line 1: .* names", {"header": False}, [[0, 1], [5, 6]]),
    ("land,2019,2020\nx,5,6\n", "line 1: .* names", {"header": True}, [[0, 5, 6]]),
    ('a,b\n1,x\n2,"y\n3,"z\n', "line 3: .* quote", {"quoting": False}, [[1, 2], [2, 0], [3, 1]]),
    ('a,b\n1,x\n2,"y\n', "line 3: .* quote", {"quoting": False}, [[1, 1], [2, 0]]),
    ("x\n1,5\n2,5\n", "line 2: field 2", {"delimiter": ";"}, [[1.5], [2.5]]),
    ("Title\n7,5\n2,5\n", "line 2: field 2", {"skip_lines": 1}, [[7, 5], [2, 5]]),
    ("a;b\n52.520;1,5\n", 'line 2: "52.520"', {"decimal": {"a": "."}}, [[52.52, 1.5]]),
    ("a;b\n52.520;1.001,5\n", 'line 2: "52.520"', {"decimal": ","}, [[52520, 1001.5]]),
    ("a\tb\n0.5\t1,250\n", 'line 2: "1,250"', {"decimal": {"b": ","}}, [[0.5, 1.25]]),
    ("a,b\n1,2\n,\n3,4\n", "line 3: .* blank", {"blank_rows": "skip"}, [[1, 2], [3, 4]]),
    ("a,b\n1,x\n,\n", "line 3: .* blank", {"blank_rows": "keep"}, [[1, 0], [nan, nan]]),
    ("a,b\n1,2\n,\n,\n", "line 3: .* blank", {"blank_rows": "keep"}, [[1, 2], *[[nan] * 2] * 2]),
    ("a\n12:05\n34:12\n", "line 3: .* or with minutes", {"feature_types": ["c"]}, [[0], [1]]),
    ("a\n1\nUSD 150\nUSD 200\n", "line 3", {"feature_types": ["c"]}, [[0], [1], [2]]),
    ("a\n1\n\n3\n", "line 3: .* blank", {"blank_rows": "keep"}, [[1], [nan], [3]]),
    ("a,NA\nb,1.5\n", "line 1: .* names", {"header": False}, [[0, nan], [1, 1.5]]),
    ("a,,x\nb,1.5,y\n", "line 1: .* names", {"header": False}, [[0, nan, 0], [1, 1.5, 1]]),
    ("a,x\nb,y\na,y\n", "line 1: .* names", {"header": False}, [[0, 0], [1, 1], [0, 1]]),
    ("a,-\nb,1\n", "line 1: .* names", {"header": True}, [[0, 1]]),
    ("dose,0.5,1,2\nx,3,2,1\n", "line 1: .* names", {"header": True}, [[0, 3, 2, 1]]),
    ("a,b\nx,1\ny,2\nTOTAL:,9\n", 'line 4: .* "TOTAL:"', {"totals": "skip"}, [[0, 1], [1, 2]]),
    ("a,b\nTotal,3\nx,1\ny,2\n", "line 2: .* total", {"totals": "skip"}, [[0, 1], [1, 2]]),
    ("a,b\nx,1\ny,3\nMean,2\n", "line 4: .* total", {"totals": "keep"}, [[1, 1], [2, 3], [0, 2]]),
    ("a,b\nx,1\nx,2\nx,4\n,7\n", "line 5: .* total", {"totals": "skip"}, [[0, 1], [0, 2], [0, 4]]),
    (
        "a,b\nx,1\nx,2\nSubtotal,3\ny,4\ny,5\ny total,9\nTotal,12\n",
        'line 4: .* "Subtotal"',
        {"totals": "skip"},
        [[0, 1], [0, 2], [1, 4], [1, 5]],
    ),
    ("a\nDE\nNA\n", 'line 3: "NA"', {"default_missing": {"a": False}}, [[0], [1]]),
    ("a\nEMEA\nNA\n", 'line 3: "NA"', {"missing": "NA"}, [[0], [nan]]),
    ("a\nDE\nFR\nZA\nNA\nOther\n", "line 5", {"missing": "NA"}, [[0], [1], [3], [nan], [2]]),
    ("a\n1\n2\nA/5\nPC\n", 'line 4: .* "A/5"', {"feature_types": ["c"]}, [[0], [1], [2], [3]]),
    ("a\nParis\nparis.\n", "line 3: .* 'Paris' and 'paris.'", {"fold_labels": True}, [[0], [0]]),
    ("a\nParis\nparis\n", "line 3: .* 'paris'", {"feature_types": {"a": "c"}}, [[0], [1]]),
    ("a\n123456789012345678901\n", "line 2: .* exactly", {"feature_types": ["c"]}, [[0]]),
    ("a\n9007199254740994\nNA\n", "line 2", {"feature_types": ["float"]}, [[2**53 + 2], [nan]]),
]


@pytest.mark.parametrize(("text", "words", "options", "values"), SETTLED)
def test_doubt_gives_the_line_the_cause_and_the_option(read, text, words, options, values):
    with pytest.raises(ValueError, match=words) as error:
        read(text)
    assert f"{next(iter(options))}=" in str(error.value)
    assert_array_equal(np.asarray(read(text, **options), float), values)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a;b\n1,5;1\n2.5;1\n", 'line 3: .* "2.5", with another decimal mark'),
        ("a,b\n5%,1\n0.3,1\n", "line 3: .* another unit"),
        ("a,b\n$5,1\n€3,1\n", "line 3: .* another unit"),
        ("a,b\n1,2\n3,4,5\n6,7\n", 'line 3: field 3 holds "5"'),
        ('a,b\n"x\ny",2\n\nz\n', "line 5: "),
        ("a,b\nLee, C,2\nLi, B,4\n", "line 2: field 3"),
        ("a,b\n1,1,5\n2,3,5\n", "line 2: field 3"),
        ("a,b\n1,2\na,b\n3,4\n", 'line 3: .* "a"'),
        ("", "no rows"),
        ("\n \n", "no rows"),
        ('{"a": 1}', "JSON"),
        (gzip.compress(b"a", mtime=0), "gzip"),
        ("PK\x03\x04", "Excel"),
        ("a\0,\0b\0", "encoding="),
    ],
)
def test_refusals(read, text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("1,2,3\n4,5,6\n", None, [[1, 2, 3], [4, 5, 6]]),
        ("1,,3\n4,5,6\n", None, [[1, nan, 3], [4, 5, 6]]),
        ("1,5;2,5\n3,5;4\n", None, [[1.5, 2.5], [3.5, 4]]),
        ("5.1,x\n4.9,y\n", None, [[5.1, 0], [4.9, 1]]),
        (" 1.5   2e3\n10.25 -4 \n", None, [[1.5, 2000], [10.25, -4]]),
        ("id,2019\n1,5\n", ("id", "2019"), [[1, 5]]),
        (",a\n0,5\n", ("a",), [[5]]),
        (",Unnamed: 0,a\n7,0,5\n", ("a",), [[5]]),
        (" a b\n0 5 6\n1 7 8\n", ("a", "b"), [[5, 6], [7, 8]]),
        (",0,1\n0,5,6\n", ("0", "1"), [[5, 6]]),
        (",a\n0.5,5\n", ("Unnamed: 0", "a"), [[0.5, 5]]),
        ("a,b\nr1,1,2\nr2,3,4\n", ("a", "b"), [[1, 2], [3, 4]]),
        ("a,a,a.1,a\n1,2,3,4\n", ("a", "a.2", "a.1", "a.3"), [[1, 2, 3, 4]]),
        ("t [s],p<0.05\n1,2\n", ("t [s]", "p<0.05"), [[1, 2]]),
        ("a,?,x\nb,1.5,y\na,2.5,x\n", None, [[0, nan, 0], [1, 1.5, 1], [0, 2.5, 0]]),
        ("land,2020-01-01\nx,5\n", ("land", "2020-01-01"), [[0, 5]]),
        ("# a note\n0.5 1 2\n", None, [[0.5, 1, 2]]),
        ("year,n\n2020,1\n2021,2\nTotal,3\n", ("year", "n"), [[2020, 1], [2021, 2]]),
        ("firm,n\nShell,5\nBP,2\nTotal,3\n", ("firm", "n"), [[1, 5], [0, 2], [2, 3]]),
        ('"a","b"\n"DE",1\nNA,2\n', ("a", "b"), [[0, 1], [nan, 2]]),
        ("a,n\nz,3\nx,1\nAverage,2\nAverage,2\n", ("a", "n"), [[2, 3], [1, 1], [0, 2], [0, 2]]),
        ("a,n\nx,0\nx,1\nx,2\n,3\n", ("a", "n"), [[0, 0], [0, 1], [0, 2], [nan, 3]]),
        ("unit\nmW\nMW\n", ("unit",), [[1], [0]]),
        ("a,b\nY,M\nN,F\n", ("a", "b"), [[1, 1], [0, 0]]),
        ("a\nyes\n", ("a",), [[1]]),
        ("#,a\n1,5\n", ("#", "a"), [[1, 5]]),
        ("#f00,1.5\n#0f0,2.5\nred,3.5\n", None, [[1, 1.5], [0, 2.5], [2, 3.5]]),
        ("#colour,x\n#f00,1\nred,2\n", ("#colour", "x"), [[0, 1], [1, 2]]),
        ("#seed,1\n#run,2\na,b\n3,4\n", ("a", "b"), [[3, 4]]),
        ('x\n1\n""\n\n2\n', ("x",), [[1], [nan], [2]]),
        ("x\n1\n2\n\n\n", ("x",), [[1], [2]]),
        ("ticket\nA/5 21171\nPC 17599\n113803\n373450\n", ("ticket",), [[2], [3], [0], [1]]),
        ("full name\nAnn Lee\nBo Li\n", ("full name",), [[0], [1]]),
        ("a,b\n", ("a", "b"), np.zeros((0, 2))),
        ("a,b\n,1\n", ("a", "b"), [[nan, 1]]),
        ("a,b\n1.234,inf\n", ("a", "b"), [[1.234, np.inf]]),
        ("a;b\n1.234;0,5\n987;1\n", ("a", "b"), [[1234, 0.5], [987, 1]]),
        ("a;b\n52.52;0,5\n", ("a", "b"), [[52.52, 0.5]]),
        ('a,b\n"1,234",0.5\n', ("a", "b"), [[1234, 0.5]]),
        ("a,b\n12.5%,x;y\n0,x;z\n", ("a", "b"), [[0.125, 0], [0, 1]]),
        ("Exported,today\nBy,Ann\n\na,b\n1,2\n3,4\n5,6\n", ("a", "b"), [[1, 2], [3, 4], [5, 6]]),
        ("PAR1,PAR2\n1,2\n", ("PAR1", "PAR2"), [[1, 2]]),
    ],
)
def test_headers_and_numbers(read, text, names, values):
    t = read(text)
    assert t.feature_names == names
    assert_array_equal(np.asarray(t, float), values)


def test_identifiers_keep_every_digit(read):
    text = "zip,id\n01234,9007199254740993\n90210,-5\n"
    t = read(text)
    assert t.categories == {"zip": ("01234", "90210")}
    assert t.to_pandas()["id"].tolist() == [9007199254740993, -5]
    with pytest.warns(UserWarning, match="'id' holds integers such as 9007199254740993"):
        np.asarray(t)
    assert read(text, feature_types={"zip": "int"})["zip"].tolist() == [1234, 90210]
    assert read("a\n10\n9\n", feature_types=["c"]).categories == {"a": (9, 10)}


def test_short_integers_keep_their_values_beside_a_long_one(read):
    cells = ["9007199254740993", "(5)", "1 234", "\N{MINUS SIGN}7", "8-", "09007199254740995"]
    t = read("a;b\n" + "".join(f"{cell};1\n" for cell in cells), feature_types={"a": "int"})
    assert t.to_pandas()["a"].tolist() == [2**53 + 1, -5, 1234, -7, -8, 2**53 + 3]
    t = read("a\n09007199254740993\n", feature_types=["int"])
    assert t.to_pandas()["a"].tolist() == [2**53 + 1]


def test_a_number_marks_a_gap_among_labels_too(read):
    for mark in (-999, -999.0):
        t = read("zip,y\n01234,01\n-999,-999\n", missing=mark, label="y")
        assert (t.categories, t.label_categories) == ({"zip": ("01234",)}, ("-999", "01"))
        assert_array_equal(t.values, [[0], [nan]])


def test_integers_among_many_words_are_identifiers(read):
    tickets = [*map(str, range(100, 120)), *(f"PC {number}" for number in range(10))]
    assert read("ticket\n" + "\n".join(tickets)).categories == {"ticket": tuple(tickets)}


@pytest.mark.parametrize("row", range(3))
def test_a_row_of_gaps_that_pandas_wrote_is_a_row(read, row):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": pd.Categorical(list("xyx"))})
    frame.loc[row] = nan
    t = read(frame.to_csv(index=False))
    assert_array_equal(t.values, fx.data.table(frame).values)


def test_a_saved_index_is_read_on_request_and_keeps_its_position(read):
    text, index = ",a,y\n7,1,0\n3,2,1\n", "Unnamed: 0"
    for options in ({"drop": 0}, {"drop": index}, {"feature_names": ["a", "y"]}):
        assert read(text, **options).feature_names == ("a", "y")
    assert read(text, label=-1, feature_types=["q"]).feature_types == ("q",)
    for options in ({"columns": [index]}, {"feature_types": {0: "int"}}):
        assert read(text, **options)[index].tolist() == [7, 3]
    assert read(text, feature_names=["id", "a", "y"])["id"].tolist() == [7, 3]


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize("header", ["t [s] x", "t [s],x", "run 5 of May\nt [s]\tx"])
def test_the_header_and_footer_of_savetxt(read, header, delimiter):
    np.savetxt(out := io.StringIO(), np.eye(2), header=header, footer="end", delimiter=delimiter)
    t = read(out.getvalue(), "t.txt")
    assert (t.feature_names, t.values.tolist()) == (("t [s]", "x"), [[1, 0], [0, 1]])


def test_totals_and_blank_rows_are_judged_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 50)
    rows = "".join(f"s{n % 3},{n}.0\n" + ",\n" * (n == 40) for n in range(100))
    (path := tmp_path / "t.csv").write_text(f"shop,n\n{rows}Total,4950.0\n")
    stream = fx.data.batches(path, 30)
    assert (stream.shape, stream.categories) == ((101, 2), {"shop": ("s0", "s1", "s2")})
    assert_array_equal(
        np.concatenate([x["n"] for x in stream]), np.insert(np.arange(100.0), 41, nan)
    )


def test_none_is_a_gap_among_numbers_and_a_label_among_words(read):
    t = read("a,b\n1,None\nNone,Brick\n")
    assert t.categories == {"b": ("Brick", "None")}
    assert_array_equal(t.values, [[1, 1], [nan, 0]])


@pytest.mark.parametrize(
    ("early", "late", "kind", "ends"),
    [
        ("7", "0.5", "float", [7, 0.5]),
        ("7", "007", "c", [1, 0]),
        ("", "word", "c", [nan, 0]),
        ("true", "maybe", "c", [1, 0]),
        ("1.234", "0,5", "float", [1234, 0.5]),
        ("7", "9007199254740994", "int", [7, 9007199254740994]),
    ],
)
def test_a_late_change_applies_to_the_whole_column(tmp_path, monkeypatch, early, late, kind, ends):
    monkeypatch.setattr(files, "_BLOCK", 1000)
    (path := tmp_path / "late.csv").write_text("a;b\n" + f"{early};1\n" * 3000 + f"{late};1\n")
    first, *_, last = fx.data.batches(path, 100)
    whole = fx.data.table(path)
    for top, bottom in [(whole, whole), (first, last)]:
        assert top.feature_types[0] == bottom.feature_types[0] == kind
        assert_array_equal([np.asarray(top, float)[0, 0], np.asarray(bottom, float)[-1, 0]], ends)


def test_a_late_fault_is_found_on_its_line(read, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 300_000)
    rows = "a,b\r\n" + '1.5,"some\r\nwords"\r\n' * 40_000
    with pytest.raises(ValueError, match=r'line 80002: column "a" .* "oops"'):
        read(rows + "oops,x\r\n")
    with pytest.raises(ValueError, match="line 80002: the byte 0xe9"):
        read(rows.encode() + b"1,\xe9\r\n")


@pytest.mark.parametrize("block", [7, 100, 1 << 20])
def test_random_files_read_back_wherever_blocks_end(read, monkeypatch, block):
    monkeypatch.setattr(files, "_BLOCK", block)
    rng = random.Random(block)
    for _ in range(10):
        rows = rng.randrange(5, 60)
        words = ["".join(rng.choices('ab,;\t"\né 字', k=rng.randrange(6))) for _ in range(rows)]
        frame = pd.DataFrame(
            {
                "x": [rng.gauss(0, 1) * 10.0 ** rng.randrange(-30, 30) for _ in range(rows)],
                "word": pd.Categorical([f"w{word}z" for word in words]),
                "n": [rng.randrange(-(2**62), 2**62) >> rng.randrange(62) for _ in range(rows)],
            }
        )
        delimiter, decimal = rng.choice([",.", ";,", "\t.", "\t,", ",,"])
        text = frame.to_csv(
            index=False,
            sep=delimiter,
            decimal=decimal,
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        pd.testing.assert_frame_equal(read(text).to_pandas(), frame, check_exact=True)


def test_damaged_text_gives_a_table_or_an_error(read):
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        text = list(rng.choice([text for text in SAME.values() if isinstance(text, str)]))
        for _ in range(4):
            text[rng.randrange(len(text))] = rng.choice('",;\n .-e0#\0é')
        try:
            outcomes.add(type(read("".join(text))))
        except ValueError:
            outcomes.add(ValueError)
    assert outcomes == {fx.data.Table, ValueError}


def test_columns_are_renamed_chosen_and_taken_out(read):
    choice = {"label": "y", "drop": ["b"], "missing": -9}
    t = read("a [cm],y,a [cm]\n1,no,x\n-9,yes,5\n", feature_names=["a", "y", "b"], **choice)
    assert (t.feature_names, t.label.tolist(), t.label_categories) == (
        ("a",),
        [0, 1],
        ("no", "yes"),
    )
    assert_array_equal(t.values, [[1], [nan]])


@pytest.mark.parametrize(
    "options",
    [{"delimiter": ", "}, {"decimal": ";"}, {"header": 0}, {"skip_lines": [0]}, {"format": "xls"}],
)
def test_bad_options(read, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        read(CLEAN, **options)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError):
        fx.data.table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="holds no table files"):
        fx.data.table(tmp_path)


def test_a_cell_of_several_lines_does_not_set_a_header_apart(read):
    t = read('note,size\n"two\nlines",NA\nplain,large\nx,1\ny,2\n', feature_types={1: "c"})
    assert t.feature_names == ("note", "size") and len(t) == 4
