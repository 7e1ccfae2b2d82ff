"""Opens an ontology file, whatever program saved it, and hands it to the reader of its format."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sctree._ontology.readers.mapping import read_mapping
from sctree._ontology.readers.newick import read_newick
from sctree._ontology.readers.obo import read_obo
from sctree._ontology.readers.table import HEADER_WITHIN, Row, find_header, read_rows
from sctree._ontology.terms import MAX_FILE_BYTES, MAX_TERMS, Terms, clean

_DELIMITERS = "\t;,|"
_MOST_COLUMNS = 1000
_MOST_ROWS = 5 * MAX_TERMS
_NEWICK_SUFFIXES = (".nwk", ".newick", ".tree", ".tre", ".nw")
# UTF-32's marks come first, since they begin with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class MissingFileError(FileNotFoundError, ValueError):
    """Caught by callers that expect a missing file, and by those that expect a refusal."""


def is_newick(text: str) -> bool:
    """Whether the text has the shape of a Newick tree."""
    return text.lstrip().startswith("(") and text.rstrip().endswith(";")


def read_file(path: Path, columns: Sequence[str] | None) -> Terms:
    """The terms in an OBO, Newick, JSON, delimited text or Excel file."""
    if not path.is_file():
        raise MissingFileError(
            f"There is no ontology file {str(path)!r}. To build one from adata.obs, pass a list of its columns."
        )
    try:
        _check_size(path.stat().st_size, "The file")
        return _read_content(path.read_bytes(), path.suffix.lower(), columns)
    except ValueError as error:
        raise ValueError(f"Cannot read {str(path)!r}. {error}") from None


def _read_content(content: bytes, suffix: str, columns: Sequence[str] | None) -> Terms:
    if content.startswith(b"PK\x03\x04"):
        return read_rows(_workbook_rows(content, columns), columns)
    text = _decode(content).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    text = re.sub(r"^```\w*[ \t]*$", "", text, flags=re.MULTILINE)  # pasted with its Markdown fence
    if not text.strip():
        raise ValueError("It is empty.")
    if suffix == ".obo" or re.search(r"^\[Term\]", text, re.MULTILINE):
        return read_obo(text)
    if suffix in _NEWICK_SUFFIXES or (suffix not in (".csv", ".tsv") and is_newick(text)):
        return read_newick(text)
    if suffix == ".json":
        return _read_json(text)
    if suffix == ".owl" or text.lstrip().startswith("<?xml"):
        raise ValueError("OWL and other XML files are not read. Use the ontology's .obo release.")
    return read_rows(_text_rows(text, columns), columns)


def _check_size(n_bytes: int, what: str) -> None:
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(f"{what} holds {n_bytes / 2**20:,.0f} MiB; the limit is {MAX_FILE_BYTES // 2**20} MiB.")


def _decode(content: bytes) -> str:
    encodings = [encoding for mark, encoding in _MARKS.items() if content.startswith(mark)][:1]
    even = content[0:2000:2].count(0)
    odd = content[1:2000:2].count(0)
    if not encodings and abs(even - odd) > min(len(content), 2000) / 4:
        encodings = ["utf-16-be" if even > odd else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise ValueError("It is neither text (UTF-8, UTF-16 or Windows-1252) nor .xlsx. Unpack it, or save it as CSV.")


def _read_json(text: str) -> Terms:
    try:
        content = json.loads(text)
        if isinstance(content, dict):
            return read_mapping(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    except (RecursionError, TypeError) as error:
        raise ValueError(f"It does not describe a hierarchy: {error}") from None
    raise ValueError("A JSON file must hold one object that maps each parent to its children.")


def _text_rows(text: str, columns: Sequence[str] | None) -> list[Row]:
    """Split at the delimiter that reveals a known header, or else at the one that gives the most regular table."""

    def split(delimiter: str, most: int) -> list[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = []
        try:
            for cells in itertools.islice(reader, most):
                if any(cell.count("\n") > 1 and delimiter in cell for cell in cells) and most > HEADER_WITHIN:
                    raise ValueError(f"A quotation mark before line {reader.line_num} is not closed.")
                rows.append(Row(reader.line_num, [clean(cell) for cell in cells]))
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num} is not part of a table: {error}.") from None
        return rows

    def merit(delimiter: str) -> tuple[bool, int]:
        rows = split(delimiter, HEADER_WITHIN)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return find_header(rows, columns) is not None, max(widths.values(), default=0)

    if text.count("\n") > _MOST_ROWS:
        raise ValueError(f"It has more than {_MOST_ROWS:,} lines, which is the limit for a table.")
    return split(max(_DELIMITERS, key=merit), _MOST_ROWS + 1)


def _workbook_rows(content: bytes, columns: Sequence[str] | None) -> list[Row]:
    """The first visible sheet with a known header, or else the first with any content."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()), "Unpacked, the workbook")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = []
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs record wrong ones
                lines = enumerate(itertools.islice(sheet.iter_rows(values_only=True), 2**20), 1)
                sheets.append([Row(n, [clean(v) for v in cells[:_MOST_COLUMNS]]) for n, cells in lines if cells])
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
        raise ValueError("It is a damaged workbook, or an archive that is not .xlsx.") from None
    filled = [rows for rows in sheets if any(any(row.cells) for row in rows)]
    return max(filled, key=lambda rows: find_header(rows, columns) is not None, default=[])
