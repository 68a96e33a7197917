"""Where the store is, how a printed command names it, and setting up a local one safely."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import public_uri
from shotcaller.store.settings import TrackingSettings

_SQLITE = "sqlite:///"
_LOGIN = re.compile(r"(https?:?/+)?[^/:]{2,}:[^/]*@")
_HOST = re.compile(r"https?:|(\w[\w.-]+|\[[\w:]+\]):\d+(/|$)|(localhost|\d+(\.\d+){3})(/|$)")
_PLAIN = re.compile(r"(?!null$)[\w./:-]+", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A store's address. As text it has no credentials."""

    uri: str
    database: Path | None  # the SQLite file, if that is what the store is

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_read_only(self) -> bool:
        """SQLite writes its journal beside the database, so it needs the folder too."""
        if not self.database or not self.database.exists():
            return False
        return not all(os.access(path, os.W_OK) for path in (self.database, self.database.parent))

    def require_writable(self) -> None:
        if self.is_read_only:
            raise ShotcallerError(
                f"{self} is read-only, which is enough for `report` and `export` alone: "
                "copy its folder, and give the copy as tracking.uri"
            )

    def require(self) -> None:
        if self.database and not self.database.exists():
            raise ShotcallerError(
                f"there are no runs at {self}: run `shotcaller train` here, or set tracking.uri"
            )

    def __str__(self) -> str:
        return str(self.database or public_uri(self.uri))


def locate_store(settings: TrackingSettings) -> Location:
    """The store at `tracking.uri`, else at MLFLOW_TRACKING_URI, else in ./mlruns."""
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlruns"
    if uri.startswith(_SQLITE):
        database = Path(unquote(uri.removeprefix(_SQLITE)))
    elif uri.startswith("file:"):
        database = Path(unquote(urlsplit(uri).path)) / "mlflow.db"
    elif "://" in uri or uri == "databricks" or uri.startswith("arn:"):
        return Location(uri, None)
    elif _LOGIN.match(uri) or _HOST.match(uri):
        raise ShotcallerError(
            "tracking.uri looks like a server's address, and would name a folder: start it with "
            "http:// or https://, or with ./ if it is a folder"
        )
    else:
        database = Path(uri) if uri.endswith(".db") else Path(uri) / "mlflow.db"
    database = database.expanduser().resolve()
    return Location(sqlite_uri(database), database)


def sqlite_uri(database: Path) -> str:
    """The URI by which MLflow opens that file."""
    # An unquoted ? or % would put the database somewhere else, silently.
    return _SQLITE + quote(database.as_posix(), safe="/: ")


def artifacts_beside(database: Path) -> Path:
    """The folder that holds a local store's artifacts."""
    return database.parent / "artifacts"


def run_folder(database: Path, run_id: str) -> Path:
    """The folder among those that holds one run's."""
    return artifacts_beside(database) / run_id / "artifacts"


def setup_lock(database: Path) -> FileLock:
    """Held while the database or an experiment is created: MLflow lets those race."""
    try:
        database.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShotcallerError(
            f"cannot create {database.parent} ({error.strerror}): change tracking.uri"
        ) from error
    return FileLock(database.with_name(f"{database.name}.lock"))


def command_line(command: str, words: Iterable[str], tracking: TrackingSettings) -> str:
    """A command to paste into a shell, on the store and the experiment that `tracking` names.

    A password in the store's address is left out.
    """
    place = [f"tracking.uri={_as_text(public_uri(tracking.uri))}"] if tracking.uri else []
    if tracking.experiment != TrackingSettings.experiment:
        place.append(experiment_override(tracking.experiment))
    return shlex.join(["shotcaller", command, *words, *place])


def experiment_override(name: str) -> str:
    """The argument that chooses an experiment, before any quoting for the shell."""
    return f"tracking.experiment={_as_text(name)}"


def _as_text(value: str) -> str:
    """In Hydra's grammar a backslash is special only before a quote, and before `${`."""
    if _PLAIN.fullmatch(value):
        return value
    value = re.sub(r"(\\*)(\$\{|\")", r"\1\1\\\2", value)
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", value) + '"'
