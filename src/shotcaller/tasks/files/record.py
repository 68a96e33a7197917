"""One record's values as text. Every fault names the file and the line."""

import ast
import datetime
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.columns import column_key, parse_template
from shotcaller.tasks.formats.json_values import DECODER
from shotcaller.tasks.formats.text import whole_characters
from shotcaller.tasks.records import Example, Place

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_PYTHON_LIST = re.compile(rf"[\[(](?:[\s,]*(?:{_QUOTED}))+[\s,]*[\])]")


class Record:
    def __init__(self, where: Place | None, values: Mapping[str, Any]) -> None:
        self.where = where
        if not isinstance(values, dict):
            raise self.fault(f'{brief(values)} is no row. Write {{"input": ..., "output": ...}}.')
        self.values = values
        self.columns = tuple(values)
        self._by_key = _by_key(self.columns)

    def fault(self, message: str) -> ShotcallerError:
        return ShotcallerError(f"{self.where}: {message}" if self.where else message)

    def has(self, column: str) -> bool:
        return column_key(column) in self._by_key

    def is_blank(self) -> bool:
        return all(value in ("", None) for value in self.values.values())

    def get(self, column: str) -> Any:
        """A column's value. `a.b` and `a.0` reach into objects and lists."""
        if names := self._by_key.get(column_key(column)):
            if len(names) > 1:
                exact = [name for name in names if name.strip() == column]
                if len(exact) != 1:
                    raise self.fault(f"{len(names)} columns are called {column!r}. Rename one.")
                names = exact
            return self.values[names[0]]
        parent, _, key = column.rpartition(".")
        if not (parent and key):
            raise self.fault(f"no column {column!r}. The row has {brief(list(self.columns))}.")
        value = self.get(parent)
        if isinstance(value, dict):
            return Record(self.where, value).get(key)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            return value[int(key)]
        raise self.fault(f"{parent!r} has no part {key!r}: it holds {brief(value)}.")

    def text(self, column: str) -> str:
        return self._as_text(self.get(column), column)

    def fill(self, template: str) -> str:
        pieces = parse_template(template)
        return "".join(
            [text if column is None else text + self.text(column) for text, column in pieces]
        )

    def items(self, column: str, separators: str | None) -> tuple[str, ...]:
        """A list. Text is split at the first of `separators` that it has; with None, not at all."""
        value = self.get(column)
        if not isinstance(value, list):
            cell = self._as_text(value, column)
            value = [cell] if separators is None else _split_cell(cell, separators)
        return tuple([self._as_text(_joined(item), column) for item in value])

    def _as_text(self, value: Any, column: str) -> str:
        match value:
            case str():
                return whole_characters(value)
            case None:
                return ""
            case bool():
                return str(value).lower()
            case float() if math.isnan(value):
                return ""
            case int() | float() | Decimal() | datetime.date() | datetime.time():
                return str(value)
            case bytes():
                with suppress(UnicodeDecodeError):
                    return value.decode()
        part = next(iter(value), "") if isinstance(value, dict) else 0
        raise self.fault(
            f"{column!r} holds {brief(value)}, not text. Name a part of it, as in {column}.{part}."
        )


def column_text(row: Example, column: str) -> str:
    """The text of a column of the row's file, named as in the `input` setting."""
    return Record(row.source, row.columns or {}).text(column)


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


@lru_cache(maxsize=256)
def _by_key(columns: tuple[str, ...]) -> dict[str, list[str]]:
    by_key: dict[str, list[str]] = {}
    for column in columns:
        by_key.setdefault(column_key(column), []).append(column)
    return by_key


def _joined(item: Any) -> Any:
    """Exports of UnpredicTable have each option as a list of its characters."""
    if isinstance(item, list) and all(isinstance(part, str) and len(part) == 1 for part in item):
        return "".join(item)
    return item


@lru_cache(maxsize=256)
def _split_cell(cell: str, separators: str) -> list[Any]:
    """A list as JSON, Python or NumPy print it, or as people type it."""
    cell = cell.strip()
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(DECODER.decode(cell))
    if _PYTHON_LIST.fullmatch(cell):
        # One at a time: NumPy writes no commas, and Python would join such strings into one.
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    if re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]", cell):
        cell, separators = cell[1:-1], ","
    separator = next((character for character in separators if character in cell), separators[0])
    return [item.strip() for item in cell.split(separator) if item.strip()]
