"""Excel workbooks as rows of text."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from shotcaller.data.formats.opening import MEGABYTE, Limits
from shotcaller.data.formats.text import ErrorCell
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

_NumberedRows = list[tuple[int, tuple[str, ...]]]

_MAX_CELLS = 50_000_000
_MAX_ROWS = 1_048_576  # Excel's own limit.
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_PLAIN_NUMBER_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_workbook(data: bytes, path: Path, limits: Limits) -> Iterator[tuple[str, _NumberedRows]]:
    """Yield each visible sheet's name and its numbered rows, all of one width."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            limits.check_size(f"{path}, unpacked,", unpacked)
            _check_cell_lengths(archive, path, limits)
        # openpyxl warns of every style and extension that it would lose on saving.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                logger.info("%s: the hidden sheet %r is not read.", path, sheet.title)
                continue
            with warnings.catch_warnings(action="ignore"):
                rows = _rows(sheet, path)
            yield sheet.title, rows
    except (ShotcallerError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip or XML layers.
        raise ShotcallerError(
            f"{path} is not a readable Excel workbook ({error}): save it again as .xlsx or CSV, "
            "without a password."
        ) from None


def _check_cell_lengths(archive: zipfile.ZipFile, path: Path, limits: Limits) -> None:
    """openpyxl would hold a huge cell several times over before it could be measured."""
    size = max(int(limits.max_row_mb * MEGABYTE), 1000)
    for member in archive.infolist():
        if member.file_size > size and member.filename.endswith(".xml"):
            with archive.open(member) as file:
                while len(block := file.read(size)) == size:
                    if b"<" not in block:
                        raise limits.row_too_long(path)


def _rows(sheet: Any, path: Path) -> _NumberedRows:
    sheet.reset_dimensions()  # Some programs declare a wrong size, which would hide rows.
    rows: dict[int, list[str]] = {}
    width = visited = 0
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        texts = ["" if cell.value is None else _text(cell) for cell in cells]
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            rows[line] = texts
            width = max(width, len(texts))
        visited += len(cells) or 1
        if line > _MAX_ROWS or max(visited, width * len(rows)) > _MAX_CELLS:
            raise ShotcallerError(
                f"{path}, sheet {sheet.title}: more than {_MAX_ROWS:,} rows or {_MAX_CELLS:,} "
                "cells. Delete stray cells far from the table, or save it as CSV."
            )
    for texts in rows.values():
        texts += [""] * (width - len(texts))
    _repeat_merged(sheet, rows, width)
    return [(line, tuple(texts)) for line, texts in rows.items()]


def _repeat_merged(sheet: Any, rows: dict[int, list[str]], width: int) -> None:
    """A cell merged down several rows, such as a passage with its questions, belongs to each."""
    with sheet._get_source() as source:  # The streaming reader does not report merged cells.
        ranges = _MERGED.findall(source.read())
    last = max(rows, default=0)
    for cells in ranges:
        column, top, _, bottom = range_boundaries(cells.decode())
        if top in rows and column <= width:
            for line in range(top + 1, min(bottom, last) + 1):
                if line in rows:
                    rows[line][column - 1] = rows[top][column - 1]


def _text(cell: Any) -> str:
    match value := cell.value:
        case str() if cell.data_type == "e":
            return ErrorCell(value)
        case str():
            return value.replace("_x000D_\n", "\n").replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format)
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value)


def _number(value: float, number_format: str) -> str:
    """As Excel shows it under the formats 000, 0.00 and 0%, but with no digit rounded away."""
    whole, decimals, percent = "0", "", ""
    if match := _PLAIN_NUMBER_FORMAT.fullmatch(number_format):
        whole, decimals, percent = match.groups("")
    shown = value * 100 if percent else value
    text = str(shown) if isinstance(shown, int) else f"{shown:.15g}"
    if "e" not in text:
        before, _, after = text.partition(".")
        text = f"{before.zfill(len(whole))}.{after.ljust(len(decimals), '0')}".rstrip(".")
    return text + percent
