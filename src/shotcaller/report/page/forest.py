"""Rows of estimates with their intervals. A label has a line to itself, so it may be long."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shotcaller.report.page.canvas import FAINT, LINE, MARGIN, MUTED, RULE, Canvas, wrapped
from shotcaller.report.tables import Unit
from shotcaller.scoring.intervals import Estimate

_GAP, _FIGURES = 26, 52
_MANY_ROWS = 12
_WILD = 1000
_GOLDEN = 0.6180339887
_SHAPES: dict[str, dict[str, Any]] = {
    "dot": {"marker": "o", "linestyle": "", "alpha": 0.45, "markeredgewidth": 0},
    "mean": {"marker": "D", "linestyle": "", "markersize": 7.5, "mec": "white", "zorder": 4},
    "bar": {"linewidth": 2, "solid_capstyle": "butt"},
    "cut left": {"marker": "<", "linestyle": "", "markersize": 5, "clip_on": False},
    "cut right": {"marker": ">", "linestyle": "", "markersize": 5, "clip_on": False},
}


@dataclass(frozen=True)
class Mark:
    """An estimate with its interval, and the single scores behind it."""

    estimate: Estimate
    colour: str
    dots: Sequence[float] = ()


@dataclass(frozen=True)
class ForestRow:
    """One line of a forest plot, with the marks of each panel."""

    label: str
    aside: str
    marks: Sequence[Sequence[Mark]]  # for each panel
    bold: bool = False


@dataclass(frozen=True)
class Panel:
    """One column of a forest plot, with an axis of its own."""

    label: str
    share: float  # of the width
    signed: bool = False


def draw_forest(
    canvas: Canvas, rows: Sequence[ForestRow], panels: Sequence[Panel], unit: Unit
) -> None:
    """Draws a line of marks for each row, in one column for each panel."""
    right, many = canvas.width - MARGIN, len(rows) > _MANY_ROWS
    top = y = canvas.y + 42 * many
    aside = 6.4 * max(len(row.aside) for row in rows) + 12
    has_dots = any(mark.dots for row in rows for marks in row.marks for mark in marks)
    high, strips = 16 if not has_dots else 22 if many else 30, []
    for row in rows:
        canvas.line([MARGIN, right], [y, y], color=RULE, linewidth=0.8)
        y += 13
        canvas.text(right, y, row.aside, 11, color=MUTED, ha="right")
        lines = wrapped(row.label, right - MARGIN - aside, 13 if row.bold else 12)
        y += canvas.lines(MARGIN, y, lines, 12, weight="bold" if row.bold else "normal") - LINE / 2
        strips.append(y + 1)
        y += high * max(1, *map(len, row.marks)) + (3 if many else 7)

    x, room = float(MARGIN), right - MARGIN - _GAP * (len(panels) - 1)
    for number, panel in enumerate(panels):
        width = room * panel.share / sum(other.share for other in panels)
        placed = [
            (strip + high * (position + 0.5), mark)
            for strip, row in zip(strips, rows, strict=True)
            for position, mark in enumerate(row.marks[number])
        ]
        figures = [unit.number(mark.estimate.value, panel.signed) for _, mark in placed]
        plot = width - max(_FIGURES, 7 * max(map(len, figures), default=0) + 8)
        for (level, mark), text in zip(placed, figures, strict=True):
            canvas.text(x + width, level, text, 11, color=mark.colour, ha="right", weight="bold")
        axes = canvas.axes(x + 6, top, plot - 6, y - top)
        axes.set(ylim=(y, top), yticks=[])
        axes.tick_params(top=many, labeltop=many)
        axes.xaxis.set_major_locator(MaxNLocator(int(plot / 50), steps=[1, 2, 5, 10]))
        _draw_marks(axes, placed, high, panel.signed, unit)
        lines = wrapped(unit.label(panel.label), width, 10)
        canvas.lines(x + plot / 2, y + 32, lines, 11, color=MUTED, ha="center")
        if many:
            label = wrapped(panel.label, width, 10, 1)
            canvas.lines(x + plot / 2, top - 32, label, 11, color=MUTED, ha="center")
        canvas.y = max(canvas.y, y + 28 + LINE * len(lines))
        x += width + _GAP


def _draw_marks(
    axes: Axes, placed: Sequence[tuple[float, Mark]], high: float, signed: bool, unit: Unit
) -> None:
    """One line object for each colour and shape, since Matplotlib is slow with many."""
    marks, scale = [mark for _, mark in placed], unit.scale
    shown = marks if unit.points else _without_wild(marks)
    left, right = (scale * end for end in _limits(shown, signed))
    axes.set_xlim(left, right)
    # Guides run beside the marks only, so that none crosses a label.
    levels = np.array([level for level, _ in placed])
    for tick in axes.get_xticks():
        if left <= tick <= right:
            colour = FAINT if signed and abs(tick) < 1e-9 * (right - left) else RULE
            ends = levels - high / 2, levels + high / 2
            axes.vlines([tick] * len(levels), *ends, colors=colour, linewidth=1, zorder=1)

    shapes: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for level, mark in placed:
        estimate, colour = mark.estimate, mark.colour
        for number, dot in enumerate(mark.dots):
            jitter = (number * _GOLDEN + 0.5) % 1 - 0.5
            shapes["dot", colour].append((dot * scale, level + high * (0.3 * jitter - 0.2)))
        level += high / 4 * bool(mark.dots)
        shapes["mean", colour].append((estimate.value * scale, level))
        start, end = (scale * bound for bound in _ends(estimate))
        bar = np.clip([start, end], left, right).tolist()
        shapes["bar", colour] += [(bar[0], level), (bar[1], level), (np.nan, np.nan)]
        shapes["cut left", colour] += [(left, level)] if start < left else []
        shapes["cut right", colour] += [(right, level)] if end > right else []
    size = 4 if max(len(mark.dots) for mark in marks) > 30 else 5.5 if high < 30 else 7
    for (shape, colour), points in shapes.items():
        if points := [(x, y) for x, y in points if not (x < left or x > right)]:
            axes.plot(*np.transpose(points), color=colour, **{"markersize": size, **_SHAPES[shape]})


def _ends(estimate: Estimate) -> tuple[float, float]:
    return estimate.ends or (estimate.value, estimate.value)


def _without_wild(marks: Sequence[Mark]) -> list[Mark]:
    """A diverged loss is left off the scale, which the first two marks set."""
    first = [value for mark in marks[:2] for value in (*_ends(mark.estimate), *mark.dots)]
    far = _WILD * max(map(abs, first)) or np.inf
    return [mark for mark in marks if abs(mark.estimate.value) <= far]


def _limits(marks: Sequence[Mark], with_zero: bool) -> tuple[float, float]:
    """All the data, and the intervals unless one of two or three runs would dwarf the rest."""
    data = [value for mark in marks for value in (mark.estimate.value, *mark.dots)]
    data += [0.0] if with_zero else []
    ends = [end for mark in marks for end in mark.estimate.ends or ()]
    widths = [high - low for low, high in zip(ends[::2], ends[1::2], strict=True)]
    reach = max((max(data) - min(data)) / 2, median_low(widths or [0.0]))
    low = max(min(data + ends), min(data) - reach)
    high = min(max(data + ends), max(data) + reach)
    pad = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 0.01
    return low - pad, high + pad
