"""From parsed arguments to a workflow."""

import importlib
import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from shotcaller.cli.commands import COMMANDS
from shotcaller.config.composing import Composer, Point, override_key
from shotcaller.config.inheriting import run_settings
from shotcaller.config.validating import validate
from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.planning.settings import Job
from shotcaller.redaction import without_credentials
from shotcaller.reporting.console import err
from shotcaller.reporting.result_file import write_result


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        loud = record.levelno >= logging.WARNING
        text = f"{record.levelname.lower()}: " * loud + record.getMessage()
        err.print(text, style="yellow" if loud else None, soft_wrap=True)


def dispatch(command: str, arguments: Namespace) -> None:
    logger = logging.getLogger("shotcaller")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)

    sweeps = COMMANDS[command].sweeps
    with Composer("config" if sweeps else command, arguments.config_dir) as composer:
        points = composer.sweep(arguments.overrides)
    if points[0].swept and command != "select" and not getattr(arguments, "multirun", False):
        remedy = "add -m to sweep it" if sweeps else "give one"
        raise ShotcallerError(
            f"{override_key(points[0].swept[0])} has several values: {remedy}, "
            "or quote a value that holds a comma"
        )
    if arguments.show_config:
        configs = [_shown(point) for point in points]
        print(without_credentials(yaml.safe_dump_all(configs, sort_keys=False)), end="")
    elif sweeps:
        jobs = [_job(command, point, arguments.config_dir) for point in points]
        _make_folders([job.settings.out for job in jobs])
        if choice := _one_launcher(points):
            launching = importlib.import_module("shotcaller.execution.launchers.launcher")
            with launching.open_launcher(choice, [job.settings for job in jobs]) as launcher:
                _workflow(command).run_jobs(jobs, launcher)
        else:
            _workflow(command).run_jobs(jobs)
    elif points[0].launcher:
        raise ShotcallerError(f"`shotcaller {command}` starts no runs: leave out hydra/launcher")
    else:
        workflow = _workflow(command)
        settings = validate(workflow.Settings, points[0].config)
        _make_folders([settings.out])
        write_result(settings.out, workflow.run(settings))


def _shown(point: Point) -> dict[str, Any]:
    if not point.launcher:
        return point.config
    hydra = {"launcher": point.launcher.options, "sweep": {"dir": point.launcher.logs}}
    return point.config | {"hydra": hydra}


def _one_launcher(points: Sequence[Point]) -> LauncherChoice | None:
    first = points[0].launcher
    if any(point.launcher != first for point in points):
        raise ShotcallerError(
            "the hydra.launcher settings differ between the points of this sweep: "
            "give them values that suit every point"
        )
    return first


def _workflow(command: str) -> Any:
    package = "cli" if command in ("select", "report", "export", "simulate") else "api"
    return importlib.import_module(f"shotcaller.{package}.{command}")


def _job(command: str, point: Point, config_dir: Path | None) -> Job:
    settings = run_settings(command, point)
    flags = [f"--config-dir={config_dir}"] if config_dir else []
    return Job(settings, (*flags, *point.overrides), point.swept)


def _make_folders(folders: Sequence[Path | None]) -> None:
    """Up front, so that a long run does not end at a folder that cannot be written."""
    for folder in filter(None, folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ShotcallerError(
                f"out={folder} cannot be created ({error.strerror}): choose another folder"
            ) from error
