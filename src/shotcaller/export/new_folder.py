"""An export's folder: filled completely or not at all, and with no file overwritten."""

import filecmp
import logging
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import LICENCE_FILES, locate_tokenizer
from shotcaller.wording import listing

log = logging.getLogger(__name__)

Content = Path | str | bytes  # a file to copy, or what to write

# Inside the folder, which may be a mount point or the working directory and so cannot be renamed.
_DRAFT = ".unfinished-export"


def fill_folder(folder: Path, files: Mapping[str, Content], beside: Collection[str] = ()) -> None:
    """The files appear in their order, once all are written.

    The folder must be empty. One that holds these very files, and those `beside`, is left alone.
    """
    present, top = {path.name for path in folder.iterdir()}, [Path(n).parts[0] for n in files]
    if present - set(beside) == set(top) and all(_same(folder / n, c) for n, c in files.items()):
        return
    _require_empty(folder, present)
    draft, placed = folder / _DRAFT, []
    draft.mkdir()  # of two commands at once, the second fails here or on the next line
    try:
        _require_empty(folder, {path.name for path in folder.iterdir()} - {_DRAFT})
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, draft / name)
            else:
                (draft / name).write_bytes(as_bytes(content))
        for name in dict.fromkeys(top):
            placed.append(folder / name)
            (draft / name).rename(folder / name)
    except BaseException as error:
        for path in placed:
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise ShotcallerError(
                f"nothing was exported to {folder} ({error.strerror}): "
                "make room, or choose another folder"
            ) from error
        raise
    finally:
        shutil.rmtree(draft)


def _require_empty(folder: Path, present: Collection[str]) -> None:
    if present:
        raise ShotcallerError(
            f"out={folder} already holds {listing(sorted(present), most=3)}, and nothing is "
            "overwritten: name a new or empty folder"
        )


def _same(path: Path, content: Content) -> bool:
    if isinstance(content, Path):
        return path.is_file() and filecmp.cmp(path, content, shallow=False)
    return path.is_file() and path.read_bytes() == as_bytes(content)


def as_bytes(content: str | bytes) -> bytes:
    """Text is written as UTF-8."""
    return content.encode() if isinstance(content, str) else content


def licence_files(name: str, revision: str | None) -> dict[str, Path]:
    """Those of the base model, which a checkpoint does not hold. Most models have none."""
    try:
        folder = locate_tokenizer(name, revision)
    except ShotcallerError:
        log.warning("%s is no longer to be found, so any licence file of it is left out.", name)
        return {}
    found = sorted(path for pattern in LICENCE_FILES for path in folder.glob(pattern))
    return {path.name: path for path in found if path.is_file()}
