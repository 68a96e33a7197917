"""JSON and JSON Lines, with numbers kept as they were written and a line for every row."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.columns import header_test
from shotcaller.tasks.files.limits import read_bytes
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.files.text import decode
from shotcaller.tasks.records import Place

Located = tuple[Place, Any]

# Joining files leaves byte-order marks between the rows.
_VISIBLE = re.compile(r"[^\s\ufeff\x1a]")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError("a key is there twice")
    return values


DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_object,
)


def read_json(path: Path, settings: FileSettings) -> dict[str, Iterable[Located]]:
    """Return the file's rows under the name "", or each of its lists of rows under its key."""
    text = decode(read_bytes(path, settings), str(path), settings.encoding)
    if "\n" not in text:
        text = text.replace("\r", "\n")
    scanner = _Scanner(text, path)
    if scanner.peek() != "{":
        return {"": scanner.rows()}
    first = scanner.value()
    if scanner.peek():
        return {"": chain([first], scanner.rows())}
    return _unwrap(first, path, settings)


def _unwrap(located: Located, path: Path, settings: FileSettings) -> dict[str, Iterable[Located]]:
    """A lone object is a set of columns, a wrapper around lists of rows, or a single row."""
    document = located[1]
    if header_test(settings)(document):
        rows = _transposed(document)
        return {"": [located] if rows is None else _numbered(path, "row", rows)}
    lists: dict[str, Iterable[Located]] = {
        key: _numbered(path, f"{key!r}, row", rows)
        for key, rows in document.items()
        if isinstance(rows, list) and any(isinstance(row, dict) for row in rows)
    }
    return lists or {"": [located]}


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Rows from equally long lists, or from objects with equal keys, as pandas writes them."""
    cells = [dict(enumerate(c)) if isinstance(c, list) else c for c in columns.values()]
    if not all(isinstance(c, dict) and c.keys() == cells[0].keys() for c in cells):
        return None
    return [{name: c[key] for name, c in zip(columns, cells, strict=True)} for key in cells[0]]


def _numbered(path: Path, unit: str, rows: list[Any]) -> Iterator[Located]:
    return ((Place(str(path), number, unit), row) for number, row in enumerate(rows, start=1))


class _Scanner:
    """Steps from one JSON value to the next, since the parser does not report their lines."""

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._position = self._counted = 0
        self._line = 1

    def rows(self) -> Iterator[Located]:
        while self.peek():
            if self._take("["):
                yield from self._array()
            else:
                yield self.value()
            self._take(",")

    def peek(self) -> str:
        """Move to the next visible character and return it, or "" at the end."""
        match = _VISIBLE.search(self._text, self._position)
        if match:
            self._position = match.start()
        return match[0] if match else ""

    def value(self) -> Located:
        self.peek()
        where = self._where()
        try:
            value, self._position = DECODER.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        else:
            return where, value
        raise ShotcallerError(f"{where}: cut off or not valid JSON ({cause}). Mend or remove it.")

    def _array(self) -> Iterator[Located]:
        opening, number = self._where(), 0
        while not self._take("]"):
            where, value = self.value()
            number += 1
            # A whole array on one line is common, and its line says nothing.
            if where == opening:
                where = Place(where.file, number, f"line {where.line}, row")
            yield where, value
            if not self._take(",") and self.peek() != "]":
                raise ShotcallerError(
                    f"{self._where()}: expected a comma or the closing ]. Is the file cut off?"
                )

    def _take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def _where(self) -> Place:
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return Place(str(self._path), self._line)
