"""Bytes to text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

import chardet

from shotcaller.errors import ShotcallerError

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # A byte-order mark outranks the `encoding` setting.
_READ = (*_MARKED, "utf-8", "utf-16-le", "utf-16-be", "cp1252")
# These are candidates only so that other scripts do not pass for Windows-1252. More code pages
# would claim real Western files, and a guess among them is too unsure to read a file by.
_ALPHABETS = ("cp1251", "koi8-r", "iso8859-5", "cp1253", "cp1255", "cp1256", "cp874")
_REFUSED = (*_ALPHABETS, "cp932", "euc-jp", "euc-kr", "gb18030", "big5")
_CANDIDATES = ("ascii", *_READ, *_REFUSED)
_SURROGATE = re.compile("[\ud800-\udfff]")


class ErrorCell(str):
    """What a spreadsheet shows, such as #N/A, in a cell whose formula failed."""


@contextmanager
def as_text(
    file: IO[bytes], name: str, encoding: str | None = None, newline: str | None = ""
) -> Iterator[io.TextIOWrapper]:
    """A seekable file as text: UTF-8, UTF-16, UTF-32 or Windows-1252, or else in `encoding`.

    `name` stands for the file in messages, and `newline` is as for `open`.
    """
    sample = _sample(file)
    found = chardet.detect(sample, include_encodings=_CANDIDATES, compat_names=False)
    guess = found["encoding"]
    if guess in _MARKED or not encoding:
        trusted = guess in _READ and not (guess == "cp1252" and _is_mostly_utf8(sample))
        encoding = guess if guess and trusted else "utf-8"
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, newline=newline)
    try:
        yield text
    except UnicodeDecodeError as error:
        end = file.tell() - len(error.object) + error.start
        file.seek(0)
        line = file.read(end).decode(encoding, "replace").count("\n") + 1
        if guess is None or (line == 1 and 0 in sample and guess not in _MARKED):
            raise ShotcallerError(f"{name} is not a text file: check its extension.") from None
        likely = f", perhaps {guess} or cp1252" if guess in _REFUSED else ""
        raise ShotcallerError(
            f"{name}, line {line}: not valid {encoding.upper()}. The file is cut off, damaged or "
            f"in another encoding: save it again as UTF-8, or name its `encoding`{likely}."
        ) from None


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The whole text of a file's content, by the rules of `as_text`."""
    with as_text(io.BytesIO(data), name, encoding) as text:
        return text.read()


def is_taken_for_windows_1252(data: bytes) -> bool:
    """Whether `decode` reads this content as Windows-1252 when no encoding is named."""
    with as_text(io.BytesIO(data), "") as text:
        return text.encoding == "cp1252"


def _sample(file: IO[bytes]) -> bytes:
    """The file's start, and lines that are not plain ASCII: chardet weighs only so many bytes."""
    start, blocks = file.read(160), iter(lambda: file.read(1024), b"")
    lines = (
        line
        for block in filter(_is_telling, blocks)
        for line in ([block] if 0 in block else io.BytesIO(block))  # UTF-16 must stay in step.
    )
    return start + b"".join(islice((line for line in lines if _is_telling(line)), 200))


def _is_telling(data: bytes) -> bool:
    return not data.isascii() or 0 in data


def _is_mostly_utf8(data: bytes) -> bool:
    """To any detector, UTF-8 with one stray byte is Windows-1252, which would garble all of it."""
    valid = len(data.decode("utf-8", "ignore").encode())
    return valid - len(data.decode("ascii", "ignore")) > len(data) - valid


def whole_characters(text: str) -> str:
    """Replace half an emoji: it is common in web text, and can be neither stored nor tokenised."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
