"""CSV, TSV and Excel files as grids of text, with the header found below any title."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from shotcaller.data.formats.opening import MEGABYTE, Limits, check_width, format_of, read_bytes
from shotcaller.data.formats.text import decode
from shotcaller.errors import ShotcallerError

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
GRID_SUFFIXES = DELIMITED_SUFFIXES + EXCEL_SUFFIXES

_HEAD_ROWS = 50  # The delimiter and the header are looked for in this many rows.
_LINE = re.compile(r".*\n|.+")
_FENCE = re.compile(r"\s*```+ ?\w*\s*")  # Text copied from a chat or a README keeps its fence.
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_STAND_IN = "\x1f"  # The csv module takes only a separator of one character.

HeaderTest = Callable[[Sequence[str]], bool]


class GridRow(NamedTuple):
    """The cells of one row of a grid."""

    line: int  # Where the row starts, counted from 1.
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Grid:
    """One table. Blank rows are left out; a CSV row may be shorter or longer than the header."""

    name: str  # The sheet, or "" in a file that has none.
    header: tuple[str, ...]
    rows: Sequence[GridRow]
    title: Sequence[GridRow] = ()  # The rows above the header.
    header_line: int = 1


def read_grids(path: Path, limits: Limits, is_header: HeaderTest | None = None) -> Iterator[Grid]:
    """Yield the file's table, or one for each visible sheet that has cells.

    A caller that knows column names passes `is_header`; otherwise the table's shape decides.
    """
    return parse_grids(read_bytes(path, limits), path, limits, is_header)


def parse_grids(
    data: bytes, path: Path, limits: Limits, is_header: HeaderTest | None = None
) -> Iterator[Grid]:
    """The grids of `read_grids`, from the file's content."""
    sheets: Iterable[tuple[str, list[GridRow]]]
    if format_of(path) in EXCEL_SUFFIXES:
        from shotcaller.data.formats.excel import read_workbook  # noqa: PLC0415 (slow to import)

        sheets = (
            (name, [GridRow(*row) for row in rows])
            for name, rows in read_workbook(data, path, limits)
        )
    else:
        text = decode(data, str(path), limits.encoding)
        sheets = [("", _split_text(text, path, limits, is_header))]
    for name, rows in sheets:
        if rows:
            widest = max(rows, key=lambda row: len(row.cells))
            check_width(f"{path}, line {widest.line}", len(widest.cells))
            top = _find_header(rows[:_HEAD_ROWS], is_header)
            yield Grid(name, rows[top].cells, rows[top + 1 :], rows[:top], rows[top].line)


def _find_header(rows: Sequence[GridRow], is_header: HeaderTest | None) -> int:
    for index, row in enumerate(rows):
        if is_header and is_header(row.cells):
            return index
    filled = [sum(map(bool, map(str.strip, row.cells))) for row in rows]
    width = max(filled)
    if width == 1:
        return 0
    first_used = min(_first_filled(row) for row in rows)
    for index, row in enumerate(rows[:-1]):
        # A header may have empty cells too, but a lone one is then not in the first column.
        lone = filled[index] == 1 and (_first_filled(row) == first_used or width > 2)
        set_apart = filled[index] < width and _gap_follows(rows[index : index + 6], filled[index:])
        if not (lone or set_apart):
            return index
    return 0


def _first_filled(row: GridRow) -> int:
    return next(index for index, cell in enumerate(row.cells) if cell.strip())


def _gap_follows(rows: Sequence[GridRow], filled: Sequence[int]) -> bool:
    """Whether these rows start with notes of one or two cells that a blank row closes."""
    for row, below, count in zip(rows, rows[1:], filled, strict=False):
        if count > 2:
            return False
        if below.line > row.line + 1 + sum(cell.count("\n") for cell in row.cells):
            return True
    return False


def _split_text(
    text: str, path: Path, limits: Limits, is_header: HeaderTest | None
) -> list[GridRow]:
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    limits.check_size(path, 0, text.count("\n"))
    _check_line_lengths(text, path, limits)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 1, 2**31 - 1)))
    delimiter, quote = (
        limits.separator and _NAMED.get(limits.separator, limits.separator),
        limits.quote_mark,
    )
    if hint := _DELIMITER_HINT.match(text):
        delimiter, text = delimiter or hint[1], text[hint.end() - 1 :]
    if not delimiter:
        candidates = ",;\t|" if format_of(path) == ".csv" else "\t,;|"
        delimiter = max(candidates, key=lambda candidate: _fit(text, candidate, quote, is_header))
    if len(delimiter) > 1:
        text, delimiter = text.replace(delimiter, _STAND_IN), _STAND_IN
    try:
        if limits.quote is None and delimiter == " ":
            rows = _split_off_label(text)
        elif limits.quote is None and delimiter not in ",;|":
            rows = _split_corpus(text, delimiter, is_header)
        else:
            rows = _split_quoted(text, delimiter, quote, is_header)
    except _BadQuote as error:
        raise ShotcallerError(
            f"{path}, line {error.args[0]}: a quoted cell does not end where it should. The file "
            f"is cut off, or a {quote} inside the cell needs to be doubled. If the file has "
            "another layout, set `separator` or `quote`, which may be none."
        ) from None
    for row in rows:
        if sum(map(len, row.cells)) > limits.max_row_mb * MEGABYTE:
            raise limits.row_too_long(f"{path}, line {row.line}")
    return rows


def _check_line_lengths(text: str, path: Path, limits: Limits) -> None:
    limit, start = int(limits.max_row_mb * MEGABYTE), 0
    while len(text) - start > limit:
        if (end := text.rfind("\n", start, start + limit + 1)) < 0:
            line = text.count("\n", 0, start) + 1
            raise limits.row_too_long(f"{path}, line {line}")
        start = end + 1


def _fit(text: str, delimiter: str, quote: str, is_header: HeaderTest | None) -> tuple[bool, float]:
    """How well a delimiter fits: it finds the header, and gives most rows the same width."""
    rows = _head(text, delimiter, quote) if delimiter in text else []
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    named = is_header is not None and any(is_header(row.cells) for row in rows)
    return named, max(widths.values(), default=0) / max(len(rows), 1)


def _split_quoted(
    text: str, delimiter: str, quote: str, is_header: HeaderTest | None
) -> list[GridRow]:
    # In "a, b, c" the spaces belong to the separator. The header shows whether they do.
    head = _head(text, delimiter, quote)
    names = head[_find_header(head, is_header)].cells[1:] if head else ()
    spaced = bool(names) and all(name.startswith(" ") for name in names)
    return list(_rows(text, delimiter, quote, spaced=spaced))


def _split_off_label(text: str) -> list[GridRow]:
    """Two cells a line: its first or its last word, whichever varies less, and the rest."""
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = [GridRow(n, tuple(line.split(None, 1))) for n, line in lines]
    last = [GridRow(n, tuple(line.rsplit(None, 1))) for n, line in lines]
    starts, ends = len({row.cells[0] for row in first}), len({row.cells[-1] for row in last})
    return first if ends == 1 or 1 < starts <= ends else last


def _split_corpus(text: str, delimiter: str, is_header: HeaderTest | None) -> list[GridRow]:
    """Spreadsheets quote the cells of a TSV file; most corpora keep quotes as part of the text."""
    plain = list(_rows(text, delimiter, ""))
    if '"' not in text:
        return plain
    table = plain[_find_header(plain[:_HEAD_ROWS], is_header) :]
    width = len(table[0].cells)
    if any(len(row.cells) < width or any(row.cells[width:]) for row in table):
        return list(_rows(text, delimiter, '"'))
    try:
        quoted = list(_rows(text, delimiter, '"'))
    except _BadQuote:
        return plain
    # A program that quotes leaves no quote bare, and two stray ones swallow the rows between them.
    bare = any('"' in cell and cell[0] != '"' for row in table for cell in row.cells)
    swallowed = any(delimiter in cell and "\n" in cell for row in quoted for cell in row.cells)
    return plain if bare or swallowed else quoted


def _head(text: str, delimiter: str, quote: str) -> list[GridRow]:
    return list(islice(_rows(text[:MEGABYTE], delimiter, quote, strict=False), _HEAD_ROWS))


class _BadQuote(Exception):
    """Holds the line on which the row starts."""


def _rows(
    text: str, delimiter: str, quote: str, *, strict: bool = True, spaced: bool = False
) -> Iterator[GridRow]:
    reader = csv.reader(
        map(itemgetter(0), _LINE.finditer(text)),  # StringIO would copy it at four times the size.
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        strict=strict,
        skipinitialspace=spaced,
    )
    line = 1
    try:
        for cells in reader:
            fence = len(cells) == 1 and _FENCE.fullmatch(cells[0])
            if not fence and any(map(str.strip, cells)):
                yield GridRow(line, tuple(cells))
            line = reader.line_num + 1
    except csv.Error:
        raise _BadQuote(line) from None
