"""What `shotcaller eval` prints."""

from collections.abc import Sequence

from shotcaller.commands.eval import evaluate_jobs
from shotcaller.report.scores import print_evaluations, print_split
from shotcaller.runs.settings import Job
from shotcaller.study.sweeps import RunsFailed
from shotcaller.workers.launching import Launcher


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print each run's tasks as it ends, and then a table of the runs that ended well."""
    runs = []
    try:
        runs = evaluate_jobs(jobs, launcher, lambda run: print_split(run.split, run.result))
    except RunsFailed as error:
        runs = error.runs
        raise
    finally:
        if runs:
            print_evaluations([run.to_json() for run in runs])
