"""Tables for the terminal, with scores in points, and the standing of a live selection."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from rich import box
from rich.live import Live
from rich.table import Column, Table

from shotcaller.console import err, out
from shotcaller.data import catalogue
from shotcaller.data.findings import Finding, sentences
from shotcaller.report import tables
from shotcaller.report.names import short_names
from shotcaller.selection.records import Progress
from shotcaller.wording import counted, duration, listing

log = logging.getLogger(__name__)

Show = Callable[[Progress], None]
Display = Callable[[], AbstractContextManager[Show]]

_MAY_WRAP = ("Candidate", "Task", "Why")
_SECONDS_BETWEEN_LINES = 30


def points(score: float | None) -> str:
    """A score as it is shown."""
    return "-" if score is None else f"{100 * score:.1f}"


def tasks_of(setting: str, used: int) -> str:
    """`20 tasks`, or `2 of 20 tasks` if the published setting has more than were used."""
    whole = len(catalogue.SETTINGS[setting].test) if setting in catalogue.SETTINGS else used
    return f"{used} of {whole} tasks" if used < whole else counted(used, "task")


def print_rows(rows: Sequence[Mapping[str, str]], numbers: Collection[str] = ()) -> None:
    """Each row has its cells by heading. The columns of `numbers` are aligned to the right."""
    out.print(ruled_table(rows, numbers))


def print_candidates(rows: Sequence[Mapping[str, str]], numbers: Collection[str]) -> None:
    """The same, with short names under `Candidate`, and then what those leave out."""
    names = short_names(row["Candidate"] for row in rows)
    print_rows([{**row, "Candidate": names.of[row["Candidate"]]} for row in rows], numbers)
    if names.shared:
        out.print(names.shared, soft_wrap=True)


def ruled_table(rows: Sequence[Mapping[str, str]], numbers: Collection[str]) -> Table:
    """The table that `print_rows` prints, for adding to."""
    columns = (
        Column(
            heading,
            justify="right" if heading in numbers else "left",
            no_wrap=heading not in _MAY_WRAP,
            overflow="fold",
        )
        for heading in rows[0]
    )
    return _ruled(columns, (row.values() for row in rows))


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


def print_findings(findings: Iterable[Finding]) -> None:
    """What gives reason to doubt the scores, as warnings."""
    for sentence in sentences(findings):
        log.warning("%s", sentence)


def _ruled(columns: Iterable[Column], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(
        *columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row)
    return table


def describe_standing(progress: Progress) -> str:
    """The leader, who is still in, and the work and time that are left, in one line."""
    leader = f"{_leader(progress)} leads" if progress.leader else "no leader yet"
    time_left = (
        "" if progress.seconds_left is None else f" (about {duration(progress.seconds_left)})"
    )
    return f"{leader}, {_still_in(progress)} still in; {_work(progress)}{time_left}."


@contextmanager
def in_lines() -> Iterator[Show]:
    """Logs the standing as soon as there is a leader, and then at most twice a minute."""
    last = -math.inf

    def show(progress: Progress) -> None:
        nonlocal last
        if progress.leader and progress.seconds - last >= _SECONDS_BETWEEN_LINES:
            last = progress.seconds
            log.info("Standing after %s: %s", duration(last), describe_standing(progress))

    yield show


@contextmanager
def in_terminal() -> Iterator[Show]:
    """Keeps the standing below the other messages, until the verdict takes its place."""
    with Live(console=err, transient=True, refresh_per_second=2) as live:
        yield lambda progress: live.update(_Panel(progress))


class _Panel:
    """Its clock goes on while a run does."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._made = progress, time.monotonic()
        short = short_names(progress.names).of
        still_in = listing([short[name] for name in progress.still_in])
        self._rows = {
            "Leader": _leader(progress),
            "Still in": f"{_still_in(progress)}: {still_in}",
            "Work": _work(progress),
        }

    def __rich__(self) -> Table:
        progress = self._progress
        clock = f"{duration(progress.seconds + time.monotonic() - self._made)} so far"
        if progress.seconds_left is not None:
            clock += f", at most about {duration(progress.seconds_left)} left"
        table = Table.grid(
            Column(style="bold", min_width=10), Column(no_wrap=True, ratio=1), expand=True
        )
        table.add_row()
        for row in (*self._rows.items(), ("Time", clock)):
            table.add_row(*row)
        return table


def _leader(progress: Progress) -> str:
    return short_names(progress.names).of[progress.leader] if progress.leader else "none yet"


def _still_in(progress: Progress) -> str:
    return f"{len(progress.still_in)} of {len(progress.names)}"


def _work(progress: Progress) -> str:
    unit = "slice" if progress.on_slices else "run"
    counts = {"run": progress.runs, "slice": progress.slices, "screening": progress.screenings}
    done = [counted(count, noun) for noun, count in counts.items() if count] or [counted(0, unit)]
    return f"{' and '.join(done)} done, at most {counted(progress.most_left, unit)} left"
