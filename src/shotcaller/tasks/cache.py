"""Where derived data is kept between runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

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


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """A scratch file that becomes `target` on success, so no reader ever sees half of it."""
    scratch = target.with_name(f"{target.name}.{uuid4().hex}.partial")
    with writing_in(target.parent):
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
