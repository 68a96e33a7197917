"""An MLflow experiment: reading its runs and starting new ones."""

import json
import socket
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, url2pathname

import yaml
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from shotcaller.errors import ShotcallerError
from shotcaller.tracking import schema
from shotcaller.tracking.location import Location, locate_store, setup_lock, sqlite_uri
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.run_log import RunLog
from shotcaller.tracking.settings import TrackingSettings, without_credentials

# MLflow hands over every metric of every run in a page, so the page bounds the memory.
_PAGE_SIZE = 100
_CONNECT_SECONDS = 5


class Store:
    def __init__(self, settings: TrackingSettings, create: bool = True) -> None:
        self.location = location = locate_store(settings)
        self.experiment = settings.experiment
        database = location.database
        if not create:
            location.require()
        if location.is_server:
            _check_reachable(location)
        with self._explained(), setup_lock(database) if database else nullcontext():
            if database and not database.exists():
                _create_database(database)
            self._client = MlflowClient(location.uri)
            self.experiment_id = self._open_experiment(create)

    def runs(self, where: str = "", *metrics: str) -> list[LoggedRun]:
        """Every run that passes an MLflow filter, oldest first, with the summary and `metrics`."""
        runs, token = {}, None
        while True:
            with self._explained(f"check selector.filter ({where})" if where else None):
                page = self._client.search_runs(
                    [self.experiment_id],
                    where,
                    max_results=_PAGE_SIZE,
                    order_by=["attributes.start_time ASC"],
                    page_token=token,
                )
            runs.update({run.info.run_id: _reduce(run, metrics) for run in page})
            if not (token := page.token):
                return list(runs.values())

    def runs_of(self, fingerprint: str, *metrics: str, also: str | None = None) -> list[LoggedRun]:
        """The training runs of one candidate, if they `also` pass a filter."""
        where = f"tags.`{schema.FINGERPRINT}` = '{fingerprint}'" + (f" and {also}" if also else "")
        return [run for run in self.runs(where, *metrics) if run.kind == "train"]

    def run(self, run_id: str, *metrics: str) -> LoggedRun:
        with self._explained("give a run's whole id, and the tracking.uri that holds it"):
            return _reduce(self._client.get_run(run_id), metrics)

    def metric_names(self) -> list[str]:
        """The metrics of the latest runs, to suggest in a message."""
        page = self._client.search_runs([self.experiment_id], max_results=20)
        return sorted({name for run in page for name in run.data.metrics})

    @contextmanager
    def new_run(
        self,
        name: str,
        kind: str,
        config: Mapping[str, Any],
        tags: Mapping[str, str],
        parent: str | None = None,
    ) -> Iterator[RunLog]:
        """A run that is marked complete only if the block ends without an exception."""
        tags = {schema.FORMAT: str(schema.FORMAT_VERSION), schema.KIND: kind, **tags}
        if parent:
            tags["mlflow.parentRunId"] = parent
        with self._explained():
            created = self._client.create_run(self.experiment_id, tags=tags, run_name=name[:250])
        run = self.reopen(created.info.run_id)
        try:
            run.config(config)
            yield run
        except BaseException as error:
            run.fail(error)
            raise
        run.complete()

    def reopen(self, run_id: str) -> RunLog:
        return RunLog(self._client, run_id)

    def config(self, run_id: str) -> dict[str, Any]:
        """The settings of a finished run of `train` or `eval`."""
        run = self.run(run_id)
        if not run.is_ours or not run.is_complete or run.kind == "selection":
            raise ShotcallerError(f"run {run_id} has no model: name a finished run of `train`")
        config: dict[str, Any] = yaml.safe_load(self._read(run_id, schema.CONFIG_FILE))
        return config

    def tasks_used(self, run_id: str) -> list[str]:
        """The tasks that shaped a run's checkpoint: by training it, or by choosing it."""
        trained = json.loads(self._read(run_id, schema.TRAINING_TASKS_FILE))
        dev = json.loads(self._read(run_id, "scores/dev.json"))
        return [task["name"] for task in trained] + list(dev["tasks"])

    @contextmanager
    def artifact(self, run_id: str, name: str) -> Iterator[Path]:
        """A run's file or folder: in place if the store is local, else downloaded for a while."""
        root = urlsplit(self._client.get_run(run_id).info.artifact_uri)
        remedy = f"the {name} of run {run_id} is gone: train it again with tracking.reuse=false"
        if root.scheme in ("", "file"):
            path = Path(url2pathname(root.path)) / name
            if not path.exists():
                raise ShotcallerError(remedy)
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="shotcaller-") as folder:
            with self._explained(remedy):
                downloaded = self._client.download_artifacts(run_id, name, folder)
            yield Path(downloaded)

    def _read(self, run_id: str, name: str) -> str:
        with self.artifact(run_id, name) as path:
            return path.read_text(encoding="utf-8")

    def _open_experiment(self, create: bool) -> str:
        experiment = self._client.get_experiment_by_name(self.experiment)
        if experiment is not None and experiment.lifecycle_stage != "active":
            raise ShotcallerError(
                f"tracking.experiment={self.experiment} was deleted: restore it, or use a new name"
            )
        if experiment is not None:
            return str(experiment.experiment_id)
        if not create:
            names = ", ".join(other.name for other in self._client.search_experiments())
            raise ShotcallerError(
                f"tracking.experiment={self.experiment} is not in {self.location}: try {names}"
            )
        database = self.location.database
        artifacts = (database.parent / "artifacts").as_uri() if database else None
        return str(self._client.create_experiment(self.experiment, artifacts))

    @contextmanager
    def _explained(self, remedy: str | None = None) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, ImportError) as error:
            cause = without_credentials(str(error).splitlines()[0])
            raise ShotcallerError(
                f"MLflow at {self.location} answered: {cause}; {remedy or 'check tracking.uri'}"
            ) from error


def _create_database(database: Path) -> None:
    """Built under another name, because one that is killed half-built cannot be opened."""
    with tempfile.TemporaryDirectory(prefix="new-store-", dir=database.parent) as folder:
        draft = Path(folder) / database.name
        MlflowClient(sqlite_uri(draft)).search_experiments(max_results=1)
        draft.replace(database)


def _check_reachable(location: Location) -> None:
    """MLflow itself would retry for four minutes."""
    address = urlsplit(location.uri)
    if address.scheme in getproxies():
        return
    try:
        port = address.port or (443 if address.scheme == "https" else 80)
        socket.create_connection((address.hostname, port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ShotcallerError(
            f"the MLflow server at {location} does not answer: start it, or change tracking.uri"
        ) from error


def _reduce(run: Run, metrics: Collection[str]) -> LoggedRun:
    tags = {key: value for key, value in run.data.tags.items() if key.startswith("shotcaller.")}
    version = tags.get(schema.FORMAT, "1")
    if not version.isdigit() or int(version) > schema.FORMAT_VERSION:
        raise ShotcallerError(
            f"run {run.info.run_id} has format {version}, and this release reads up to format "
            f"{schema.FORMAT_VERSION}: upgrade Shotcaller"
        )
    logged = run.data.metrics
    kept = {name: logged[name] for name in (*schema.SUMMARY_METRICS, *metrics) if name in logged}
    return LoggedRun(run.info.run_id, run.info.status, run.data.params, tags, kept)
