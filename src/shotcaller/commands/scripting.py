"""The commands for a script or notebook, and an experiment's runs as a table."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from shotcaller.commands import select
from shotcaller.commands.config.composing import Composer, Point
from shotcaller.commands.config.entering import points_of_values
from shotcaller.commands.config.keys import is_within, text_keys
from shotcaller.commands.config.validating import validate
from shotcaller.commands.dispatch import opened_jobs
from shotcaller.commands.dry_run import DryRun, foresee
from shotcaller.commands.eval import Evaluation, evaluate_jobs
from shotcaller.commands.train import Run, train_jobs
from shotcaller.errors import ShotcallerError
from shotcaller.runs.settings import Job, RunSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.records import grouping_ids, is_finite
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.outdated import outdated_runs
from shotcaller.study.record import SelectionRecord
from shotcaller.workers.launching import Launcher

Settings = Mapping[str, Any]
Sweep = Mapping[str, Iterable[Any]]
Folder = str | os.PathLike[str]

_SCORES = {
    "best_epoch": (schema.BEST_EPOCH,),
    "dev_mean": (schema.BEST_DEV, schema.DEV_MEAN),
    "dev_fresh": (schema.FRESH_DEV,),
    "test_mean": (schema.TEST_MEAN,),
    "test_worst": (schema.TEST_WORST,),
}
_FIRST_COLUMNS = ("run_id", "kind", "state", "candidate", "seed", "split_seed", *_SCORES, "started")
_TEXT_KEYS = text_keys(RunSettings)


def train(
    settings: Settings | None = None,
    sweep: Sweep | None = None,
    *,
    config_dir: Folder | None = None,
) -> list[Run]:
    """Fine-tune and score each point of a sweep, as `shotcaller train` does.

    Args:
        settings: The command's keys with Python values, as in `{"model": "gpt2", "prompt.k": 4}`.
            The command's bare file is the key `file`.
        sweep: Keys with a list of values each, or an `interval(...)` as text. Every
            combination is a run.
        config_dir: A folder of your own config groups and presets.

    Returns:
        A record of each run, in the sweep's order. Logged runs are reused.

    Raises:
        ShotcallerError: A setting is wrong, or a run failed. A failed run does not stop the
            others, whose records are then in the error's `runs`.
    """
    with _opened("train", settings, sweep, config_dir) as (jobs, launcher):
        return train_jobs(jobs, launcher)


def evaluate(
    settings: Settings | None = None,
    sweep: Sweep | None = None,
    *,
    config_dir: Folder | None = None,
) -> list[Evaluation]:
    """Score models without training, as `shotcaller eval` does. The arguments are `train`'s."""
    with _opened("eval", settings, sweep, config_dir) as (jobs, launcher):
        return evaluate_jobs(jobs, launcher)


def select_recipe(
    settings: Settings | None = None,
    sweep: Sweep | None = None,
    *,
    config_dir: Folder | None = None,
) -> SelectionRecord:
    """Choose the best candidate, as `shotcaller select` does. The arguments are `train`'s.

    The points of `sweep` are the candidates. Without it, they are the experiment's logged runs.
    Failed runs raise nothing, and are counted in the record's `runs_failed`.
    """
    with _opened("select", settings, sweep, config_dir) as (jobs, launcher):
        return select.select_recipe(jobs, launcher)


def dry_run(
    command: Literal["train", "eval", "select"],
    settings: Settings | None = None,
    sweep: Sweep | None = None,
    *,
    config_dir: Folder | None = None,
) -> DryRun:
    """What a command would reuse and launch. It logs nothing. Other arguments are `train`'s."""
    if command not in ("train", "eval", "select"):
        raise ShotcallerError(f"{command!r} has no dry run: name train, eval or select")
    points = _points(command, {**(settings or {}), "dry_run": True}, sweep, config_dir)
    with opened_jobs(command, points, _folder(config_dir)) as (jobs, _):
        return foresee(command, jobs)


@without_tracebacks()
def load_runs(
    settings: Settings | None = None, *, config_dir: Folder | None = None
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
    [point, *_] = _points("train", settings, None, config_dir)
    store = Store(validate(TrackingSettings, point.config["tracking"]), create=False)
    details = Details(store)
    runs = list(details.every_run())
    grouping = grouping_ids(runs)
    runs = [run for run in runs if run.id not in grouping and run.kind != schema.SLICES]
    outdated = outdated_runs(details, runs)
    rows = [_row(run) | {"outdated": run.id in outdated} for run in runs]
    columns = dict.fromkeys(
        [*_FIRST_COLUMNS, "outdated", *sorted({key for row in rows for key in row})]
    )
    return pd.DataFrame(rows, columns=list(columns)).astype(dict.fromkeys(_SCORES, float))


def _opened(
    command: str, settings: Settings | None, sweep: Sweep | None, config_dir: Folder | None
) -> AbstractContextManager[tuple[list[Job], Launcher | None]]:
    points = _points(command, settings, sweep, config_dir)
    if any(point.config["dry_run"] for point in points):
        raise ShotcallerError(f'a dry run has no runs to return: call dry_run("{command}", ...)')
    return opened_jobs(command, points, _folder(config_dir))


def _points(
    command: str, settings: Settings | None, sweep: Sweep | None, config_dir: Folder | None
) -> list[Point]:
    with Composer("config", _folder(config_dir)) as composer:
        return points_of_values(composer, command, settings or {}, sweep or {})


def _folder(config_dir: Folder | None) -> Path | None:
    return None if config_dir is None else Path(config_dir)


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
