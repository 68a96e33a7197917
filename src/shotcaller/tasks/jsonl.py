"""Stream rows in the published format: JSON Lines with `input`, `output` and `options`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.text import SURROGATE, as_windows_1252, whole_characters
from shotcaller.tasks.records import Example, Place

MAX_LINE_CHARACTERS = 16_000_000

# Numbers keep their spelling: 1.10 is not 1.1.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class Line(NamedTuple):
    """One row, with the other fields of its line."""

    number: int
    row: Example
    fields: dict[str, Any]


def read_lines(path: Path) -> Iterator[Line]:
    """Every row of a file, in constant memory. A bad line is an error that names it."""
    for number, text in _numbered_text(path):
        try:
            fields = _fields(text if text.isascii() else _decoded(text))
            row = _example(fields, Place(str(path), number))
        except (ValueError, RecursionError) as error:
            raise ShotcallerError(f"{path}, line {number}: {error}.") from error
        yield Line(number, row, fields)


def _numbered_text(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                line = line.removeprefix("\ufeff")
                if line and not line.isspace():
                    yield number, line
    except (OSError, UnicodeError) as error:
        raise ShotcallerError(f"Cannot read {path} ({error}).") from error


def _decoded(line: str) -> str:
    """Bytes that are not UTF-8 arrive as surrogates."""
    if not SURROGATE.search(line):
        return line
    if (text := as_windows_1252(line.encode("utf-8", "surrogateescape"))) is None:
        raise ValueError("damaged, or in another encoding; save the file again as UTF-8")
    return text


def _fields(text: str) -> dict[str, Any]:
    if len(text) > MAX_LINE_CHARACTERS:
        raise ValueError(f"longer than {MAX_LINE_CHARACTERS:,} characters; put one row on a line")
    try:
        fields = _decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"cut off or not JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1}); "
            "put one whole row on each line"
        ) from error
    if not isinstance(fields, dict):
        raise ValueError('not a row; expected {"input": ..., "output": ..., "options": [...]}')
    if "input" in fields and "output" in fields and "options" in fields:
        return fields
    return {key.strip().lower(): value for key, value in fields.items()}


def _example(fields: dict[str, Any], place: Place) -> Example:
    output, options = fields.get("output"), fields.get("options") or []
    if not isinstance(options, list):
        raise ValueError('"options" is not a list; write [] for a row without options')
    answers = output if isinstance(output, list) and output else [output]
    return Example(
        _text(fields.get("input"), "input"),
        _text(answers[0], "output"),
        tuple([_option(option) for option in options]),
        tuple([_text(answer, "output") for answer in answers[1:]]),
        place,
    )


def _option(value: object) -> str:
    """UnpredicTable's loading script splits every option into its characters."""
    if isinstance(value, list) and all(isinstance(character, str) for character in value):
        value = "".join(value)
    return _text(value, "options")


def _text(value: object, key: str) -> str:
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, bool):
        return json.dumps(value)
    raise ValueError(f'"{key}" is {"missing" if value is None else "not text"}; give it a string')
