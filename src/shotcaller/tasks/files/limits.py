"""Size limits, checked before the work that they guard."""

from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.settings import MEGABYTE, FileSettings


def check_file_size(size: int, name: str, settings: FileSettings) -> None:
    if size > settings.max_file_mb * MEGABYTE:
        raise ShotcallerError(
            f"{name} holds more than {settings.max_file_mb:g} MB: split it, or raise max_file_mb."
        )


def row_too_long(where: str, settings: FileSettings) -> ShotcallerError:
    return ShotcallerError(
        f"{where}: the row is longer than {settings.max_row_mb:g} MB. "
        "Look for an unclosed quote or missing line ends, or raise max_row_mb."
    )


def read_bytes(path: Path, settings: FileSettings) -> bytes:
    try:
        check_file_size(path.stat().st_size, str(path), settings)
        return path.read_bytes()
    except OSError as error:
        raise ShotcallerError(f"Cannot read {path}: {error.strerror}.") from None
