"""The rows of a JSON file."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shotcaller.tasks.files.columns import header_test
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.formats.json_values import Located, read_json
from shotcaller.tasks.records import Place


def json_sheets(path: Path, settings: FileSettings) -> dict[str, Iterable[Located]]:
    """Return the file's rows under the name "", or each of its lists of rows under its key."""
    values = read_json(path, settings)
    first = list(islice(values, 2))
    if len(first) != 1 or not isinstance(first[0][1], dict):
        return {"": chain(first, values)}
    return _unwrap(first[0], path, settings)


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
