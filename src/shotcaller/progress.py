"""Progress bars, which vanish when their work is done."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from shotcaller.console import err

Bar = AbstractContextManager[Callable[[int], None]]


def progress(label: str, total: int) -> Bar:
    """Yields the function that advances the bar."""
    return _show(label, total)


def show_with(show: Callable[[str, int], Bar]) -> None:
    """Chooses how this process shows progress. Until then, it shows none."""
    global _show
    _show = show


@contextmanager
def in_terminal(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal."""
    columns = (
        TextColumn("  {task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=err, transient=True, refresh_per_second=4, disable=not err.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)


def _unseen(label: str, total: int) -> Bar:
    return nullcontext(lambda steps: None)


_show: Callable[[str, int], Bar] = _unseen
