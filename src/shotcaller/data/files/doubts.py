"""What a file's rows may mean other than what they were read as."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from string import ascii_uppercase

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.formats.grids import EXCEL_SUFFIXES
from shotcaller.data.formats.opening import format_of, read_bytes
from shotcaller.data.formats.text import encoding_of, is_guess
from shotcaller.data.records import Doubt, Example

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}
_MOST_TAGS = 200
_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f].{0,20}")
PLACE_STYLES = ("zero_based", "one_based", "letter")


def doubts_about(
    rows: Sequence[Example], settings: FileSettings, guesses: Mapping[str, str]
) -> tuple[Doubt, ...]:
    """The doubts about one task's rows. `guesses` comes from `guessed_encodings`."""
    places = _places(rows) if settings.output_as == "text" and not settings.labels else ()
    others = (*_unread_options(rows), *_tags(rows), *_spreadsheet_errors(rows))
    return (*places, *others, *_guessed_text(rows, guesses))


def guessed_encodings(paths: Iterable[Path], settings: FileSettings) -> Iterator[tuple[str, str]]:
    """Each of these files whose encoding had to be guessed, with the guess."""
    for path in paths:
        if not settings.encoding and format_of(path) not in (*EXCEL_SUFFIXES, ".parquet"):
            data = read_bytes(path, settings)
            encoding = encoding_of(data, str(path))
            if is_guess(data, encoding):
                yield str(path), encoding


def _guessed_text(rows: Sequence[Example], guesses: Mapping[str, str]) -> Iterator[Doubt]:
    """Quote text beyond ASCII, since only the user can tell whether the guess was right."""
    for row in rows:
        if row.source and (guess := guesses.get(row.source.file)):
            text = "\n".join((row.input, *row.answers, *row.options))
            if quote := _BEYOND_ASCII.search(text):
                yield Doubt(
                    "guessed_encoding",
                    f"{row.source.file} is not UTF-8, and is read as {guess}. If {quote[0]!r} is "
                    f"right, set `encoding` to {guess}; if not, to the file's own, such as cp1252.",
                )
                return


def place_names(style: str, count: int) -> list[str]:
    """How the first `count` options are named under a value of `output_as`."""
    if style == "letter":
        return list(ascii_uppercase[:count])
    return [str(index + (style == "one_based")) for index in range(count)]


def _places(rows: Sequence[Example]) -> Iterator[Doubt]:
    """Warn when answers such as 2 or B could be either an option's text or its position."""
    styles = [
        style
        for style in PLACE_STYLES
        if all(row.output in place_names(style, len(row.options)) for row in rows)
    ]
    varied = bool(styles) and len({row.options for row in rows}) > 1
    if varied and not any(all(_is_own_place(row, style) for row in rows) for style in styles):
        yield Doubt(
            "answers_may_be_places",
            "the answers are read as the options' text, but each could also be a place among "
            f"them. If they are places, set `output_as` to {' or '.join(styles)}.",
        )


def _is_own_place(row: Example, style: str) -> bool:
    return place_names(style, len(row.options)).index(row.output) == row.options.index(row.output)


def _unread_options(rows: Sequence[Example]) -> Iterator[Doubt]:
    """Warn when labels such as 0, 1, 2 look like positions in a list that is not read."""
    labels = [] if rows[0].options else sorted({row.output for row in rows})
    styles = [style for style in PLACE_STYLES if labels == place_names(style, len(labels))]
    for column in (rows[0].columns or ()) if len(labels) > 1 and styles else ():
        lists = ((row, (row.columns or {}).get(column)) for row in rows)
        if all(_is_unread_list(texts, len(labels), row) for row, texts in lists):
            yield Doubt(
                "unread_options",
                f"the answers are read as classes, but look like places in the list {column!r}, "
                f"which the model never sees. If so, set options={column} output_as={styles[0]}.",
            )


def _is_unread_list(texts: object, length: int, row: Example) -> bool:
    return (
        isinstance(texts, list)
        and len(texts) == length
        and all(isinstance(text, str) for text in texts)
        and not all(text in row.input or text == row.output for text in texts)
    )


def _tags(rows: Sequence[Example]) -> Iterator[Doubt]:
    """Warn when answer lists look like multi-label tags.

    Alternative spellings of one answer always come together. Tags are few, and each one comes with
    different others.
    """
    lists = [frozenset(row.answers) for row in rows if row.other_answers]
    lists_with = defaultdict[str, set[frozenset[str]]](set)
    for answers in lists:
        for answer in answers:
            lists_with[answer].add(answers)
    if not 0 < len(lists_with) <= _MOST_TAGS or len({row.options for row in rows}) > 1:
        return
    pairs = (pair for found in lists_with.values() for pair in combinations(islice(found, 20), 2))
    if sum(map(len, lists)) >= 1.5 * len(lists_with) and any(a - b and b - a for a, b in pairs):
        example = next(row.answers for row in rows if row.other_answers)
        yield Doubt(
            "tag_lists",
            f"lists such as {list(example)!r:.60} look like tags, but are read as alternative "
            "answers, of which any one counts as right. Give each row one label, or make a yes/no "
            "task for each tag.",
        )


def _spreadsheet_errors(rows: Sequence[Example]) -> Iterator[Doubt]:
    for row in rows:
        if errors := _SPREADSHEET_ERRORS.intersection((row.input, row.output)):
            yield Doubt(
                "spreadsheet_errors",
                f"{row.source} holds {min(errors)}, which is read as text but looks like a failed "
                "formula. Mend or remove such rows.",
            )
            return
