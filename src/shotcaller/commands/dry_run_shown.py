"""What `dry_run=true` prints."""

from collections.abc import Sequence

from shotcaller.commands.dry_run import DryRun, foresee
from shotcaller.console import out
from shotcaller.report.names import short_names
from shotcaller.report.terminal import print_rows
from shotcaller.runs.settings import Job
from shotcaller.study.forecast import Forecast
from shotcaller.wording import counted, disk_size, duration


def show(command: str, jobs: Sequence[Job]) -> None:
    """Print a line for each candidate's work of one kind, and then the totals."""
    dry_run = foresee(command, jobs)
    groups: dict[tuple[str, str, str], list[Forecast]] = {}
    for one in (*dry_run.would_reuse, *dry_run.would_launch):
        groups.setdefault((one.action, one.candidate, one.why), []).append(one)
    names = short_names(name for _, name, _ in groups)
    rows = [
        {"Would": action, "Candidate": names.of[name], **_cells(alike), "Why": why}
        for (action, name, why), alike in groups.items()
    ]
    if rows:
        print_rows(rows, numbers=("Work", "Time", "Disk"))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)
    for sentence in _summary(dry_run):
        out.print(sentence, soft_wrap=True)


def _cells(alike: Sequence[Forecast]) -> dict[str, str]:
    if alike[0].action == "reuse":
        return {"Work": _work(alike), "Time": "", "Disk": ""}
    together = DryRun([], alike)
    known = _known_seconds(alike)
    at_least = f">{duration(known)}" if known else "?"
    return {
        "Work": _work(alike),
        "Time": at_least if together.seconds is None else duration(together.seconds),
        "Disk": "?"
        if together.bytes is None
        else disk_size(together.bytes)
        if together.bytes
        else "",
    }


def _summary(dry_run: DryRun) -> list[str]:
    launched, limit = dry_run.would_launch, dry_run.at_most
    cost = _cost(dry_run.seconds, dry_run.bytes) if launched else ""
    sentences = [f"It would reuse {_work(dry_run.would_reuse)} and launch {_work(launched)}{cost}."]
    if limit:
        most = counted(limit.count, f"new {limit.unit}")
        sentences.append(
            f"The scores decide what follows. The limits allow at most {most} in all"
            f"{_cost(limit.seconds, limit.bytes)}."
        )
    if dry_run.tests_winner:
        sentences.append("At the end, the winner's best run would be scored on the Test tasks.")
    if dry_run.seconds is None or dry_run.bytes is None:
        sentences.append("A ? or > means that no similar run is logged to estimate from.")
    return [*sentences, "This was a dry run: nothing was started or logged."]


def _cost(seconds: float | None, size: int | None) -> str:
    parts = [f"{duration(seconds)} on one worker"] if seconds else []
    parts += [disk_size(size)] if size else []
    return f": about {' and '.join(parts)}" if parts else ""


def _known_seconds(forecasts: Sequence[Forecast]) -> float:
    return sum((one.seconds or 0) + (one.test_seconds or 0) for one in forecasts)


def _work(forecasts: Sequence[Forecast]) -> str:
    counts = {
        "run": sum(not one.slices for one in forecasts),
        "slice": sum(one.slices for one in forecasts),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count) or "nothing"
