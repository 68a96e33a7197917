"""An MLflow experiment: reading its runs and starting new ones."""

import json
import shlex
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import yaml
from mlflow import MlflowClient
from mlflow.entities import Run, RunInfo
from mlflow.exceptions import MlflowException

from shotcaller.atomic import remove_drafts, written_whole
from shotcaller.errors import ShotcallerError
from shotcaller.learners.hub import cached_folder
from shotcaller.process import uninterrupted
from shotcaller.roles import role_of
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.artifacts import Artifacts, LocalArtifacts, RemoteArtifacts, gone
from shotcaller.store.client import (
    STORE_ERRORS,
    PatientClient,
    check_reachable,
    explained,
    garbage_left_for_later,
)
from shotcaller.store.leases import Leases, Taken
from shotcaller.store.location import (
    artifacts_beside,
    experiment_override,
    locate_store,
    run_folder,
    setup_lock,
    sqlite_uri,
)
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.settings import TrackingSettings
from shotcaller.wording import words_of

# MLflow hands over every metric of every run in a page, so the page bounds the memory.
_PAGE_SIZE = 100
WHOLE_ID = "give a run's whole id or its beginning, and the tracking.uri that holds it"


class Store:
    """One experiment of an MLflow store."""

    def __init__(self, settings: TrackingSettings, create: bool = True, wait: bool = False) -> None:
        """With `wait`, a server that is down is an outage to sit out, and not a wrong address."""
        self.location = location = locate_store(settings)
        self.settings, self.experiment = settings, settings.experiment
        self._artifacts: dict[str, Artifacts] = {}
        self._places: dict[str, RunInfo] = {}  # of the runs seen, which saves a request for each
        database = location.database
        if not create:
            location.require()
        if not wait:
            check_reachable(location)
        # Reading takes no lock, so that it works in a folder that cannot be written.
        writes = database and create and not location.is_read_only
        with explained(location), setup_lock(database) if database and writes else nullcontext():
            if database and not database.exists():
                _create_database(database)
            self.client = PatientClient(location, settings.patience_seconds)
            with nullcontext() if wait or database else self.client.without_waiting():
                self.experiment_id = self._open_experiment(create)
        self.leases = Leases(self.client, self.experiment_id)

    def runs(self, where: str = "", *metrics: str) -> list[LoggedRun]:
        """Every run that passes an MLflow filter, oldest first, with the summary and `metrics`."""
        return [_reduce(run, metrics) for run in self.search(where)]

    def latest(self, where: str) -> list[LoggedRun]:
        """The complete runs on the last page of those, the latest first."""
        with explained(self.location), garbage_left_for_later():
            page = self.client.search_runs(
                [self.experiment_id],
                where,
                max_results=_PAGE_SIZE,
                order_by=["attributes.start_time DESC"],
            )
        return [run for found in page if (run := _reduce(found, ())).is_complete]

    def runs_anywhere(self, where: str) -> list[LoggedRun]:
        """The runs that pass a filter, from all of the store's experiments."""
        return [_reduce(run, ()) for run in self.search(where, self.client.experiment_ids())]

    def search(self, where: str = "", experiment_ids: list[str] | None = None) -> Iterator[Run]:
        """The runs as MLflow gives them, a page at a time."""
        seen, token = set[str](), None
        while True:
            remedy = f"check selector.filter ({where})" if where else None
            with explained(self.location, remedy), garbage_left_for_later():
                page = self.client.search_runs(
                    experiment_ids or [self.experiment_id],
                    where,
                    max_results=_PAGE_SIZE,
                    order_by=["attributes.start_time ASC"],
                    page_token=token,
                )
            # A run that is added meanwhile can push another onto a second page.
            yield from (run for run in page if run.info.run_id not in seen)
            seen.update(run.info.run_id for run in page)
            self._places |= {run.info.run_id: run.info for run in page}
            if not (token := page.token):
                return

    def runs_tagged(self, tag: str, hash_: str, *metrics: str) -> list[LoggedRun]:
        """Only for hashes and ids, since quoting in MLflow's filters is fragile.

        A run that `took_wrong_path` has no checkpoint that could serve another.
        """
        runs = self.runs(f"tags.`{tag}` = '{hash_}'", *metrics)
        return [run for run in runs if tag != schema.CHECKPOINT or not self.took_wrong_path(run)]

    def runs_of(self, recipe: str, *metrics: str, also: str | None = None) -> list[LoggedRun]:
        """The training runs of one candidate, if they `also` pass a filter."""
        where = f"tags.`{schema.RECIPE}` = '{recipe}'" + (f" and {also}" if also else "")
        runs = self.runs(where, *metrics)
        return [run for run in runs if run.kind == "train" and not self.took_wrong_path(run)]

    def took_wrong_path(self, run: LoggedRun) -> bool:
        """Whether version 0.1.0 let its model share a prefix, which gave it wrong losses."""
        if (run.tags.get(schema.VERSION), run.tags.get(schema.SHARED_PREFIX)) != ("0.1.0", "true"):
            return False
        name, revision = run.params.get("model.name", ""), run.params.get("model.revision", "null")
        folder = cached_folder(name, None if revision == "null" else revision) or Path(name)
        model_type = PurePath(name).name  # if none of its files is left
        with suppress(ShotcallerError, OSError, ValueError, KeyError, *STORE_ERRORS):
            if run.has_checkpoint and not run.weights_removed:
                config = self._read(run.id, f"{schema.CHECKPOINT_FOLDER}/config.json")
            else:
                config = (folder.expanduser() / "config.json").read_text(encoding="utf-8")
            model_type = json.loads(config)["model_type"]
        return not {"mpt", "rwkv"}.isdisjoint(words_of(model_type))

    def run(self, run_id: str, *metrics: str) -> LoggedRun:
        return _reduce(self._fetch(run_id), metrics)

    def not_deleted(self, run_ids: Collection[str]) -> set[str]:
        """Those of these runs that the experiment still has."""
        quoted = [f"'{id}'" for id in run_ids if id.isalnum()]
        pages = (quoted[start : start + _PAGE_SIZE] for start in range(0, len(quoted), _PAGE_SIZE))
        return {
            r.id for ids in pages for r in self.runs(f"attributes.run_id IN ({', '.join(ids)})")
        }

    def metric_names(self) -> list[str]:
        """The metrics of the latest runs, to suggest in a message."""
        page = self.client.search_runs([self.experiment_id], max_results=20)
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
        work = uuid.uuid4().hex
        tags = {**tags, schema.WORK: work, **({schema.PARENT: parent} if parent else {})}
        with self.leases.holding(work), self.start(name, kind, config, tags).to_its_end() as run:
            yield run

    def start(
        self,
        name: str,
        kind: str,
        config: Mapping[str, Any],
        tags: Mapping[str, str],
        earlier: LoggedRun | None = None,
    ) -> RunLog:
        """A new run, or an `earlier` one continued. The caller holds the lease on its work."""
        tags = {schema.FORMAT: str(schema.FORMAT_VERSION), schema.KIND: kind, **tags}
        with explained(self.location):
            if earlier:
                run = self.reopen(earlier.id)
                run.revive(tags)
            else:
                created = self.client.create_run(self.experiment_id, tags=tags, run_name=name[:250])
                self._places[created.info.run_id] = created.info
                run = self.reopen(created.info.run_id)
            if not (earlier and earlier.params):
                run.config(config)
        return run

    def start_plain(self, name: str, tags: Mapping[str, str]) -> RunLog:
        """A new run of a user's own code. Without our format's tag, it reads as any program's."""
        created = self.client.create_run(self.experiment_id, tags=dict(tags), run_name=name[:250])
        return self.reopen(created.info.run_id)

    def reopen(self, run_id: str, muted: bool = False) -> RunLog:
        return RunLog(self.client, run_id, self.artifacts(run_id), muted)

    def add_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.reopen(run_id).tags(tags)

    def reconcile(self) -> None:
        """Tidies up after dead processes, whose runs still say RUNNING or hold resume state.

        Every command that logs begins with this.
        """
        self.location.require_writable()
        with explained(self.location):
            self.leases.living()
            for run in self.runs(f"attributes.status = 'RUNNING' and tags.`{schema.WORK}` != ''"):
                with suppress(Taken), self.leases.holding(run.tags[schema.WORK]):
                    if self.run(run.id).status == "RUNNING":
                        self.reopen(run.id).end("KILLED", "its process died")
            untidy = f"tags.`{schema.COMPLETE}` = 'true' and tags.`{schema.RESUME_EPOCH}` != ''"
            for run in self.runs(untidy):
                with suppress(Taken), self.leases.holding(run.tags[schema.WORK]):
                    self.reopen(run.id).drop_resume_state()

    def config(self, run_id: str) -> dict[str, Any]:
        """The settings of a finished run of `train` or `eval`."""
        run = self.run(run_id)
        if not run.is_ours or not run.is_complete or run.kind not in ("train", "eval"):
            raise ShotcallerError(f"run {run_id} has no model: name a finished run of `train`")
        return self.logged_config(run_id)

    def logged_config(self, run_id: str) -> dict[str, Any]:
        """The settings of any of our runs."""
        config: dict[str, Any] = yaml.safe_load(self._read(run_id, schema.CONFIG_FILE))
        # YAML that is cut short still parses, and the first release's runs have no hashes.
        ours = {key for key in self.run(run_id).params if role_of(key)}
        if not isinstance(config, dict) or not ours <= flatten(config).keys():
            raise gone(run_id, schema.CONFIG_FILE, "is damaged")
        config.get("model", {}).setdefault("kind", "lm")  # the only kind before there were others
        config.get("prompt", {}).setdefault("balanced", False)  # likewise
        return config

    def tasks_used(self, run_id: str) -> list[str]:
        """The tasks that shaped a run's checkpoint: by training it, or by choosing it."""
        trained = json.loads(self._read(run_id, schema.TRAINING_TASKS_FILE))
        has_dev = self.run(run_id).kind == "train"
        dev = json.loads(self._read(run_id, "scores/dev.json"))["tasks"] if has_dev else ()
        return [task["name"] for task in trained] + list(dev)

    def artifact(self, run_id: str, name: str) -> AbstractContextManager[Path]:
        """A run's file or folder: in place if the store is local, else downloaded for a while.

        Raises GoneError if it is not as it was written.
        """
        return self.reopen(run_id).reading(name)

    def artifacts(self, run_id: str) -> Artifacts:
        if run_id not in self._artifacts:
            info = self._places.get(run_id) or self._fetch(run_id).info
            self._artifacts[run_id] = self._find_artifacts(info)
        return self._artifacts[run_id]

    def sizes(self, run_id: str) -> Mapping[str, int] | None:
        """The bytes of each of a run's files and folders. None if they cannot be listed."""
        try:
            return self.artifacts(run_id).sizes()
        except (ShotcallerError, *STORE_ERRORS):
            return None

    def _find_artifacts(self, run: RunInfo) -> Artifacts:
        run_id, database = run.run_id, self.location.database
        # MLflow's own record is an absolute path, which leads a copied store to the original.
        if database and schema.PORTABLE in self.client.get_experiment(run.experiment_id).tags:
            return LocalArtifacts(run_id, run_folder(database, run_id))
        root = urlsplit(run.artifact_uri)
        if root.scheme in ("", "file"):
            return LocalArtifacts(run_id, Path(url2pathname(root.path)))
        with explained(self.location):
            return RemoteArtifacts(run_id, run.artifact_uri, self.client)

    def _fetch(self, run_id: str) -> Run:
        with explained(self.location, WHOLE_ID):
            run: Run = self.client.get_run(run_id)
        return run

    def _read(self, run_id: str, name: str) -> str:
        with self.artifact(run_id, name) as path:
            return path.read_text(encoding="utf-8")

    def _other_experiments(self) -> Iterator[str]:
        """MLflow makes Default in every store, so that one counts only if it has a run."""
        for other in self.client.search_experiments():
            ids = [other.experiment_id]
            if other.name != "Default" or self.client.search_runs(ids, max_results=1):
                yield other.name

    def _open_experiment(self, create: bool) -> str:
        experiment = self.client.get_experiment_by_name(self.experiment)
        if experiment is not None and experiment.lifecycle_stage != "active":
            raise ShotcallerError(
                f"tracking.experiment={self.experiment} was deleted: restore it, or use a new name"
            )
        if experiment is not None:
            return str(experiment.experiment_id)
        if not create:
            others = [shlex.quote(experiment_override(name)) for name in self._other_experiments()]
            remedy = f"add {' or '.join(others)}" if others else "no run is logged there yet"
            raise ShotcallerError(
                f"tracking.experiment={self.experiment} is not in {self.location}: {remedy}"
            )
        database = self.location.database
        root = artifacts_beside(database).as_uri() if database else None
        # Without a kind, MLflow's UI opens on its page for traces and shows no runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        tags |= {schema.PORTABLE: "true"} if database else {}
        try:
            return str(self.client.create_experiment(self.experiment, root, tags))
        except MlflowException:
            # On a server, no file lock keeps another command from having just made it.
            if self.client.get_experiment_by_name(self.experiment) is None:
                raise
            return self._open_experiment(create=False)


def _create_database(database: Path) -> None:
    """Built under another name, because one that is killed half-built cannot be opened."""
    remove_drafts(database.parent, database.name)
    with written_whole(database) as draft, garbage_left_for_later(), uninterrupted():
        MlflowClient(sqlite_uri(draft)).search_experiments(max_results=1)


def _reduce(run: Run, metrics: Collection[str]) -> LoggedRun:
    info, data = run.info, run.data
    logged = info.run_id, info.status, data.params, data.tags, data.metrics
    return LoggedRun(*logged, info.start_time or 0, info.end_time or 0).reduced(metrics)
