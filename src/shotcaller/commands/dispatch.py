"""From parsed arguments to a command."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from os.path import lexists
from pathlib import Path
from typing import Any

import yaml

from shotcaller import progress
from shotcaller.commands import COMMANDS
from shotcaller.commands.config.composing import Composer, Point
from shotcaller.commands.config.jobs import checked_settings, make_folders
from shotcaller.commands.config.overrides import override_key
from shotcaller.commands.jobs import opened_jobs
from shotcaller.console import err
from shotcaller.errors import ShotcallerError
from shotcaller.importing import import_with_gc_frozen
from shotcaller.redaction import without_credentials
from shotcaller.report.files import write_result
from shotcaller.runs.settings import RunSettings


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        loud = record.levelno >= logging.WARNING
        level = f"{record.levelname.lower()}: " if loud else ""
        err.print(level + record.getMessage(), style="yellow" if loud else None, soft_wrap=True)


def dispatch(command: str, arguments: Namespace) -> None:
    """Composes the command's config, and hands it to the module of its name."""
    logger = logging.getLogger("shotcaller")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    progress.show_with(progress.in_terminal)

    sweeps = COMMANDS[command].sweeps
    kind = RunSettings if sweeps else _module(command).Settings
    with Composer("config" if sweeps else command, arguments.config_dir, kind) as composer:
        points = composer.sweep(arguments.overrides)
    if (
        points[0].swept
        and command not in ("select", "doctor")
        and not getattr(arguments, "multirun", False)
    ):
        remedy = "add -m to sweep it" if sweeps else "give one"
        raise ShotcallerError(
            f"{override_key(points[0].swept[0])} has several values: {remedy}, "
            "or quote a value that holds a comma"
        )
    if arguments.show_config:
        configs = [_shown(point) for point in points]
        print(without_credentials(yaml.safe_dump_all(configs, sort_keys=False)), end="")
    elif command == "doctor":  # a launcher that does not open is one of its findings
        _module(command).run_points(points, arguments.config_dir)
    elif sweeps:
        with opened_jobs(command, points, arguments.config_dir) as (jobs, launcher):
            if jobs[0].settings.dry_run:
                _module("dry_run").show(command, jobs)
            else:
                _module(command).run_jobs(jobs, launcher)
    elif points[0].launcher:
        raise ShotcallerError(f"`shotcaller {command}` starts no runs: leave out hydra/launcher")
    else:
        settings = checked_settings(kind, points[0].config)
        with _output_folder(settings.out):
            write_result(settings.out, _module(command).run(settings))


@contextmanager
def _output_folder(folder: Path | None) -> Iterator[None]:
    """Makes the folder, and takes it away again if the command fails and leaves it empty."""
    new = [path for path in (folder, *folder.parents) if not lexists(path)] if folder else []
    make_folders([folder])
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in new:
                path.rmdir()
        raise


def _shown(point: Point) -> dict[str, Any]:
    if not point.launcher:
        return point.config
    hydra = {"launcher": point.launcher.options, "sweep": {"dir": point.launcher.logs}}
    return point.config | {"hydra": hydra}


def _module(command: str) -> Any:
    name = f"shotcaller.commands.{command}"
    return import_with_gc_frozen(f"{name}_shown" if find_spec(f"{name}_shown") else name)
