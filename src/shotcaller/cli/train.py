"""What `shotcaller train` prints."""

from collections.abc import Sequence

from shotcaller.api.train import train_jobs
from shotcaller.execution.launching import Launcher
from shotcaller.planning.settings import Job
from shotcaller.reporting.scores import print_runs
from shotcaller.studies.sweeps import RunsFailed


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
