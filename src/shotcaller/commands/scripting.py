"""`shotcaller.train`, `evaluate` and `select_recipe`: the commands, for a script or notebook."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from shotcaller.commands import select
from shotcaller.commands.config.composing import Composer, Point
from shotcaller.commands.dispatch import opened_jobs
from shotcaller.commands.dry_run import DryRun, foresee
from shotcaller.commands.eval import Evaluation, evaluate_jobs
from shotcaller.commands.train import Run, train_jobs
from shotcaller.errors import ShotcallerError
from shotcaller.runs.settings import Job
from shotcaller.study.record import SelectionRecord
from shotcaller.workers.launching import Launcher

Settings = Mapping[str, Any]
Sweep = Mapping[str, Iterable[Any]]
Folder = str | os.PathLike[str]


def train(
    settings: Settings | None = None,
    sweep: Sweep | None = None,
    *,
    config_dir: Folder | None = None,
) -> list[Run]:
    """Fine-tune and score each point of a sweep, as `shotcaller train` does.

    Args:
        settings: The command's keys with Python values, as in `{"model": "gpt2", "prompt.k": 4}`.
        sweep: Keys with a list of values each. Every combination is a run.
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
    points = _points({**(settings or {}), "dry_run": True}, sweep, config_dir)
    with opened_jobs(command, points, _folder(config_dir)) as (jobs, _):
        return foresee(command, jobs)


def _opened(
    command: str, settings: Settings | None, sweep: Sweep | None, config_dir: Folder | None
) -> AbstractContextManager[tuple[list[Job], Launcher | None]]:
    points = _points(settings, sweep, config_dir)
    if any(point.config["dry_run"] for point in points):
        raise ShotcallerError(f'a dry run has no runs to return: call dry_run("{command}", ...)')
    return opened_jobs(command, points, _folder(config_dir))


def _points(
    settings: Settings | None, sweep: Sweep | None, config_dir: Folder | None
) -> list[Point]:
    with Composer("config", _folder(config_dir)) as composer:
        return composer.sweep_values(settings or {}, sweep or {})


def _folder(config_dir: Folder | None) -> Path | None:
    return None if config_dir is None else Path(config_dir)
