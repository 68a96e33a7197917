"""How numbers are written, and a table as CSV, Markdown and LaTeX, in which text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from shotcaller.markdown import escaped
from shotcaller.report.names import ShortNames
from shotcaller.scoring.intervals import Estimate
from shotcaller.wording import duration, one_line, without_formula

MINUS = "\N{MINUS SIGN}"
IN_POINTS = "in points, which are 100 times the logged value"
_OUR_SCORE = re.compile(r"best/dev_(mean|fresh)|(dev|test)/(mean|worst|(task|setting)/.+)")
_LARGEST_SPELLED = 1e7
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be taken for its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "'": r"\textquotesingle{}",
        '"': r"{\ttfamily\char34}",  # LaTeX's default text font has no straight one
        "±": r"$\pm$",
        MINUS: "$-$",
    }
)


@dataclass(frozen=True)
class Spread:
    """A mean, and the standard deviation of the scores behind it if there are several."""

    value: float
    sd: float | None


Cell = str | float | Estimate | Spread | None


@dataclass(frozen=True)
class Unit:
    """A number format, and the factor by which logged values are shown."""

    style: str = ".1f"
    scale: float = 1
    name: str = ""

    @classmethod
    def fitting(cls, scores: Sequence[float], points: bool) -> Self:
        """With digits enough to tell the scores apart."""
        size = max(map(abs, scores), default=1.0)
        spread = max(scores, default=0.0) - min(scores, default=0.0)
        if points:
            return cls(".2f" if 0 < spread < 0.02 else ".1f", 100, "points")
        if not 1e-4 < size < _LARGEST_SPELLED:
            return cls(".4g")
        spread = spread if spread > 1e-9 * size else size / 10
        return cls(f".{max(2 - math.floor(math.log10(spread)), 0)}f")

    @property
    def points(self) -> bool:
        return self.name == "points"

    def label(self, text: str) -> str:
        return f"{text} ({self.name})" if self.name else text

    def number(self, value: float, signed: bool = False) -> str:
        style = self.style if abs(value) < _LARGEST_SPELLED else ".4g"
        text = format(value * self.scale, ("+" if signed and value else "") + style)
        return re.sub("^-", MINUS, text) + ("%" if self.name == "%" else "")

    def interval(self, estimate: Estimate, signed: bool = False) -> str:
        ends = ", ".join(self.number(end, signed) for end in estimate.ends or ())
        return f"[{ends}]" if ends else ""

    def estimate(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.number(estimate.value, signed)} {self.interval(estimate, signed)}".rstrip()


POINTS = Unit(".1f", 100, "points")
PERCENT = Unit(".0f", 100, "%")
COUNT = Unit(".0f")
RATIO = Unit(".2f")
BELIEF = Unit(".1f", 100, "%")


def is_in_points(metric: str) -> bool:
    """Whether it is one of Shotcaller's own scores. Any other metric is shown as it was logged."""
    return bool(_OUR_SCORE.fullmatch(metric))


def percent(probability: float) -> str:
    """Rounded down, and never 100%, so that it does not overstate."""
    return f"{min(math.floor(probability * 1000 + 1e-9), 999) / 10:.1f}%"


@dataclass(frozen=True)
class Column:
    """A header, and how the cells below it are written."""

    header: str
    unit: Unit | None = None  # None for text
    signed: bool = False

    def parts(self, cell: Cell) -> tuple[str, str]:
        """The value and the interval, as they are shown."""
        if cell is None:
            return "", ""
        if isinstance(cell, str) or self.unit is None:
            return one_line(str(cell)), ""
        if isinstance(cell, Estimate):
            return self.unit.number(cell.value, self.signed), self.unit.interval(cell, self.signed)
        if isinstance(cell, Spread):
            spread = "" if cell.sd is None else f"± {self.unit.number(cell.sd)}"
            return self.unit.number(cell.value), spread
        return percent(cell) if self.unit is BELIEF else self.unit.number(cell, self.signed), ""


@dataclass(frozen=True)
class Table:
    """Rows of cells, for the page and for a file in each format."""

    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    folded: bool = False  # on the page, until it is asked for
    verbatim: bool = False  # it holds users' rows, in which nothing is a candidate's name
    note: str = ""  # for a file, which is read without the page

    def trimmed(self) -> Self:
        """Without the columns that have nothing in them."""
        kept = [n for n in range(len(self.columns)) if any(r[n] is not None for r in self.rows)]
        rows = [[row[n] for n in kept] for row in self.rows]
        return replace(self, columns=[self.columns[n] for n in kept], rows=rows)

    def with_names(self, names: ShortNames) -> Self:
        """With the candidates' short names, and a note of what those leave out."""
        if self.verbatim:
            return self
        columns = [replace(column, header=names.shorten(column.header)) for column in self.columns]
        rows = [[names.shorten(c) if isinstance(c, str) else c for c in row] for row in self.rows]
        if (columns, rows) == (self.columns, self.rows):
            return self
        return replace(self, columns=columns, rows=rows, note=names.shared)

    def csv(self) -> str:
        """Unrounded, with an interval's ends and a standard deviation in columns of their own."""
        columns: list[list[str | float | None]] = []
        for position, column in enumerate(self.columns):
            cells, unit = [row[position] for row in self.rows], column.unit or Unit()
            ends = ("low", "high") if any(isinstance(cell, Estimate) for cell in cells) else ()
            spread = ("SD",) if any(isinstance(cell, Spread) for cell in cells) else ()
            for part in ("value", *ends, *spread):
                header = unit.label(column.header + (f" {part}" if part != "value" else ""))
                columns.append([_inert(header), *(_field(cell, part, unit) for cell in cells)])
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(zip(*columns, strict=True))
        return text.getvalue()

    def markdown(self) -> str:
        header, *rows = self._written(escaped)
        rule = ["---:" if column.unit else "---" for column in self.columns]
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
        note = f"\n{escaped(self.note)}\n" if self.note else ""
        return f"{escaped(self.caption)}\n\n{''.join(lines)}{note}"

    def latex(self) -> str:
        """A tabular to \\input, which needs the booktabs package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self._written(_latex))
        alignment = "".join("r" if column.unit else "l" for column in self.columns)
        lines = [f"% {_latex(one_line(text))}" for text in (self.caption, self.note) if text]
        lines.append(rf"\begin{{tabular}}{{{alignment}}}")
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        return "\n".join(lines)

    def _written(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [[escape(one_line(column.header)) for column in self.columns]] + [
            [
                escape(" ".join(filter(None, column.parts(cell))))
                for column, cell in zip(self.columns, row, strict=True)
            ]
            for row in self.rows
        ]


def _field(cell: Cell, part: str, unit: Unit) -> str | float | None:
    parts = vars(cell) if isinstance(cell, Estimate | Spread) else {"value": cell}
    value = parts.get(part.lower())
    if value is None:
        return None
    if isinstance(value, str):
        return _inert(value)
    return value if isinstance(value, int) and unit.scale == 1 else _unrounded(value * unit.scale)


def _unrounded(value: float) -> float:
    return float(f"{value:.12g}")


def _inert(text: str) -> str:
    return without_formula(one_line(text))


def _latex(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", text.translate(_LATEX))


def work_time(seconds: float) -> str:
    """As `duration`, but a few seconds keep their tenths."""
    return f"{seconds:.1f} s" if seconds < 10 else duration(seconds)
