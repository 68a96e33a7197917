"""One record to one example: templates, label words, options and answers."""

import ast
import datetime
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, NamedTuple

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.columns import NAMES, column_key, parse_template
from shotcaller.tasks.files.limits import row_too_long
from shotcaller.tasks.files.settings import MEGABYTE, FileSettings
from shotcaller.tasks.records import Example


class Row(NamedTuple):
    """An example and what its record says about it."""

    where: str
    example: Example
    states_options: bool  # Even an empty list of options is a statement: the row is free-form.
    task: str
    split: str
    source: str


def read_row(where: str, values: Mapping[str, Any], settings: FileSettings) -> Row:
    record = _Record(where, values)
    text = record.render(settings.input or record.choose("input"))
    options = _options(record, settings)
    output, *others = _answers(record, settings, options or ())
    example = Example(text, output, options or (), tuple(others))
    if len(text) + sum(map(len, example.answers + example.options)) > (
        settings.max_row_mb * MEGABYTE
    ):
        raise row_too_long(where, settings)
    task, split, source = (record.note(name) for name in ("task", "split", "source"))
    if not task and record.has("task"):
        raise record.fault("the task's name is empty. Fill it in on every row.")
    return Row(where, example, options is not None, task, split, source)


def _options(record: "_Record", settings: FileSettings) -> tuple[str, ...] | None:
    if settings.kind == "free-form":
        return ()
    if isinstance(settings.options, tuple):
        filled = (record.fill(template) for template in settings.options)
        return tuple(option for option in filled if option.strip())
    if settings.options or any(map(record.has, NAMES["options"])):
        return record.items(settings.options or record.choose("options"))
    return None


def _answers(record: "_Record", settings: FileSettings, options: tuple[str, ...]) -> list[str]:
    column = settings.output or record.choose("output")
    value = record.fill(column) if "{" in column else record.get(column)
    answers = [
        record.text(item, column) for item in (value if isinstance(value, list) else [value])
    ]
    if record.has("other_answers"):
        answers += record.items("other_answers")
    if not answers or not answers[0].strip():
        raise record.fault(f"the answer ({column!r}) is empty. Fill it in, or remove the row.")
    if settings.labels:
        answers = [_label_word(record, answer, settings) for answer in answers]
    if options:
        answers = [_option(record, answer, options, settings) for answer in answers]
    elif settings.output_as != "text":
        raise record.fault(f"output_as is {settings.output_as}, but the row has no options.")
    return list(dict.fromkeys(answers))


def _label_word(record: "_Record", answer: str, settings: FileSettings) -> str:
    words = {str(label): word for label, word in settings.labels.items()}
    if answer.strip() not in words:
        raise record.fault(
            f"the label {_quote(answer)} is not in `labels` ({', '.join(words)}). "
            "Give it a word, or mend the row."
        )
    return words[answer.strip()]


def _option(
    record: "_Record", answer: str, options: tuple[str, ...], settings: FileSettings
) -> str:
    if settings.output_as == "text":
        if answer in options or answer.strip() in map(str.strip, options):
            return answer
        raise record.fault(
            f"the answer {_quote(answer)} is not among the options {_quote(list(options))}. Mend "
            "the row, or set output_as if the answer is an option's number or letter."
        )
    first = 1 if settings.output_as == "one_based" else 0
    numbers = map(str, range(first, first + len(options)))
    places = dict(
        zip(ascii_uppercase if settings.output_as == "letter" else numbers, options, strict=False)
    )
    if (place := answer.strip().upper()) not in places:
        raise record.fault(
            f"the answer {_quote(answer)} is none of {', '.join(places)}. "
            "Mend the row, or change output_as."
        )
    return places[place]


def _quote(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


@lru_cache(maxsize=256)
def _index(columns: tuple[str, ...]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for column in columns:
        index.setdefault(column_key(column), []).append(column)
    return index


class _Record:
    """A record's values as text. Every fault names the file and the line."""

    def __init__(self, where: str, values: Mapping[str, Any]) -> None:
        self._where = where
        self._values = values
        self._columns = _index(tuple(values))

    def fault(self, message: str) -> ShotcallerError:
        return ShotcallerError(f"{self._where}: {message}")

    def has(self, column: str) -> bool:
        return column_key(column) in self._columns

    def choose(self, part: str) -> str:
        """The column that plays this part, going by the usual names."""
        if part in self._columns:
            return part
        found = [name for name in NAMES[part] if name in self._columns]
        if len(found) == 1:
            return found[0]
        problem = f"{' or '.join(found)} could be the {part}" if found else f"no {part} column"
        raise self.fault(f"{problem}. Set `{part}` to one of {_quote(list(self._values))}.")

    def get(self, column: str) -> Any:
        """A column's value. `a.b` and `a.0` reach into objects and lists."""
        if names := self._columns.get(column_key(column)):
            if len(names) > 1 and column not in names:
                raise self.fault(f"the columns {names} have the same name. Rename one.")
            return self._values[column if column in names else names[0]]
        parent, _, key = column.rpartition(".")
        if not parent:
            raise self.fault(f"no column {column!r}. There are {_quote(list(self._values))}.")
        value = self.get(parent)
        if isinstance(value, dict):
            return _Record(self._where, value).get(key)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            return value[int(key)]
        raise self.fault(f"{parent!r} has no part {key!r}: it is {_quote(value)}.")

    def render(self, setting: str) -> str:
        return self.fill(setting) if "{" in setting else self.text(self.get(setting), setting)

    def fill(self, template: str) -> str:
        return "".join(
            text if column is None else text + self.text(self.get(column), column)
            for text, column in parse_template(template)
        )

    def note(self, column: str) -> str:
        return self.render(column).strip() if self.has(column) else ""

    def text(self, value: Any, column: str) -> str:
        match value:
            case str():
                return value
            case None:
                return ""
            case bool():
                return str(value).lower()
            case float() if math.isnan(value):
                return ""
            case int() | float() | Decimal() | datetime.date() | datetime.time():
                return str(value)
        raise self.fault(
            f"{column!r} holds {_quote(value)}, not text. Name a part of it, "
            f"as in {column}.text or {column}.0."
        )

    def items(self, column: str) -> tuple[str, ...]:
        value = self.get(column)
        if not isinstance(value, list):
            value = _split_cell(self.text(value, column))
        return tuple(self.text(item, column) for item in value)


def _split_cell(cell: str) -> list[Any]:
    if not (cell := cell.strip()):
        return []
    if cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            try:
                return list(parse(cell))
            except (ValueError, SyntaxError):
                continue
    return [item.strip() for item in re.split(r"\|", cell)]
