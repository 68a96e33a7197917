"""Which column plays which part, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import Formatter

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.settings import FileSettings

# A part's own name wins. Without it, exactly one of the other names must be there.
NAMES = {
    "input": ("input", "inputs", "text", "sentence", "question", "prompt"),
    "output": ("output", "outputs", "label", "answer", "answers", "target", "completion"),
    "options": ("options", "choices"),
}


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Other Answers`, ` other_answers ` and `otherAnswers` are one name."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


@lru_cache(maxsize=256)
def parse_template(template: str) -> tuple[tuple[str, str | None], ...]:
    """Split a template into pairs of literal text and the column that follows it, if any."""
    try:
        return tuple(
            (text, f"{column}:{rest}" if rest else column)
            for text, column, rest, _ in Formatter().parse(template)
        )
    except ValueError as error:
        raise ShotcallerError(
            f"The template {template!r} is malformed ({error}): write a column as {{name}}, "
            "and double a brace that is text."
        ) from None


def header_test(settings: FileSettings) -> Callable[[Sequence[str]], bool]:
    """A row is the header if it names both an input and an output column."""
    wanted = [_keys(settings.input, "input"), _keys(settings.output, "output")]

    def is_header(cells: Sequence[str]) -> bool:
        keys = {column_key(cell) for cell in cells if len(cell) < 200}
        return all(keys & names for names in wanted)

    return is_header


def _keys(setting: str | None, part: str) -> set[str]:
    if setting is None:
        return set(NAMES[part])
    columns = [column for _, column in parse_template(setting) if column]
    return {column_key(column) for column in columns or [setting]}
