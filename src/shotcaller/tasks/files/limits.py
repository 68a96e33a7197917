"""Opening a file within the size limits, which are checked before the work that they guard."""

import gzip
import zlib
from pathlib import Path, PurePath

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.settings import MEGABYTE, FileSettings


def format_of(path: PurePath) -> str:
    """The extension that decides how a file is read: .csv for both a.CSV and a.csv.gz."""
    return unzipped(path).suffix.lower()


def unzipped(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def check_file_size(size: int, name: str, max_file_mb: float) -> None:
    if size > max_file_mb * MEGABYTE:
        raise ShotcallerError(
            f"{name} holds more than {max_file_mb:g} MB: split it, or raise max_file_mb."
        )


def row_too_long(where: str, settings: FileSettings) -> ShotcallerError:
    return ShotcallerError(
        f"{where}: the row is longer than {settings.max_row_mb:g} MB. "
        "Look for an unclosed quote or missing line ends, or raise max_row_mb."
    )


def check_line_lengths(text: str, path: Path, settings: FileSettings) -> None:
    limit, start = int(settings.max_row_mb * MEGABYTE), 0
    while len(text) - start > limit:
        if (end := text.rfind("\n", start, start + limit + 1)) < 0:
            line = text.count("\n", 0, start) + 1
            raise row_too_long(f"{path}, line {line}", settings)
        start = end + 1


def read_bytes(path: Path, settings: FileSettings) -> bytes:
    try:
        check_file_size(path.stat().st_size, str(path), settings.max_file_mb)
        if path == unzipped(path):
            return path.read_bytes()
        data = bytearray()
        with gzip.open(path) as file:
            while chunk := file.read(MEGABYTE):
                data += chunk
                check_file_size(len(data), f"{path}, unpacked,", settings.max_file_mb)
        return bytes(data)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ShotcallerError(f"Cannot read {path}: {cause}.") from None
