"""Excel workbooks as rows of text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.limits import check_file_size
from shotcaller.tasks.files.settings import FileSettings

Rows = list[tuple[int, tuple[str, ...]]]


def read_sheets(data: bytes, path: Path, settings: FileSettings) -> Iterator[tuple[str, Rows]]:
    """Yield each visible sheet's name and its numbered rows, all of one width."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_file_size(unpacked, f"{path}, unpacked,", settings)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                yield sheet.title, _rows(sheet)
    except ShotcallerError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip or XML layers.
        raise ShotcallerError(
            f"{path} is not a readable Excel workbook ({error}): save it again as .xlsx or CSV."
        ) from None


def _rows(sheet: Any) -> Rows:
    sheet.reset_dimensions()  # Some programs declare a wrong size, which would hide rows.
    rows = []
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            rows.append((line, texts))
    width = max((len(texts) for _, texts in rows), default=0)
    return [(line, (*texts, *[""] * (width - len(texts)))) for line, texts in rows]


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() if re.fullmatch("0+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value)
