"""JSON and JSON Lines, with numbers kept as they were written and a line for every row."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.limits import read_bytes, row_too_long
from shotcaller.tasks.files.settings import MEGABYTE, FileSettings
from shotcaller.tasks.files.text import decode

Records = Iterable[tuple[str, dict[str, Any]]]

_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


def read_json(path: Path, settings: FileSettings) -> dict[str, Records]:
    """Return the file's rows under the name "", or each of its lists of rows under its key."""
    text = decode(read_bytes(path, settings), str(path), settings.encoding)
    return {"": _values(text, path, settings)}


def _values(text: str, path: Path, settings: FileSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    position, line = 0, 1
    while (start := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ShotcallerError(f"{path}, line {line}: not valid JSON ({error.msg}).") from None
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise ShotcallerError(f"{path}, line {line}: a row must be a JSON object.")
            yield f"{path}, line {line}", row
        if isinstance(value, dict) and position - start > settings.max_row_mb * MEGABYTE:
            raise row_too_long(f"{path}, line {line}", settings)
        line += text.count("\n", start, position)
