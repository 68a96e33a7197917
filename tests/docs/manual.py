"""The manual's pages, parsed into what a reader would type or click."""

import re
import shlex
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

from shotcaller.commands import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
SHELLS = ("sh", "bash", "console", "")


@cache
def tokens(page):
    """Those of a page or, given as `page#Title`, of one section with its subsections."""
    path, _, title = page.partition("#")
    text = (ROOT / path).read_text(encoding="utf-8")
    if title:
        text = text.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return MarkdownIt("commonmark").enable("table").parse(text)


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    """The language and text of each code block, in order."""
    return [(t.info, t.content) for t in tokens(page) if t.type in ("fence", "code_block")]


def code_spans(page):
    return [token.content for token in inline(page) if token.type == "code_inline"]


def shell_lines(text):
    lines = (line.strip().removeprefix("$ ") for line in text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def arguments(line):
    """What the line passes to `shotcaller`, or None if it runs something else."""
    if not (start := re.match(r"(?:\w+=\S+\s+)*(?:\S+/)?shotcaller\s", line)):
        return None
    words = shlex.split(line[start.end() :], comments=True)
    return list(takewhile(lambda word: word not in ("&", "&&", "|", ">", "2>"), words))


def command_lines(pages):
    """Each `shotcaller` line of `--help` and of these pages, with the page that shows it."""
    shown = {
        f"shotcaller {name} {example}": "README.md"
        for name, command in COMMANDS.items()
        for example in command.examples
    }
    for page in pages:
        shell = (text for language, text in blocks(page) if language in SHELLS)
        lines = [line for text in shell for line in shell_lines(text)]
        lines += [span for span in code_spans(page) if "=" in span and "..." not in span]
        shown |= {line: page for line in lines if arguments(line)}
    return shown


def file_named_by(block):
    name = re.search(r"^# ([\w/.-]+\.(?:yaml|py))\b", block, re.MULTILINE)
    return name and name[1]


def write_named_files(page, folder):
    """A block that names its file in a comment is that file."""
    for language, text in blocks(page):
        if language in ("yaml", "python") and (name := file_named_by(text)):
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def links(page):
    return [
        token.attrs.get("href") or token.attrs["src"]
        for token in inline(page)
        if token.type in ("link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed, found = tokens(page), []
    for opening, heading in pairwise(parsed):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children).lower()
            found.append(re.sub(r"[^\w -]", "", words).replace(" ", "-"))
    return {
        f"{name}-{repeat}" if (repeat := found[:place].count(name)) else name
        for place, name in enumerate(found)
    }
