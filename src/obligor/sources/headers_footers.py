"""Find a table's header, and skip what is not its data: titles, empty rows, lines of text and totals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from obligor.execution.progress import notice
from obligor.sources.frames import fold

_TOTAL_LABEL = r"(?i)^\s*(grand |sub)?(totals?|sum)\s*:?\s*$"
_FIGURE = re.compile(r"^\W*\d[\W\d]*([eET][\W\d]+Z?)?$")  # A number, a date or a time.
_PHRASE = r"\p{L}\S*\s+\S|\S\s+\S*\p{L}"
_NO_DIGIT = r"^\D+$"
_UNKNOWN = re.compile(r"(?i)n/?a|nan|null|[-?.]")
_RULER = "[-=_*+]{2,}"
_RARE = 0.1

Rows = Sequence[Sequence[str]]


def header_row(rows: Rows, width: int) -> int:
    """The position of the header: the first row with nearly as many filled cells as the fullest row."""
    filled = [sum(map(bool, row)) for row in rows]
    least = min(max(filled), max(2, 0.6 * max(filled)))
    return next((at for at, row in enumerate(rows) if len(row) >= width and filled[at] >= least), 0)


def are_figures(column: pl.Series) -> bool:
    """Whether a column of text holds numbers or dates, apart from a rare other cell."""
    return bool(column.str.contains(_FIGURE.pattern).sum() > (1 - _RARE) * column.count())


def _columns(row: Sequence[str], below: Rows) -> list[tuple[str, list[str]]]:
    """Each filled cell of a row, with the filled cells below it."""
    others = [other for other in below if other != row]
    return [(cell, [r[at] for r in others if at < len(r) and r[at]]) for at, cell in enumerate(row) if cell]


def _titles(row: Sequence[str], below: Rows) -> list[str]:
    """The words of a row that stand over a column of figures, and so are no values of it."""
    words = [(cell, cells) for cell, cells in _columns(row, below) if not _FIGURE.fullmatch(cell) and cell not in cells]
    words = [(cell, cells) for cell, cells in words if not _UNKNOWN.fullmatch(cell)]
    return [cell for cell, cells in words if sum(bool(_FIGURE.fullmatch(each)) for each in cells) > len(cells) / 2]


def looks_like_data(row: Sequence[str], below: Rows) -> bool:
    figures = [cell for cell in row if _FIGURE.fullmatch(cell)]
    # Years, months and positions serve as names, in order.
    is_series = len(figures) > 1 and figures == sorted(set(figures)) and len(set(map(len, figures))) == 1
    if not below or is_series or figures[:3] == ["0", "1", "2"] or _titles(row, below):
        return False
    return bool(figures) or sum(cell in cells for cell, cells in _columns(row, below)) > len(row) / 2


@dataclass(frozen=True)
class Naming:
    """What the spec says of a table's columns."""

    columns: Sequence[str]
    target: str | None
    mentioned: Collection[str]
    """Folded names that the spec or the model expects. A row that holds one is a header, whatever it looks like."""

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether most of a row's cells, or most of `columns`, are in both."""
        shared = set(map(fold, row)).intersection(map(fold, self.columns))
        return len(shared) > min(len(row), len(self.columns)) / 2

    def lacks_header(self, row: Sequence[str], below: Rows) -> bool:
        """Whether neither the first row nor the spec names the columns."""
        return not (self.columns or any(fold(cell) in self.mentioned for cell in row)) and looks_like_data(row, below)

    def given(self, row: Sequence[str], below: Rows) -> list[str] | None:
        """The columns' names if the table's first row is data, or None if that row is its header."""
        shown = ", ".join(row)[:60]
        if self.lacks_header(row, below):
            raise ValueError(
                f"its first row ({shown}) looks like data, so it seems to have no header row; add one, or name "
                f'its {len(row)} columns in the spec, as columns = ["id", "amount", ...]'
            )
        if not self.columns or self.is_header(row):
            return None
        if _titles(row, below) and not any(map(_FIGURE.fullmatch, row)) and len(set(row)) == len(row):
            raise ValueError(f"its first row ({shown}) is a header with other names than `columns`; make them agree")
        features = [name for name in self.columns if fold(name) != fold(self.target or "")]
        if names := next((each for each in (self.columns, features) if len(each) == len(row)), None):
            return list(names)
        raise ValueError(
            f"its first row ({shown}) has {len(row)} fields, but `columns` names {len(self.columns)}; "
            "name each field, or give the file a header row"
        )


def column_names(header: Sequence[str]) -> list[str]:
    """The header's names. A column without one is a saved row index or a stray separator, and is left out."""
    named = [name for name in header if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"the header has {repeated[0]!r} more than once; give each column its own name")
    return named


def only_data(frame: pl.DataFrame, path: Path, *, is_last: bool = True) -> pl.DataFrame:
    frame = _without_empty_rows(frame)
    frame = _without_footer(frame) if is_last else frame
    # A line of text would have left a blank or a word in every column of numbers.
    if frame.width < 2 or frame.dtypes[0] != pl.String or _has_full_column(frame):
        return frame
    return _without_text(_without_repeated_headers(frame), path)


def _has_full_column(frame: pl.DataFrame) -> bool:
    return any(column.dtype != pl.String and not column.null_count() for column in frame)


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if _has_full_column(frame) or not frame.width:
        return frame
    first = frame.to_series()
    if not (suspects := _is_blank(first)).any():
        return frame
    for column in frame:
        suspects &= _is_blank(column)
    return frame.filter(~suspects)


def _is_blank(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()


def _without_repeated_headers(frame: pl.DataFrame) -> pl.DataFrame:
    """Files that were joined end to end, and reports in pages, have their header again, perhaps with a ruler."""
    if any(kind != pl.String for kind in frame.dtypes):
        return frame
    names = list(map(fold, frame.columns))
    words = [name for name in names if not _FIGURE.fullmatch(name)]
    spelled = "|".join([_RULER, *(pl.escape_regex(word).replace("_", r"[\s_]+") for word in words)])
    is_name = rf'(?i)^[\s"\ufeff]*({spelled})[\s"]*$'
    is_repeat = frame.to_series().str.contains(is_name).fill_null(False)
    if is_repeat.any() and names[1] in words:  # A value may equal a column's name, but hardly two in one row.
        is_repeat &= frame.to_series(1).str.contains(rf"{is_name}|^\W*$").fill_null(True)
    for at in (found := is_repeat.arg_true()):
        cells = [fold((cell or "").strip('\ufeff\f" ')) for cell in frame.row(at)]
        is_repeat[at] = cells == names or not re.search(r"[^-=_*+]", "".join(cells))
        if cells != names and len({*words} & {*cells}) > max(1, len(names) / 2):
            raise ValueError(
                f"further down it has a second header with other columns ({', '.join(cells):.60}); "
                "save each block of rows as a file of its own"
            )
    return frame.filter(~is_repeat) if len(found) else frame


def _without_text(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Drop the lines that hold only a heading. Any other line is data, however odd."""
    first, *others = frame.get_columns()
    is_text = others[-1].is_null()
    for column in others:
        is_text &= column.dtype == pl.String or column.is_null()
    if not first.filter(is_text).str.contains(f"{_PHRASE}|{_NO_DIGIT}").any():
        return frame
    is_phrase = first.str.contains(_PHRASE).fill_null(False)
    is_foreign = is_phrase & (is_phrase.sum() <= max(_RARE * first.count(), first.count() > 2))
    is_text &= (is_foreign | first.str.contains(_NO_DIGIT).fill_null(False)) if are_figures(first) else is_foreign
    for column in others:  # The commas of a sentence split it into fields that start with a space.
        is_text &= _is_blank(column) | column.cast(pl.String).str.contains(r"^ .*\p{L}{2}")
    if not is_text.any():
        return frame
    example = first.filter(is_text)[0].strip()
    notice(f"{path.name}: skipped {is_text.sum():,} of its lines as text and not data, such as {example!r:.60}.")
    return frame.filter(~is_text)


def _without_footer(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop final rows of totals or notes. They are recognised only if the first column has no other phrases."""
    if frame.width < 2 or frame.dtypes[0] != pl.String:
        return frame
    for _ in range(5):
        first = frame.to_series().tail(200)
        if len(first) < 3 or first[:-6].str.contains(r"\p{L} ").any():
            break
        is_total = first.str.contains(_TOTAL_LABEL).fill_null(False)
        is_alone = not any(frame.row(-1)[1:]) and " " in (first[-1] or "").strip()
        if not ((is_total[-1] and is_total.sum() <= 2) or (is_alone and re.search(r"[^\W\d]{3}", first[-1]))):
            break
        frame = frame[:-1]
    return frame
