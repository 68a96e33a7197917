"""CSV, TSV and Excel files as grids of text, with the header found below any title."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from shotcaller.data.formats.opening import MEGABYTE, Limits, check_width, format_of, read_bytes
from shotcaller.data.formats.text import TextBlocks, decode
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
        limits.check_size(path, 0, max(text.count("\n"), text.count("\r")))
        sheets = [("", list(_split_text([text], path, limits, is_header)))]
    yield from (_grid(name, rows, path, is_header) for name, rows in sheets if rows)


def stream_grid(
    path: Path, limits: Limits, is_header: HeaderTest | None
) -> tuple[Grid, Iterator[GridRow]] | None:
    """A text file of any size: a grid of its first rows, and then the others. None if it is empty.

    Its lines are not split if it has a header of one column, and no wider one.
    """
    blocks = TextBlocks(path, int(limits.max_row_mb * MEGABYTE), limits.encoding)
    lines = islice(_lines(_with_line_feeds(next(iter(blocks), ""))), _HEAD_ROWS)
    split = ([cell.strip('" \n') for cell in re.split("[,;\t|]", line)] for line in lines)
    widths = {len(cells) for cells in split if is_header and is_header(cells)}
    if not limits.separator and widths == {1}:
        quote = "double" if format_of(path) == ".csv" else None
        limits = replace(limits, separator=_STAND_IN, quote=limits.quote or quote)
    rows = _split_text(blocks, path, limits, is_header)
    head = list(islice(rows, _HEAD_ROWS))
    return (_grid("", head, path, is_header), rows) if head else None


def _grid(name: str, rows: list[GridRow], path: Path, is_header: HeaderTest | None) -> Grid:
    widest = max(rows, key=lambda row: len(row.cells))
    check_width(f"{path}, line {widest.line}", len(widest.cells))
    top = _find_header(rows[:_HEAD_ROWS], is_header)
    return Grid(name, rows[top].cells, rows[top + 1 :], rows[:top], rows[top].line)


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
    blocks: Iterable[str], path: Path, limits: Limits, is_header: HeaderTest | None
) -> Iterator[GridRow]:
    """The blocks end with lines, and may be gone through several times."""
    start, quote = _with_line_feeds(next(iter(blocks), "")), limits.quote_mark
    delimiter = limits.separator and _NAMED.get(limits.separator, limits.separator)
    if hint := _DELIMITER_HINT.match(start):
        delimiter, start = delimiter or hint[1], start[hint.end() - 1 :]
    if not delimiter:
        candidates = ",;\t|" if format_of(path) == ".csv" else "\t,;|"
        delimiter = max(candidates, key=lambda candidate: _fit(start, candidate, quote, is_header))
    separator, delimiter = delimiter, _STAND_IN if len(delimiter) > 1 else delimiter

    def lines() -> Iterator[str]:
        texts = chain([start], map(_with_line_feeds, islice(blocks, 1, None)))
        found = (line for text in texts for line in _lines(text.replace(separator, delimiter)))
        for number, line in enumerate(found, 1):
            if len(line) > longest + 1:
                raise limits.row_too_long(f"{path}, line {number}")
            yield line

    longest = int(limits.max_row_mb * MEGABYTE)
    csv.field_size_limit(min(max(csv.field_size_limit(), len(start) + 1, longest), 2**31 - 1))
    try:
        if limits.quote is None and delimiter == " ":
            rows = _split_off_label(start, lines())
        elif limits.quote is None and delimiter not in ",;|":
            rows = _rows(lines(), delimiter, _quote_of_corpus(lines, delimiter, is_header))
        else:
            head = _head(start[:MEGABYTE].replace(separator, delimiter), delimiter, quote)
            # In "a, b, c" the spaces belong to the separator. The header shows whether they do.
            names = head[_find_header(head, is_header)].cells[1:] if head else ()
            spaced = bool(names) and all(name.startswith(" ") for name in names)
            rows = _rows(lines(), delimiter, quote, spaced=spaced)
        for row in rows:
            if sum(map(len, row.cells)) > longest:
                raise limits.row_too_long(f"{path}, line {row.line}")
            yield row
    except _BadQuote as error:
        raise ShotcallerError(
            f"{path}, line {error.args[0]}: a quoted cell does not end where it should. The file "
            f"is cut off, or a {quote} inside the cell needs to be doubled. If the file has "
            "another layout, set `separator` or `quote`, which may be none."
        ) from None


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _lines(text: str) -> Iterator[str]:
    return map(itemgetter(0), _LINE.finditer(text))  # StringIO would copy it at four times the size


def _fit(text: str, delimiter: str, quote: str, is_header: HeaderTest | None) -> tuple[bool, float]:
    """How well a delimiter fits: it finds the header, and gives most rows the same width."""
    rows = _head(text, delimiter, quote) if delimiter in text else []
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    named = is_header is not None and any(is_header(row.cells) for row in rows)
    return named, max(widths.values(), default=0) / max(len(rows), 1)


def _split_off_label(sample: str, lines: Iterable[str]) -> Iterator[GridRow]:
    """Two cells a line: its first or its last word, whichever varies less, and the rest."""
    words = [(found[0], found[-1]) for line in _lines(sample) if (found := line.split())]
    starts, ends = len({first for first, _ in words}), len({last for _, last in words})
    split = str.split if ends == 1 or 1 < starts <= ends else str.rsplit
    numbered = enumerate(map(str.strip, lines), 1)
    return (GridRow(number, tuple(split(line, None, 1))) for number, line in numbered if line)


def _quote_of_corpus(
    lines: Callable[[], Iterator[str]], delimiter: str, is_header: HeaderTest | None
) -> str:
    """Spreadsheets quote the cells of a TSV file; most corpora keep quotes as part of the text."""
    if not any('"' in line for line in lines()):
        return ""
    head = list(islice(_rows(lines(), delimiter, ""), _HEAD_ROWS))
    top, bare = _find_header(head, is_header), False
    width = len(head[top].cells)
    for _, cells in islice(_rows(lines(), delimiter, ""), top, None):
        if len(cells) < width or any(cells[width:]):
            return '"'
        bare = bare or any('"' in cell and cell[0] != '"' for cell in cells)
    # A program that quotes leaves no quote bare, and two stray ones swallow the rows between them.
    quoted = (cell for row in _rows(lines(), delimiter, '"') for cell in row.cells)
    try:
        return "" if bare or any(delimiter in cell and "\n" in cell for cell in quoted) else '"'
    except _BadQuote:
        return ""


def _head(text: str, delimiter: str, quote: str) -> list[GridRow]:
    return list(islice(_rows(_lines(text[:MEGABYTE]), delimiter, quote, strict=False), _HEAD_ROWS))


class _BadQuote(Exception):
    """Holds the line on which the row starts."""


def _rows(
    lines: Iterable[str], delimiter: str, quote: str, *, strict: bool = True, spaced: bool = False
) -> Iterator[GridRow]:
    reader = csv.reader(
        lines,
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
