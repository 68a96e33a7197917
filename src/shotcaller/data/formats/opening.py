"""Finding files, and opening them within limits that are checked before the memory is spent."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Annotated, cast

import psutil
from annotated_types import Gt

from shotcaller.errors import ShotcallerError

MEGABYTE = 1_000_000
MAX_COLUMNS = 16_384  # Excel's own limit.
_BYTES_A_RECORD = 400  # Less than any reader needs, so that what would fit is never refused.
_ALWAYS_FITS = 50 * MEGABYTE


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The settings that every parser takes. What is left at None is detected."""

    encoding: str | None = None
    separator: str | None = None  # of a text file's cells: the text itself, tab or space
    quote: str | None = None  # the mark around a cell: itself, single, double or none
    max_row_mb: Annotated[float, Gt(0)] = 10
    max_file_mb: Annotated[float, Gt(0)] = 2000

    def __post_init__(self) -> None:
        if self.separator == "" or set(self.separator or "") & {"\n", "\r", self.quote_mark}:
            raise ShotcallerError(
                f"`separator` cannot be {self.separator!r}: give the text between two cells, such "
                "as @, or tab or space."
            )
        if len(self.quote_mark) > 1 or self.quote_mark.isspace():
            raise ShotcallerError(
                f"`quote` cannot be {self.quote!r}: give one mark, or single, double or none."
            )
        try:
            "a".encode(self.encoding or "utf-8")  # Unlike codecs.lookup, refuses base64.
        except LookupError:
            raise ShotcallerError(
                f"Unknown encoding {self.encoding!r}: use a name such as cp1251 or shift_jis."
            ) from None

    @property
    def quote_mark(self) -> str:
        """The mark around a cell, or "" if marks are only text."""
        quote = "double" if self.quote is None else self.quote
        return {"double": '"', "single": "'", "none": ""}.get(quote, quote)

    def check_size(self, name: object, size: int, records: int = 0) -> None:
        """Refuse `size` bytes in so many records, if past `max_file_mb` or the free memory."""
        if size > self.max_file_mb * MEGABYTE:
            raise ShotcallerError(
                f"{name} holds more than {self.max_file_mb:g} MB: split it, or raise max_file_mb."
            )
        needed = 2 * size + records * _BYTES_A_RECORD
        if needed > _ALWAYS_FITS and needed > (free := _free_memory()):
            raise ShotcallerError(
                f"{name} needs more than the {free / MEGABYTE:,.0f} MB of memory that are free: "
                "use a part of its rows, or more memory."
            )

    def row_too_long(self, where: object) -> ShotcallerError:
        """The error for a row that is past `max_row_mb`."""
        return ShotcallerError(
            f"{where}: the row is longer than {self.max_row_mb:g} MB. "
            "Look for an unclosed quote or missing line ends, or raise max_row_mb."
        )


def check_width(where: object, columns: int) -> None:
    """Refuse a row with more than `MAX_COLUMNS` cells."""
    if columns > MAX_COLUMNS:
        raise ShotcallerError(
            f"{where}: {columns:,} columns, and at most {MAX_COLUMNS:,} are read. Keep only those "
            "that you need, or look for missing line ends."
        )


def _free_memory() -> int:
    free: int = psutil.virtual_memory().available + psutil.swap_memory().free
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free


def format_of(path: PurePath) -> str:
    """The extension that decides how a file is read: .csv for both a.CSV and a.csv.gz."""
    return unzipped(path).suffix.lower()


def unzipped(path: PurePath) -> PurePath:
    """The path without a final .gz."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    """Turn a failure to read or to hold `path` into one line."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ShotcallerError(f"Cannot read {path}: {cause}.") from None
    except MemoryError:
        raise ShotcallerError(
            f"{path} does not fit in memory: use a part of its rows, or more memory."
        ) from None


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file to read piece by piece, unpacked if it ends in .gz."""
    with read_errors(path), path.open("rb") if path == unzipped(path) else gzip.open(path) as file:
        yield cast("IO[bytes]", file)


def read_bytes(path: Path, limits: Limits) -> bytes:
    """A file's content, unpacked if it ends in .gz. It is measured before it is held."""
    with read_errors(path):
        limits.check_size(path, path.stat().st_size)
        if path == unzipped(path):
            return path.read_bytes()
        with gzip.open(path) as file:
            while file.read(16 * MEGABYTE):
                limits.check_size(f"{path}, unpacked,", file.tell())
            size = file.tell()
            file.seek(0)
            return file.read(size)


def walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path | ShotcallerError]:
    """Every file that is not hidden, in order of name, or the error of a folder that is unreadable.

    Links are followed, unless they lead back to a folder `above`. A file yields itself.
    """
    try:
        if not path.is_dir():
            yield path
        elif (folder := path.resolve()) not in above:
            for name in sorted(os.listdir(path)):  # noqa: PTH208 (a million Paths are heavy)
                if not is_hidden(name):
                    yield from walk(path / name, (*above, folder, *folder.parents))
    except OSError as error:
        yield ShotcallerError(f"Cannot read {path}: {error.strerror}.")


def files_under(path: Path) -> Iterator[Path]:
    """The files of `walk`, where an unreadable folder is an error."""
    for found in walk(path):
        if isinstance(found, ShotcallerError):
            raise found
        yield found


def is_hidden(name: str) -> bool:
    """Whether it is a dot file, a shadow copy of macOS or a lock file of Excel."""
    return name.startswith((".", "~$", "__MACOSX")) and name != ".."
