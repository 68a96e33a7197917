"""`shotcaller.load_runs`: an experiment's runs as a table."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.keys import is_within, text_keys
from shotcaller.commands.config.validating import validate
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.records import is_finite
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.outdated import outdated_runs

_SCORES = {
    "best_epoch": (schema.BEST_EPOCH,),
    "dev_mean": (schema.BEST_DEV, schema.DEV_MEAN),
    "dev_fresh": (schema.FRESH_DEV,),
    "test_mean": (schema.TEST_MEAN,),
    "test_worst": (schema.TEST_WORST,),
}
_FIRST_COLUMNS = ("run_id", "kind", "state", "candidate", "seed", "split_seed", *_SCORES, "started")
_NO_SINGLE_RUNS = ("sweep", "selection", schema.SLICES)
_TEXT_KEYS = text_keys(RunSettings)


@without_tracebacks()
def load_runs(
    settings: Mapping[str, Any] | None = None, *, config_dir: str | os.PathLike[str] | None = None
) -> pd.DataFrame:
    """The runs of an experiment, oldest first, without those that group runs or slices.

    Args:
        settings: As for `train`. Only `tracking.uri` and `tracking.experiment` matter.
        config_dir: A folder of your own config groups and presets.

    Returns:
        A row for each run: `run_id`, `kind`, `state`, `candidate`, `seed`, `split_seed`,
        `best_epoch`, `dev_mean`, `dev_fresh`, `test_mean`, `test_worst`, `started` and
        `outdated`, and then a column for each param and each metric. A run that is not complete
        has no scores, and an outdated one has scores by a rule that has since been corrected.
    """
    with Composer("config", None if config_dir is None else Path(config_dir)) as composer:
        [point, *_] = composer.sweep_values(settings or {}, {})
    store = Store(validate(TrackingSettings, point.config["tracking"]), create=False)
    details = Details(store)
    runs = list(details.every_run())
    parents = {run.tags.get(schema.PARENT) for run in runs}
    runs = [run for run in runs if run.id not in parents and run.kind not in _NO_SINGLE_RUNS]
    outdated = outdated_runs(details, runs)
    rows = [_row(run) | {"outdated": run.id in outdated} for run in runs]
    columns = dict.fromkeys(
        [*_FIRST_COLUMNS, "outdated", *sorted({key for row in rows for key in row})]
    )
    return pd.DataFrame(rows, columns=list(columns)).astype(dict.fromkeys(_SCORES, float))


def _row(run: DetailedRun) -> dict[str, Any]:
    metrics = {k: v for k, v in run.metrics.items() if run.is_complete and is_finite(v)}
    scores = {
        column: next((metrics[name] for name in names if name in metrics), None)
        for column, names in _SCORES.items()
    }
    return {
        **scores,
        **{key: _value(key, text) for key, text in run.params.items()},
        **metrics,
        "run_id": run.id,
        "kind": run.kind if run.is_ours else None,
        "state": "complete" if run.is_complete else run.why_unscored(""),
        "candidate": run.tags.get(schema.CANDIDATE),
        "started": pd.Timestamp(run.started, unit="ms", tz="UTC"),
    }


def _value(key: str, text: str) -> Any:
    """MLflow holds every param as text."""
    with suppress(ValueError):
        if text == "null" or not is_within(key, _TEXT_KEYS):
            value = json.loads(text)
            return text if isinstance(value, list | dict | str) else value
    return text
