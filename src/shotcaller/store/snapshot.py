"""An experiment as a dry run sees it."""

from collections.abc import Mapping
from dataclasses import replace

from shotcaller.store import schema
from shotcaller.store.location import locate_store
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store


class Snapshot(Store):
    """Answers as the store would once a command had begun, and changes nothing in it.

    A store or an experiment that does not exist has no runs.
    """

    def __init__(self, settings: TrackingSettings) -> None:
        self._added: dict[str, Mapping[str, str]] = {}
        self._found: dict[tuple[str, ...], list[LoggedRun]] = {}
        self.settings, self.experiment, self.exists = settings, settings.experiment, False
        self.location = locate_store(settings)
        if self.location.database is None or self.location.database.exists():
            super().__init__(settings, create=False)

    def runs(self, where: str = "", *metrics: str) -> list[LoggedRun]:
        key = where, *(name for name in metrics if name not in schema.SUMMARY_METRICS)
        if key not in self._found:
            self._found[key] = super().runs(*key) if self.exists else []
        return [self._with_added_tags(run) for run in self._found[key]]

    def latest(self, where: str) -> list[LoggedRun]:
        return [run for run in self.runs(where)[::-1] if run.is_complete]

    def runs_tagged(self, tag: str, hash_: str, *metrics: str) -> list[LoggedRun]:
        runs = [run for run in self.runs("", *metrics) if run.tags.get(tag) == hash_]
        return [run for run in runs if tag != schema.CHECKPOINT or not self.took_wrong_path(run)]

    def runs_of(self, recipe: str, *metrics: str, also: str | None = None) -> list[LoggedRun]:
        runs = [r for r in self.runs(also or "", *metrics) if r.tags.get(schema.RECIPE) == recipe]
        return [run for run in runs if run.kind == "train" and not self.took_wrong_path(run)]

    def run(self, run_id: str, *metrics: str) -> LoggedRun:
        return self._with_added_tags(super().run(run_id, *metrics))

    def add_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self._added[run_id] = {**self._added.get(run_id, {}), **tags}

    def reopen(self, run_id: str, muted: bool = True) -> RunLog:
        return super().reopen(run_id, muted=True)

    def reconcile(self) -> None:
        """Dead runs are left as they are."""

    def _with_added_tags(self, run: LoggedRun) -> LoggedRun:
        added = self._added.get(run.id)
        return replace(run, tags={**run.tags, **added}) if added else run

    def _open_experiment(self, create: bool) -> str:
        self.exists = self.client.get_experiment_by_name(self.experiment) is not None
        return super()._open_experiment(create=False) if self.exists else ""
