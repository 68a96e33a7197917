"""Names and counts in one-line messages."""

import difflib
import re
from collections.abc import Collection
from itertools import islice

_MOST_SEARCHED = 20_000
# What XML refuses, and what would reorder the text around it.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def counted(number: int, noun: str) -> str:
    """`1 run`, `2 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """`45 s`, `12 min`, `3.5 h`."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def disk_size(size: float) -> str:
    """A number of bytes as `820 kB`, `56.3 MB` or `3.1 GB`."""
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def listing(names: Collection[str], most: int = 5) -> str:
    """`a, b, c and 9 more`. Names that hold commas are set apart by semicolons."""
    first = list(islice(names, most))
    shown = ("; " if any(", " in name for name in first) else ", ").join(first)
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a sentence that offers the nearest known name, or else some of them."""
    if close := difflib.get_close_matches(name, islice(known, _MOST_SEARCHED), n=1, cutoff=0.7):
        return f"did you mean {close[0]}?"
    return f"choose from {listing(known)}."


def words_of(name: str) -> list[str]:
    """The words of a name such as `val_loss` or `testF1`, in lower case and without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def direction(maximize: bool | None) -> str:
    """Which way a metric is read."""
    return "higher is better" if maximize else "lower is better"


def without_formula(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe for text."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def one_line(text: str) -> str:
    """The text with line breaks as spaces, and other control characters replaced."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)
