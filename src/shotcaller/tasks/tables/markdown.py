"""Tables in Markdown: pipe tables as GitHub reads them, and tables written in HTML."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.text import decode
from shotcaller.tasks.tables import html
from shotcaller.tasks.tables.settings import TableSettings
from shotcaller.tasks.tables.table import Broken, Table, attempt

# Inline markup is most of the work, so it is parsed only in the cells that have some.
_BLOCKS = MarkdownIt("commonmark").enable("table").disable("inline")
_INLINE = MarkdownIt("commonmark").enable("strikethrough")
_MARKUP = re.compile(r"[\\`*_~\[<&]")
_PIPE = re.compile(r"(?<!\\)\|")
_QUOTE_MARKS = re.compile(r"^[\s>]*\|?")
_TAG = re.compile(r"</?([A-Za-z][\w-]*)")
_STYLE_TAGS = {"a", "b", "code", "del", "em", "font", "i", "img", "kbd", "nobr", "small", "span"}
_STYLE_TAGS |= {"strong", "sub", "sup", "tt", "u", "wbr"}


def read(data: bytes, name: str, settings: TableSettings) -> Iterator[Table | Broken]:
    text = re.sub(r"\r*\n|\r", "\n", decode(data, name, settings.encoding))
    lines = text.split("\n")
    links: dict[str, Any] = {}
    tokens = _BLOCKS.parse(text, links)
    start = 0
    for index, token in enumerate(tokens):
        if token.type == "table_open":
            start = index
        elif token.type == "table_close":
            yield attempt(partial(_table, tokens[start:index], lines, links, name))
    if any(token.type == "html_block" and "<table" in token.content.lower() for token in tokens):
        yield from html.read_text(_as_html(tokens, links), name, settings)


def _table(
    tokens: Sequence[Token], lines: Sequence[str], links: dict[str, Any], name: str
) -> Table:
    rows: list[list[str]] = []
    for token in tokens:
        if token.type == "tr_open":
            if rows:
                _check_width(lines, _line(token), len(rows[0]), name)
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(_plain(token.content, links))
    return Table(rows[0], rows[1:], f"{name}, line {_line(tokens[0]) + 1}", PurePath(name).stem)


def _line(token: Token) -> int:
    return token.map[0] if token.map else 0


def _check_width(lines: Sequence[str], index: int, width: int, name: str) -> None:
    """The parser drops the cells beyond the header's without a word, and their text with them."""
    cells = _PIPE.split(_QUOTE_MARKS.sub("", lines[index]))
    if any(map(str.strip, cells[width:])):
        raise ShotcallerError(
            f"{name}, line {index + 1}: more cells than the header's {width}. Write a | inside "
            r"a cell as \|."
        )


def _plain(cell: str, links: dict[str, Any]) -> str:
    if _MARKUP.search(cell):
        cell = "".join(map(_token_text, _INLINE.parseInline(cell, links)[0].children or ()))
    return " ".join(cell.split())


def _token_text(token: Token) -> str:
    if token.type != "html_inline":
        return token.content
    tag = _TAG.match(token.content)
    if not tag or tag[1] in _STYLE_TAGS:
        return ""
    # What else looks like a tag is text in documentation: `List<T>`, `--out <file>`.
    return " " if tag[1].lower() in html.BREAKS else token.content


def _as_html(tokens: Sequence[Token], links: dict[str, Any]) -> str:
    """Everything but the pipe tables and code blocks, each block on the line where it was."""
    pieces, line, in_table = [], 0, False
    for token in tokens:
        if token.type in ("table_open", "table_close"):
            in_table = token.type == "table_open"
        elif token.type in ("html_block", "inline") and not in_table:
            block = token.content
            if token.type == "inline":
                block = _INLINE.renderInline(block, links)
            pieces.append("\n" * (_line(token) - line) + block)
            line += pieces[-1].count("\n")
    return "".join(pieces)
