"""Bytes to text. What is not UTF-8, and has no named encoding, is left to chardet."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from typing import IO

import chardet

from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04")  # chardet takes a small one for text.
_SEARCHED_BYTES = 1_000_000
_SAMPLE_BYTES = 16_000
_SURROGATE = re.compile("[\ud800-\udfff]")


class ErrorCell(str):
    """What a spreadsheet shows, such as #N/A, in a cell whose formula failed."""


def encoding_of(data: bytes, name: str, declared: str | None = None) -> str:
    """UTF-8 if it fits; or else the encoding `declared` by the format; or else chardet's guess."""
    if data.startswith(_WIDE_MARKS) or 0 in data[:2]:  # ASCII in UTF-16 would pass as UTF-8.
        sample = data
    else:
        try:
            data.decode("utf-8")
            return "utf-8"
        except UnicodeDecodeError as error:
            fault = error.start
        if not data[:fault].isascii():  # It was UTF-8 up to here, so it is damaged.
            return "utf-8"
        if declared:
            return declared
        # chardet reads only a start, in which plain lines would drown out the telling ones.
        lines = data[max(fault - 100, 0) : fault + _SEARCHED_BYTES].splitlines(keepends=True)
        sample = b"".join(line for line in lines if not line.isascii())
    # With the code pages of DOS and old Macs among its choices, "Café" becomes "Cafť".
    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(sample[:_SAMPLE_BYTES], encoding_era=era)["encoding"]
    if guess is None or data.startswith(_ARCHIVES):
        raise ShotcallerError(
            f"{name} is not a text file: check its extension, or name its `encoding`."
        )
    return guess


def is_guess(data: bytes, encoding: str) -> bool:
    """Whether the result of `encoding_of` may be wrong. Without a mark, even a byte order may."""
    return encoding != "utf-8" and not data.startswith(_WIDE_MARKS)


def decode(data: bytes, name: str, encoding: str | None = None, declared: str | None = None) -> str:
    """A file's text. A byte-order mark outranks `encoding`, and that outranks `encoding_of`.

    `name` stands for the file in messages.
    """
    if not encoding or data.startswith((codecs.BOM_UTF8, *_WIDE_MARKS)):
        encoding = encoding_of(data, name, declared)
        if encoding != declared:
            _mention(data, name, encoding)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = 1 + data[: error.start].decode(encoding, "replace").count("\n")
        raise _refusal(f"{name}, line {line}", encoding) from None
    except LookupError:  # chardet 6 knows EUC-TW, and Python does not.
        raise _refusal(name, "utf-8") from None


def decode_blocks(file: IO[bytes], name: str, size: int, longest_line: int) -> Iterator[str]:
    """A seekable file's text, about `size` characters at a time and up to a line's end.

    Its first megabyte decides the encoding.
    """
    start = file.read(_SEARCHED_BYTES) + file.readline(longest_line)
    encoding, line = encoding_of(start, name), 1
    _mention(start, name, encoding)
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding, "surrogateescape")  # Faults keep their place.
        while block := text.read(size) + text.readline(longest_line):
            if not block.isascii() and (fault := _SURROGATE.search(block)):
                line += block.count("\n", 0, fault.start())
                raise _refusal(f"{name}, line {line}", encoding)
            line += block.count("\n")
            yield block
    except (UnicodeDecodeError, LookupError):
        raise _refusal(name, encoding) from None


def whole_characters(text: str) -> str:
    """Replace half an emoji: it is common in web text, and can be neither stored nor tokenised."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _mention(data: bytes, name: str, encoding: str) -> None:
    if is_guess(data, encoding):
        logger.warning("%s is not UTF-8, and is read as %s, which is a guess.", name, encoding)
    elif encoding == "utf-8" and 0 in data[:_SAMPLE_BYTES]:  # Thai in UTF-16 is valid UTF-8 too.
        logger.warning("%s has zero bytes like UTF-16, so reading it as UTF-8 is a guess.", name)


def _refusal(place: str, encoding: str) -> ShotcallerError:
    return ShotcallerError(
        f"{place}: not valid {encoding.upper()}. The file is cut off, damaged or in another "
        "encoding: save it again as UTF-8, or name its `encoding`."
    )
