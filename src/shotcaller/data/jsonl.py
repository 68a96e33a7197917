"""Stream rows in the published format: JSON Lines with `input`, `output` and `options`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shotcaller.data.formats.json_values import stream_json
from shotcaller.data.formats.text import whole_characters
from shotcaller.data.records import Example, Place
from shotcaller.errors import ShotcallerError


def read_lines(path: Path) -> Iterator[tuple[Example, dict[str, Any]]]:
    """Every row of a file with the fields of its line, in constant memory."""
    for place, fields in stream_json(path):
        try:
            if not isinstance(fields, dict):
                raise ValueError('not a row; expected {"input": ..., "output": ...}')
            if not ("input" in fields and "output" in fields and "options" in fields):
                fields = {key.strip().lower(): value for key, value in fields.items()}
            row = _example(fields, place)
        except ValueError as error:
            raise ShotcallerError(f"{place}: {error}.") from error
        yield row, fields


def _example(fields: dict[str, Any], place: Place) -> Example:
    output, options = fields.get("output"), fields.get("options") or []
    if not isinstance(options, list):
        raise ValueError('"options" is not a list; write [] for a row without options')
    answers = output if isinstance(output, list) and output else [output]
    return Example(
        _text(fields.get("input"), "input"),
        _text(answers[0], "output"),
        tuple(map(_option, options)),
        tuple([_text(answer, "output") for answer in answers[1:]]) if len(answers) > 1 else (),
        place,
    )


def _option(value: object) -> str:
    """UnpredicTable's loading script splits every option into its characters."""
    if isinstance(value, list) and all(isinstance(character, str) for character in value):
        value = "".join(value)
    return _text(value, "options")


def _text(value: object, key: str) -> str:
    if isinstance(value, str):
        return value if value.isascii() else whole_characters(value)
    if isinstance(value, bool):
        return json.dumps(value)
    raise ValueError(f'"{key}" is {"missing" if value is None else "not text"}; give it a string')
