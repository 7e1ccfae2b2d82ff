"""Opens a user's file, whatever program saved it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 64 * 2**20
# UTF-32's marks come first, since they begin with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class MissingFileError(FileNotFoundError, ValueError):
    """Caught by callers that expect a missing file, and by those that expect a refusal."""


@contextmanager
def opened(path: Path) -> Iterator[bytes]:
    """The file's content. A ``ValueError`` within the block gets the file's name."""
    if not path.is_file():
        raise MissingFileError(f"There is no file {str(path)!r}.")
    try:
        check_size(path.stat().st_size, "The file")
        yield path.read_bytes()
    except ValueError as error:
        raise ValueError(f"Cannot read {str(path)!r}. {error}") from None


def check_size(n_bytes: int, what: str) -> None:
    """Refuse content past the limit, before it is in memory."""
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(f"{what} holds {n_bytes / 2**20:,.0f} MiB; the limit is {MAX_FILE_BYTES // 2**20} MiB.")


def is_workbook(content: bytes) -> bool:
    """Whether the content is a zip archive, as ``.xlsx`` is."""
    return content.startswith(b"PK\x03\x04")


def text_of(content: bytes) -> str:
    """The content as text with Unix line ends."""
    text = _decode(content)
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")  # DOS ends a file with Ctrl-Z
    text = re.sub(r"^```\w*[ \t]*$", "", text, flags=re.MULTILINE)  # pasted with its Markdown fence
    if not text.strip():
        raise ValueError("It is empty.")
    return text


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
