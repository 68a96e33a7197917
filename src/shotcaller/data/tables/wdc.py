"""Tables in the JSON of the Web Data Commons corpus, one to a file."""

import json
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from shotcaller.data.formats.text import decode, whole_characters
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table
from shotcaller.errors import ShotcallerError


def read(data: bytes, name: str, settings: TableSettings) -> Iterator[Table]:
    """The table in a Web Data Commons JSON file's content."""
    # The corpus is published partly in UTF-8 and partly in Windows-1252.
    record = _parse(decode(data, name, settings.encoding, declared="cp1252"), name)
    rows = _relation(record, name)
    if record.get("tableOrientation", "HORIZONTAL") == "HORIZONTAL":
        rows = [list(row) for row in zip(*rows, strict=True)]
    header = [""] * len(rows[0]) if rows else []
    top = _header_index(record, len(rows), name)
    if top is not None:
        header, rows = rows[top], rows[top + 1 :]
    title = str(record.get("pageTitle") or PurePath(name).stem)
    yield Table(header, rows, name, title, url=str(record.get("url") or ""))


def _parse(text: str, name: str) -> dict[str, Any]:
    try:
        # Numbers stay as they are written; strict=False lets a cell hold a raw tab or line end.
        record = json.loads(text, parse_int=str, parse_float=str, parse_constant=str, strict=False)
    except json.JSONDecodeError as error:
        raise ShotcallerError(
            f"{name}, line {error.lineno}: not valid JSON ({error.msg}). The file is cut off, or "
            "holds more than one table."
        ) from None
    except RecursionError:
        record = None
    if not isinstance(record, dict) or "relation" not in record:
        raise ShotcallerError(
            f"{name} is not a Web Data Commons table: it needs `relation`, a list of columns."
        )
    return record


def _relation(record: dict[str, Any], name: str) -> list[list[str]]:
    columns = record["relation"]
    if not isinstance(columns, list) or not all(isinstance(cells, list) for cells in columns):
        raise ShotcallerError(f"{name}: `relation` must be a list of columns, each a list.")
    if len({len(cells) for cells in columns}) > 1:
        raise ShotcallerError(f"{name}: the columns of `relation` must have the same length.")
    return [[_text(cell, name) for cell in cells] for cells in columns]


def _text(cell: object, name: str) -> str:
    if isinstance(cell, str):
        return whole_characters(cell)
    if isinstance(cell, list | dict):
        raise ShotcallerError(f"{name}: a cell of `relation` holds a list or object, not text.")
    return "" if cell is None else json.dumps(cell)


def _header_index(record: dict[str, Any], row_count: int, name: str) -> int | None:
    index = str(record.get("headerRowIndex", 0)).removesuffix(".0")
    if str(record.get("hasHeader")).lower() != "true" or index == "-1":
        return None
    if not (index.isdecimal() and len(index) < 10 and int(index) < row_count):
        raise ShotcallerError(
            f"{name}: `headerRowIndex` is {index[:20]}, which is not one of the {row_count} rows."
        )
    return int(index)
