"""What `shotcaller train` prints."""

from collections.abc import Sequence

from shotcaller.commands.train import train_jobs
from shotcaller.report.scores import print_runs
from shotcaller.runs.settings import Job
from shotcaller.study.sweeps import RunsFailed
from shotcaller.workers.launching import Launcher


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print a table of the runs that ended well, even if others failed."""
    runs = []
    try:
        runs = train_jobs(jobs, launcher)
    except RunsFailed as error:
        runs = error.runs
        raise
    finally:
        if runs:
            print_runs([run.to_json() for run in runs])
