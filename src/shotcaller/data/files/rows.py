"""Records to examples: columns, templates, label words, options and answers."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from shotcaller.data.files.columns import column_key, root_keys
from shotcaller.data.files.layout import Layout
from shotcaller.data.files.record import OR_SKIP, Record, brief
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import ClassNames, Sheet
from shotcaller.data.files.splits import SPLIT_VALUES, FilePart
from shotcaller.data.formats.opening import MEGABYTE
from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

PLACE_STYLES = ("zero_based", "one_based", "letter")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_SHARE = re.compile(r"[01](\.0*)?|0?\.\d+|[\d.]+e-\d+|true|false")


class ParsedRow(NamedTuple):
    """An example, and what its record says about it."""

    example: Example
    states_options: bool  # True for an empty list too, which marks the row as free-form.
    label_words: tuple[str, ...]
    task: str
    split: FilePart
    source: str
    input: str  # the column or the template that was read

    @property
    def where(self) -> str:
        return str(self.example.source)


def answer_key(answer: str) -> str:
    """Answers are the same if only outer spaces or the storing of accents differ."""
    return unicodedata.normalize("NFC", answer.strip())


def label_key(label: str) -> str:
    """As `answer_key`; and 1.0 is 1, since pandas writes a column with a gap as decimals."""
    key = answer_key(label)
    return match[1] if key.endswith("0") and (match := _WHOLE_NUMBER.fullmatch(key)) else key


def place_names(style: str, count: int) -> list[str]:
    """How the first `count` options are named under a value of `output_as`."""
    if style == "letter":
        return list(ascii_uppercase[:count])
    return [str(index + (style == "one_based")) for index in range(count)]


def read_rows(sheet: Sheet, settings: FileSettings, *, split_known: bool) -> Iterator[ParsedRow]:
    """Every record's row. Whatever is left out, or looks wrong, is reported."""
    skipped, without_input, records = [], [], []
    for record in sheet.records:
        if isinstance(record, Record):
            records += [] if record.is_blank() else [record]
        elif settings.bad_rows == "stop":
            raise record
        else:
            skipped.append(str(record))
    if not records:
        return
    reader = _RowReader(records, settings, sheet.class_names, split_known)
    for record in records:
        try:
            row = reader.read(record)
        except ShotcallerError as error:
            if settings.bad_rows == "stop":
                raise
            skipped.append(str(error))
            continue
        if not row.example.input.strip():
            without_input.append(record.where)
        yield row
    reader.refuse_vectors()
    if skipped:
        logger.warning("Bad rows skipped: %d. The first is %s", len(skipped), skipped[0])
    if without_input:
        logger.warning(
            "%s: the input is empty (rows like this: %d).", without_input[0], len(without_input)
        )


class _RowReader:
    """Reads the records of one sheet. Together, they settle which column is which."""

    def __init__(
        self,
        records: Sequence[Record],
        settings: FileSettings,
        class_names: ClassNames,
        split_known: bool,
    ) -> None:
        self._settings = settings
        self._layout = layout = Layout(records, settings, "label" in class_names)
        self._input, self._output = layout.input, layout.output
        self._first = first = records[0]
        # The lists of answers, for as long as each could be one score for each class.
        self._vectors: set[tuple[str, ...]] | None = set()
        names = class_names.get(column_key(self._output), ())
        # Classes called A, B, C, as in MMLU, are places among the options.
        lettered = bool(names) and list(names) == place_names("letter", len(names))
        if (
            lettered
            and layout.output_as == "text"
            and not settings.labels
            and layout.options(first)
        ):
            layout.output_as = "letter"
        named = layout.output_as == "text" or (lettered and layout.output_as == "letter")
        self._words = _label_words(settings, names if named else ())
        self._label_words = tuple(dict.fromkeys(self._words.values()))
        # A column called task, split or source is just data if it is the input or the output.
        self._taken = root_keys(self._output) | {column_key(self._input)}
        self._names_tasks = first.has("task") and "task" not in self._taken
        marked = ["split"] if first.has("split") or not layout.splits else layout.splits
        self._split_columns = [] if split_known else marked

    def read(self, record: Record) -> ParsedRow:
        text = record.read(self._input)
        options = self._layout.read_options(record)
        output, *others = self._read_answers(record, options or ())
        group = self._settings.group and label_key(record.read(self._settings.group))
        example = Example(
            text, output, options or (), tuple(others), record.where, record.visible, group or None
        )
        length = len(text) + sum(map(len, (output, *others, *example.options)))
        if length > self._settings.max_row_mb * MEGABYTE:
            raise self._settings.row_too_long(record.where)
        task = self._optional_text(record, "task")
        if bool(task) != self._names_tasks:
            raise record.fault("some rows name their task and others do not. Name it on every row.")
        return ParsedRow(
            example,
            options is not None,
            self._label_words,
            task,
            self._read_split(record),
            self._optional_text(record, "source"),
            self._input,
        )

    def _read_split(self, record: Record) -> FilePart:
        found = set[FilePart]()
        for column in self._split_columns:
            word = self._optional_text(record, column)
            if word and column_key(word) not in SPLIT_VALUES:
                raise record.fault(
                    f"the split {word!r} is not train, dev or test. Mend the row, take the column "
                    f"{column!r} away, or {OR_SKIP}."
                )
            found.add(SPLIT_VALUES.get(column_key(word), ""))
        if len(found) > 1:
            raise record.fault(
                f"the columns {brief(self._split_columns)} name different splits. Rename the one "
                "that counts to `split`."
            )
        return found.pop() if found else ""

    def refuse_vectors(self) -> None:
        """After the last record: [1, 0, 0] must not mean that both 1 and 0 are right."""
        vectors = self._vectors or ()
        if len(set(map(len, vectors))) == 1 and any(len(set(vector)) > 1 for vector in vectors):
            raise self._first.fault(
                f"{self._output!r} holds a score for each class (one-hot), and not an answer. Give "
                f"each row one label, or score one class at a time with output={self._output}.0."
            )

    def _note_vector(self, answers: Sequence[str]) -> None:
        if self._vectors is not None and len(answers) > 1 and all(map(_SHARE.fullmatch, answers)):
            self._vectors.add(tuple(answers))
        else:
            self._vectors = None

    def _optional_text(self, record: Record, column: str) -> str:
        if column in self._taken or not record.has(column):
            return ""
        return "" if isinstance(record.get(column), list | dict) else record.text(column).strip()

    def _read_answers(self, record: Record, options: tuple[str, ...]) -> list[str]:
        column = self._output
        if "{" in column:
            answers = [record.fill(column)]
        elif options and (scores := record.scores(column)):
            best = max(scores.values())
            if best == min(scores.values()):
                raise record.fault(f"all options have the same score. Mend the row, or {OR_SKIP}.")
            answers = [option for option, score in scores.items() if score == best]
        else:
            answers = list(record.items(column, None))
        self._note_vector(answers)
        if not answers or not answers[0].strip():
            raise record.fault(f"the answer ({column}) is empty. Fill it in, or {OR_SKIP}.")
        if record.has("other_answers"):
            answers += record.items("other_answers", "\n|")
        if self._words:
            answers = [self._word(record, answer) for answer in answers]
        if self._layout.output_as != "text":
            answers = [self._option_at(record, answer, options) for answer in answers]
        elif options:
            answers = [_option_named(record, answer, options) for answer in answers]
        return list(dict.fromkeys(answer for answer in answers if answer.strip()))

    def _word(self, record: Record, label: str) -> str:
        if (key := _word_key(label)) in self._words:
            return self._words[key]
        raise record.fault(
            f"the label {brief(label)} is not one of {brief(list(self._words))}. "
            f"Give it a word in `labels`, mend the row, or {OR_SKIP}."
        )

    def _option_at(self, record: Record, place: str, options: tuple[str, ...]) -> str:
        style = self._layout.output_as
        if not options:
            raise record.fault(
                f"`output_as` is {style}, but the row has no options. Set `options`."
            )
        names = place_names(style, len(options))
        # Options that are objects may bring their own letters, and some rows then use numbers.
        setting = self._layout.options(record)
        parent = setting.rpartition(".")[0] if isinstance(setting, str) else ""
        if style == "letter" and parent and f"{parent}.label" in record.text_paths(lists=True):
            names = [name.strip().upper() for name in record.items(f"{parent}.label", None)]
        places = dict(zip(names, options, strict=False))
        if (key := label_key(place).upper()) not in places:
            raise record.fault(
                f"the answer {brief(place)} is none of {', '.join(places)}. "
                f"Mend the row, change `output_as`, or {OR_SKIP}."
            )
        return places[key]


def _label_words(settings: FileSettings, class_names: Sequence[str]) -> dict[str, str]:
    """The word for each label. Numbered classes may be given their words by number or by name."""
    words = {_word_key(label): word for label, word in settings.label_words.items()}
    numbered = {str(number): name for number, name in enumerate(class_names)}
    if not words:
        return numbered
    keys = {number: _word_key(name) for number, name in numbered.items()}
    return {number: words[key] for number, key in keys.items() if key in words} | words


def _word_key(label: str) -> str:
    """A boolean is true in JSON, True in Python and TRUE in Excel."""
    key = label_key(label)
    return key.lower() if key.lower() in ("true", "false") else key


def _option_named(record: Record, answer: str, options: tuple[str, ...]) -> str:
    if answer in options:
        return answer
    for option in options:
        if answer_key(option) == answer_key(answer):
            return option
    for option in options:
        if label_key(option) == label_key(answer):
            return option
    place = label_key(answer).upper()
    fitting = " or ".join(s for s in PLACE_STYLES if place in place_names(s, len(options)))
    remedy = f"set `output_as` to {fitting} if it is an option's place" if fitting else OR_SKIP
    raise record.fault(
        f"the answer {brief(answer)} is not among the options {brief(list(options))}. Mend the "
        f"row, or {remedy}."
    )
