"""Users' text in Markdown, where it must stay text."""

import re

from shotcaller.report.page.units import one_line

# An underscore within a word means nothing, and a colon only starts a link or an emoji.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~#$@]|:(?! )|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    """Words that Markdown leaves as they are, on one line."""
    return _SPECIAL.sub(r"\\\g<0>", one_line(text))


def code(text: str) -> str:
    """Inline code, on one line."""
    ticks, pad = _ticks_around(text, 1), " " if "`" in text else ""
    return f"{ticks}{pad}{one_line(text)}{pad}{ticks}"


def fenced(language: str, text: str) -> str:
    """A block of code. `text` ends with a line end."""
    ticks = _ticks_around(text, 3)
    return f"{ticks}{language}\n{text}{ticks}"


def _ticks_around(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
