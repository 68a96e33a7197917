"""Which of a sheet's columns are its input, its output and its options."""

import logging
from string import ascii_uppercase

from shotcaller.data.files.columns import (
    NAMES,
    RARER_OUTPUTS,
    SCORED_OPTIONS,
    column_key,
    option_columns,
    root_keys,
)
from shotcaller.data.files.record import Record, brief
from shotcaller.data.files.settings import FileSettings

logger = logging.getLogger(__name__)

_BOOKKEEPING = {"task", "split", "source", "otheranswers", "id", "idx", "index"}

# The column that lists a record's options, or a template for each, or None if it states none.
Options = str | tuple[str, ...] | None


class Layout:
    """The settings, with what they leave open filled in from a sheet's first record."""

    def __init__(self, first: Record, settings: FileSettings) -> None:
        self._settings = settings
        self._given_options = settings.options
        self._options: dict[tuple[str, ...], Options] = {}
        self._option_columns: set[str] = set()
        self.output_as = settings.output_as
        if len(first.columns) > 1 and all(name.isdecimal() for name in first.columns):
            self._by_position(first)
        else:
            self._by_name(first)
        if self.input == self.output:
            raise first.fault(f"{self.input!r} is both `input` and `output`. Change one.")
        if settings.input is None:
            self._mention_unused(first)

    def _by_name(self, first: Record) -> None:
        settings = self._settings
        scored = SCORED_OPTIONS if first.has(SCORED_OPTIONS) else None
        if settings.kind == "free-form":
            scored = None
        self.input = settings.input or _usual_column(first, "input")
        self.output = settings.output or scored or _usual_column(first, "output")
        if scored and column_key(self.output) == column_key(scored):
            self._given_options = settings.options or scored

    def _by_position(self, first: Record) -> None:
        """Without names, the input comes first, the answer last and any options in between."""
        settings, (start, *between, end) = self._settings, first.columns
        self.input, self.output = settings.input or start, settings.output or end
        if len(between) > 1 and (self.input, self.output) == (start, end) and not settings.kind:
            self._given_options = settings.options or tuple(between)
            answer = first.text(end).strip()
            is_letter = answer in list(ascii_uppercase[: len(between)])
            if is_letter and answer not in map(first.text, between) and self.output_as == "text":
                self.output_as = "letter"

    def options(self, record: Record) -> Options:
        """Where this record's options are. Records may differ in their columns."""
        if record.columns not in self._options:
            self._options[record.columns] = self._find_options(record)
        return self._options[record.columns]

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
        settings = (self.input, self.output, self._settings.group or "", *listed)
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
    if "messages.0.content" in record.text_paths():
        raise record.fault(
            f"{problem}. For a chat, set input=messages.-2.content output=messages.-1.content."
        )
    headless = " If its first line is a row too, set header=false." if record.from_grid else ""
    raise record.fault(f"{problem}. Set `{part}` to one of {brief(record.text_paths())}.{headless}")
