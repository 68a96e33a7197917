"""What a task's file does not state: its options and kind, and doubts about how it was read."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path

from shotcaller.data.files.rows import PLACE_STYLES, ParsedRow, answer_key, label_key, place_names
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.formats.grids import EXCEL_SUFFIXES
from shotcaller.data.formats.opening import format_of, read_bytes
from shotcaller.data.formats.text import encoding_of, is_guess
from shotcaller.data.records import Doubt, Example, Kind
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

_FEW_LABELS = 10
_MOST_LABELS = 200
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}
_MOST_TAGS = 200
_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f].{0,20}")


def infer_options(rows: Sequence[ParsedRow], settings: FileSettings) -> tuple[str, ...]:
    """The options that every row shares, or none if the rows bring their own or are free-form."""
    needs_options = settings.kind in ("classification", "multi-choice")
    if any(row.example.options for row in rows):
        return ()
    if any(row.states_options for row in rows) and not needs_options:
        return ()
    if words := dict.fromkeys(word for row in rows for word in row.label_words):
        return tuple(words)
    counts = Counter(answer for row in rows for answer in row.example.answers)
    # Of spellings that compare equal, such as "yes" and "yes ", the commonest is the option.
    labels: dict[str, str] = {}
    for answer, _ in counts.most_common():
        labels.setdefault(label_key(answer), answer)
    if not needs_options:
        if not _look_like_labels(len(labels), rows):
            return ()
        _check_spellings(labels.values(), counts, rows)
    if len(labels) < 2:
        raise ShotcallerError(
            f"{rows[0].where}: every answer is {rows[0].example.output!r}. List the `options`."
        )
    return tuple(sorted(labels.values(), key=answer_key))


def _look_like_labels(count: int, rows: Sequence[ParsedRow]) -> bool:
    if any(row.example.other_answers for row in rows):
        return False
    rows_per_label = 2 if count <= _FEW_LABELS else 5
    return 2 <= count <= _MOST_LABELS and len(rows) >= rows_per_label * count


def _check_spellings(
    labels: Iterable[str], counts: Counter[str], rows: Sequence[ParsedRow]
) -> None:
    """Refuse two spellings of one label, which would be two classes and pull macro-F1 down."""
    where = {row.example.output: row.where for row in reversed(rows)}
    seen: dict[str, str] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if (twin := seen.setdefault(folded, label)) != label:
            raise ShotcallerError(
                f"{where[label]}: the label {label!r} is spelled {twin!r} elsewhere. Use one "
                "spelling, or keep both with suite.files.kind=classification (for training data, "
                "train_data.files.kind; with a path after `shotcaller tasks`, plain kind)."
            )
    if lone := [label for label in seen.values() if counts[label] == 1]:
        logger.warning(
            "%s: the label %r is on this row only, and counts as a class. Is it mistyped?",
            where[lone[0]],
            lone[0],
        )


def infer_kind(rows: Sequence[ParsedRow], shared: tuple[str, ...], settings: FileSettings) -> Kind:
    """The kind that is set, or else the one that the options show."""
    if shared:
        return settings.kind or "classification"
    with_options = [row for row in rows if row.example.options]
    if not with_options:
        return "free-form"
    if len(with_options) < len(rows):
        bare = next(row for row in rows if not row.example.options)
        raise ShotcallerError(
            f"{bare.where}: the row has no options, but {with_options[0].where} has. "
            "Give options to every row of a task, or to none."
        )
    return settings.kind or _kind_by_options(rows)


def _kind_by_options(rows: Sequence[ParsedRow]) -> Kind:
    option_sets = [frozenset(map(answer_key, row.example.options)) for row in rows]
    [(usual, count)] = Counter(option_sets).most_common(1)
    if count == len(rows):
        return "classification"
    if count >= 0.8 * len(rows):
        odd = next(row for row, own in zip(rows, option_sets, strict=True) if own != usual)
        logger.warning(
            "%s: the options differ from those that most rows share, which makes the task "
            "multi-choice and not classification. Mend the row, or set `kind`.",
            odd.where,
        )
    return "multi-choice"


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
