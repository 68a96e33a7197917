"""Writing a file or a folder whole or not at all."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from shotcaller.errors import ShotcallerError

# What a killed writer or remover leaves of a file or folder.
_LEFTOVER = re.compile(r"\A\.(.+)\.(?:draft-.*|old)\Z")


@contextmanager
def written_whole(target: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a draft's path to write a file or a folder at. On success it replaces `target`.

    No reader ever sees half of it. If `durable`, it is on the disk first, and outlives a power cut.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=_draft_prefix(target.name), dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if durable:
            for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        if draft.is_dir() and target.exists():  # A rename replaces no folder that holds files.
            target.replace(Path(folder, f"{target.name}.old"))
        draft.replace(target)


def write_whole(target: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, in the same way."""
    with written_whole(target) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_drafts(folder: Path, name: str | None = None) -> None:
    """Remove what killed writers left in `folder`, or only their drafts of `name`.

    Call it only while nobody else can be writing these.
    """
    for path in folder.glob(".*.draft-*"):
        if name is None or path.name.startswith(_draft_prefix(name)):
            shutil.rmtree(path, ignore_errors=True)


def sizes_in(root: Path) -> dict[str, int]:
    """The bytes of each file and folder at the top of `root`, each with its leftovers."""
    sizes = Counter[str]()
    for folder, _, files in os.walk(root):
        for file in files:
            path = Path(folder, file)
            top = _LEFTOVER.sub(r"\1", path.relative_to(root).parts[0])
            with suppress(FileNotFoundError):  # a writer has just replaced it
                sizes[top] += path.lstat().st_size
    return sizes


def require_writable(folder: Path, remedy: str) -> None:
    """Raises unless files can be made in a folder, or where it would be created. None is left."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ShotcallerError(f"cannot write to {folder} ({error.strerror}): {remedy}") from error


def _draft_prefix(name: str) -> str:
    return f".{name[:50]}.draft-"
