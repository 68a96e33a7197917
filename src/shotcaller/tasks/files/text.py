"""Bytes to text, in the encodings that editors and spreadsheets really write."""

import codecs
import re

from shotcaller.errors import ShotcallerError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_ARCHIVES = (
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"\xd0\xcf\x11\xe0",
    b"PAR1\x15",
)  # zip, gzip, xls, Parquet
# Windows keeps the five bytes that its code page leaves undefined; Python's codec refuses them.
_WINDOWS_1252 = "".join(
    bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)
)
_UTF8_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
)
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, or else the `encoding` that is named.

    A byte-order mark decides, and is removed. `name` stands for the file in messages.
    """
    for mark, marked in _MARKS:
        if data.startswith(mark):
            return _strictly(data[len(mark) :], name, marked)
    encoding = encoding or _unmarked_utf16(data)
    if encoding:
        return _strictly(data, name, encoding)
    if data.startswith(_ARCHIVES) or data.count(0, 0, 4096) > max(min(len(data), 4096) // 10, 1):
        raise ShotcallerError(f"{name} is not a text file: check that its extension is right.")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return as_windows_1252(data) or _strictly(data, name, "utf-8")


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")  # Unlike codecs.lookup, refuses codecs such as base64.
    except LookupError:
        raise ShotcallerError(
            f"Unknown encoding {encoding!r}: use a name such as cp1251 or shift_jis."
        ) from None


def whole_characters(text: str) -> str:
    """Replace half an emoji: it is common in web text, and can be neither stored nor tokenised."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


def _strictly(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ShotcallerError(
            f"{name}, line {line}: not valid {encoding.upper()}. The file is cut off, damaged or "
            "in another encoding: save it again as UTF-8, or name its encoding."
        ) from None


def _unmarked_utf16(data: bytes) -> str | None:
    """Separators and line ends are ASCII, so UTF-16 shows as zeros on one side of each pair."""
    even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) <= max(4 * min(even, odd), min(len(data), 4096) // 50):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def as_windows_1252(data: bytes) -> str | None:
    """Any bytes decode as Windows-1252, so rule out what would come out as gibberish."""
    runs = _HIGH_BYTES.findall(data)
    high = sum(map(len, runs))
    damaged_utf8 = sum(map(len, _UTF8_CHARACTER.findall(data))) > high / 2
    # Western text has lone accents; Cyrillic, Greek and East Asian text has words of high bytes.
    other_script = sum(len(run) for run in runs if len(set(run)) > 3) > high / 2
    if damaged_utf8 or other_script:
        return None
    return codecs.charmap_decode(data, "strict", _WINDOWS_1252)[0]
