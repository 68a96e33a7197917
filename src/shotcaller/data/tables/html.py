"""Tables in HTML, laid out as a browser would: a spanning cell fills every place it covers."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import PurePath
from typing import TypeAlias

from lxml import etree

from shotcaller.data.formats.text import decode
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table, Tables, attempt, check_shape
from shotcaller.errors import ShotcallerError

Element: TypeAlias = etree._Element

_HEADINGS = {f"h{level}" for level in range(1, 7)}
BREAKS = {
    "blockquote",
    "br",
    "dd",
    "div",
    "dt",
    "hr",
    "li",
    "ol",
    "p",
    "pre",
    "table",
    "ul",
} | _HEADINGS
# A table inside a cell is read as a table of its own.
_NOT_TEXT = frozenset({"script", "style", "table", "template"})
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_CHARSET = re.compile(rb"<meta[^>]+charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_SPAN = re.compile(r"\s*\+?(\d{1,9})")


@dataclass(eq=False, slots=True)
class _Cell:
    """Equal only to itself, so that one spanning cell differs from two that read alike."""

    text: str
    heading: bool


_GAP = _Cell("", heading=False)


def read(data: bytes, name: str, settings: TableSettings) -> Tables:
    """The tables of an HTML file's content."""
    text = decode(data, name, settings.encoding, _declared_encoding(data))
    return read_text(text, name, settings)


def read_text(text: str, name: str, settings: TableSettings) -> Tables:
    """The tables of HTML that is decoded already."""
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    page = etree.fromstring(text.encode("utf-8", "replace"), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ShotcallerError(
            f"{name}, line {fatal[0].line}: the HTML cannot be parsed. Look for unclosed tags."
        )
    for table in () if page is None else page.iter("table"):
        source = f"{name}, line {table.sourceline}"
        yield attempt(_table, table, source, PurePath(name).stem, settings)


def _declared_encoding(data: bytes) -> str | None:
    """The encoding that the page names, as a browser understands that name."""
    declared = _CHARSET.search(data[:4096])
    if not declared:
        return None
    try:
        encoding = codecs.lookup(declared[1].decode()).name
        "".encode(encoding)  # Refuses codecs such as base64, which are not for text.
    except (LookupError, UnicodeError):
        return None
    if encoding.startswith("utf"):  # If the page is not UTF-8 after all, this says nothing.
        return None
    return "cp1252" if encoding in ("ascii", "iso8859-1") else encoding


def _table(table: Element, source: str, title: str, settings: TableSettings) -> Table:
    grid = _lay_out(table, source, settings)
    width = len(grid[0]) if grid else 0
    grid = [row for row in grid if any(cell.text for cell in row)]
    # One cell across the whole table is a title, a section's name or a note.
    grid = [row for row in grid if width == 1 or len(set(row)) > 1]
    top = list(takewhile(_is_heading, grid))
    if len(top) == len(grid):
        top = top[:1]
    header = [
        " ".join(dict.fromkeys(row[column].text for row in top if row[column].text))
        for column in range(width)
    ]
    repeats = [[cell.text for cell in row] for row in top]
    rows = ([cell.text for cell in row] for row in grid[len(top) :])
    return Table(header, [row for row in rows if row not in repeats], source, title)


def _is_heading(row: Sequence[_Cell]) -> bool:
    """A lone heading in the first column names its row, not the columns."""
    filled = [cell for cell in row if cell.text]
    return all(cell.heading for cell in filled) and (len(row) == 1 or filled != [row[0]])


def _lay_out(table: Element, source: str, settings: TableSettings) -> list[list[_Cell]]:
    own_rows = [
        row
        for row in table.iter("tr")
        if next(row.iterancestors("table")) is table and not _is_hidden(row)
    ]
    grid: list[dict[int, _Cell]] = []
    # A span makes no column of its own: colspan="99" is a common way to say "all of them".
    width, widest = 0, min(settings.max_columns, settings.max_cells // max(len(own_rows), 1))
    # A row span ends with its thead, tbody or tfoot.
    for section, members in groupby(own_rows, key=lambda row: row.getparent()):
        rows, in_head = list(members), section.tag == "thead"
        places: list[dict[int, _Cell]] = [{} for _ in rows]
        for index, row in enumerate(rows):
            column = 0
            for element in row.iterchildren("td", "th"):
                while column in places[index]:
                    column += 1
                if column >= width:
                    width = column + 1
                    check_shape(len(own_rows), width, source, settings)
                end = min(column + (_span(element, "colspan") or 1), widest)
                cell = _cell(element, in_head=in_head, first=row is own_rows[0])
                height = _span(element, "rowspan") or len(rows)
                for covered in places[index : index + height]:
                    covered.update(dict.fromkeys(range(column, end), cell))
                column = end
        grid += places
    return [[row.get(column, _GAP) for column in range(width)] for row in grid]


def _span(cell: Element, attribute: str) -> int:
    value = cell.get(attribute)
    number = value and _SPAN.match(value)
    return int(number[1]) if number else 1


def _cell(element: Element, *, in_head: bool, first: bool) -> _Cell:
    text = _text(element)
    heading = in_head or element.tag == "th"
    if first and not heading:  # Word processors export a header as ordinary cells in bold.
        heading = any(_text(bold) == text for bold in element.iter("b", "strong"))
    return _Cell(text, heading)


def _text(cell: Element) -> str:
    if len(cell) == 0:
        return " ".join((cell.text or "").split())
    pieces = []
    walk = etree.iterwalk(cell, events=("start", "end"))
    for event, element in walk:
        if element.tag in BREAKS:
            pieces.append(" ")
        if event == "end":
            pieces.append("" if element is cell else element.tail or "")
        elif element.tag in _NOT_TEXT or _is_hidden(element) or _is_wiki_mark(element):
            walk.skip_subtree()
        else:
            pieces.append(element.text or "")
    return " ".join("".join(pieces).split())


def _is_hidden(element: Element) -> bool:
    return element.get("hidden") is not None or bool(_HIDDEN.search(element.get("style", "")))


def _is_wiki_mark(element: Element) -> bool:
    """MediaWiki's footnote numbers, and the sort keys that its style sheet hides."""
    classes = element.get("class", "").split()
    return "sortkey" in classes or (element.tag == "sup" and "reference" in classes)
