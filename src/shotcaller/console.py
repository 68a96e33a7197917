"""The terminal. Results go to `out`; progress and messages go to `err`."""

import re
from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

# Control characters other than tab and line end, and the marks that reverse a line's direction.
_ACTS_ON_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _TextConsole(Console):
    """Shows whatever it is given as text: no markup, no escapes, and nothing it cannot encode."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        # Here a table has not yet measured its cells.
        return super().render_str(self._harmless(text), **options)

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
