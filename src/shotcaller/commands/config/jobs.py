"""From a command's composed points to checked settings, with its plug-ins loaded."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from shotcaller.commands.config.composing import Point, plugin_modules
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.commands.config.validating import validate
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import learner_class
from shotcaller.plugins import find, load_plugins
from shotcaller.redaction import public_override
from shotcaller.runs.settings import Job
from shotcaller.wording import listing
from shotcaller.workers.launchers.choice import LauncherChoice

T = TypeVar("T")


def checked_jobs(command: str, points: Sequence[Point], config_dir: Path | None) -> list[Job]:
    """A job for each point of `train`, `eval` or `select`."""
    load_plugins(dict.fromkeys(name for point in points for name in plugin_modules(point.config)))
    flags = [f"--config-dir={config_dir}"] if config_dir else []
    jobs = [
        Job(
            run_settings(command, point),
            (*flags, *map(public_override, point.overrides)),
            tuple(map(public_override, point.swept)),
            point.is_optional,
        )
        for point in points
    ]
    _check_arguments(points, jobs)
    if command == "select":
        find("policy", jobs[0].settings.selector.method)
    return jobs


def _check_arguments(points: Sequence[Point], jobs: Sequence[Job]) -> None:
    """Each learner of a sweep passes over the others' arguments, but one of them must take it."""
    models = [job.settings.model for job in jobs]
    if any(model.base_url for model in models) and all(model.kind != "served" for model in models):
        raise ShotcallerError("model.base_url is for a model behind a server: add model=served")
    for name in {
        name: None for point in points for name in point.config["model"]["arguments"] or ()
    }:
        if not any(learner_class(model).takes(model, name) for model in models):
            kinds = listing(dict.fromkeys(model.kind for model in models))
            raise ShotcallerError(
                f"model.arguments.{name} is not an argument of {kinds}: leave it out, or see "
                "docs/learners.md for those of each learner"
            )


def checked_settings(kind: type[T], config: Mapping[str, Any]) -> T:
    """The settings of a command that starts no runs."""
    if "plugins" in config:
        load_plugins(plugin_modules(config))
    return validate(kind, {key: value for key, value in config.items() if key != "plugins"})


def one_launcher(points: Sequence[Point]) -> LauncherChoice | None:
    """The launcher that all the points share, if they have one."""
    first = points[0].launcher
    if any(point.launcher != first for point in points):
        raise ShotcallerError(
            "the hydra.launcher settings differ between the points of this sweep: "
            "give them values that suit every point"
        )
    return first


def make_folders(folders: Iterable[Path | None]) -> None:
    """Up front, so that a long run does not end at a folder that cannot be written."""
    for folder in filter(None, folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ShotcallerError(
                f"out={folder} cannot be created ({error.strerror}): choose another folder"
            ) from error
