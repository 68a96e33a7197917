"""A run's files, in a folder of this machine or behind a server, and whether they are intact.

Each file's SHA-256 is a tag of its run. Runs from before those tags get the checks that need no
hash: each file must parse, and a checkpoint must have the files that a model is made of.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import yaml
from mlflow.entities import FileInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from safetensors import SafetensorError, safe_open

from shotcaller.atomic import remove_drafts, sizes_in, written_whole
from shotcaller.errors import GoneError
from shotcaller.hashing import file_sha256
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS, PatientClient, explained

_HASH_TAG = "sha256."
_PARSERS: Mapping[str, Callable[[Path], object]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    ".yaml": lambda path: yaml.safe_load(path.read_bytes()),
    ".safetensors": lambda path: safe_open(path, "numpy"),  # compares the size with the header
}
# A checkpoint has a file of each line.
_PARTS_OF_A_MODEL = (
    ("config.json",),
    ("model.safetensors", "model.safetensors.index.json"),
    ("tokenizer_config.json",),
    ("tokenizer.json", "*.model", "vocab.*", "tekken.json"),
)


class LocalArtifacts:
    """In a folder, where files are read in place."""

    def __init__(self, run_id: str, root: Path) -> None:
        self._run_id, self.root = run_id, root

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields the path of a file or folder to make, which then replaces `name`."""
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
        # Renamed first, so that a kill cannot leave half a folder under the real name.
        old = path.with_name(f".{path.name}.old")
        _delete(old)
        if path.exists():
            _delete(path.replace(old))

    def sizes(self) -> dict[str, int]:
        """The bytes of each file and folder at the top, with the leftovers that `remove` takes."""
        return sizes_in(self.root)

    def whereabouts(self, name: str) -> str:
        """Where a person would look for it."""
        return str(self.root / name)


class RemoteArtifacts:
    """The same methods for files behind a server or in a bucket, by way of a temporary folder."""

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
        if entry.is_dir:
            return sum(map(self._size, self._list(entry.path)))
        return entry.file_size or 0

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


# A run's files as they lie. `RunLog` adds the hashes that vouch for them.
Artifacts = LocalArtifacts | RemoteArtifacts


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


def hash_tags(name: str, path: Path) -> dict[str, str]:
    """The tags that vouch for the file or folder at `path`, which becomes the artifact `name`."""
    if name in (schema.REPORT_FOLDER, schema.LOG_FILE):  # only people read these
        return {}
    return {_HASH_TAG + inner: file_sha256(file) for inner, file in _files(name, path).items()}


def hashes_of(name: str, tags: Mapping[str, str]) -> dict[str, str]:
    """Those of a run's tags that vouch for the artifact `name`."""
    prefix = f"{_HASH_TAG}{name}/"
    return {key: value for key, value in tags.items() if f"{key}/".startswith(prefix)}


def find_damage(name: str, path: Path, tags: Mapping[str, str]) -> str | None:
    """The first file of an artifact that is missing or has changed, or None if it is whole."""
    files = _files(name, path)
    if hashes := hashes_of(name, tags):
        expected = {key.removeprefix(_HASH_TAG): value for key, value in hashes.items()}
        changed = (n for n in expected if n not in files or file_sha256(files[n]) != expected[n])
        return next(changed, None)
    if broken := next((inner for inner, file in files.items() if not _parses(file)), None):
        return broken
    if name == schema.CHECKPOINT_FOLDER and (missing := _missing_from_model(path)):
        return f"{name}/{missing}"
    return None


def _files(name: str, path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {name: path}
    # Hidden files are what file managers and editors leave behind.
    files = sorted(filter(Path.is_file, path.rglob("[!.]*")))
    return {f"{name}/{file.relative_to(path).as_posix()}": file for file in files}


def _parses(file: Path) -> bool:
    try:
        return file.suffix not in _PARSERS or _PARSERS[file.suffix](file) is not None
    except (ValueError, yaml.YAMLError, SafetensorError):
        return False


def _missing_from_model(folder: Path) -> str | None:
    parts: list[tuple[str, ...]] = [*_PARTS_OF_A_MODEL]
    if (index := folder / "model.safetensors.index.json").exists():
        parts += [(shard,) for shard in json.loads(index.read_bytes())["weight_map"].values()]
    return next((part[0] for part in parts if not any(any(folder.glob(n)) for n in part)), None)
