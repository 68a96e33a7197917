"""What `train`, `eval` and `select` do before their first run, from a shell or from Python."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shotcaller.config.composing import Point
from shotcaller.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.execution.launching import Launcher
from shotcaller.planning.settings import Job


@contextmanager
def opened_jobs(
    command: str, points: Sequence[Point], config_dir: Path | None
) -> Iterator[tuple[list[Job], Launcher | None]]:
    """The points' checked jobs, and their launcher, which no worker outlives."""
    jobs = checked_jobs(command, points, config_dir)
    make_folders(job.settings.out for job in jobs)
    if choice := one_launcher(points):
        # It imports MLflow, which a mistyped key should not wait for.
        from shotcaller.execution.launchers.launcher import open_launcher  # noqa: PLC0415

        with open_launcher(choice, [job.settings for job in jobs]) as launcher:
            yield jobs, launcher
    else:
        yield jobs, None
