"""Records to examples: columns, templates, label words, options and answers."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.columns import NAMES, column_key, option_columns, root_keys
from shotcaller.tasks.files.record import Record, brief
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.files.sheets import ClassNames, Sheet
from shotcaller.tasks.files.splits import SPLITS, Split
from shotcaller.tasks.formats.limits import MEGABYTE
from shotcaller.tasks.records import Example

logger = logging.getLogger(__name__)

_OR_SKIP = "set `bad_rows` to skip"
_OWN_COLUMNS = {"task", "split", "source", "otheranswers", "id", "idx", "index"}


class Row(NamedTuple):
    """An example, and what its record says about it."""

    where: str
    example: Example
    states_options: bool  # Even an empty list is a statement: that the row is free-form.
    label_words: tuple[str, ...]
    task: str
    split: Split
    source: str


def answer_key(answer: str) -> str:
    """Answers are the same if only outer spaces or the storing of accents differ."""
    return unicodedata.normalize("NFC", answer.strip())


def read_rows(sheet: Sheet, settings: FileSettings, *, split_known: bool) -> Iterator[Row]:
    """Every record's row. Whatever is left out, or looks wrong, is reported."""
    reader = None
    skipped, without_input = [], []
    for where, values in sheet.records:
        record = Record(where, values)
        if record.is_blank():
            continue
        reader = reader or _RowReader(record, settings, sheet.class_names, split_known)
        try:
            row = reader.read(record)
        except ShotcallerError as error:
            if settings.bad_rows == "stop":
                raise
            skipped.append(str(error))
            continue
        if not row.example.input.strip():
            without_input.append(where)
        yield row
    if skipped:
        logger.warning("Bad rows skipped: %d. The first is %s", len(skipped), skipped[0])
    if without_input:
        logger.warning(
            "%s: the input is empty (rows like this: %d).", without_input[0], len(without_input)
        )


class _RowReader:
    """Reads the records of one sheet. The first one settles the input and output columns."""

    def __init__(
        self, first: Record, settings: FileSettings, class_names: ClassNames, split_known: bool
    ) -> None:
        self._settings = settings
        self._split_known = split_known
        self._input = settings.input or _usual_column(first, "input")
        self._output = settings.output or _usual_column(first, "output")
        if self._input == self._output:
            raise first.fault(f"{self._input!r} is both `input` and `output`. Change one.")
        self._options: dict[tuple[str, ...], str | tuple[str, ...] | None] = {}
        names = class_names.get(column_key(self._output), ())
        self._words = _label_words(settings, names if settings.output_as == "text" else ())
        self._label_words = tuple(dict.fromkeys(self._words.values()))
        # A column called task, split or source is just data if it is the input or the output.
        self._taken = root_keys(self._output) | {column_key(self._input)}
        self._names_tasks = first.has("task") and "task" not in self._taken
        if settings.input is None:
            self._mention_unused(first)

    def read(self, record: Record) -> Row:
        text = record.fill(self._input) if "{" in self._input else record.text(self._input)
        options = self._read_options(record)
        output, *others = self._read_answers(record, options or ())
        example = Example(text, output, options or (), tuple(others), record.where, record.values)
        length = len(text) + sum(map(len, (output, *others, *example.options)))
        if length > self._settings.max_row_mb * MEGABYTE:
            raise self._settings.row_too_long(record.where)
        task = self._note(record, "task")
        if bool(task) != self._names_tasks:
            raise record.fault("some rows name their task and others do not. Name it on every row.")
        split = "" if self._split_known else self._note(record, "split").lower()
        if split and split not in SPLITS:
            raise record.fault(f"the split {split!r} is not train, dev or test. Rename its column.")
        return Row(
            str(record.where),
            example,
            options is not None,
            self._label_words,
            task,
            SPLITS.get(split, ""),
            self._note(record, "source"),
        )

    def _note(self, record: Record, column: str) -> str:
        if column in self._taken or not record.has(column):
            return ""
        return "" if isinstance(record.get(column), list | dict) else record.text(column).strip()

    def _options_setting(self, record: Record) -> str | tuple[str, ...] | None:
        """The column that lists this record's options, or a template for each."""
        if record.columns not in self._options:
            self._options[record.columns] = self._find_options(record)
        return self._options[record.columns]

    def _find_options(self, record: Record) -> str | tuple[str, ...] | None:
        options = self._settings.options
        if self._settings.kind == "free-form":
            return ()
        if isinstance(options, str):
            return options
        # An input that spells out "A. {A} B. {B}" wants the letters as its options.
        taken = root_keys(self._input) | root_keys(self._output)
        free = {column_key(name): name for name in record.columns if column_key(name) not in taken}
        if not options:
            if free.keys() & NAMES["options"]:
                return _usual_column(record, "options")
            options = tuple(option_columns(free.values()))
        if all(column_key(option) in free for option in options):
            return tuple(f"{{{column}}}" for column in options) or None
        return options

    def _read_options(self, record: Record) -> tuple[str, ...] | None:
        setting = self._options_setting(record)
        if setting is None:
            return None
        if isinstance(setting, str):
            if record.get(setting) in (None, ""):
                return None
            options = record.items(setting, "\n|;,")
        else:
            options = tuple(map(record.fill, setting))
            while options and not options[-1].strip():  # Some questions have fewer options.
                options = options[:-1]
        if len(options) == 1 or not all(map(str.strip, options)):
            raise record.fault(
                f"the options {brief(list(options))} must be two or more, and none empty. "
                "In one cell, write them as a JSON list or with | between them."
            )
        return options

    def _read_answers(self, record: Record, options: tuple[str, ...]) -> list[str]:
        column = self._output
        answers = [record.fill(column)] if "{" in column else list(record.items(column, None))
        if not answers or not answers[0].strip():
            raise record.fault(f"the answer ({column}) is empty. Fill it in, or {_OR_SKIP}.")
        if record.has("other_answers"):
            answers += record.items("other_answers", "\n|")
        if self._words:
            answers = [self._word(record, answer) for answer in answers]
        if self._settings.output_as != "text":
            answers = [self._option_at(record, answer, options) for answer in answers]
        elif options:
            answers = [_option_named(record, answer, options) for answer in answers]
        return list(dict.fromkeys(answer for answer in answers if answer.strip()))

    def _word(self, record: Record, label: str) -> str:
        if (key := _label_key(label)) in self._words:
            return self._words[key]
        raise record.fault(
            f"the label {brief(label)} is not one of {brief(list(self._words))}. "
            f"Give it a word in `labels`, mend the row, or {_OR_SKIP}."
        )

    def _option_at(self, record: Record, place: str, options: tuple[str, ...]) -> str:
        style = self._settings.output_as
        if not options:
            raise record.fault(
                f"`output_as` is {style}, but the row has no options. Set `options`."
            )
        first = int(style == "one_based")
        numbers = map(str, range(first, first + len(options)))
        places = dict(zip(ascii_uppercase if style == "letter" else numbers, options, strict=False))
        if (key := place.strip().upper()) not in places:
            raise record.fault(
                f"the answer {brief(place)} is none of {', '.join(places)}. "
                f"Mend the row, change `output_as`, or {_OR_SKIP}."
            )
        return places[key]

    def _mention_unused(self, record: Record) -> None:
        """A passage or an instruction in another column is easily forgotten."""
        options = self._options_setting(record) or ()
        settings = (
            self._input,
            self._output,
            *([options] if isinstance(options, str) else options),
        )
        used = _OWN_COLUMNS.union(*map(root_keys, settings))
        if unused := [name for name in record.columns if column_key(name) not in used]:
            logger.info(
                "%s: the input is the column %r alone; a template in `input` can add %s.",
                str(record.where).rpartition(", ")[0],
                self._input,
                brief(unused),
            )


def _usual_column(record: Record, part: str) -> str:
    if record.has(part):
        return part
    found = [name for name in NAMES[part] if record.has(name)]
    if len(found) == 1:
        return found[0]
    problem = f"{' or '.join(found)} could be the {part}" if found else f"there is no {part} column"
    raise record.fault(f"{problem}. Set `{part}` to one of {brief(list(record.columns))}.")


def _label_words(settings: FileSettings, class_names: Sequence[str]) -> dict[str, str]:
    """The word for each label. Numbered classes may be given their words by number or by name."""
    words = {_label_key(label): word for label, word in settings.label_words.items()}
    numbered = {str(number): name for number, name in enumerate(class_names)}
    if not words:
        return numbered
    keys = {number: _label_key(name) for number, name in numbered.items()}
    return {number: words[key] for number, key in keys.items() if key in words} | words


def _label_key(label: str) -> str:
    """A boolean is true in JSON, True in Python and TRUE in Excel."""
    key = answer_key(label)
    return key.lower() if key.lower() in ("true", "false") else key


def _option_named(record: Record, answer: str, options: tuple[str, ...]) -> str:
    if answer in options:
        return answer
    for option in options:
        if answer_key(option) == answer_key(answer):
            return option
    raise record.fault(
        f"the answer {brief(answer)} is not among the options {brief(list(options))}. Mend the "
        "row, or set `output_as` if the answer is an option's number or letter."
    )
