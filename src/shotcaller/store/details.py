"""What a report reads of single runs: their task scores, metric histories and score files."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlflow.entities import Run, ViewType

from shotcaller.errors import ShotcallerError
from shotcaller.roles import BASELINE, Role, with_role, without_automatic
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS, explained, garbage_left_for_later
from shotcaller.store.records import LoggedRun, is_finite
from shotcaller.store.store import Store

MOST_FOUND = 100
_TASK_FIELDS = ("score", "worst", "rows")
_ANSWER_UNTRAINED = ("lm", "nli")


@dataclass(frozen=True)
class DetailedRun(LoggedRun):
    """With every metric's last value."""

    experiment_id: str = ""

    @property
    def learner(self) -> str:
        """Its kind of learner. Runs from before the tag are all of language models."""
        return self.tags.get(schema.LEARNER, "lm")

    @property
    def can_be_untuned(self) -> bool:
        """Whether its start weights answer without any training, as a classifier's do not."""
        return self.learner in _ANSWER_UNTRAINED

    @property
    def is_untuned(self) -> bool:
        """Whether it scored its start weights as they were."""
        return self.can_be_untuned and not self.has_checkpoint

    @property
    def chosen_epoch(self) -> int:
        """0 if none was chosen: it is untuned, or its learner has no epochs."""
        return int(self.metrics.get(schema.BEST_EPOCH, 0))

    @property
    def start(self) -> tuple[str | None, ...]:
        """The learner and the weights that it began with."""
        if schema.WEIGHTS in self.tags:
            return self.learner, self.tags[schema.WEIGHTS]
        return self.learner, self.params.get("model.name"), self.params.get("model.run", "null")

    @property
    def prompt(self) -> Mapping[str, str]:
        """Its prompt's settings. A key that came after the run has the old behaviour."""
        params = with_role(flatten(BASELINE) | without_automatic(self.params), Role.PROMPT)
        return {key: value for key, value in params.items() if key.startswith("prompt.")}

    def tasks(self, split: str) -> dict[str, float]:
        """By the name in MLflow, which is the task's unless it has characters that are refused."""
        prefix = f"{split}/task/"
        return {
            key.removeprefix(prefix): value
            for key, value in sorted(self.metrics.items())
            if key.startswith(prefix) and is_finite(value)
        }


class Details:
    """Makes each query once, and keeps note of the files that are lost."""

    def __init__(self, store: Store, experiment_id: str | None = None) -> None:
        self.store, self._experiment_id = store, experiment_id or store.experiment_id
        self.lost: dict[str, set[str]] = {}  # run ids, by file
        self._runs: dict[str, DetailedRun | None] = {}
        self._latest: dict[str, list[DetailedRun]] = {}  # by filter

    def run(self, run_id: str | None) -> DetailedRun | None:
        """None without an id, or if the experiment no longer has the run."""
        return self.runs([run_id]).get(run_id) if run_id else None

    def runs(self, ids: Iterable[str]) -> dict[str, DetailedRun]:
        """Those that the experiment still has."""
        ids = [id for id in dict.fromkeys(ids) if re.fullmatch(r"[\w-]+", id)]
        new = [id for id in ids if id not in self._runs]
        self._runs |= dict.fromkeys(new)
        for start in range(0, len(new), MOST_FOUND):
            listed = ", ".join(f"'{id}'" for id in new[start : start + MOST_FOUND])
            self._search(f"attributes.run_id IN ({listed})", ViewType.ALL)
        return {id: run for id in ids if (run := self._runs[id])}

    def latest(self, where: str) -> list[DetailedRun]:
        """Complete runs that pass a filter: at most `MOST_FOUND`, and the latest first."""
        if where not in self._latest:
            self._latest[where] = self._search(where, ViewType.ACTIVE_ONLY)
        return [run for run in self._latest[where] if run.is_complete]

    def every_run(self) -> Iterator[DetailedRun]:
        """All of the experiment's runs that are not deleted, oldest first."""
        return map(_detailed, self.store.search())

    def anywhere(self, run_id: str) -> tuple[DetailedRun, str]:
        """A run of any experiment, and that experiment's name."""
        self.store.run(run_id)
        run = _detailed(self.store.client.get_run(run_id))
        return run, self.store.client.get_experiment(run.experiment_id).name

    def history(self, run_id: str, metric: str) -> dict[int, float]:
        """The finite values by step. A step that was logged twice counts by its later value."""
        with explained(self.store.location):
            logged = self.store.client.get_metric_history(run_id, metric)
        values = {m.step: m.value for m in sorted(logged, key=lambda m: (m.step, m.timestamp))}
        return {step: value for step, value in values.items() if is_finite(value)}

    def json(self, run_id: str, name: str) -> Any:
        """None if the file is gone or damaged."""
        try:
            with self.store.artifact(run_id, name) as path:
                return json.loads(path.read_bytes())
        except (ShotcallerError, ValueError, ImportError, *STORE_ERRORS):
            self.lost.setdefault(name, set()).add(run_id)
            return None

    def task_scores(self, run_id: str, episode: str) -> dict[str, dict[str, Any]] | None:
        """Each task's summary from scores/<episode>.json."""
        name = f"scores/{episode}.json"
        summary = self.json(run_id, name)
        try:
            tasks: dict[str, dict[str, Any]] = summary["tasks"]
            if tasks and all(math.isfinite(t[key]) for t in tasks.values() for key in _TASK_FIELDS):
                return tasks
        except (LookupError, TypeError, AttributeError):
            pass
        self.lost.setdefault(name, set()).add(run_id)
        return None

    def _search(self, where: str, view: int) -> list[DetailedRun]:
        store = self.store
        with explained(store.location), garbage_left_for_later():
            page = store.client.search_runs(
                [self._experiment_id], where, view, MOST_FOUND, ["attributes.start_time DESC"]
            )
        found = [_detailed(run) for run in page]
        self._runs |= {run.id: run for run in found}
        return found


def _detailed(run: Run) -> DetailedRun:
    info, data = run.info, run.data
    logged = info.run_id, info.status, data.params, data.tags, data.metrics
    return DetailedRun(*logged, info.start_time or 0, info.end_time or 0, info.experiment_id)
