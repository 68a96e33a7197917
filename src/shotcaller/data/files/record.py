"""One record's values as text. Every fault names the file and the line."""

import ast
import datetime
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from shotcaller.data.files.columns import column_key, parse_template
from shotcaller.data.formats.json_values import DECODER
from shotcaller.data.formats.opening import check_width
from shotcaller.data.formats.text import ErrorCell, whole_characters
from shotcaller.data.records import Example, Place
from shotcaller.errors import ShotcallerError

OR_SKIP = "set `bad_rows` to skip"

_INDEX = re.compile(r"-?\d{1,9}")
_MAX_DEPTH = 8
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_PYTHON_LIST = re.compile(rf"[\[(](?:[\s,]*(?:{_QUOTED}))+[\s,]*[\])]")


class Record:
    """One row's values by column. A nested row can also name the values `around` it."""

    def __init__(
        self,
        where: Place | None,
        values: Mapping[str, Any],
        around: Mapping[str, Any] | None = None,
        *,
        from_grid: bool = False,
    ) -> None:
        self.where = where
        if not isinstance(values, dict):
            raise self.fault(f'{brief(values)} is no row. Write {{"input": ..., "output": ...}}.')
        check_width(where, len(values))
        self.values: dict[str, Any] = values
        self.visible: dict[str, Any] = {**around, **values} if around else values
        self.from_grid = from_grid
        self.columns = tuple(values)
        self._by_key = _by_key(self.columns)

    def fault(self, message: str) -> ShotcallerError:
        return ShotcallerError(f"{self.where}: {message}" if self.where else message)

    def has(self, column: str) -> bool:
        return column_key(column) in self._by_key

    def is_blank(self) -> bool:
        return all(value in ("", None) for value in self.values.values())

    def get(self, path: str) -> Any:
        """The value of a column, or of a path into it.

        `a.b` is a part of an object, `a.0` and `a.-1` are items of a list, and `a.b` of a list of
        objects is the list of their parts.
        """
        key = column_key(path)
        if names := self._by_key.get(key) or _by_key(tuple(self.visible)).get(key):
            if len(names) > 1:
                exact = [name for name in names if name.strip() == path]
                if len(exact) != 1:
                    raise self.fault(f"{len(names)} columns are called {path!r}. Rename one.")
                names = exact
            return self.visible[names[0]]
        parent, _, key = path.rpartition(".")
        if not (parent and key):
            raise self.fault(f"no column {path!r}. The row has {brief(list(self.visible))}.")
        return self._part(self.get(parent), key, parent)

    def _part(self, value: Any, key: str, parent: str) -> Any:
        if isinstance(value, dict):
            return Record(self.where, value).get(key)
        if isinstance(value, list) and not _INDEX.fullmatch(key):
            return [self._part(item, key, parent) for item in value]
        if isinstance(value, list) and -len(value) <= int(key) < len(value):
            return value[int(key)]
        raise self.fault(f"{parent!r} has no part {key!r}: it holds {brief(value)}.")

    def text_paths(self, *, lists: bool = False) -> list[str]:
        """The paths that lead to text; with `lists`, also through every item of a list."""
        return [path for path, _ in _leaves(self.values, "", lists)]

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each path that leads to text, with that text."""
        return _leaves(self.values, "", lists=False)

    def text(self, column: str) -> str:
        return self._as_text(self.get(column), column)

    def read(self, setting: str) -> str:
        """The text of a setting that is either a column or a template."""
        return self.fill(setting) if "{" in setting else self.text(setting)

    def fill(self, template: str) -> str:
        pieces = parse_template(template)
        return "".join(
            [text if column is None else text + self.text(column) for text, column in pieces]
        )

    def items(self, column: str, separators: str | None) -> tuple[str, ...]:
        """A list. Text is split at the first of `separators` that it has; with None, not at all."""
        value = self.get(column)
        if isinstance(value, dict):
            raise self._not_text(value, column, lists=True)
        if not isinstance(value, list):
            cell = self._as_text(value, column)
            value = [cell] if separators is None else split_cell(cell, separators)
        elif value and isinstance(value[0], dict):
            raise self._not_text(value, column, lists=True)
        return tuple([self._as_text(_joined(item), column) for item in value])

    def scores(self, column: str) -> dict[str, float] | None:
        """The column's value, if it is an object that gives each option a score."""
        value = self.get(column)
        if isinstance(value, dict) and len(value) > 1:
            with suppress(TypeError, ValueError):
                # Parquet gives each row the keys of all rows, with no value for the others'.
                return {whole_characters(k): float(v) for k, v in value.items() if v is not None}
        return None

    def _as_text(self, value: Any, column: str) -> str:
        match value:
            case ErrorCell():
                raise self.fault(
                    f"{column!r} holds the error {value}. Mend its formula, or {OR_SKIP}."
                )
            case str():
                return whole_characters(value)
            case [str(text)]:
                return whole_characters(text)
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
        raise self._not_text(value, column, lists=False)

    def _not_text(self, value: Any, column: str, *, lists: bool) -> ShotcallerError:
        leaves = sorted(_leaves(value, column, lists), key=lambda leaf: -len(leaf[1]))
        remedy = f"Name a part of it, as in {leaves[0][0]}" if leaves else f"Mend it, or {OR_SKIP}"
        return self.fault(f"{column!r} holds {brief(value)}, not text. {remedy}.")


def column_text(row: Example, column: str) -> str:
    """The text of a column of the row's file, named as in the `input` setting."""
    return Record(row.source, row.columns or {}).text(column)


def brief(value: object) -> str:
    """A value for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def _leaves(value: Any, path: str, lists: bool) -> Iterator[tuple[str, str]]:
    """Each path below `path` that leads to text, with a sample of that text."""
    if path.count(".") > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, f"{path}.{key}" if path else key, lists)
    elif not isinstance(value, list):
        if not isinstance(value, bytes):
            yield path, "" if value is None else str(value)
    elif value:  # The last item, since a chat begins with what all rows share.
        yield from _leaves(value[-1], path if lists else f"{path}.-1", lists)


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
def split_cell(cell: str, separators: str) -> list[Any]:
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
