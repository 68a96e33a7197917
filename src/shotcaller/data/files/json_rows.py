"""The rows of a JSON file, however deeply it nests them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shotcaller.data.files.columns import NAMES, column_key, has_output, header_test
from shotcaller.data.files.record import Record
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.splits import SPLITS
from shotcaller.data.formats.json_values import Located, read_json
from shotcaller.data.formats.opening import MEGABYTE, format_of
from shotcaller.data.records import Place

# A list of such a name is the task, and the lists beside it only illustrate or describe it.
_MAIN_LISTS = ("instances", "examples", "data", "rows", "records")
_MAX_DEPTH = 8


def json_sheets(path: Path, settings: FileSettings) -> dict[str, Iterable[Record]]:
    """The file's records under the name "", or those of each of its lists under its key."""
    values = read_json(path, settings)
    first = list(islice(values, 2))
    if len(first) != 1 or not isinstance(document := first[0][1], dict):
        return {"": _records(chain(first, values), {}, settings)}
    # A lone object is a set of columns, a wrapper around lists of rows, or a single row.
    if header_test(settings)(document):
        rows = _transposed(document)
        return {"": _records(first if rows is None else _numbered(path, "row", rows), {}, settings)}
    lists = {key: rows for key, rows in document.items() if _holds(rows, dict)} or {
        key: rows for key, rows in document.items() if _holds(rows, list)
    }
    around = {key: value for key, value in document.items() if key not in lists}
    return {
        key: _records(_numbered(path, f"{key!r}, row", rows), around, settings)
        for key, rows in lists.items()
    } or {"": _records(first, {}, settings)}


def main_list(keys: Iterable[str]) -> str | None:
    """The one of a wrapper's lists that holds its task, unless they are tasks or splits each."""
    names = {key: column_key(key) for key in keys}
    main = [key for key, name in names.items() if name in _MAIN_LISTS]
    return main[0] if len(main) == 1 and not SPLITS.keys() & names.values() else None


def is_word_list(path: Path, settings: FileSettings) -> bool:
    """Whether a file only lists words, or numbers them, as data sets do with their labels."""
    if format_of(path) != ".json" or not path.is_file() or path.stat().st_size > MEGABYTE:
        return False
    values = [value for _, value in read_json(path, settings)]
    if len(values) == 1 and isinstance(values[0], dict):
        pairs = values[0].items()
        return all(isinstance(v, str) and (k.isdecimal() or v.isdecimal()) for k, v in pairs)
    return bool(values) and all(isinstance(value, str) for value in values)


def _records(
    values: Iterable[Located], around: Mapping[str, Any], settings: FileSettings
) -> Iterator[Record]:
    names: Any = around.get("columns")  # pandas names the cells of its lists there.
    for number, (place, value) in enumerate(values):
        if isinstance(value, list):
            if number == 0 and not names and _names_columns(value, settings):
                names = value
                continue
            named = isinstance(names, list) and len(names) == len(value)
            value = dict(zip(map(str, names if named else range(len(value))), value, strict=True))
        record = Record(place, value, around)
        yield from _innermost(record, settings, _MAX_DEPTH) or [record]


def _innermost(record: Record, settings: FileSettings, depth: int) -> list[Record]:
    """The record if it has an answer, or else those inside it that do, with its other values."""
    if has_output(record.columns, settings.output):
        return [record]
    if not settings.output and any(map(record.has, NAMES["input"])):
        return []  # A question's own parts, such as its choices with their labels, are no rows.
    for key, part in record.values.items() if depth else ():
        children = [part] if isinstance(part, dict) else part if _holds(part, dict) else []
        around = {name: value for name, value in record.visible.items() if name != key}
        found = [
            inner
            for child in children
            if isinstance(child, dict)
            for inner in _innermost(_inside(record, key, child, around), settings, depth - 1)
        ]
        if found:
            return found
    return []


def _inside(parent: Record, key: str, child: dict[str, Any], around: dict[str, Any]) -> Record:
    """A child's values are also there as `key.name`, in case a deeper one has the same name."""
    plain = {f"{key}.{name}": value for name, value in child.items() if isinstance(value, str)}
    return Record(parent.where, child, around | plain)


def _names_columns(cells: list[Any], settings: FileSettings) -> bool:
    words = [cell for cell in cells if isinstance(cell, str) and not cell.isdecimal()]
    return settings.header and header_test(settings)(words)


def _holds(value: object, kind: type) -> bool:
    return isinstance(value, list) and any(isinstance(item, kind) for item in value)


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Rows from equally long lists, or from objects with equal keys, as pandas writes them."""
    cells = [dict(enumerate(c)) if isinstance(c, list) else c for c in columns.values()]
    if not all(isinstance(c, dict) and c.keys() == cells[0].keys() for c in cells):
        return None
    return [{name: c[key] for name, c in zip(columns, cells, strict=True)} for key in cells[0]]


def _numbered(path: Path, unit: str, rows: list[Any]) -> Iterator[Located]:
    return ((Place(str(path), number, unit), row) for number, row in enumerate(rows, start=1))
