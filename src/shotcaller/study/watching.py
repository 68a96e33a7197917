"""Telling the user, and other commands, where a live selection stands."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from shotcaller.report.standing import Display, Show, describe_standing
from shotcaller.selection.records import Progress
from shotcaller.store import schema
from shotcaller.store.run_log import RunLog

# Slices may end many times a second, and writing must stay a small share of their cost.
_SECONDS_BETWEEN_WRITES = 5


@contextmanager
def watching(run: RunLog, display: Display) -> Iterator[Show]:
    """Yields the function that shows a standing, and keeps it in the selection's run."""
    written_at, written = -math.inf, None

    def watch(progress: Progress) -> None:
        nonlocal written_at, written
        show(progress)
        news = progress.runs, progress.screenings, len(progress.still_in)
        if news != written or progress.seconds - written_at >= _SECONDS_BETWEEN_WRITES:
            written_at, written = progress.seconds, news
            run.tags({schema.STANDING: describe_standing(progress)})

    with display() as show:
        yield watch
    run.untag(schema.STANDING)
