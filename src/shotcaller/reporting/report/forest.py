"""Rows of estimates with their intervals. A label has a line to itself, so it may be long."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shotcaller.reporting.report.canvas import (
    FAINT,
    LINE,
    MARGIN,
    MUTED,
    RULE,
    Canvas,
    wrapped,
)
from shotcaller.reporting.report.units import Unit
from shotcaller.results.intervals import Estimate

_GAP, _STRIP, _FIGURES = 26, 18, 52
_MANY_ROWS = 12
_GOLDEN = 0.6180339887


@dataclass(frozen=True)
class Mark:
    estimate: Estimate
    colour: str
    dots: Sequence[float] = ()


@dataclass(frozen=True)
class Row:
    label: str
    aside: str
    marks: Sequence[Sequence[Mark]]  # for each panel
    bold: bool = False


@dataclass(frozen=True)
class Panel:
    label: str
    share: float  # of the width
    signed: bool = False


def draw_forest(canvas: Canvas, rows: Sequence[Row], panels: Sequence[Panel], unit: Unit) -> None:
    right, many = canvas.width - MARGIN, len(rows) > _MANY_ROWS
    top = y = canvas.y + 42 * many
    aside = 6.4 * max(len(row.aside) for row in rows) + 12
    strips = []
    for row in rows:
        canvas.line([MARGIN, right], [y, y], color=RULE, linewidth=0.8)
        y += 13
        canvas.text(right, y, row.aside, 11, color=MUTED, ha="right")
        lines = wrapped(row.label, right - MARGIN - aside, 13 if row.bold else 12)
        y += canvas.lines(MARGIN, y, lines, 12, weight="bold" if row.bold else "normal") - LINE / 2
        strips.append(y + 1)
        y += _STRIP * max(1, *map(len, row.marks)) + (4 if many else 10)

    x, room = float(MARGIN), right - MARGIN - _GAP * (len(panels) - 1)
    for number, panel in enumerate(panels):
        width = room * panel.share / sum(other.share for other in panels)
        placed = [
            (strip + _STRIP * (position + 0.5), mark)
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
        _draw_marks(axes, placed, panel.signed, unit.scale)
        lines = wrapped(unit.label(panel.label), width, 10)
        canvas.lines(x + plot / 2, y + 32, lines, 11, color=MUTED, ha="center")
        if many:
            label = wrapped(panel.label, width, 10, 1)
            canvas.lines(x + plot / 2, top - 32, label, 11, color=MUTED, ha="center")
        canvas.y = max(canvas.y, y + 28 + LINE * len(lines))
        x += width + _GAP


def _draw_marks(
    axes: Axes, placed: Sequence[tuple[float, Mark]], signed: bool, scale: float
) -> None:
    left, right = (scale * end for end in _limits([mark for _, mark in placed], signed))
    axes.set_xlim(left, right)
    axes.xaxis.set_major_locator(MaxNLocator(4 if signed else 6, steps=[1, 2, 5, 10]))
    # Guides run beside the marks only, so that none crosses a label.
    levels = np.array([level for level, _ in placed])
    for tick in axes.get_xticks():
        if left <= tick <= right:
            colour = FAINT if signed and abs(tick) < 1e-9 * (right - left) else RULE
            axes.vlines([tick] * len(levels), levels - 9, levels + 9, colors=colour, zorder=1)
    for level, mark in placed:
        estimate, colour = mark.estimate, mark.colour
        jitter = (np.arange(len(mark.dots)) * _GOLDEN + 0.2) % 1 - 0.5
        dots = {"markersize": 5.5 if len(mark.dots) < 40 else 3.5, "markeredgewidth": 0}
        axes.plot(
            np.array(mark.dots) * scale, level + 13 * jitter, "o", c=colour, alpha=0.4, **dots
        )
        if estimate.low is not None and estimate.high is not None:
            low, high = estimate.low * scale, estimate.high * scale
            axes.plot([low, high], [level] * 2, c=colour, linewidth=2, solid_capstyle="butt")
            for end, arrow, is_cut in ((left, "<", low < left), (right, ">", high > right)):
                if is_cut:
                    axes.plot(end, level, arrow, c=colour, markersize=5, clip_on=False)
        axes.plot(estimate.value * scale, level, "D", c=colour, markersize=8, mec="white", zorder=4)


def _limits(marks: Sequence[Mark], with_zero: bool) -> tuple[float, float]:
    """All the data, and the intervals unless one of two or three runs would dwarf the rest."""
    data = [value for mark in marks for value in (mark.estimate.value, *mark.dots)]
    data += [0.0] * with_zero
    ends = [end for m in marks for end in (m.estimate.low, m.estimate.high) if end is not None]
    widths = [high - low for low, high in zip(ends[::2], ends[1::2], strict=True)]
    reach = max((max(data) - min(data)) / 2, min(widths, default=0.0))
    low = max(min(data + ends), min(data) - reach)
    high = min(max(data + ends), max(data) + reach)
    pad = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 0.01
    return low - pad, high + pad
