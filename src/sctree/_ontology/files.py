"""Reads a user's file as text, and delimited text, a workbook or a data frame as a table of cleaned text."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from sctree._arguments import DataError, listing
from sctree._ontology.terms import clean, is_blank

MAX_FILE_BYTES = 64 * 2**20
ZIP_SIGNATURE = b"PK\x03\x04"  # an .xlsx workbook is a zip archive
# What editors and spreadsheets write. Among all code pages, a file's one or two accents fit too many.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
MAX_ROWS = 1_000_000  # also the limit on the cells of a workbook's sheet
_HEAD_ROWS = 100  # in which the header and the delimiter are looked for

# Whether a row is a header that the caller knows, given the `header_key` of each cell.
HeaderTest: TypeAlias = Callable[[list[str]], object]


class MissingFileError(FileNotFoundError, ValueError):
    """Caught by callers that expect a missing file, and by those that expect a refusal."""


@contextmanager
def opened(path: Path) -> Iterator[bytes]:
    """The file's content. A refusal within the block gets the file's name."""
    if not path.is_file():
        raise MissingFileError(f"There is no file {str(path)!r}.")
    try:
        check_size(path.stat().st_size, "The file")
        yield path.read_bytes()
    except (DataError, UnicodeError) as error:
        raise DataError(f"Cannot read {str(path)!r}. {error}") from error


def check_size(n_bytes: int, what: str) -> None:
    """Refuse content past the limit, before it is in memory."""
    if n_bytes > MAX_FILE_BYTES:
        raise DataError(f"{what} holds {n_bytes / 2**20:,.0f} MiB; the limit is {MAX_FILE_BYTES // 2**20} MiB.")


def text_of(content: bytes) -> str:
    """The content as text with Unix line ends."""
    import chardet

    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=MAX_FILE_BYTES)["encoding"]
    if encoding is None:
        raise DataError("The file is neither text (UTF-8, UTF-16 or Windows-1252) nor .xlsx. Save it as plain CSV.")
    return io.TextIOWrapper(io.BytesIO(content), encoding).read()


class Row(NamedTuple):
    """A row's cleaned cells, and its number for error messages."""

    number: int
    cells: list[str]

    def text(self, column: int | None) -> str:
        """The text in a column, as it was written."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def at(self, column: int | None) -> str:
        """The value in a column; empty for "NA" and the like."""
        return "" if is_blank(self.text(column)) else self.text(column)


class Table(NamedTuple):
    """A table without its titles, comments and blank rows."""

    header: Row  # the first known header, or else the first row with two values, which may be data
    below: list[Row]
    is_known: bool  # whether the caller knew the header
    is_frame: bool  # if so, `header` holds the columns' names

    @property
    def keys(self) -> list[str]:
        """The `header_key` of each column."""
        return [header_key(cell) for cell in self.header.cells]

    def body(self, *, is_ragged: bool = False) -> list[Row]:
        """The rows below the header, in line with it, and without its repeats or a closing total."""
        width = len(self.header.cells)
        body = [row for row in self.below if row.cells != self.header.cells]
        if body and re.fullmatch(r"(grand )?(total|sum):?[\d\s.,%]*", " ".join(body[-1].cells).strip().casefold()):
            body.pop()
        is_wider = all(len(row.cells) == width + 1 for row in body)
        is_filled = not is_ragged and all(row.cells[-1] for row in body)
        if is_wider and (is_filled or all(row.cells[0].isdigit() for row in body)):
            return [Row(row.number, row.cells[1:]) for row in body]  # R gives its row names no header
        if not is_ragged and (row := next((row for row in body if any(row.cells[width:])), None)):
            raise DataError(
                f"Line {row.number} has more values than the header: {listing(row.cells)}. "
                "Put names that contain the delimiter in double quotes."
            )
        return body


def header_key(header: object) -> str:
    """A header in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(header).casefold())


def read_table(source: pd.DataFrame | str | os.PathLike, is_header: HeaderTest) -> Table:
    """The table in a data frame, a file of delimited text or an ``.xlsx`` workbook."""
    if isinstance(source, pd.DataFrame):
        return _table(_frame_rows(source), is_header, is_frame=True)
    with opened(Path(source).expanduser()) as content:
        if content.startswith(ZIP_SIGNATURE):
            return workbook_table(content, is_header)
        return text_table(text_of(content), is_header)


def _table(rows: list[Row], is_header: HeaderTest, *, is_frame: bool = False) -> Table:
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise DataError("The table is empty.")
    known = [row for row in rows[:_HEAD_ROWS] if is_header([header_key(cell) for cell in row.cells])]
    data = [row for row in rows if not re.match(r"#(\s|#|$)", next(filter(None, row.cells)))]
    wide = (row for row in (rows if is_frame else data) if sum(map(bool, row.cells)) > 1)
    header = known[0] if known else next(wide, rows[0])
    return Table(header, [row for row in data if row.number > header.number], bool(known), is_frame)


def _frame_rows(frame: pd.DataFrame) -> list[Row]:
    """The header and the rows. A list in one cell is joined by bars."""
    has_named_index = any(name is not None for name in frame.index.names)
    if has_named_index and set(frame.index.names).isdisjoint(frame.columns):
        frame = frame.reset_index()
    rows = [Row(0, [clean(name) for name in frame.columns])]
    for number, line in enumerate(frame.itertuples(index=False), 1):
        cells = ["|".join(map(clean, cell)) if pd.api.types.is_list_like(cell) else clean(cell) for cell in line]
        rows.append(Row(number, cells))
    return rows


def text_table(text: str, is_header: HeaderTest) -> Table:
    """The table in delimited text."""
    if text.count("\n") > MAX_ROWS:
        raise DataError(f"The file has more than {MAX_ROWS:,} lines, which is the limit for a table.")
    delimiter = _delimiter(text, is_header)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        lines = [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise DataError(f"Line {reader.line_num} is not part of a table: {error}.") from None
    for number, cells in lines:
        if any(cell.count("\n") > 1 and delimiter in cell for cell in cells):
            raise DataError(f"A quotation mark before line {number} is not closed.")
    return _table([Row(number, [clean(cell) for cell in cells]) for number, cells in lines], is_header)


def _delimiter(text: str, is_header: HeaderTest) -> str:
    """The delimiter of a known header, or else of the content."""
    import clevercsv

    lines = [line for line in text.split("\n", _HEAD_ROWS)[:_HEAD_ROWS] if line.strip()]
    for delimiter in "\t;,|":
        if any(is_header([header_key(cell) for cell in line.split(delimiter)]) for line in lines):
            return delimiter
    head = "\n".join(lines)
    # The commas of "CD4-positive, alpha-beta T cell" belong to the name, if something else divides most lines.
    if any(sum(other in line for line in lines) > len(lines) / 2 for other in "\t;|"):
        head = head.replace(", ", " ")
    dialect = None if "\0" in head else clevercsv.Sniffer().sniff(head, "\t;,|")
    if dialect is None:
        raise DataError("The delimiter is unclear. Save the file as CSV with the names in double quotes.")
    return dialect.delimiter or "\t"


def workbook_table(content: bytes, is_header: HeaderTest) -> Table:
    """The first visible sheet with a known header, or else the first with two columns, or with any content."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), "Unpacked, the workbook")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
        raise DataError("The file is a damaged workbook, or an archive that is not .xlsx.") from None
    sheets = [_sheet_rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    filled = [rows for rows in sheets if any(any(row.cells) for row in rows)]
    tables = [_table(rows, is_header) for rows in filled or [[]]]
    return max(tables, key=lambda table: (table.is_known, sum(map(bool, table.header.cells)) > 1))


def _sheet_rows(sheet: Any) -> list[Row]:
    """A sheet's rows. A cell that is merged downwards has its value in each of them."""
    if sheet.max_row * sheet.max_column > MAX_ROWS:
        raise DataError(f"The sheet {sheet.title!r} spans more than {MAX_ROWS:,} cells, the limit. Save it as CSV.")
    lines = [[clean(value) for value in values] for values in sheet.iter_rows(values_only=True)]
    for merged in sheet.merged_cells.ranges:
        for line in filter(any, lines[merged.min_row : merged.max_row]):
            line[merged.min_col - 1] = lines[merged.min_row - 1][merged.min_col - 1]
    return [Row(number, line) for number, line in enumerate(lines, 1)]
