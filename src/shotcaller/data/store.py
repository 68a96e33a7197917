"""Hold a source's training tasks: in memory when it is small, and in the cache when it is large."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Protocol

from shotcaller.data.records import TrainTask, rows_digest
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest

# Below this, parsing the text again is quicker than importing `datasets`.
IN_MEMORY_BYTES = 2_000_000
# Above this, a file is recognised by its size and times, not by reading it.
_HASHED_BYTES = 16_000_000


class TaskStore(Protocol):
    """Tasks in pieces: the rows of one task need not have stood together in the source."""

    @property
    def names(self) -> Sequence[str]:
        """The task that each piece belongs to."""

    @property
    def digests(self) -> Sequence[str]:
        """The hash of each piece's rows."""

    def piece(self, index: int) -> TrainTask: ...


class MemoryStore:
    """The pieces of a small source, all in memory."""

    def __init__(self, pieces: Iterable[TrainTask]) -> None:
        self._pieces = list(pieces)
        self.names = [piece.name for piece in self._pieces]
        self.digests = [rows_digest(piece.rows) for piece in self._pieces]

    def piece(self, index: int) -> TrainTask:
        return self._pieces[index]


class JoinedStore:
    """The pieces of several stores, one after another."""

    def __init__(self, stores: Sequence[TaskStore]) -> None:
        self._places = [(store, index) for store in stores for index in range(len(store.names))]
        self.names = [name for store in stores for name in store.names]
        self.digests = [digest for store in stores for digest in store.digests]

    def piece(self, index: int) -> TrainTask:
        store, index = self._places[index]
        return store.piece(index)


def stored(
    files: Sequence[Path], recipe: Mapping[str, object], read: Callable[[], Iterable[TrainTask]]
) -> TaskStore:
    """Store what `read` makes of `files`. `recipe` is everything else that decides its result."""
    try:
        small = sum(file.stat().st_size for file in files) <= IN_MEMORY_BYTES
        stamps = [] if small else [_stamp(file) for file in files]
    except OSError as error:
        raise ShotcallerError(f"Cannot read {error.filename} ({error.strerror}).") from error
    if small:
        return MemoryStore(read())
    source = digest(recipe, [str(file.absolute()) for file in files])
    cached = cache_folder() / "tasks" / source / f"{digest(stamps, _code_stamp())}.arrow"
    from shotcaller.data.arrow_store import cached_store  # noqa: PLC0415 (slow to import)

    with writing_in(cached.parent):
        return cached_store(cached, read)


def _stamp(file: Path) -> tuple[object, ...]:
    stat = file.stat()
    if stat.st_size > _HASHED_BYTES:
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return (hashlib.sha256(file.read_bytes()).hexdigest(),)


@cache
def _code_stamp() -> str:
    """A hash of this package's source, so that a changed reader does not use the old cache."""
    return digest(*map(_stamp, sorted(Path(__file__).parent.rglob("*.py"))))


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
