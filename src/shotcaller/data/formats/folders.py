"""The files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from shotcaller.errors import ShotcallerError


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
    """Dot files, macOS's shadow copies and Excel's lock files are nobody's data."""
    return name.startswith((".", "~$", "__MACOSX")) and name != ".."
