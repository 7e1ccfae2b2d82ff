"""Opens a user's file, whatever program saved it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 64 * 2**20
# What editors and spreadsheets write. Among all code pages, a file's one or two accents fit too many.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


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
    import chardet

    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=MAX_FILE_BYTES)["encoding"]
    try:
        text = content.decode(str(encoding))
    except (LookupError, UnicodeDecodeError):  # binary content has no encoding
        raise ValueError(
            "It is neither text (UTF-8, UTF-16 or Windows-1252) nor .xlsx. Unpack it, or save it as CSV."
        ) from None
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")  # DOS ends a file with Ctrl-Z
    text = text.replace("\0", " ")  # the padding of fixed-width exports
    text = re.sub(r"^```\w*[ \t]*$", "", text, flags=re.MULTILINE)  # pasted with its Markdown fence
    if not text.strip():
        raise ValueError("It is empty.")
    return text
