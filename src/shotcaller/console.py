"""The terminal. Results go to `out`; messages, and progress bars that vanish, go to `err`."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

from shotcaller.redaction import without_given_secrets

# Control characters other than tab and line end, and the marks that reverse a line's direction.
_ACTS_ON_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _TextConsole(Console):
    """Shows whatever it is given as text: no markup, no escapes, and nothing it cannot encode."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        # Here a table has not yet measured its cells.
        return super().render_str(self._harmless(without_given_secrets(text)), **options)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield (
                segment if segment.control else segment._replace(text=self._harmless(segment.text))
            )

    def _harmless(self, text: str) -> str:
        shown = _ACTS_ON_TERMINAL.sub(lambda match: ascii(match[0])[1:-1], text)
        return shown.encode(self.encoding, "backslashreplace").decode(self.encoding)


out = _TextConsole()
err = _TextConsole(stderr=True)


Bar = AbstractContextManager[Callable[[int], None]]


def progress(label: str, total: int) -> Bar:
    """Yields the function that advances the bar."""
    return _show(label, total)


def show_progress_with(show: Callable[[str, int], Bar]) -> None:
    """Chooses how this process shows progress. Until then, it shows none."""
    global _show
    _show = show


@contextmanager
def terminal_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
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


@contextmanager
def without_warnings() -> Iterator[None]:
    """Only errors are logged in this block, whose warnings would be repeats or beside the point."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
