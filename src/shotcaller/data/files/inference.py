"""What a task's file does not state: its options and kind, and doubts about how it was read."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shotcaller.data.files.columns import NAMES, column_key, root_keys
from shotcaller.data.files.contents import Contents
from shotcaller.data.files.record import Record, brief
from shotcaller.data.files.rows import PLACE_STYLES, ParsedRow, answer_key, label_key, place_names
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.tags import refuse_tags
from shotcaller.data.records import Doubt, Example, Kind, question
from shotcaller.errors import ShotcallerError
from shotcaller.wording import counted

logger = logging.getLogger(__name__)

_FEW_LABELS = 10
_MANY_LABELS, _MOST_LABELS = 200, 1000
_LEAST_ROWS = 5
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}


def check_reading(name: str, rows: Sequence[ParsedRow], settings: FileSettings) -> None:
    """Raises if the rows, as they were read, cannot be the task that is meant."""
    examples = [row.example for row in rows]
    first = examples[0]
    if not any(row.input.strip() or row.options for row in examples):
        raise ShotcallerError(f"{first.source}: every input of {name} is empty. Check `input`.")
    if len(rows) >= _LEAST_ROWS and all(question(row) == question(first) for row in examples):
        records = [Record(row.source, dict(row.columns or {})) for row in examples]
        contents = Contents(records)
        other = contents.likely_input(root_keys(settings.output or "") | set(NAMES["output"]))
        example = f", such as {other}" if other and contents.variety(other) > 1 else ""
        raise ShotcallerError(
            f"{first.source}: {name} has too few different inputs, as every row has "
            f"{brief(first.input)}. Set `input` to what differs between them{example}."
        )
    if settings.kind:
        return
    # An empty list of options, or a column of other answers, says what the answers are.
    free_form = any(row.states_options and not row.example.options for row in rows)
    if not (free_form or "otheranswers" in map(column_key, first.columns or ())):
        refuse_tags(examples)
    _refuse_unread_options(examples)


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
        if not _look_like_labels(rows):
            return ()
        _check_spellings(labels.values(), counts, rows)
    if len(labels) < 2:
        raise ShotcallerError(
            f"{rows[0].where}: every answer is {rows[0].example.output!r}. List the `options`."
        )
    return tuple(sorted(labels.values(), key=answer_key))


def _look_like_labels(rows: Sequence[ParsedRow]) -> bool:
    """Whether the answers repeat: often, or so surely that a new row would bring no new one."""
    if any(row.example.other_answers for row in rows):
        return False
    count = len({label_key(row.example.output) for row in rows})
    if not 2 <= count <= _MOST_LABELS:
        return False
    if count <= _MANY_LABELS and len(rows) >= (2 if count <= _FEW_LABELS else 5) * count:
        return True
    pairs = {(row.example.input, label_key(row.example.output)) for row in rows}
    counts = Counter(label for _, label in pairs)
    lone = sum(times == 1 for times in counts.values())
    if any(character.isalpha() for label in counts for character in label):
        return lone <= 0.1 * len(pairs)
    return lone == 0 and count <= _MANY_LABELS  # The results of sums repeat by chance.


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


def doubts_about(rows: Sequence[Example], kind: Kind, settings: FileSettings) -> tuple[Doubt, ...]:
    """The doubts about one task's rows."""
    places = _places(rows) if settings.output_as == "text" and not settings.labels else ()
    conflicts = () if kind == "free-form" else _conflicts(rows)
    return (*places, *conflicts, *_spreadsheet_errors(rows))


def _conflicts(rows: Sequence[Example]) -> Iterator[Doubt]:
    answers = defaultdict[str, dict[frozenset[str], Example]](dict)
    for row in rows:
        answers[question(row)].setdefault(frozenset(map(label_key, row.answers)), row)
    if found := [list(each.values()) for each in answers.values() if len(each) > 1]:
        yield Doubt(
            "conflicting_answers",
            f"the rows of {counted(len(found), 'input')} disagree on the answer, so no model can "
            f"get them all right. The first are {found[0][0].source} and {found[0][1].source}.",
        )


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


def _refuse_unread_options(rows: Sequence[Example]) -> None:
    """Raises if labels such as 0, 1, 2 look like positions in a list that is not read."""
    labels = [] if rows[0].options else sorted({row.output for row in rows})
    styles = [style for style in PLACE_STYLES if labels == place_names(style, len(labels))]
    for column in (rows[0].columns or ()) if len(labels) > 1 and styles else ():
        lists = ((row, (row.columns or {}).get(column)) for row in rows)
        if all(_is_unread_list(texts, len(labels), row) for row, texts in lists):
            raise ShotcallerError(
                f"{rows[0].source}: the answers look like places in the list {column!r}, which "
                f"the model would never see. Set options={column} output_as={styles[0]}, or else "
                "`kind` to classification."
            )


def _is_unread_list(texts: object, length: int, row: Example) -> bool:
    return (
        isinstance(texts, list)
        and len(texts) == length
        and all(isinstance(text, str) for text in texts)
        and not all(text in row.input or text == row.output for text in texts)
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
