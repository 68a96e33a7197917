"""Bytes to text. What is not UTF-8, and has no named encoding, is left to chardet."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet

from shotcaller.data.formats.opening import MEGABYTE, opened
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04")  # chardet takes a small one for text.
# The default of chardet 6. Version 7 adds the code pages of DOS and old Macs, and 5 has no eras.
_ERA: dict[str, Any] = (
    {"encoding_era": chardet.EncodingEra.MODERN_WEB} if hasattr(chardet, "EncodingEra") else {}
)
_SEARCHED_BYTES = 1_000_000
_SAMPLE_BYTES = 16_000
_NOT_PLAIN = re.compile(rb"[^\x01-\x7f]")
_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f].{0,20}")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ErrorCell(str):
    """What a spreadsheet shows, such as #N/A, in a cell whose formula failed."""


def _encoding_of(data: bytes, name: str, declared: str | None = None) -> str:
    """UTF-8 if it fits; or else the encoding `declared` by the format; or else chardet's guess."""
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if not data.startswith(_MARKS) and 0 not in data[:2]:  # UTF-16 may pass as UTF-8.
        try:
            data.decode("utf-8")  # chardet 5 and 6 misread UTF-8 that has few accents.
        except UnicodeDecodeError as error:
            # After a whole line of real UTF-8, a fault is damage, which decoding will name.
            if not data[: data.rfind(b"\n", 0, error.start) + 1].isascii():
                return "utf-8"
            if declared:
                return declared
        else:
            if 0 in data[:_SAMPLE_BYTES]:
                logger.warning("%s has zero bytes like UTF-16, so UTF-8 is a guess.", name)
            return "utf-8"
    # chardet reads only a start, in which plain lines would drown out the telling ones.
    start = max(found.start() - 100, 0) if (found := _NOT_PLAIN.search(data)) else 0
    lines = data[start : start + _SEARCHED_BYTES].splitlines(keepends=True)
    sample = b"".join(filter(_NOT_PLAIN.search, lines))[:_SAMPLE_BYTES]
    guess = chardet.detect(sample, **_ERA)["encoding"]
    if guess is None or guess == "EUC-TW" or data.startswith(_ARCHIVES):  # Python lacks EUC-TW.
        raise ShotcallerError(
            f"{name} is not a text file: check its extension, or name its `encoding`."
        )
    if not data.startswith(_MARKS):
        quote = _BEYOND_ASCII.search(sample.decode(guess, "replace"))
        logger.warning(
            "%s is not UTF-8, and is read as %s, which is a guess. If %r is wrong, set `encoding`.",
            name,
            guess,
            quote[0] if quote else "that",
        )
    return guess


def decode(data: bytes, name: str, encoding: str | None = None, declared: str | None = None) -> str:
    """A file's text. A byte-order mark outranks `encoding`, and that outranks any guess.

    `name` stands for the file in messages.
    """
    if not encoding or data.startswith(_MARKS):
        encoding = _encoding_of(data, name, declared)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = 1 + data[: error.start].decode(encoding, "replace").count("\n")
        raise _refusal(f"{name}, line {line}", encoding) from None


class TextBlocks:
    """A file's text as `decode` gives it, about `size` characters at a time, again and again.

    A block ends with a line, unless that is longer than `longest_line`.
    """

    def __init__(
        self, path: Path, longest_line: int, encoding: str | None = None, size: int = MEGABYTE
    ) -> None:
        self._path, self._longest_line, self._size = path, longest_line, size
        with opened(path) as file:
            blocks = iter(lambda: file.read(_SEARCHED_BYTES) + file.readline(longest_line), b"")
            sample = next(blocks, b"")
            if not encoding and not _NOT_PLAIN.search(sample):
                sample = next(filter(_NOT_PLAIN.search, blocks), sample)
        is_given = encoding and not sample.startswith(_MARKS)
        self._encoding = str(encoding) if is_given else _encoding_of(sample, str(path))

    def __iter__(self) -> Iterator[str]:
        line, mark = 1, "\ufeff"
        with opened(self._path) as file:
            # Faults keep their place.
            text = io.TextIOWrapper(file, self._encoding, "surrogateescape", newline="")
            try:
                while block := text.read(self._size) + text.readline(self._longest_line):
                    if not block.isascii() and (fault := _SURROGATE.search(block)):
                        line += block.count("\n", 0, fault.start())
                        raise _refusal(f"{self._path}, line {line}", self._encoding)
                    yield block.removeprefix(mark)
                    line, mark = line + block.count("\n"), ""
            except UnicodeDecodeError:
                raise _refusal(str(self._path), self._encoding) from None


def whole_characters(text: str) -> str:
    """Replace half an emoji: it is common in web text, and can be neither stored nor tokenised."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _refusal(place: str, encoding: str) -> ShotcallerError:
    return ShotcallerError(
        f"{place}: not valid {encoding.upper()}. The file is cut off, damaged or in another "
        "encoding: save it again as UTF-8, or name its `encoding`."
    )
