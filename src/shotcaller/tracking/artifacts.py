"""A run's files: in a folder of this machine, or behind a server."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import Protocol

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from shotcaller.atomic import remove_drafts, written_whole
from shotcaller.errors import GoneError
from shotcaller.tracking.client import PatientClient, explained


class Artifacts(Protocol):
    def writing(self, name: str) -> AbstractContextManager[Path]:
        """Yields the path of a file or folder to make, which then replaces `name`."""

    def reading(self, name: str) -> AbstractContextManager[Path]: ...

    def remove(self, name: str) -> None: ...

    def whereabouts(self, name: str) -> str:
        """Where a person would look for it."""


class LocalArtifacts:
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
            raise _gone(self._run_id, name)
        yield self.root / name

    def remove(self, name: str) -> None:
        path = self.root / name
        remove_drafts(path.parent, path.name)
        self._discard(path)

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
        if not self._has(name):
            raise _gone(self._run_id, name)
        with tempfile.TemporaryDirectory(prefix="shotcaller-") as folder:
            with explained(self._client.location):
                path = self._client.call(self._repository.download_artifacts, name, folder)
            yield Path(path)

    def remove(self, name: str) -> None:
        if self._has(name):
            self._client.call(self._repository.delete_artifacts, name)

    def whereabouts(self, name: str) -> str:
        return f"the artifact {name} of run {self._run_id}"

    def _has(self, name: str) -> bool:
        with explained(self._client.location):
            listed = self._client.call(self._repository.list_artifacts, _folder_of(name))
        return any(entry.path == name for entry in listed)


def _folder_of(name: str) -> str | None:
    return name.rpartition("/")[0] or None


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _gone(run_id: str, name: str) -> GoneError:
    return GoneError(
        f"the {name} of run {run_id} is gone: train it again with tracking.reuse=false"
    )
