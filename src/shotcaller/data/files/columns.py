"""Which column plays which part, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import takewhile
from string import Formatter, ascii_lowercase

from shotcaller.data.files.settings import FileSettings
from shotcaller.errors import ShotcallerError

# A part's own name wins. Without it, exactly one of the other names must be there.
NAMES = {
    "input": ("input", "inputs", "text", "sentence", "question", "prompt"),
    "output": ("output", "outputs", "label", "answer", "answers", "target", "completion"),
    "options": ("options", "choices"),
}
# These are the output only where none of those names is there.
RARER_OUTPUTS = ("category", "class", "intent", "answerkey", "gold")
SCORED_OPTIONS = "target_scores"  # An object with a score for each option.
_OPTION_COLUMN = re.compile(r"(option|choice)?([a-z]|\d\d?)")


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


def columns_of(setting: str) -> list[str]:
    """The columns that a setting reads, whether it is a column's name or a template."""
    if "{" not in setting:
        return [setting]
    return [column for _, column in parse_template(setting) if column is not None]


def root_keys(setting: str) -> set[str]:
    """The keys of those columns, with `answers` as well for `answers.text`."""
    names = (name for column in columns_of(setting) for name in (column, column.partition(".")[0]))
    return set(map(column_key, names))


def header_test(settings: FileSettings) -> Callable[[Iterable[str]], bool]:
    """A row is the header if it names both an input and an output column."""
    parts = {"input": settings.input, "output": settings.output}
    wanted = [root_keys(given) if given else set(NAMES[part]) for part, given in parts.items()]

    def is_header(cells: Iterable[str]) -> bool:
        keys = {column_key(cell) for cell in cells if len(cell) < 200}
        return all(keys & names for names in wanted)

    return is_header


@lru_cache(maxsize=256)
def has_output(columns: tuple[str, ...], output: str | None) -> bool:
    """Whether a record with these columns has the `output` column, or one of its usual names."""
    usual = map(column_key, (*NAMES["output"], *RARER_OUTPUTS, SCORED_OPTIONS))
    return not set(map(column_key, columns)).isdisjoint(root_keys(output) if output else usual)


def option_columns(columns: Iterable[str]) -> list[str]:
    """Columns that hold an option each: `A, B, C`, `option_1, option_2` or `Choice A, ...`."""
    found = [
        (match[1] or "", match[2].zfill(2), column)
        for column in columns
        if (match := _OPTION_COLUMN.fullmatch(column_key(column)))
    ]
    if named := [column for prefix, _, column in sorted(found) if prefix]:
        return named if len(named) > 1 else []
    letters = {place[-1]: column for _, place, column in found}
    run = [letters[letter] for letter in takewhile(letters.__contains__, ascii_lowercase)]
    return run if len(run) > 1 else []
