"""Tables for the terminal. Scores are shown in points: 100 times the logged value."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from shotcaller.console import out
from shotcaller.data import catalogue
from shotcaller.data.findings import Finding, sentences
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.page import tables
from shotcaller.scoring.records import SplitResult
from shotcaller.wording import counted

log = logging.getLogger(__name__)
_MAY_WRAP = ("Candidate", "Why")


def points(score: float | None) -> str:
    """A score as it is shown."""
    return "-" if score is None else f"{100 * score:.1f}"


def tasks_of(setting: str, used: int) -> str:
    """`20 tasks`, or `2 of 20 tasks` if the published setting has more than were used."""
    whole = len(catalogue.SETTINGS[setting].test) if setting in catalogue.SETTINGS else used
    return f"{used} of {whole} tasks" if used < whole else counted(used, "task")


def print_rows(rows: Sequence[Mapping[str, str]], numbers: Collection[str] = ()) -> None:
    """Each row has its cells by heading. The columns of `numbers` are aligned to the right."""
    columns = (
        Column(
            heading,
            justify="right" if heading in numbers else "left",
            no_wrap=heading not in _MAY_WRAP,
            overflow="fold",
        )
        for heading in rows[0]
    )
    out.print(_ruled(columns, (row.values() for row in rows)))


def print_table(table: tables.Table) -> None:
    """One of the report's tables. An interval gets a column of its own."""
    if not table.rows:
        return
    columns, cells = [], []
    for place, column in enumerate(table.columns):
        values, intervals = zip(*(column.parts(row[place]) for row in table.rows), strict=True)
        if column.unit:
            columns.append(Column(column.header, justify="right", no_wrap=True))
        else:
            columns.append(Column(column.header, overflow="fold"))
        cells.append(values)
        if any(intervals):
            columns.append(Column("Interval", justify="right", no_wrap=True))
            cells.append(intervals)
    out.print(f"\n{table.caption}", style="bold")
    out.print(_ruled(columns, zip(*cells, strict=True)))


def print_entries(table: tables.Table) -> None:
    """A table of users' rows, whose inputs are too long for a column. Each gets a few lines."""
    if table.rows:
        out.print(f"\n{table.caption}", style="bold")
    for row in table.rows:
        cells = {c.header: c.parts(cell)[0] for c, cell in zip(table.columns, row, strict=True)}
        times = f" ({cells.pop('Times')} of {cells.pop('Of')} times)" if "Times" in cells else ""
        out.print(cells.pop("Row") + times, style="dim", soft_wrap=True)
        text = cells.pop("Input", "")
        for line in filter(None, (text, "   ".join(map(": ".join, cells.items())))):
            out.print(f"  {line}", soft_wrap=True)


def print_split(split: str, result: SplitResult) -> None:
    """Each task's scores and baselines, their mean, and any findings."""
    table = _table(["Task", "Metric"], ["Score", "Worst", "Chance", "Majority", "Mean k"])
    for name, task in result.tasks.items():
        scores = map(points, (task.score, task.worst, task.chance, task.majority))
        table.add_row(name, task.metric, *scores, f"{task.summary()['mean_k']:.1f}")
    table.add_section()
    for group, mean in result.group_means.items():
        table.add_row(group, tasks_of(group, len(result.groups[group])), points(mean))
    table.add_row(
        f"{split.title()} mean",
        counted(len(result.tasks), "task"),
        points(result.mean),
        points(result.worst),
        style="bold",
    )
    out.print(table)
    estimate = result.estimate
    if estimate.low is not None:
        several = any(len(task.scores) > 1 for task in result.tasks.values())
        out.print(
            f"95% interval of the mean, over rows{' and demonstrations' if several else ''}: "
            f"{points(estimate.low)} to {points(estimate.high)}."
        )
    print_findings(result.findings)


def print_findings(findings: Iterable[Finding]) -> None:
    """What gives reason to doubt the scores, as warnings."""
    for sentence in sentences(findings):
        log.warning("%s", sentence)


def print_runs(results: Sequence[Mapping[str, Any]]) -> None:
    """A line for each result of `train`."""
    table = _table(["Candidate", "Run"], ["Seed", "Split", "Epoch", "Dev", "Fresh", "Test"])
    names = short_names(run["candidate"] for run in results)
    for run in results:
        table.add_row(
            names.of[run["candidate"]],
            run["run_id"][:8],
            *(str(run[key]) for key in ("seed", "split_seed", "best_epoch")),
            *(points(run[key]) for key in ("dev_mean", "dev_fresh", "test_mean")),
        )
    _print_named(table, names)


def print_evaluations(results: Sequence[Mapping[str, Any]]) -> None:
    """A line for each result of `eval`."""
    table = _table(["Candidate", "Run", "Split"], ["Mean", "Worst", "Rows", "Seconds"])
    names = short_names(run["candidate"] for run in results)
    sets: set[int] = set()
    for run in results:
        # A task's stored "rows" counts each row once for every set of demonstrations.
        tasks = [(task["rows"], len(task["by_demo_seed"])) for task in run["tasks"].values()]
        sets.update(times for _, times in tasks)
        table.add_row(
            names.of[run["candidate"]],
            run["run_id"][:8],
            run["split"].title(),
            points(run["mean"]),
            points(run["worst"]),
            f"{sum(scored // times for scored, times in tasks):,}",
            f"{run['scoring_seconds']:.1f}",
        )
    out.print()
    _print_named(table, names)
    if (most := max(sets, default=1)) > 1:
        up_to = "up to " if len(sets) > 1 else ""
        out.print(f"Each row was scored under {up_to}{most} sets of demonstrations.")


def _print_named(table: Table, names: ShortNames) -> None:
    out.print(table)
    if names.shared:
        out.print(names.shared, soft_wrap=True)


def _table(texts: Sequence[str], numbers: Sequence[str]) -> Table:
    """An empty table with these headers. Only its first column wraps."""
    columns = [Column(texts[0], overflow="fold")]
    columns += [Column(header, no_wrap=True) for header in texts[1:]]
    return _ruled(columns + [Column(header, justify="right", no_wrap=True) for header in numbers])


def _ruled(columns: Iterable[Column], rows: Iterable[Iterable[str]] = ()) -> Table:
    table = Table(
        *columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row)
    return table
