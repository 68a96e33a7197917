"""A selection among a user's own functions or Hydra jobs, with each run kept in MLflow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import remember, secret_variables, without_credentials
from shotcaller.runs.settings import RunSettings
from shotcaller.selection.driver import Launch
from shotcaller.selection.records import Draw, Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.field import Field
from shotcaller.study.record import SelectionRecord
from shotcaller.study.selecting import select_from

_METRIC = "score"


@without_tracebacks()
def run_logged_selection(
    fingerprints: Mapping[str, str],
    settings: SelectorSettings,
    launch: Launch,
    tracking: Mapping[str, Any],
) -> SelectionRecord:
    """As `run_selection`, but logged runs are reused and new ones are logged, with a report.

    `fingerprints` has each candidate's name, and a hash of whatever else decides its scores.
    `tracking` has the keys of that group, with or without the prefix.
    """
    return select_from(_CalledCandidates(fingerprints, settings, launch, tracking))


class _CalledCandidates(Field):
    """Candidates that only `launch` can run. Each outcome becomes a plain MLflow run."""

    def __init__(
        self,
        fingerprints: Mapping[str, str],
        settings: SelectorSettings,
        launch: Launch,
        tracking: Mapping[str, Any],
    ) -> None:
        where = _tracking_settings(tracking)
        selector = TypeAdapter(LoggedSelectorSettings).validate_python(
            {**asdict(settings), "metric": _METRIC, "pair_by": OUR_DRAW}
        )
        remember({}, secret_variables())
        store = Store(where)
        store.reconcile()
        logged = [run for run in store.runs("", _METRIC) if run.is_complete]
        runs = _by_place(logged if where.reuse else (), fingerprints, settings.fixed_split)
        seen = frozenset(run.id for run in logged)
        scores = LoggedScores(_METRIC, OUR_DRAW, list(fingerprints), [], runs, Counter(), seen)
        super().__init__(store, RunSettings(selector=selector, tracking=where), scores)
        self.members = self._fingerprints = fingerprints
        self._launch = launch

    def launching(self, parent: str) -> AbstractContextManager[Launch]:
        return nullcontext(
            lambda requests: (self._logged(o, parent) for o in self._launch(requests))
        )

    def _logged(self, outcome: Outcome, parent: str) -> Outcome:
        if outcome.failure:  # which the verdict and the report quote
            outcome = replace(outcome, failure=without_credentials(outcome.failure))
        name, index = place = outcome.candidate, outcome.draw
        draw = Draw.at(index, self.selector.fixed_split)
        tags = {
            schema.PARENT: parent,
            schema.FINGERPRINT: self._fingerprints[name],
            schema.CANDIDATE: name,
        }
        run = self.store.start_plain(f"{name} draw={index}", tags)
        run.params({"seed": str(draw.seed), "split_seed": str(draw.split_seed)})
        metrics = {_METRIC: outcome.score, "seconds": outcome.seconds}
        run.metrics({key: value for key, value in metrics.items() if value is not None})
        if outcome.rows:
            run.json(schema.ROWS_FILE, outcome.rows)
            run.tags({schema.HAS_ROWS: "true"})
        if outcome.failure:
            run.end("FAILED", outcome.failure, outcome.lost)
            self.failed.add(place)
        else:
            run.complete()
        self.launched.add(place)
        self.scores.runs[place] = self.store.run(run.id, _METRIC)
        return outcome


def _tracking_settings(values: Mapping[str, Any]) -> TrackingSettings:
    try:
        keys = {key.removeprefix("tracking."): value for key, value in values.items()}
        if keys.get("uri") is not None:
            keys["uri"] = str(keys["uri"])  # it may be a Path
        return TypeAdapter(TrackingSettings).validate_python(keys, extra="forbid")
    except (AttributeError, ValidationError):
        raise ShotcallerError(
            "tracking takes the keys experiment, uri, reuse and patience_seconds, as in "
            '{"experiment": "mine"}.'
        ) from None


def _by_place(
    logged: Sequence[LoggedRun], fingerprints: Mapping[str, str], fixed_split: bool
) -> dict[tuple[str, int], LoggedRun]:
    """The latest scored run of each candidate on each draw. A failed one is tried again."""
    runs = {}
    for run in logged:
        name, seed = run.tags.get(schema.CANDIDATE, ""), run.params.get("seed", "")
        if (
            name in fingerprints
            and run.tags.get(schema.FINGERPRINT) == fingerprints[name]
            and run.score(_METRIC) is not None
            and seed.isdecimal()
            and run.params.get("split_seed") == str(Draw.at(int(seed), fixed_split).split_seed)
        ):
            runs[name, int(seed)] = run
    return runs
