"""Every kind of source gives what the same table gives as a frame."""

import glob
import gzip
import logging
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from conftest import missing, run
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polars_readstat import write_readstat, write_xpt

import obligor
from obligor.sources.frames import concat
from obligor.sources.pieces import pieces_of, read_source
from obligor.sources.statistical import by_display_format
from obligor.spec.reading import Reading

PASSWORD = "s3cr/et@pass word"


def loans(count=400):
    rng = np.random.default_rng(0)
    amount = rng.gamma(2, 1000, count).round(2)
    return pl.DataFrame(
        {
            "id": rng.permutation(count) + 100,
            "opened": [date(2020, 1, 1) + timedelta(int(day)) for day in rng.integers(0, 700, count)],
            "amount": pl.Series(amount).scatter([3, 8], None),
            "tiny": rng.random(count) * 1e-9,
            "city": pl.Series(rng.choice(["Brno", "Plzen", "Kolin"], count)).scatter([5], None),
            "bad": (rng.random(count) < amount / 8000).astype(int),
        }
    )


LOANS = loans()


def spec_of(source, **keys):
    return {"cases": {"source": source, "id": "id", "time": "opened", "target": "bad"} | keys}


def assert_reads_as_loans(source, **keys):
    found, expected = (obligor.build_features(spec) for spec in (spec_of(source, **keys), spec_of(LOANS)))
    assert_frame_equal(found.sort("id"), expected.sort("id"), check_column_order=False, check_dtypes=False, abs_tol=0)
    assert found["id"].dtype.is_integer()
    assert found.sort("id")["cases.amount"].to_list() == LOANS.sort("id")["amount"].cast(pl.Float32).to_list()


def write_sqlite(path, frame=LOANS):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f'CREATE TABLE "order" ({", ".join(frame.columns)})')
        rows = frame.with_columns(pl.col("opened").cast(pl.String)).rows()
        database.executemany('INSERT INTO "order" VALUES (?, ?, ?, ?, ?, ?)', rows)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("loans.arrow", pl.DataFrame.write_ipc),
        ("loans.jsonl", pl.DataFrame.write_ndjson),
        ("loans.json", pl.DataFrame.write_json),
        ("loans.xlsx", pl.DataFrame.write_excel),
        ("loans.dta", write_readstat),
        ("loans.sav", write_readstat),
        ("loans.xpt", write_xpt),
        ("loans", lambda frame, path: frame.write_parquet(path, partition_by="city")),
    ],
)
def test_a_format_reads_like_the_frame(name, write, tmp_path):
    write(LOANS, str(tmp_path / name))
    assert_reads_as_loans(tmp_path / name)


def test_a_column_that_only_the_folders_hold_is_read(tmp_path):
    for (city,), part in LOANS.partition_by("city", as_dict=True, include_key=False).items():
        (folder := tmp_path / f"city={city or '__HIVE_DEFAULT_PARTITION__'}").mkdir()
        part.write_parquet(folder / "part-0.parquet")
    assert_reads_as_loans(tmp_path)


def test_a_sheet_is_found_below_its_title_and_above_its_total(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["what", "who"])
        sheet = book.add_worksheet("Loans")
        sheet.write(1, 1, "Loans of 2020, confidential")
        sheet.write_row(3, 1, [f" {name.upper()}" if name == "id" else name for name in LOANS.columns])
        for at, row in enumerate(LOANS.rows()):
            sheet.write_row(4 + at + (at > 50), 1, ["NA" if at == 3 and value is None else value for value in row])
        sheet.write_row(LOANS.height + 6, 1, ["Total", None, 123456])
    assert_reads_as_loans(path, sheet="loans")
    assert_reads_as_loans(f"{path}#Loans")
    with pytest.raises(obligor.DataError, match=r"several sheets.*Notes, Loans"):
        obligor.build_features(spec_of(path))


def rows_of(source, **keys):
    return read_source(Reading(source=source, **keys)).frame.rows()


@pytest.mark.parametrize("is_1904", [False, True])
def test_a_sheet_tells_dates_from_times_of_day(is_1904, tmp_path):
    rows = [(datetime(2020, 1, 2), time(13, 30)), (datetime(1950, 6, 7, 8, 9), time())]
    options = {"date_1904": is_1904, "default_date_format": "dd/mm/yyyy hh:mm"}
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", options) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([("day", "hour"), *rows]):
            sheet.write_row(at, 0, row)
    assert rows_of(path) == rows


def test_a_column_of_durations_and_text_is_named(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "[h]:mm"}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([("id", "wait"), (1, timedelta(hours=30)), (2, "-")]):
            sheet.write_row(at, 0, row)
    with pytest.raises(obligor.DataError, match="'wait' mixes kinds of cell"):
        rows_of(path)


@pytest.mark.parametrize(
    ("ending", "shown", "count", "meant"),
    [
        ("dta", "%tm", 722, date(2020, 3, 1)),
        ("dta", "%tmCCYY-NN", -1, date(1959, 12, 1)),
        ("dta", "%-td", 22_000, date(2020, 3, 26)),
        ("dta", "%tcCCYY-NN-DD_HH:MM:SS", 1.9e12, datetime(2020, 3, 16, 17, 46, 40)),
        ("dta", "%tcHH:MM", 3.6e6, time(1)),
        ("dta", "%tq", 241, 241),
        ("dta", "%ty", 2020, 2020),
        ("xpt", "NLDATE", 22_000, date(2020, 3, 26)),
        ("xpt", "NLDATM", 1.9e9, datetime(2020, 3, 16, 17, 46, 40)),
    ],
)
def test_a_display_format_says_what_a_count_means(ending, shown, count, meant, tmp_path):
    frame, path = pl.DataFrame({"at": [float(count), None]}), str(tmp_path / f"counts.{ending}")
    (write_xpt if ending == "xpt" else write_readstat)(frame, path, variable_format={"at": shown})
    assert rows_of(path) == [(meant,), (None,)]


@pytest.mark.parametrize(("shown", "count"), [("E8601DA10", 21_946), ("28", 13_799_894_400)])
def test_date_formats_that_no_writer_here_can_save_are_dates(shown, count):
    assert by_display_format(pl.Series([count]), shown).to_list() == [date(2020, 2, 1)]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_text_keeps_its_accents_and_its_length(version, tmp_path):
    path = tmp_path / "cities.dta"
    pd.DataFrame({"city": ["Café", "Köln", "QQQ", ""]}).to_stata(path, version=version, write_index=False)
    path.write_bytes(path.read_bytes().replace(b"QQQ\0", "Aš\0\0".encode("cp1252" if version < 118 else "utf-8")[:4]))
    assert rows_of(path) == [("Café",), ("Köln",), ("Aš",), (None,)]


@pytest.mark.parametrize("count", [0, 400])
@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_a_statistical_file_read_in_blocks_equals_it_read_whole(ending, count, tmp_path):
    write_readstat(LOANS[:count], path := str(tmp_path / f"loans.{ending}"))
    (piece,) = pieces_of(Reading(source=path), 1)
    found = concat([raw.frame for raw in piece.read(["id", "opened", "city"], (), 1)])
    assert_frame_equal(found, LOANS[:count].select("id", "opened", "city"), check_dtypes=False)


def test_a_stata_file_cut_short_is_named(tmp_path):
    write_readstat(LOANS, str(path := tmp_path / "loans.dta"))
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(obligor.DataError, match=r"cannot read .*loans\.dta"):
        rows_of(path)


def test_a_transport_file_cut_short_is_refused(tmp_path):
    write_xpt(LOANS, str(path := tmp_path / "loans.xpt"))
    path.write_bytes(path.read_bytes()[:-5001])
    with pytest.raises(obligor.DataError, match="it is cut off"):
        rows_of(path)


def test_json_lines_may_have_a_byte_order_mark(tmp_path):
    (path := tmp_path / "loans.jsonl").write_text(LOANS.write_ndjson(), "utf-8-sig")
    assert_reads_as_loans(path)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("loans.json", b'{"id": 1}\n{"id": 2}\n', "the ending .jsonl"),
        ("loans.jsonl", b'{"id": NaN}\n', "null in place of NaN"),
        ("loans.jsonl.gz", gzip.compress(b'{"id": 1}\n', mtime=0), "unpack it to loans.jsonl"),
    ],
)
def test_a_file_saved_another_way_gets_its_remedy(name, content, words, tmp_path):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(obligor.DataError, match=words):
        obligor.build_features(spec_of(path))


def test_letters_lost_from_a_transport_file_are_reported(tmp_path, caplog):
    write_xpt(pl.DataFrame({"city": ["QQQQ"]}), str(path := tmp_path / "cities.xpt"))
    path.write_bytes(path.read_bytes().replace(b"QQQQ", "Köln".encode("cp1252")))
    rows_of(path)
    assert "column 'city': some letters cannot be read" in caplog.text


@pytest.mark.parametrize("ending", ["xlsx", "dta", "sav", "sas7bdat", "xpt", "parquet", "arrow", "jsonl", "csv.gz"])
def test_a_damaged_file_is_named(ending, tmp_path):
    (path := tmp_path / f"loans.{ending}").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(obligor.DataError, match=f"cannot read .*loans.{ending}"):
        obligor.build_features(spec_of(path))


def test_sqlite_gives_a_table_or_a_query(tmp_path, monkeypatch):
    write_sqlite(tmp_path / "bank.db")
    with closing(sqlite3.connect(tmp_path / "bank.db")) as database, database:
        database.execute("""UPDATE "order" SET amount = '' WHERE amount IS NULL""")  # As its CSV import leaves them.
    monkeypatch.chdir(tmp_path)
    assert_reads_as_loans("sqlite:///bank.db", table="order")
    assert_reads_as_loans(f"sqlite:///{tmp_path}/bank.db", query='SELECT * FROM "order" -- all\n;')
    assert_reads_as_loans(f"sqlite://{tmp_path}/bank.db#order")
    for keys, words in [({"table": "orders"}, "did you mean 'order'"), ({"query": 'DELETE FROM "order"'}, "syntax")]:
        with pytest.raises(obligor.DataError, match=words):
            obligor.build_features(spec_of("bank.db", **keys))
    assert_reads_as_loans("bank.db", table="order")


@pytest.fixture(scope="module")
def postgres():
    """The address of a server of our own, on loopback."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)  # noqa: PTH207
    if not initdb:
        missing("PostgreSQL")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)

        def call(program, *arguments, **options):
            command = [Path(initdb).resolve().with_name(program), *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL, text=True, **options)

        call("initdb", "-D", "data", "-U", "risk", "--pwfile", "password", "-A", "scram-sha-256", "-N")
        call("pg_ctl", "-D", "data", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder}", "-w", "start")
        try:
            script = (
                "CREATE SCHEMA book; CREATE TABLE book.loans (id numeric(12), opened date, amount numeric(12, 2), "
                "tiny float8, city varchar(9), bad smallint); COPY book.loans FROM STDIN CSV HEADER;\n"
            )
            call(
                "psql",
                *("-h", "127.0.0.1", "-p", str(port), "-U", "risk", "-v", "ON_ERROR_STOP=1", "postgres"),
                input=script + LOANS.write_csv(),
                env={"PGPASSWORD": PASSWORD},
            )
            yield f"127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def test_postgresql_gives_a_table_or_a_query(postgres, monkeypatch):
    monkeypatch.setenv("BOOK_PASSWORD", PASSWORD)
    assert_reads_as_loans(f"postgresql://risk:${{BOOK_PASSWORD}}@{postgres}", table="book.loans")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert_reads_as_loans(f"postgresql+psycopg://risk@{postgres}", query="SELECT * FROM book.loans WHERE id >= 0")


def test_postgresql_types_keep_their_meaning(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    url, key = f"jdbc:postgresql://{postgres}?user=risk", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    query = f"""SELECT 1234.56::money AS "a""b", '{key}'::uuid u, '1 mon 36 hours'::interval i, B'1' n,
        'infinity'::date d, '-infinity'::timestamp t, 'infinity'::timestamptz z"""
    ((money, *others),) = rows_of(url, query=query)
    assert (float(money), *others) == (1234.56, key, 31.5, 1, None, None, None)
    for kind in ("date", "timestamp", "timestamptz"):
        query = f"""SELECT '{key}'::uuid AS id, since::{kind}, until::{kind}, owed::money FROM (VALUES
            ('2019-01-05', '2020-01-05', 1), ('2020-01-05', 'infinity', 10), ('-infinity', 'infinity', 100),
            ('infinity', 'infinity', 1000), ('2019-01-05', '-infinity', 10000)) v (since, until, owed)"""
        table = {"source": url, "query": query, "key": "id", "time": "since", "valid_to": "until", "windows": "all"}
        cases = {"source": pl.DataFrame({"id": [key], "at": [date(2021, 1, 1)]}), "time": "at"}
        features = obligor.build_features({"cases": cases, "tables": {"limits": table | {"stats": "sum"}}})
        assert features["limits.owed.sum.all"].to_list() == [110]


def test_a_draft_keeps_a_url_and_its_variable(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("BOOK_PASSWORD", PASSWORD)
    url = f"postgresql://risk:${{BOOK_PASSWORD}}@{postgres}#book.loans"
    assert f'source = "{url}"' in obligor.init(url, tmp_path / "spec.toml", target="bad").read_text()


def test_a_password_reaches_no_model_log_or_error(postgres, monkeypatch, tmp_path, caplog, capfd):
    monkeypatch.setenv("BOOK_PASSWORD", PASSWORD)
    caplog.set_level(logging.DEBUG)
    url = f"postgresql://risk:${{BOOK_PASSWORD}}@{postgres}"
    model = obligor.fit(spec_of(url, table="book.loans"), tmp_path / "model", work=1)
    assert_frame_equal(model.predict(f"{url}#book.loans"), model.predict(LOANS))
    seen = [path.read_bytes().decode("latin-1") for path in (tmp_path / "model").iterdir()]
    mistakes = [
        spec_of(url, table="book.absent"),
        spec_of(url, query="DELETE FROM book.loans"),
        spec_of(url.replace("risk:", "other:"), table="book.loans"),
        spec_of(url.replace("${BOOK_PASSWORD}", PASSWORD), table="book.loans"),
        spec_of(f"postgresql://risk@{postgres}?password={PASSWORD}", table="book.loans"),
        spec_of(url.replace("BOOK_", "UNSET_"), table="book.loans"),
    ]
    for spec in mistakes:
        with pytest.raises(obligor.ObligorError) as error:
            obligor.build_features(spec)
        seen += traceback.format_exception(error.value)
    typed = run("predict", tmp_path / "model", "--cases", mistakes[3]["cases"]["source"], "--out", tmp_path / "s.csv")
    assert typed.returncode == 2 and "holds a password" in typed.stderr
    assert "s3cr" not in "".join([*seen, caplog.text, *capfd.readouterr(), typed.stderr])


def test_mysql_bits_are_booleans_and_a_zero_date_is_explained(monkeypatch):
    class PanicException(BaseException):
        pass

    def read_sql(address, statement, return_type):
        assert address == "mysql://risk:s3cr@127.0.0.1/bank"
        if statement == "SELECT * FROM `old`":
            raise PanicException(f"{address}: Could not retrieve `Option<NaiveDate>`")
        return pl.DataFrame({"is_open": [b"\1", b"\0", None]}).to_arrow()

    monkeypatch.setattr("connectorx.read_sql", read_sql)
    monkeypatch.setenv("BOOK_PASSWORD", "s3cr")
    url = "mariadb://risk:${BOOK_PASSWORD}@127.0.0.1/bank"
    assert rows_of(url, table="loans") == [(True,), (False,), (None,)]
    with pytest.raises(obligor.DataError, match="a date is zero") as error:
        rows_of(url, table="old")
    assert "s3cr" not in "".join(traceback.format_exception(error.value))


@given(st.lists(st.text('ab,"\n é', min_size=1, max_size=8), min_size=1, max_size=5), st.booleans())
def test_a_text_file_read_in_blocks_equals_it_read_whole(tmp_path_factory, notes, is_packed):
    frame = pl.DataFrame({"id": range(60_000)}).with_columns(note=pl.Series(notes * 60_000)[:60_000], amount=0.5)
    path = tmp_path_factory.getbasetemp() / f"notes.csv{'.gz' * is_packed}"
    content = f"Notes\n{frame.write_csv()}Total,,30000\n".encode()
    path.write_bytes(gzip.compress(content, 1) if is_packed else content)
    reading = Reading(source=path, separator=",")
    blocks = [raw.frame for piece in pieces_of(reading, 1) for raw in piece.read(None, ["id"], 1)]
    assert len(blocks) > 1
    for found in (concat(blocks), read_source(reading, as_text=["id"]).frame):
        assert_frame_equal(found.cast(frame.schema), frame)
