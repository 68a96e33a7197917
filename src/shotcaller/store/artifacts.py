"""A run's files: in a folder of this machine, or behind a server."""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Protocol

from mlflow.entities import FileInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from shotcaller.atomic import remove_drafts, written_whole
from shotcaller.errors import GoneError
from shotcaller.store.client import STORE_ERRORS, PatientClient, explained

# What a killed writer or remover leaves of a file or folder.
_LEFTOVER = re.compile(r"\A\.(.+)\.(?:draft-.*|old)\Z")


class Artifacts(Protocol):
    """A run's files as they lie. `RunLog` adds the hashes that vouch for them."""

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """Yields the path of a file or folder to make, which then replaces `name`."""

    def reading(self, name: str) -> AbstractContextManager[Path]: ...

    def remove(self, name: str) -> None: ...

    def sizes(self) -> dict[str, int]:
        """The bytes of each file and folder at the top, with the leftovers that `remove` takes."""

    def whereabouts(self, name: str) -> str:
        """Where a person would look for it."""


class LocalArtifacts:
    """In a folder, where files are read in place."""

    def __init__(self, run_id: str, root: Path) -> None:
        self._run_id, self.root = run_id, root

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        path = self.root / name
        remove_drafts(path.parent, path.name)
        # What a tag then vouches for must outlive a power cut.
        with written_whole(path, durable=True) as draft:
            yield draft

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        if not (self.root / name).exists():
            raise gone(self._run_id, name)
        yield self.root / name

    def remove(self, name: str) -> None:
        path = self.root / name
        remove_drafts(path.parent, path.name)
        self._discard(path)

    def sizes(self) -> dict[str, int]:
        sizes = Counter[str]()
        for folder, _, files in os.walk(self.root):
            for file in files:
                path = Path(folder, file)
                top = _LEFTOVER.sub(r"\1", path.relative_to(self.root).parts[0])
                with suppress(FileNotFoundError):  # a live run has just replaced it
                    sizes[top] += path.lstat().st_size
        return sizes

    def whereabouts(self, name: str) -> str:
        return str(self.root / name)

    @staticmethod
    def _discard(path: Path) -> None:
        """Renamed first, so that a kill cannot leave half a folder under the real name."""
        old = path.with_name(f".{path.name}.old")
        _delete(old)
        if path.exists():
            _delete(path.replace(old))


class RemoteArtifacts:
    """Behind a server or in a bucket, by way of a temporary folder."""

    def __init__(self, run_id: str, uri: str, client: PatientClient) -> None:
        self._run_id, self._client = run_id, client
        self._repository = get_artifact_repository(uri, client.location.uri)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        place, repository = PurePosixPath(name), self._repository
        with tempfile.TemporaryDirectory(prefix="shotcaller-") as folder:
            yield (path := Path(folder) / place.name)
            if path.is_dir():
                self.remove(name)
                self._client.call(repository.log_artifacts, str(path), name)
            else:
                self._client.call(repository.log_artifact, str(path), _folder_of(name))

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        if not self._entry(name):
            raise gone(self._run_id, name)
        with tempfile.TemporaryDirectory(prefix="shotcaller-") as folder:
            with explained(self._client.location):
                path = self._client.call(self._repository.download_artifacts, name, folder)
            yield Path(path)

    def remove(self, name: str) -> None:
        if entry := self._entry(name):
            try:
                self._client.call(self._repository.delete_artifacts, name)
            except TimeoutError:
                raise
            except (NotImplementedError, *STORE_ERRORS):
                # Deleting takes the MANAGE permission, and some stores cannot delete at all.
                self._empty(entry)

    def sizes(self) -> dict[str, int]:
        return {entry.path: self._size(entry) for entry in self._list(None)}

    def whereabouts(self, name: str) -> str:
        return f"the artifact {name} of run {self._run_id}"

    def _size(self, entry: FileInfo) -> int:
        return (
            sum(map(self._size, self._list(entry.path))) if entry.is_dir else entry.file_size or 0
        )

    def _empty(self, entry: FileInfo) -> None:
        """Frees the space of a file or folder by writing empty files over it."""
        if entry.is_dir:
            for inner in self._list(entry.path):
                self._empty(inner)
        elif entry.file_size:
            with self.writing(entry.path) as path:
                path.touch()

    def _entry(self, name: str) -> FileInfo | None:
        return next((entry for entry in self._list(_folder_of(name)) if entry.path == name), None)

    def _list(self, folder: str | None) -> list[FileInfo]:
        with explained(self._client.location):
            return list(self._client.call(self._repository.list_artifacts, folder))


def _folder_of(name: str) -> str | None:
    return name.rpartition("/")[0] or None


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def gone(run_id: str, name: str, state: str = "is gone") -> GoneError:
    """The error for a file that a run no longer has as it was written."""
    return GoneError(
        f"the {name} of run {run_id} {state}: restore it from a copy, or repeat that run with "
        "tracking.reuse=false"
    )
