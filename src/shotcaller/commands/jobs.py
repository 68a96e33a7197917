"""What `train`, `eval` and `select` do before their first run, from a shell or from Python."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.errors import ShotcallerError
from shotcaller.interrupts import uninterrupted
from shotcaller.runs.orders import SCORING_IMPORTS
from shotcaller.runs.settings import Job
from shotcaller.system import refuse_windows
from shotcaller.workers.launching import Launcher
from shotcaller.workers.run_client import warm_up


@contextmanager
def opened_jobs(
    command: str, points: Sequence[Point], config_dir: Path | None
) -> Iterator[tuple[list[Job], Launcher | None]]:
    """The checked jobs, and their launcher, which no worker outlives. A dry run has none."""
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
            warm_up(SCORING_IMPORTS)
        yield jobs, None


def _may_start_runs(command: str, job: Job) -> bool:
    reads_only = command == "select" and not (job.swept and job.settings.selector.launch)
    return not reads_only and not job.settings.dry_run
