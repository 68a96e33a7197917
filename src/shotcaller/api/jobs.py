"""What `train`, `eval` and `select` do before their first run, from a shell or from Python."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shotcaller.config.composing import Point
from shotcaller.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.errors import ShotcallerError
from shotcaller.execution.launching import Launcher
from shotcaller.planning.settings import Job


@contextmanager
def opened_jobs(
    command: str, points: Sequence[Point], config_dir: Path | None
) -> Iterator[tuple[list[Job], Launcher | None]]:
    """The checked jobs, and their launcher, which no worker outlives. A dry run has none."""
    jobs = checked_jobs(command, points, config_dir)
    if len({job.settings.dry_run for job in jobs}) > 1:
        raise ShotcallerError("dry_run cannot be swept: give it one value")
    make_folders(job.settings.out for job in jobs)
    if (choice := one_launcher(points)) and not jobs[0].settings.dry_run:
        # It imports MLflow, which a mistyped key should not wait for.
        from shotcaller.execution.launchers.launcher import open_launcher  # noqa: PLC0415

        with open_launcher(choice, [job.settings for job in jobs]) as launcher:
            yield jobs, launcher
    else:
        yield jobs, None
