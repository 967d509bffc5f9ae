"""Tables and queries of SQL databases."""

import os
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from obligor.errors import DataError, did_you_mean, needs_extra
from obligor.sources.frames import fold
from obligor.spec.addresses import VARIABLE

_SQLITE_MAGIC = b"SQLite format 3\0"
_ROWS_AT_ONCE = 100_000
# Keyed by text to look for in the driver's error. The empty key is the fallback.
_REMEDIES = {
    "NaiveDate": "a date is zero; in a `query`, select IF(DAY(d) = 0, NULL, d) AS d for each such column d",
    "NaiveTime": "a TIME is no time of day; in a `query`, select TIME_TO_SEC(t) AS t for each such column t",
    "decimal scale": "a DECIMAL is too long; in a `query`, select CAST(n AS CHAR) AS n for each such column n",
    "": "check the address, the user, the password and the query",
}


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _statement(table: str | None, query: str | None, mark: str = '"') -> str:
    if table and not query:
        return "SELECT * FROM " + ".".join(mark + part.replace(mark, 2 * mark) + mark for part in table.split("."))
    if query and not table:  # Wrapped as a subquery, so that it cannot change the database.
        return f"SELECT * FROM (\n{query.strip().removesuffix(';')}\n) source_rows"
    raise DataError('a database needs either table = "NAME" or query = "SELECT ...", or its source written as URL#NAME')


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


def sqlite_tables(path: Path) -> list[str]:
    with _connect(path) as connection:
        found = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name")
        return [name for (name,) in found if not name.startswith("sqlite_")]


def read_sqlite(path: Path, table: str | None, query: str | None) -> Iterator[pl.DataFrame]:
    """SQLite lets a column mix numbers and text. Such a column comes as text."""
    try:
        if table and table.lower() not in map(str.lower, names := sqlite_tables(path)):
            raise DataError(f"{path} has no table {table!r}; {did_you_mean(table, names)}")
        with _connect(path) as connection:
            cursor = connection.execute(_statement(table, query))
            names = [column[0] for column in cursor.description]
            rows = cursor.fetchmany(_ROWS_AT_ONCE)
            if not rows:
                yield pl.DataFrame(schema=dict.fromkeys(names, pl.String))
            while rows:
                columns = zip(names, zip(*rows, strict=True), strict=True)
                yield pl.DataFrame([pl.Series(name, values, strict=False) for name, values in columns])
                rows = cursor.fetchmany(_ROWS_AT_ONCE)
    except sqlite3.Error as error:
        raise DataError(f"cannot read {path}: {error}") from None


def _with_password(url: str) -> tuple[str, list[str]]:
    """Fill in the URL's environment variables. Also returns their values, to be masked in errors."""
    if unset := [name for name in VARIABLE.findall(url) if name not in os.environ]:
        raise DataError(f"the database URL needs the environment variable {unset[0]}; set it")
    secrets = [os.environ[name] for name in VARIABLE.findall(url) if os.environ[name]]
    filled = VARIABLE.sub(lambda found: quote(os.environ[found[1]], safe=""), url)
    return filled, [*secrets, *(quote(secret, safe="") for secret in secrets)]


def _selected(field: Any, placing: Collection[str]) -> str:
    """The SQL for a PostgreSQL column. The driver would hand over some types as they are stored."""
    name, kind = '"' + field.name.replace('"', '""') + '"', field.metadata[b"POSTGRESQL:type"].decode()
    if kind in ("date", "timestamp", "timestamptz"):
        # A row that has always been valid must stay visible, which a row with no time is not.
        earliest = "'1900-01-01 00:00Z'" if fold(field.name) in placing else "NULL"
        value = f"CASE {name} WHEN 'infinity' THEN NULL WHEN '-infinity' THEN {earliest} ELSE {name} END"
    elif kind == "money":
        value = f"{name}::numeric::text"
    elif kind == "interval":
        value = f"extract(epoch FROM {name})::float8 / 86400"
    else:  # NUMERIC, UUID and the types that Arrow lacks.
        value = f"{name}::text" if hasattr(field.type, "storage_type") else name
    return f"{value} AS {name}"


def _postgresql(address: str, statement: str, placing: Collection[str]) -> Iterator[pl.DataFrame]:
    """Read with ADBC, which streams and reports a refused login at once. ConnectorX waits for half a minute."""
    from adbc_driver_postgresql.dbapi import connect

    with connect(address) as connection, connection.cursor() as cursor:
        fields = cursor.adbc_execute_schema(statement)
        cursor.execute(f"SELECT {', '.join(_selected(field, placing) for field in fields)} FROM ({statement}) stored")
        batches = cursor.fetch_record_batch()
        for batch in chain([next(batches, None) or batches.schema.empty_table()], batches):
            yield pl.DataFrame(batch)


def _other_server(address: str, statement: str, _placing: Collection[str]) -> Iterator[pl.DataFrame]:
    import connectorx

    try:
        frame = pl.DataFrame(connectorx.read_sql(address, statement, return_type="arrow"))
    except BaseException as error:
        # A value that it cannot convert raises a Rust panic, which is no Exception and cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise RuntimeError(str(error)) from None
    # MySQL's BIT(1) is used as a boolean, but arrives as a byte.
    bits = [column for column in frame if column.dtype == pl.Binary and column.is_in([b"\0", b"\1"]).all()]
    yield frame.with_columns(column.bin.encode("hex") == "01" for column in bits)


_SERVERS = dict.fromkeys(("postgresql", "postgres"), _postgresql) | dict.fromkeys(
    ("mysql", "mssql", "oracle", "redshift"), _other_server
)


def read_server(url: str, table: str | None, query: str | None, placing: Collection[str]) -> Iterator[pl.DataFrame]:
    """`placing` holds the folded names of the columns that link and date the rows."""
    scheme, rest = url.split("://", 1)
    scheme = scheme.lower().removeprefix("jdbc:").partition("+")[0]  # SQLAlchemy's URLs also name a driver.
    scheme = "mysql" if scheme == "mariadb" else scheme
    if scheme not in _SERVERS:
        raise DataError(f"cannot read from {scheme}://; give a local file, or a database: {', '.join(_SERVERS)}")
    statement = _statement(table, query, "`" if scheme == "mysql" else '"')
    address, secrets = _with_password(f"{scheme}://{rest}")
    try:
        yield from _SERVERS[scheme](address, statement, placing)
    except ImportError:
        raise DataError(needs_extra("reading a database", "io")) from None
    except Exception as error:
        cause = re.sub("|".join(map(re.escape, secrets)), "***", str(error)) if secrets else str(error)
    else:
        return
    remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in cause)
    # Raised out here, so that the driver's own error, which may quote the address, is not attached.
    raise DataError(f"cannot read {url}: {cause.strip()}; {remedy}")
