"""Dev score by epoch, with the chosen checkpoint marked."""

from collections.abc import Mapping, Sequence

from matplotlib.ticker import MaxNLocator

from shotcaller.report.page.canvas import ACCENT, LINE, MARGIN, MUTED, OTHER, WARM, Canvas, wrapped
from shotcaller.report.page.study import Curve, Section, Study
from shotcaller.report.page.tables import Cell, Column, Table
from shotcaller.report.page.units import COUNT, POINTS, Unit
from shotcaller.wording import counted

_HEIGHT, _AXIS = 130, 46
_MOST_COLUMNS = 21


def epochs(study: Study) -> Section | None:
    """The section of score curves, if the runs have more than one step."""
    curves, ours = study.evidence.curves, study.evidence.ours
    steps = sorted({step for curve in curves for step in curve.scores})
    if len(steps) < 2:
        return None
    title, step = ("Dev score by epoch", "Epoch") if ours else (f"{study.metric} by step", "Step")
    unit = POINTS if ours else study.unit
    by_candidate = {name: [c for c in curves if c.candidate == name] for name in study.ranks}
    by_candidate = {name: drawn for name, drawn in by_candidate.items() if drawn}
    section = Section("epochs", title, figure=_figure(study, by_candidate, title, step, unit))
    if len(steps) <= _MOST_COLUMNS:
        columns = [Column("Candidate"), Column("Draw", COUNT), Column("Chosen", COUNT)]
        columns += [Column(f"{step} {number}", unit) for number in steps]
        rows: list[list[Cell]] = [
            [curve.candidate, curve.draw, curve.chosen, *map(curve.scores.get, steps)]
            for curve in curves
        ]
        section.tables.append(Table("epochs", unit.label(title), columns, rows, folded=True))
    if ours and study.metric == "best/dev_fresh":
        section.method.append(
            "A run keeps its best epoch, and the best of several scores is flattered by luck. So "
            "the ranking uses that checkpoint's score on a second, fresh Dev episode instead."
        )
    return section


def _figure(
    study: Study, curves: Mapping[str, Sequence[Curve]], title: str, step: str, unit: Unit
) -> Canvas:
    key = "A line is one run, and the dot its last step, which is the score that counts."
    if study.evidence.ours:
        key = "A line is one run, and the dot its chosen checkpoint. Epoch 0 is before fine-tuning."
    canvas = Canvas("epochs", unit.label(title), f"{key}{study.omissions(len(curves))}")
    across = min(len(curves), 2 if len(curves) in (2, 4) else 3)
    width = (canvas.width - 2 * MARGIN) / across
    every = [curve.scores for drawn in curves.values() for curve in drawn]
    values = [unit.scale * score for scores in every for score in scores.values()]
    first, last = min(map(min, every)), max(map(max, every))
    pad = 0.08 * (max(values) - min(values)) or 0.05 * abs(values[0]) or 1
    names = list(curves)
    for start in range(0, len(names), across):
        titles = {
            name: wrapped(study.label(name), width - 12, 11, 3) for name in names[start:][:across]
        }
        top = canvas.y + LINE * max(map(len, titles.values())) + 8
        for column, (name, lines) in enumerate(titles.items()):
            x, drawn, runs = MARGIN + column * width, curves[name], len(study.scores[name])
            canvas.lines(x, canvas.y + 8, lines, 11)
            axes = canvas.axes(x + _AXIS - 8, top, width - _AXIS - 6, _HEIGHT)
            colour = ACCENT if name == study.best else OTHER
            for curve in drawn:
                scores = [unit.scale * score for score in curve.scores.values()]
                axes.plot(list(curve.scores), scores, c=colour, alpha=0.6, linewidth=1.3)
            chosen = [curve for curve in drawn if curve.chosen in curve.scores]
            heights = [unit.scale * curve.scores[curve.chosen] for curve in chosen]
            axes.plot([curve.chosen for curve in chosen], heights, "o", c=WARM, mec="white", ms=7)
            margin = 0.05 * (last - first)
            axes.set_xlim(first - margin, last + margin)
            axes.set_ylim(min(values) - pad, max(values) + pad)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.grid(axis="y")
            label = step + (
                f" ({len(drawn)} of {counted(runs, 'run')})" if len(drawn) < runs else ""
            )
            middle = x + (width + _AXIS) / 2 - 11
            canvas.text(middle, top + _HEIGHT + 30, label, 11, color=MUTED, ha="center")
        canvas.y = top + _HEIGHT + 46
    return canvas
