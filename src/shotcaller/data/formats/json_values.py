"""JSON and JSON Lines, with numbers kept as they were written and a place for every value."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shotcaller.data.formats.opening import MEGABYTE, Limits, format_of, read_bytes
from shotcaller.data.formats.text import TextBlocks, decode
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
MAX_STREAMED_CHARACTERS = 16_000_000

Located = tuple[Place, Any]

# Joining files leaves byte-order marks between the rows.
_VISIBLE = re.compile(r"[^\s\ufeff\x1a]")
_FENCED = re.compile(r"```\w*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        key = next(key for key, _ in pairs if values.pop(key, pairs) is pairs)
        raise ValueError(f"a key is there twice: {key!r:.60}")
    return values


DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_object,
)
# In published files, a cell of a web table that reads NaN is text.
_VERBATIM = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_json(path: Path, limits: Limits, streamed: bool = False) -> Iterator[Located]:
    """The values of a file: one for each line, or each item of an array, or a lone object.

    If `streamed`, lines and arrays are read in constant memory, whatever the file's size.
    """
    if streamed:
        blocks = TextBlocks(path, MEGABYTE, limits.encoding)
        start = next(iter(blocks), "").lstrip()
        if start.startswith("[" if format_of(path) == ".json" else ("[", "{")):
            return _Scanner(blocks, path, DECODER).values()
    text = decode(read_bytes(path, limits), str(path), limits.encoding)
    if fenced := _FENCED.match(text):  # Text copied from a chat or a README keeps its fence.
        text = text[fenced.end() :].rstrip().removesuffix("```")
    limits.check_size(path, 0, text.count("{") + text.count("[") // 4)
    return _Scanner([text if "\n" in text else text.replace("\r", "\n")], path, DECODER).values()


def stream_json(path: Path) -> Iterator[Located]:
    """The same for a published file of any size, in constant memory."""
    blocks = TextBlocks(path, MAX_STREAMED_CHARACTERS, size=MEGABYTE)
    yield from _Scanner(blocks, path, _VERBATIM).values()


class _Scanner:
    """Steps from one JSON value to the next, since the parser does not report their lines."""

    def __init__(self, blocks: Iterable[str], path: Path, decoder: json.JSONDecoder) -> None:
        self._blocks, self._file, self._decode = iter(blocks), str(path), decoder.raw_decode
        self._text = ""
        self._position = self._counted = 0
        self._line = 1

    def values(self) -> Iterator[Located]:
        while character := self._peek():
            if character == "[":
                yield from self._items()
            elif character == ",":
                self._position += 1
            else:
                yield self._value()

    def _items(self) -> Iterator[Located]:
        opening, number = self._place(), 0
        self._position += 1
        while self._peek() != "]":
            place, value = self._value()
            number += 1
            if place == opening:  # A whole array on one line is common, and its line says nothing.
                place = Place(place.file, number, f"line {place.line}, row")
            yield place, value
            if self._peek() == ",":
                self._position += 1
            elif self._peek() != "]":
                raise ShotcallerError(
                    f"{self._place()}: expected a comma or the closing ]. Is the file cut off?"
                )
        self._position += 1

    def _value(self) -> Located:
        place = self._place()
        try:
            value, self._position = self._decode(self._text, self._position)
        except json.JSONDecodeError as error:
            length = len(self._text) - self._position
            may_go_on = error.pos == len(self._text) or not self._text.endswith("\n")
            if may_go_on and length < MAX_STREAMED_CHARACTERS and self._refill():
                return self._value()
            line = place.line + self._text.count("\n", self._position, error.pos)
            cause = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
            if length >= MAX_STREAMED_CHARACTERS and next(self._blocks, ""):
                cause = f"longer than {MAX_STREAMED_CHARACTERS:,} characters"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        else:
            return place, value
        raise ShotcallerError(f"{place}: cut off or not valid JSON ({cause}). Mend or remove it.")

    def _peek(self) -> str:
        """Move to the next visible character and return it, or "" at the end."""
        while not (match := _VISIBLE.search(self._text, self._position)):
            if not self._refill():
                return ""

        self._position = match.start()
        return match[0]

    def _refill(self) -> bool:
        if block := next(self._blocks, ""):
            self._place()
            self._text = self._text[self._position :] + block
            self._position = self._counted = 0
        return bool(block)

    def _place(self) -> Place:
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return Place(self._file, self._line)
