"""Users' text in Markdown, where it must stay text."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from shotcaller.wording import one_line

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


class _Dumper(yaml.SafeDumper):
    """Writes a line break as `\\n`. YAML's usual way, an empty line, reads as two of them."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)


def as_yaml(values: Mapping[str, Any]) -> str:
    """Settings as a card shows them."""
    return yaml.dump(dict(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _ticks_around(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
