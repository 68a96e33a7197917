"""Tables in Markdown: pipe tables as GitHub reads them, and tables written in HTML."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from shotcaller.data.formats.text import decode
from shotcaller.data.tables import html
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table, Tables, attempt, check_shape
from shotcaller.errors import ShotcallerError

# The library finds the paragraphs, and parses the cells that have markup. Its own rule for tables
# is slow, and drops the text of surplus cells without a word.
_BLOCKS = MarkdownIt("commonmark").disable("inline")
_INLINE = MarkdownIt("commonmark").enable("strikethrough")
_MARKUP = re.compile(r"[\\`*~\[<&]|\b_")
_CODE = re.compile(r"(?<!`)`([^`\s][^`]*)`(?!`)")
_PIPE = re.compile(r"(?<!\\)\|")
_DASHES = re.compile(r":?-+:?")
_TAG = re.compile(r"</?([A-Za-z][\w-]*)")
_STYLE_TAGS = {"a", "b", "code", "del", "em", "font", "i", "img", "kbd", "nobr", "small", "span"}
_STYLE_TAGS |= {"strong", "sub", "sup", "tt", "u", "wbr"}


def read(data: bytes, name: str, settings: TableSettings) -> Tables:
    """The pipe tables and HTML tables of a Markdown file's content."""
    text = re.sub(r"\r+\n?", "\n", decode(data, name, settings.encoding))
    has_html = "<table" in text.lower()
    if "|" not in text and not has_html:
        return
    links: dict[str, Any] = {}
    others = []
    for block in _BLOCKS.parse(text, links):
        lines = block.content.split("\n")
        top = _header_index(lines) if block.type == "inline" else None
        if top is not None:
            yield attempt(_table, lines[top:], _line(block) + top + 1, links, name, settings)
        elif block.type in ("html_block", "inline"):
            others.append(block)
    if has_html:
        yield from html.read_text(_as_html(others, links), name, settings)


def _header_index(lines: Sequence[str]) -> int | None:
    """A table starts one line above its row of dashes, and runs to the paragraph's end."""
    for index, line in enumerate(lines[1:]):
        if "|" in line and "-" in line and all(map(_DASHES.fullmatch, _cells(line))):
            return index
    return None


def _cells(line: str) -> list[str]:
    cells = _PIPE.split(line.strip().removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:
        cells.pop()
    return [cell.strip().replace(r"\|", "|") for cell in cells]


def _table(
    lines: Sequence[str], first_line: int, links: dict[str, Any], name: str, settings: TableSettings
) -> Table:
    width = len(_cells(lines[1]))
    check_shape(len(lines) - 2, width, f"{name}, line {first_line}", settings)
    rows = []
    for number, line in enumerate(lines, start=first_line):
        cells = _cells(line)
        if any(_plain(cell, links) for cell in cells[width:]):
            raise ShotcallerError(
                f"{name}, line {number}: more cells than the table's {width} columns. Write a | "
                r"inside a cell as \|."
            )
        if number != first_line + 1:
            rows.append(
                [_plain(cell, links) for cell in cells[:width]] + [""] * (width - len(cells))
            )
    return Table(rows[0], rows[1:], f"{name}, line {first_line}", PurePath(name).stem)


def _line(token: Token) -> int:
    return token.map[0] if token.map else 0


def _plain(cell: str, links: dict[str, Any]) -> str:
    # Most cells have no markup, or only simple code spans: the odd pieces of this split.
    pieces = _CODE.split(cell) if "`" in cell else [cell]
    if any(map(_MARKUP.search, pieces[::2])):
        pieces = list(map(_token_text, _INLINE.parseInline(cell, links)[0].children or ()))
    return " ".join("".join(pieces).split())


def _token_text(token: Token) -> str:
    if token.type != "html_inline":
        return token.content
    tag = _TAG.match(token.content)
    if not tag or tag[1] in _STYLE_TAGS:
        return ""
    # What else looks like a tag is text in documentation: `List<T>`, `--out <file>`.
    return " " if tag[1].lower() in html.BREAKS else token.content


def _as_html(blocks: Sequence[Token], links: dict[str, Any]) -> str:
    """Each block stays on its line, so that a table's source names the right one."""
    pieces, line = [], 0
    for block in blocks:
        text = block.content
        if block.type == "inline":
            text = _INLINE.renderInline(text, links)
        pieces.append("\n" * (_line(block) - line) + text)
        line += pieces[-1].count("\n")
    return "".join(pieces)
