"""`shotcaller doctor`."""

import socket
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich.table import Table
from rich.text import Text

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.commands.trial_run import TRIAL_CHECKS, trial_checks
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import learner_class
from shotcaller.report.files import write_result
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.checks import Check, attempt, not_tried
from shotcaller.store.checking import store_checks
from shotcaller.store.client import check_reachable
from shotcaller.store.location import locate_store
from shotcaller.wording import listing
from shotcaller.workers.launchers.choice import LauncherChoice
from shotcaller.workers.launchers.launcher import open_launcher
from shotcaller.workers.run_client import warm_up


def _diagnose(runs: Sequence[RunSettings], launcher: LauncherChoice | None) -> Iterator[Check]:
    """Each check as it ends. The first run's store and device stand for those of all."""
    if launcher is None:
        warm_up(learner_class(runs[0].model).imports(fits=False))
    yield from store_checks(runs[0].tracking)
    yield attempt("model cache", lambda: _models(runs))
    where_runs_go: list[Check] = []

    def launch() -> str:
        assert launcher is not None
        with open_launcher(launcher, runs) as workers:
            if workers is None:
                where_runs_go.extend(trial_checks(runs[0]))
                return f"{launcher.name} has one worker, so runs take turns on this machine"
            host, checks = workers.submit("doctor", partial(_as_a_job, runs[0])).result()
        where_runs_go.extend(checks)
        return f"{launcher.name} ran the checks below on {host}"

    if launcher is None:
        yield Check("launcher", True, "none is chosen, so runs take turns on this machine")
        yield from trial_checks(runs[0])
    else:
        yield attempt("launcher", launch)
        yield from where_runs_go or [not_tried(n, "the launcher failed") for n in TRIAL_CHECKS]


def _as_a_job(settings: RunSettings) -> tuple[str, list[Check]]:
    check_reachable(locate_store(settings.tracking))  # a worker may be behind a firewall
    return socket.gethostname(), list(trial_checks(settings))


def _models(runs: Sequence[RunSettings]) -> str:
    named = {repr(run.model): run for run in runs if not run.model.run}
    found = [learner_class(run.model).check_availability(run) for run in named.values()]
    return "; ".join(found) or "the model is a logged run's, which the store holds"


def run_points(points: Sequence[Point], config_dir: Path | None) -> None:
    """Prints each check as it ends. Raises after writing result.json, if any failed."""
    runs = [job.settings for job in checked_jobs("train", points, config_dir)]
    make_folders([runs[0].out])
    checks = []
    for check in _diagnose(runs, one_launcher(points)):
        checks.append(check)
        _print(check)
    failed = [check.name for check in checks if not check.passed]
    write_result(runs[0].out, {"passed": not failed, "checks": [asdict(each) for each in checks]})
    if failed:
        raise ShotcallerError(f"{listing(failed)} did not pass: the lines above say what to do")
    out.print(f"All {len(checks)} checks passed.")


def _print(check: Check) -> None:
    line = Table.grid(padding=(0, 2))
    line.add_column(width=4)
    line.add_column(width=len("server version"))
    line.add_column(overflow="fold")
    mark = Text("ok", "green") if check.passed else Text("FAIL", "bold red")
    line.add_row(mark, check.name, check.detail)
    out.print(line)
