"""Bytes to text."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO

import chardet

from shotcaller.errors import ShotcallerError

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # A byte-order mark outranks the `encoding` setting.
_UNICODE = (*_MARKED, "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# A guess among these is too unsure to read a file by, so it is only suggested.
_ALPHABETS = ("cp1251", "koi8-r", "iso8859-5", "cp1253", "cp1255", "cp1256", "cp874")
_SUGGESTED = (*_ALPHABETS, "cp932", "euc-jp", "euc-kr", "gb18030", "big5")
_SAMPLE_BYTES = 4096
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04")  # A small one can pass for UTF-16.
# Windows keeps the five bytes that its code page leaves undefined; Python's codec refuses them.
_WINDOWS_1252 = "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ErrorCell(str):
    """What a spreadsheet shows, such as #N/A, in a cell whose formula failed."""


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """A file's text, from UTF-8, UTF-16, UTF-32 or Windows-1252, or else from `encoding`.

    `name` stands for the file in messages.
    """
    if data.startswith(_ARCHIVES):
        raise _not_text(name)
    found = _unicode_form(data)
    if found in _MARKED or not encoding:
        return _decode(data, name, found, or_windows=found == "utf-8")
    return _decode(data, name, encoding, or_windows=False)


def decode_blocks(file: IO[bytes], name: str, size: int, longest_line: int) -> Iterator[str]:
    """A seekable file's text, about `size` characters at a time and up to a line's end.

    Files are often joined, so each line may be UTF-8 or Windows-1252.
    """
    encoding, first = _unicode_form(file.read(_SAMPLE_BYTES)), 1
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, "surrogateescape")
    try:
        while block := text.read(size) + text.readline(longest_line):
            if not block.isascii() and _SURROGATE.search(block):
                lines = enumerate(block.encode("utf-8", "surrogateescape").split(b"\n"), first)
                block = "\n".join(_decode(line, name, "utf-8", True, n) for n, line in lines)
            first += block.count("\n")
            yield block
    except UnicodeDecodeError:
        raise _refusal(name, encoding) from None


def is_taken_for_windows_1252(data: bytes) -> bool:
    """Whether that is how `decode` read this content, when no encoding was named."""
    return _unicode_form(data) == "utf-8" and data.decode("utf-8", "ignore").encode() != data


def whole_characters(text: str) -> str:
    """Replace half an emoji: it is common in web text, and can be neither stored nor tokenised."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _guess(data: bytes) -> str | None:
    """None for what is not text."""
    candidates = ("ascii", "cp1252", *_UNICODE, *_SUGGESTED)
    found = chardet.detect(data[:_SAMPLE_BYTES], include_encodings=candidates, compat_names=False)
    return found["encoding"]


def _unicode_form(data: bytes) -> str:
    guess, sample = _guess(data), data[:_SAMPLE_BYTES]
    if guess in ("utf-16-le", "utf-16-be"):  # chardet reads Thai backwards; ASCII's zeros tell.
        return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
    return guess if guess and guess in _UNICODE else "utf-8"


def _decode(data: bytes, name: str, encoding: str, or_windows: bool, first_line: int = 1) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        start = len(data) - len(error.object) + error.start
    if 0 in data[:_SAMPLE_BYTES] and _guess(data) is None:
        raise _not_text(name)
    if or_windows and _is_western(data):
        return codecs.charmap_decode(data, "strict", _WINDOWS_1252)[0]
    line = first_line + data[:start].decode(encoding, "replace").count("\n")
    raise _refusal(f"{name}, line {line}", encoding, _guess(data[start : start + _SAMPLE_BYTES]))


def _is_western(data: bytes) -> bool:
    """Any bytes pass as Windows-1252. Most that are not ASCII must be lone accents and symbols.

    chardet cannot decide this: it takes damaged UTF-8 for Western, and "è così" for Cyrillic.
    """
    runs = _NOT_ASCII.findall(data)
    in_utf8 = sum(len(run.decode("utf-8", "ignore").encode()) for run in runs)
    in_words = sum(len(run) for run in runs if len(set(run)) > 3)
    return max(in_utf8, in_words) <= sum(map(len, runs)) / 2


def _not_text(name: str) -> ShotcallerError:
    return ShotcallerError(f"{name} is not a text file: check its extension.")


def _refusal(place: str, encoding: str, guess: str | None = None) -> ShotcallerError:
    likely = f", perhaps {guess} or cp1252" if guess in _SUGGESTED else ""
    return ShotcallerError(
        f"{place}: not valid {encoding.upper()}. The file is cut off, damaged or in another "
        f"encoding: save it again as UTF-8, or name its `encoding`{likely}."
    )
