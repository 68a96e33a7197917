"""From settings to a command. MLflow is not imported here, so a mistyped key is told quickly."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import lexists
from pathlib import Path
from typing import Any, cast

import yaml

from shotcaller import console
from shotcaller.commands import COMMANDS
from shotcaller.commands.config.composing import Composer, Point
from shotcaller.commands.config.entering import bare_file, points_of_words
from shotcaller.commands.config.jobs import (
    checked_jobs,
    checked_settings,
    make_folders,
    one_launcher,
)
from shotcaller.commands.config.keys import key_types
from shotcaller.commands.config.overrides import override_key, python_override
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import learner_class, settled, with_defaults
from shotcaller.learners.settings import ModelSettings
from shotcaller.plugins import users_plugins
from shotcaller.process import import_with_gc_frozen, refuse_windows, uninterrupted
from shotcaller.redaction import public, public_uri
from shotcaller.report.files import write_result
from shotcaller.runs.settings import Job, RunSettings
from shotcaller.spinning import sleep_when_crowded
from shotcaller.threads import share_cores
from shotcaller.workers.launching import Launcher
from shotcaller.workers.run_client import unload_models, warm_up


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        loud = record.levelno >= logging.WARNING
        level = f"{record.levelname.lower()}: " if loud else ""
        console.err.print(
            level + record.getMessage(), style="yellow" if loud else None, soft_wrap=True
        )


def dispatch(command: str, arguments: Namespace) -> None:
    """Composes the command's config, and hands it to the module of its name."""
    logger = logging.getLogger("shotcaller")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    console.show_progress_with(console.terminal_bar)

    # The other commands leave their models to a run server.
    if command == "predict" and arguments.owns_process:
        share_cores()
        sleep_when_crowded()

    sweeps = COMMANDS[command].sweeps
    kind = RunSettings if sweeps else _module(command).Settings
    with Composer("config" if sweeps else command, arguments.config_dir, kind) as composer:
        if sweeps:
            points = points_of_words(composer, command, arguments.overrides)
        else:
            points = composer.sweep(_with_path_named(kind, arguments.overrides))
    if (
        points[0].swept
        and command not in ("select", "doctor")
        and not getattr(arguments, "multirun", False)
    ):
        remedy = "add -m to sweep it" if sweeps else "give one"
        if len({point.config.get("candidate") for point in points}) > 1:
            raise ShotcallerError("there are several candidates: add -m to run them all")
        raise ShotcallerError(
            f"{override_key(points[0].swept[0])} has several values: {remedy}, "
            "or quote a value that holds a comma"
        )
    if arguments.show_config:
        configs = [_shown(point, sweeps) for point in points]
        print(yaml.safe_dump_all(configs, sort_keys=False), end="")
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
        only_tokenizes = command == "tasks" and not (settings.prompt.retrieves or users_plugins())
        if only_tokenizes and arguments.owns_process:
            # transformers imports torch wherever it finds it, though a tokenizer needs none.
            cast("dict[str, Any]", sys.modules).setdefault("torch", None)
        with _output_folder(settings.out):
            write_result(settings.out, _module(command).run(settings))


def _with_path_named(kind: type, words: Sequence[str]) -> Sequence[str]:
    """A bare file is the `path` of a command that has one."""
    file, others = bare_file(words) if "path" in key_types(kind) else (None, words)
    return [python_override("path", file).text, *others] if file else words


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


def _shown(point: Point, of_a_run: bool) -> dict[str, Any]:
    config: dict[str, Any] = public(point.config)
    if uri := config.get("tracking", {}).get("uri"):
        config["tracking"]["uri"] = public_uri(str(uri))
    if of_a_run and not (model := config["model"])["run"]:  # a logged run's kind is in its store
        kind = settled(ModelSettings(model["name"], model["kind"], model["revision"])).kind
        config = with_defaults(config | {"model": model | {"kind": kind}}) | {"model": model}
    if not point.launcher:
        return config
    hydra = {"launcher": point.launcher.options, "sweep": {"dir": point.launcher.logs}}
    return config | {"hydra": public(hydra, all_users=True)}


def _module(command: str) -> Any:
    return import_with_gc_frozen(f"shotcaller.commands.{command}")


@contextmanager
def opened_jobs(
    command: str, points: Sequence[Point], config_dir: Path | None
) -> Iterator[tuple[list[Job], Launcher | None]]:
    """The checked jobs of `train`, `eval` or `select`, from a shell or from Python.

    With them comes their launcher, which no worker outlives. A dry run has none.
    """
    refuse_windows()
    jobs = checked_jobs(command, points, config_dir)
    if len({job.settings.dry_run for job in jobs}) > 1:
        raise ShotcallerError("dry_run cannot be swept: give it one value")
    make_folders(job.settings.out for job in jobs)
    if (choice := one_launcher(points)) and not jobs[0].settings.dry_run:
        # It imports MLflow, which a mistyped key should not wait for.
        with uninterrupted():
            from shotcaller.workers.launchers.launcher import open_launcher  # noqa: PLC0415

        with open_launcher(choice, [job.settings for job in jobs]) as launcher:
            yield jobs, launcher
    else:
        if _may_start_runs(command, jobs[0]):
            # Before MLflow is imported, since a first run waits longest for the server.
            warm_up(learner_class(jobs[0].settings.model).imports(fits=False))
        try:
            yield jobs, None
        finally:
            unload_models()


def _may_start_runs(command: str, job: Job) -> bool:
    reads_only = command == "select" and not (job.swept and job.settings.selector.launch)
    return not reads_only and not job.settings.dry_run
