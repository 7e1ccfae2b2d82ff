"""Opens a user's file and decodes it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 64 * 2**20
ZIP_SIGNATURE = b"PK\x03\x04"  # an .xlsx workbook is a zip archive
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
        raise ValueError(f"Cannot read {str(path)!r}. {error}") from error


def check_size(n_bytes: int, what: str) -> None:
    """Refuse content past the limit, before it is in memory."""
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(f"{what} holds {n_bytes / 2**20:,.0f} MiB; the limit is {MAX_FILE_BYTES // 2**20} MiB.")


def text_of(content: bytes) -> str:
    """The content as text with Unix line ends."""
    import chardet

    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=MAX_FILE_BYTES)["encoding"]
    if encoding is None:
        raise ValueError("The file is neither text (UTF-8, UTF-16 or Windows-1252) nor .xlsx. Save it as plain CSV.")
    return io.TextIOWrapper(io.BytesIO(content), encoding).read()
