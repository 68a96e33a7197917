"""The standing of a live selection: a panel in a terminal, and otherwise a line now and then."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.live import Live
from rich.table import Column, Table

from shotcaller.console import err
from shotcaller.report.names import short_names
from shotcaller.selection.records import Progress
from shotcaller.wording import counted, duration, listing

log = logging.getLogger(__name__)

Show = Callable[[Progress], None]
Display = Callable[[], AbstractContextManager[Show]]

_SECONDS_BETWEEN_LINES = 30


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
