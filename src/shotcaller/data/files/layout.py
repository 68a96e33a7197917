"""Which of a sheet's columns are its input, its output and its options."""

import logging
from collections.abc import Sequence
from string import ascii_uppercase

from shotcaller.data.files.columns import (
    NAMES,
    RARER_OUTPUTS,
    SCORED_OPTIONS,
    column_key,
    option_columns,
    root_keys,
)
from shotcaller.data.files.contents import Contents
from shotcaller.data.files.record import Record, brief
from shotcaller.data.files.settings import FileSettings

logger = logging.getLogger(__name__)

_BOOKKEEPING = {"task", "split", "source", "otheranswers", "id", "idx", "index", "label"}
_LABEL_NAMES = ("label_text", "label_name")
_LEAST_ROWS = 5  # Fewer say nothing about what a column is.

# The column that lists a record's options, or a template for each, or None if it states none.
Options = str | tuple[str, ...] | None


class Layout:
    """The settings, with what they leave open filled in from a sheet's records."""

    def __init__(
        self, records: Sequence[Record], settings: FileSettings, named_classes: bool
    ) -> None:
        first, contents = records[0], Contents(records)
        self._settings = settings
        self._given_options = settings.options
        self._options: dict[tuple[str, ...], Options] = {}
        self._option_columns: set[str] = set()
        self.output_as = settings.output_as
        splits = contents.split_columns()
        if len(first.columns) > 1 and all(name.isdecimal() for name in first.columns):
            columns = [c for c in first.columns if c not in splits and contents.variety(c)]
            self._by_position(columns if len(columns) > 1 else first.columns, contents)
        else:
            self._by_name(first, named_classes)
            self._check_input(first, contents)
        if self.input == self.output:
            raise first.fault(f"{self.input!r} is both `input` and `output`. Change one.")
        taken = root_keys(self.input) | root_keys(self.output)
        # The columns that say which split a row is in. They must agree.
        self.splits = [column for column in splits if column_key(column) not in taken]
        if settings.input is None:
            self._mention_unused(first)

    def _by_name(self, first: Record, named_classes: bool) -> None:
        settings = self._settings
        free_form = settings.kind == "free-form"
        scored = SCORED_OPTIONS if first.has(SCORED_OPTIONS) and not free_form else None
        self.input = settings.input or _usual_column(first, "input")
        self.output = settings.output or scored or _usual_column(first, "output")
        if first.has(self.output) and first.scores(self.output):
            self._given_options = settings.options or self.output
        told = settings.output or settings.labels or named_classes or self.output_as != "text"
        if self.output == "label" and not told and not self.options(first):
            words = next(filter(first.has, _LABEL_NAMES), None)
            if words and str(first.get("label")).lstrip("-").isdecimal():
                self.output = words

    def _check_input(self, first: Record, contents: Contents) -> None:
        """A column with a usual name may hold only what many rows share, such as an instruction."""
        if self._settings.input or len(contents.sample) < _LEAST_ROWS or self.options(first):
            return
        taken = root_keys(self.output) | _BOOKKEEPING
        if all(column_key(name) in taken | root_keys(self.input) for name in first.columns):
            return
        other = contents.likely_input(taken)
        variety = contents.variety(self.input)
        is_text = _is_text(first.get(self.input))
        if (
            is_text
            and other
            and contents.is_prose(other)
            and 0 < 2 * variety <= contents.variety(other)
        ):
            raise first.fault(
                f"the column {self.input!r} repeats, and {other!r} tells the rows apart. Set "
                f"`input` to one of them, or to both, as in '{{{self.input}}} {{{other}}}'."
            )

    def _by_position(self, columns: Sequence[str], contents: Contents) -> None:
        """Without names, only two orders are plain: input and answer, or options between them."""
        settings, (start, *between, end) = self._settings, columns
        self.input, self.output = settings.input or start, settings.output or end
        if not between:
            # An input cannot have far fewer values than its answers, so that one is the label.
            swapped = 2 < 2 * contents.variety(start) <= contents.variety(end)
            given = settings.input or settings.output
            if settings.input == end or settings.output == start or (swapped and not given):
                self.input, self.output = settings.input or end, settings.output or start
            return
        if (self.input, self.output) == (start, end) and self._take_options(between, contents):
            return
        text = settings.input or contents.likely_input(root_keys(settings.output or "")) or start
        answer = settings.output or contents.likely_output([c for c in columns if c != text])
        if not (settings.input or settings.output) or (text, answer) != (self.input, self.output):
            raise contents.sample[0].fault(
                f"the {len(columns)} columns have no names, so set `input` and `output`. By what "
                f"they hold, that may be input={text} output={answer}."
            )

    def _take_options(self, between: Sequence[str], contents: Contents) -> bool:
        """Takes the columns between input and answer for options, if most answers point to one."""
        settings = self._settings
        if settings.options:
            return True
        if len(between) < 2 or settings.kind in ("classification", "free-form"):
            return False
        named = lettered = numbered = 0
        for record in contents.sample:
            answer, *cells = (str(record.values.get(c)).strip() for c in (self.output, *between))
            named += answer in cells
            lettered += answer.upper() in list(ascii_uppercase[: len(between)])
            numbered += answer in map(str, range(len(between) + 1))
        # Numbers are as often labels, so they count only beside a question.
        if self.output_as == "text" and not contents.is_prose(self.input):
            numbered = 0
        if 2 * max(named, lettered, numbered) <= len(contents.sample):
            return False
        self._given_options = tuple(between)
        if lettered > max(named, numbered) and self.output_as == "text":
            self.output_as = "letter"
        return True

    def options(self, record: Record) -> Options:
        """Where this record's options are. Records may differ in their columns."""
        if record.columns not in self._options:
            self._options[record.columns] = self._find_options(record)
        return self._options[record.columns]

    def read_options(self, record: Record) -> tuple[str, ...] | None:
        """The record's options, or None if it states none."""
        setting = self.options(record)
        if setting is None:
            return None
        if isinstance(setting, str):
            if record.get(setting) in (None, ""):
                return None
            options = tuple(record.scores(setting) or record.items(setting, "\n|;,"))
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

    def _find_options(self, record: Record) -> Options:
        options = self._given_options
        if self._settings.kind == "free-form":
            return ()
        if isinstance(options, str):
            return options
        # An input that spells out "A. {A} B. {B}" wants the letters as its options.
        taken = root_keys(self.input) | root_keys(self.output)
        free = {column_key(name): name for name in record.columns if column_key(name) not in taken}
        if not options:
            if free.keys() & NAMES["options"]:
                return _usual_column(record, "options")
            options = tuple(option_columns(free.values()))
        columns = [name for name in options if column_key(name) in free or _is_path(name, record)]
        if len(columns) < min(len(options), 2):
            return options
        self._option_columns.update(columns)  # A later record may have fewer options.
        if unknown := [name for name in options if name not in self._option_columns]:
            raise record.fault(
                f"`options` names {unknown[0]!r}, which is no column here. "
                f"Choose from {brief(record.text_paths())}."
            )
        return tuple(f"{{{column}}}" for column in columns) or None

    def _mention_unused(self, record: Record) -> None:
        """Name the unused text columns, since one may hold a passage or an instruction."""
        options = self.options(record) or ()
        listed = [options] if isinstance(options, str) else options
        settings = (self.input, self.output, self._settings.group or "", *self.splits, *listed)
        used = _BOOKKEEPING.union(*map(root_keys, settings))
        names = (
            name
            for name, value in record.visible.items()
            if (name in record.columns or "." not in name) and _is_text(value)
        )
        if unused := [name for name in names if column_key(name) not in used]:
            logger.info(
                "%s: the input is the column %r alone; a template in `input` can add %s.",
                str(record.where).rpartition(", ")[0],
                self.input,
                brief(unused),
            )


def _is_text(value: object) -> bool:
    one = value[0] if isinstance(value, list) and len(value) == 1 else value
    return not isinstance(one, list | dict)


def _is_path(name: str, record: Record) -> bool:
    root, _, rest = name.partition(".")
    return bool(rest) and record.has(root) and isinstance(record.get(root), list | dict)


def _usual_column(record: Record, part: str) -> str:
    found = [part] if record.has(part) else list(filter(record.has, NAMES[part]))
    if not found and part == "output":
        found = list(filter(record.has, RARER_OUTPUTS))
    if len(found) == 1:
        nested = f"{found[0]}.text"  # Answers and choices often come with a span or a letter.
        return nested if nested in record.text_paths(lists=True) else found[0]
    problem = f"{' or '.join(found)} could be the {part}" if found else f"there is no {part} column"
    if "messages.-1.content" in record.text_paths():
        raise record.fault(
            f"{problem}. For a chat, set input=messages.-2.content output=messages.-1.content."
        )
    objects = (name for name, value in record.values.items() if isinstance(value, dict))
    if part == "output" and (scored := next(filter(record.scores, objects), None)):
        raise record.fault(
            f"{problem}. If {scored!r} scores each class, set output={scored} options={scored}; "
            f"or else set `output` to one of {brief(list(record.columns))}."
        )
    headless = " If its first line is a row too, set header=false." if record.from_grid else ""
    raise record.fault(f"{problem}. Set `{part}` to one of {brief(record.text_paths())}.{headless}")
