"""Files and frames as people have them give the clean table, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import traceback
import zipfile
from datetime import date
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import invoke
from polars.testing import assert_frame_equal

import obligor
from obligor.sources.frames import concat
from obligor.sources.pieces import pieces_of, read_source
from obligor.sources.writing import writer_for
from obligor.spec import Cases, load_spec

NAMES = ["id", "opened", "city", "amount", "bad"]
ROWS = [
    [f"{100 + n}", f"2020-01-{1 + n % 28:02}", ["Brno", "New York"][n % 2], f"{n * 7.5}", f"{n % 3 // 2}"]
    for n in range(40)
]


def text_of(rows, **options):
    csv.writer(out := io.StringIO(), lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


CLEAN = text_of([NAMES, *ROWS])
BARE = text_of(ROWS)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="loans.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def cells(source, size=None, **keys):
    """The table as text, read whole or in blocks."""
    block = Cases(source=source, **keys)
    parts = [raw for piece in pieces_of(block) for raw in piece.read(None, NAMES, size)] if size else []
    frame = concat([raw.frame for raw in parts or [read_source(block, as_text=NAMES)]])
    return [frame.columns, *map(list, frame.rows())]


def between(*lines):
    return text_of([NAMES, *ROWS[:25]]) + "".join(f"{line}\n" for line in lines) + text_of(ROWS[25:])


def aligned(rows):
    return "".join("".join(f"{f'"{cell}"' if ' ' in cell else cell:>12}" for cell in row) + " \n" for row in rows)


SAVED = {
    "spaces": (text_of([NAMES, *ROWS], delimiter=" "), {}),
    "spaces below a title": ("All the loans of the year 2020\n" + text_of([NAMES, *ROWS], delimiter=" "), {}),
    "aligned": (aligned([NAMES, *ROWS]), {}),
    "aligned with crlf": (aligned([NAMES, *ROWS]).replace("\n", "\r\n"), {"separator": " "}),
    "no header": (BARE, {"columns": NAMES}),
    "no header but a mark": (BARE.encode("utf-8-sig"), {"columns": NAMES}),
    "no header but a title": ("Loans\n\n" + BARE, {"columns": NAMES}),
    "no header and spaces": (text_of(ROWS, delimiter=" "), {"columns": NAMES}),
    "no header and aligned": (aligned(ROWS), {"columns": NAMES}),
    "a header after all": (CLEAN, {"columns": NAMES}),
    "a heading": (between("", "Loans under the former policy"), {}),
    "a padded word": (between("North,,,,"), {}),
    "a heading with a comma": (between("Loans of 2019, former policy"), {}),
    "a new page": (between("-----,-----,-----,-----,-----", "\fPage 2", ",".join(NAMES)), {}),
    "two files joined": (between('\ufeff"ID","Opened",city,amount,bad'), {}),
    "no last line break": (CLEAN.strip(), {}),
    "a note and no last line break": (CLEAN + "40 rows selected", {}),
}


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_clean_table(way, size, saved):
    content, keys = SAVED[way]
    assert cells(saved(content), size, **keys) == [NAMES, *ROWS]


@pytest.mark.parametrize(
    ("content", "keys", "words"),
    [
        (BARE, {}, r"first row \(100, 2020-01-01.*no header row.*columns = "),
        (text_of(ROWS, delimiter=" "), {}, "no header row"),
        (text_of([NAMES, *([at, *row] for at, row in enumerate(ROWS))], delimiter=" "), {}, "one field fewer"),
        (BARE.replace("0.0", "NA", 1), {}, "no header row"),
        (BARE, {"columns": NAMES[:3]}, "has 5 fields, but `columns` names 3"),
        (CLEAN, {"columns": list("abcde")}, "a header with other names"),
        (CLEAN, {"columns": NAMES[:4]}, "to leave columns out, use `ignore`"),
        (between("id,opened,amount,city,bad"), {}, "second header with other columns"),
        (between("a,b,c,d,e,f"), {}, "'a,b,c,d,e,f' has more fields"),
        (aligned([NAMES, *ROWS, ["7", "Brno", "1.5", "0"]]), {}, "'7 Brno 1.5 0' has too few fields"),
        (aligned([NAMES, *ROWS[:9], ["Former", "policy"], *ROWS[9:]]), {}, "'Former policy' has too few fields"),
        (between('1,,"5" pipe",1,0', "2,,,1,0", '3,,"6" pipe",1,0'), {}, "a quote in the line '1,,.*out of place"),
        (CLEAN[:-5], {}, "cut off.*after 4 of 5 fields"),
        (CLEAN + "14", {}, "cut off.*after 1 of 5 fields"),
        (CLEAN + '140,2020-01-01,"New Y', {}, "cut off"),
    ],
)
def test_what_is_ambiguous_names_its_cause(content, keys, words, saved):
    with pytest.raises(obligor.DataError, match=words):
        cells(saved(content), **keys)


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "2019", "2020"], ["1", "5", "6"], ["2", "7", "8"]],
        [["city", "2019", "2020"], ["Brno", "5", "6"], ["Kolin", "7", "8"]],
        [["id", "city"], *([f"A{n}", "Brno"] for n in range(20)), ["A20", None], ["A21", "Brno"]],
        [["id", "amount"], *([f"{n}", "1"] for n in range(20)), ["NA", "NA"], ["7", None], ["8", "1"]],
        [["id", "city"], *([f"A{n}", "Brno"] for n in range(20)), ["blank", None], ["A 7", "not known"], ["B", "x"]],
        [["id", "city"], ["1", "C:\\"], ["2", 'a\\",b'], ["3", "two\nlines"]],
    ],
)
def test_odd_rows_that_are_data_stay(rows, saved):
    found = cells(saved(text_of(rows, quoting=csv.QUOTE_NOTNULL)))
    assert [[f"{cell:g}" if isinstance(cell, float) else cell for cell in row] for row in found] == rows


def test_two_spaces_enclose_a_blank(saved):
    rows = [NAMES, *([*row[:2], None, *row[3:]] if at % 2 else row for at, row in enumerate(ROWS))]
    assert cells(saved(text_of(rows, delimiter=" "))) == rows


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("note", ['5"', '"', 'say "no", then go', 'a",b', 'one"\ntwo'])
def test_quotes_escaped_by_a_backslash_merge_no_rows(note, size, saved):
    rows = [[f"{n}", "x" * 60 if n < 5000 or n % 1000 else note] for n in range(14_000)]  # None in the first block.
    lines = (f'{n},"{cell.replace('"', '\\"')}"\n' if cell == note else f"{n},{cell}\n" for n, cell in rows)
    assert cells(saved("id,city\n" + "".join(lines)), size)[1:] == rows


def zipped(content):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("loans.csv", content)
    return out.getvalue()


FRAME = pl.read_csv(CLEAN.encode())


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip", "parquet", "arrow", "jsonl", "json"])
def test_any_file_that_is_cut_off_says_so(ending, saved):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}
    path = saved(packers.get(ending, bytes)(CLEAN.encode()), f"loans.{ending}")
    if ending not in packers:
        getattr(FRAME, "write_" + {"arrow": "ipc", "jsonl": "ndjson"}.get(ending, ending))(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(obligor.DataError, match="cut off"):
        cells(path)


def test_a_sheet_may_lack_a_header_or_repeat_it(tmp_path):
    pd.DataFrame(ROWS).to_excel(path := tmp_path / "bare.xlsx", header=False, index=False)
    with pytest.raises(obligor.DataError, match="no header row"):
        cells(path)
    pd.DataFrame([*ROWS[:9], ["Former policy", *[None] * 4], NAMES, *ROWS[9:]]).to_excel(
        path, header=False, index=False
    )
    assert read_source(Cases(source=path, columns=NAMES)).frame.cast(FRAME.schema).equals(FRAME)


def test_new_cases_may_have_a_header_or_lack_the_target(saved):
    block = Cases(source=saved(BARE), columns=NAMES, target="bad")
    for content in (BARE, text_of(row[:-1] for row in ROWS), text_of(["x", *row[::-1]] for row in [NAMES, *ROWS])):
        frame = read_source(block.at(saved(content, "new.csv")), wanted=["id", "amount"]).frame
        assert_frame_equal(frame, FRAME["id", "amount"], check_dtypes=False, check_column_order=False)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("is_split", [False, True])
def test_shards_may_gain_a_column_but_not_lose_one(ending, is_split, tmp_path):
    def sums(*shards, **keys):
        for number, shard in enumerate(shards, 9):
            getattr(shard, f"write_{ending}")(tmp_path / f"paid_{number}.{ending}")
        table = {"source": tmp_path / f"paid_*.{ending}", "key": "id", "time": "day", "stats": "sum", "windows": "all"}
        cases = {"source": pl.DataFrame({"id": [1], "at": [date(2021, 1, 1)]}), "id": "id", "time": "at"}
        options = {"scratch": tmp_path / "scratch"} if is_split else {}
        features = obligor.build_features({"cases": cases, "tables": {"p": table | keys}}, **options)
        return {name.split(".")[1]: features[name].item() for name in features.columns if ".sum." in name}

    old = pl.DataFrame({"id": 1, "day": date(2020, 1, 2), "amount": [1.0, 2.0]})
    new = old.with_columns(fee=pl.col("amount") * 10)
    assert sums(old, new) == {"amount": 6, "fee": 30}
    assert sums(old, new, ignore="fee") == sums(new, old, ignore="f*") == {"amount": 6}
    with pytest.raises(obligor.DataError, match=r"'fee', but the later shard .*paid_10.* `ignore`"):
        sums(new, old)
    with pytest.raises(obligor.DataError, match=r"paid_9.* lacks the column 'day'"):
        sums(old.drop("day"), new)


def test_pandas_types_are_read_as_pandas_prints_them(tmp_path):
    kept = {
        "band": (pd.cut([18, 40, np.nan], [17, 30, 50]), ["(17, 30]", "(30, 50]", None]),
        "span": (pd.arrays.IntervalArray.from_tuples([(0, 1.5), None, (2, 3)], "left"), ["[0, 1.5)", None, "[2, 3)"]),
        "month": (pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"), ["2020-01", None, "2020-03"]),
        "quarter": (pd.period_range("2020Q4", periods=3, freq="Q"), ["2020Q4", "2021Q1", "2021Q2"]),
    }
    others = {
        "sparse": (pd.arrays.SparseArray([0, 1, 0]), [0, 1, 0]),
        "gaps": (pd.arrays.SparseArray([1, np.nan, 2], dtype=pd.SparseDtype(int, np.nan)), [1, None, 2]),
        "mixed": (pd.Categorical([1, "a", None]), ["1", "a", None]),
        "uuid": ([UUID(int=0), None, None], ["00000000-0000-0000-0000-000000000000", None, None]),
    }
    frame = pd.DataFrame({name: column for name, (column, _) in (kept | others).items()})
    frame[list(kept)].drop(columns="band").to_parquet(path := tmp_path / "loans.parquet")
    for source in (frame, path):
        for column in read_source(Cases(source=source)).frame:
            assert column.to_list() == (kept | others)[column.name][1]


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://risk:s3cr@127.0.0.1/bank",
        "mysql://127.0.0.1/bank?user=risk&passwd=s3cr",
        "mssql://127.0.0.1/bank;UID=risk;PWD=#s3cr",
        "mssql+pyodbc:///?odbc_connect=DSN%3Dbank%3BPWD%3Ds3cr",
        "jdbc:postgresql://127.0.0.1/bank?user=risk&password=s3cr",
        "jdbc:sqlserver://127.0.0.1;user=risk;password={s3cr}",
        "jdbc:oracle:thin:risk/s3cr@127.0.0.1:1521:bank",
        "jdbc:mysql://(host=127.0.0.1,password=s3cr)/bank",
        "host=127.0.0.1 user=risk password = s3cr",
    ],
)
def test_no_spelling_of_a_password_is_repeated(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [
        lambda: load_spec({"cases": {"source": address}}),
        lambda: load_spec({"cases": {"source": "a.csv", "query": f"SELECT * FROM dblink('{address}', '')"}}),
        lambda: load_spec({"cases": address}),
        lambda: load_spec(address),
        lambda: obligor.init(address),
        lambda: obligor.fit(address, target="bad"),
        lambda: read_source(Cases().at(address)),
        lambda: writer_for(Path(address)),
    ]
    for call in calls:
        with pytest.raises(obligor.ObligorError, match="a password") as error:
            call()
        assert "s3cr" not in "".join(traceback.format_exception(error.value))
    done = invoke("init", address)
    assert done.exit_code == 2 and "s3cr" not in done.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "source",
    ["mysql://risk:${P}@127.0.0.1:3306/bank#t", "mysql://127.0.0.1/bank?passwd=${P}#t", "data/token=7/a@b.csv"],
)
def test_a_variable_or_a_folder_is_no_password(source):
    assert load_spec({"cases": {"source": source}}).cases.source.endswith(source)
