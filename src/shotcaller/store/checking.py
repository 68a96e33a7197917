"""Whether a store can be worked with. No database, experiment or run is created to find out."""

import re
import uuid
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.entities import Experiment
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from shotcaller.atomic import require_writable
from shotcaller.errors import ShotcallerError
from shotcaller.scoring.checks import Check, attempt, not_tried
from shotcaller.store import schema
from shotcaller.store.client import PatientClient, check_reachable, explained
from shotcaller.store.leases import Leases
from shotcaller.store.location import Location, artifacts_beside, locate_store
from shotcaller.store.settings import TrackingSettings

_OLDEST_SERVER = (2, 22)


def store_checks(settings: TrackingSettings) -> Iterator[Check]:
    """The checks `store`, `server version` and `permissions`."""
    checker = _Checker(settings)
    yield (store := attempt("store", checker.store))
    for name, check in (("server version", checker.version), ("permissions", checker.permissions)):
        yield attempt(name, check) if store.passed else not_tried(name, "the store failed")


class _Checker:
    def __init__(self, settings: TrackingSettings) -> None:
        self._settings = settings
        self._experiment: Experiment | None = None

    @cached_property
    def _location(self) -> Location:
        return locate_store(self._settings)

    @cached_property
    def _client(self) -> PatientClient:
        return PatientClient(self._location, patience=0)

    def store(self) -> str:
        location, name = self._location, self._settings.experiment
        if location.database and not location.database.exists():
            return f"{location} will be created by the first run"
        check_reachable(location)
        with explained(location), self._client.without_waiting():
            self._experiment = self._client.get_experiment_by_name(name)
        if self._experiment is None:
            return f"{location} answers, and the first run will create the experiment {name}"
        if self._experiment.lifecycle_stage != "active":
            raise ShotcallerError(
                f"tracking.experiment={name} was deleted: restore it, or use a new name"
            )
        return f"{location} answers, and has the experiment {name}"

    def version(self) -> str:
        if not self._location.is_server:
            return f"no server is used, and MLflow here is {version('mlflow')}"
        with explained(self._location), self._client.without_waiting():
            answer = http_request(get_default_host_creds(self._location.uri), "/version", "GET")
        found = re.fullmatch(r"(\d+)\.(\d+)\S{0,30}", answer.text.strip())
        if not found:
            return "the server does not say, as hosted ones often do not"
        if (int(found[1]), int(found[2])) < _OLDEST_SERVER:
            raise ShotcallerError(
                f"the server runs MLflow {found[0]}, which is older than any that is tested: "
                f"upgrade it to {'.'.join(map(str, _OLDEST_SERVER))} or later"
            )
        return f"MLflow {found[0]}"

    def permissions(self) -> str:
        location, experiment = self._location, self._experiment
        if location.database:
            location.require_writable()
            for folder in (location.database.parent, artifacts_beside(location.database)):
                require_writable(folder, "change tracking.uri")
        if experiment is None:
            here = location.database is not None
            return "its folder can be written" if here else "you may read; writing is not tried"
        # Taking a lease needs the same permission as logging a run, and leaves nothing behind.
        remedy = f"ask for the EDIT permission on the experiment {experiment.name}"
        leases = Leases(self._client, experiment.experiment_id)
        with explained(location, remedy), self._client.without_waiting():  # noqa: SIM117
            with leases.holding(uuid.uuid4().hex):
                pass
        return f"you may write to the experiment, and {self._artifacts(experiment)}"

    def _artifacts(self, experiment: Experiment) -> str:
        root = urlsplit(experiment.artifact_location)
        if root.scheme not in ("", "file"):
            remedy = "check the credentials and packages that its artifact store needs"
            with explained(self._location, remedy), self._client.without_waiting():
                files = get_artifact_repository(experiment.artifact_location, self._location.uri)
                files.list_artifacts()
            return "list its artifacts; writing one is not tried"
        if not (self._location.database and schema.PORTABLE in experiment.tags):
            require_writable(Path(url2pathname(root.path)), "have the server serve its artifacts")
        return "to its artifacts"
