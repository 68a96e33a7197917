"""What `shotcaller doctor` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.table import Table
from rich.text import Text

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.commands.doctor import diagnose
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.report.result_file import write_result
from shotcaller.scoring.checks import Check
from shotcaller.wording import listing


def run_points(points: Sequence[Point], config_dir: Path | None) -> None:
    """Prints each check as it ends. Raises after writing result.json, if any failed."""
    runs = [job.settings for job in checked_jobs("train", points, config_dir)]
    make_folders([runs[0].out])
    checks = []
    for check in diagnose(runs, one_launcher(points)):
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
