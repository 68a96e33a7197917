"""Where derived data is kept between runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shotcaller.errors import ShotcallerError


def cache_folder() -> Path:
    """SHOTCALLER_CACHE, or else `shotcaller` in the user's cache folder."""
    if chosen := os.environ.get("SHOTCALLER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shotcaller"


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Create a folder of the cache, and explain a failure to write there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ShotcallerError(
            f"Cannot write to the cache in {folder} ({error}); make room, or set "
            "SHOTCALLER_CACHE to another folder."
        ) from error
