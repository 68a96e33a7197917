"""The sections on Dev scores in detail: curves by epoch, and a heat map by task."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from shotcaller.report.page.canvas import (
    ACCENT,
    INK,
    LINE,
    MARGIN,
    MUTED,
    OTHER,
    WARM,
    WIDTH,
    Canvas,
    wrapped,
)
from shotcaller.report.page.study import TIE, ByTask, Curve, DevTasks, Section, Study
from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Table, Unit
from shotcaller.wording import counted

_HEIGHT, _AXIS = 130, 46
_MOST_COLUMNS = 21
_COLOURS = LinearSegmentedColormap.from_list("gain", ["#f0a05a", "#f6f7f8", "#69aaee"])
_SLANT = 60  # room for the last task's name
_MOST_DRAWN = 60
_MOST_NUMBERED = 300
_LEAST_REACH = 0.05  # so that trifles stay pale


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
    section = Section("epochs", title, figure=_curves(study, by_candidate, title, step, unit))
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


def _curves(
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
            label = step
            if len(drawn) < runs:
                label += f" ({len(drawn)} of {counted(runs, 'run')})"
            middle = x + (width + _AXIS) / 2 - 11
            canvas.text(middle, top + _HEIGHT + 30, label, 11, color=MUTED, ha="center")
        canvas.y = top + _HEIGHT + 46
    return canvas


def heat_map(study: Study) -> Section | None:
    """The section of each Dev task's scores, if those were logged."""
    dev = study.evidence.tasks
    if dev is None:
        return None
    section = Section("tasks", "Dev tasks")
    tasks = list(dict.fromkeys(task for by_task in dev.scores.values() for task in by_task))
    baselines = {"Majority baseline": dev.majority}
    if dev.untuned_name is None:
        baselines = {"Untuned model (epoch 0)": dev.untuned, **baselines}
    baselines = {name: by_task for name, by_task in baselines.items() if by_task}
    section.figure = _heat_figure(study, dev, tasks, baselines)
    shown = [*dev.scores.items(), *baselines.items()]
    columns = [Column("Task"), *(Column(name, POINTS) for name, _ in shown)]
    rows: list[list[Cell]] = [
        [task, *(by_task.get(task) for _, by_task in shown)] for task in tasks
    ]
    section.tables.append(Table("dev_tasks", _title(study, dev), columns, rows, True))

    if _omits_runs(study, dev):
        section.findings.append(
            f"These scores use only {_draws(dev)}, so they can differ from the means in the "
            "ranking, which use every run."
        )
    if best := dev.scores.get(study.best or ""):
        rivals = {"the majority baseline": dev.majority}
        if study.best != dev.untuned_name:
            rivals = {"the untuned model": dev.untuned, **rivals}
        beaten = [
            f"{name} on {sum(best[task] > theirs[task] + TIE for task in common)} of {len(common)}"
            for name, theirs in rivals.items()
            if (common := best.keys() & theirs.keys())
        ]
        if beaten:
            section.findings.append(f"The {study.role} is above {' and '.join(beaten)} Dev tasks.")
    sentences = [f"A cell is a candidate's score, averaged over {_draws(dev)}."]
    if dev.flattered:
        sentences.append("These rows also chose the checkpoints, which flatters training.")
    elif study.measure == "Dev score":
        sentences.append("These are the episodes that the ranking uses.")
    if dev.untuned and study.best != dev.untuned_name:
        sentences.append(f"The untuned model is the {study.role}'s before fine-tuning.")
    sentences.append("One task has few rows, so a single cell is weak evidence.")
    section.method.append(" ".join(sentences))
    return section


def _draws(dev: DevTasks) -> str:
    return f"{counted(dev.draws, 'draw')} that all share" if dev.draws else "its own first draws"


def _omits_runs(study: Study, dev: DevTasks) -> bool:
    """Whether a candidate has more runs than the draws that all share."""
    return 0 < dev.draws < max(standing.runs for standing in study.standings)


def _title(study: Study, dev: DevTasks) -> str:
    return "Dev score by task (points)" + (f", on {_draws(dev)}" if _omits_runs(study, dev) else "")


def _heat_figure(
    study: Study, dev: DevTasks, every_task: Sequence[str], baselines: Mapping[str, ByTask]
) -> Canvas:
    tasks = every_task[:_MOST_DRAWN]
    rows = [(study.label(name), by_task) for name, by_task in dev.scores.items()]
    rows += baselines.items()
    scores = np.array([[by_task.get(task, np.nan) for task in tasks] for _, by_task in rows])
    against = "the untuned model" if dev.untuned else "the majority baseline"
    if dev.untuned_name:
        against += f" (candidate {study.ranks[dev.untuned_name]})"
    reference = dev.untuned or dev.majority
    if not reference:
        against = "the candidates' mean"
        reference = {
            t: fmean(by_task[t] for by_task in dev.scores.values() if t in by_task) for t in tasks
        }
    gains = scores - [reference.get(task, np.nan) for task in tasks]
    reach = max(_LEAST_REACH, np.nan_to_num(np.abs(gains[: len(dev.scores)])).max())
    compared = len(rows) - bool(dev.majority)
    gains[compared:] = np.nan

    many, room = len(rows) > 12, WIDTH - 2 * MARGIN - _SLANT
    margin = min(6.6 * max(len(label) for label, _ in rows) + 16, 380 if many else 232)
    cell = float(np.clip((room - margin) / len(tasks), 15, 64))
    numbered = cell >= 21 and scores.size <= _MOST_NUMBERED
    if not numbered:  # the majority's row has nothing but numbers
        rows, gains = rows[:compared], gains[:compared]
    key = f"Blue is above {against} and orange below; the deepest shade is "
    key += f"{POINTS.number(reach)} points."
    if dev.majority:
        key += " A dot marks a score that is no better than the majority baseline."
    if len(tasks) < len(every_task):
        key += f" Of {len(every_task)} tasks, {len(tasks)} are shown."
    width = max(WIDTH, margin + 2 * MARGIN + _SLANT + cell * len(tasks))
    canvas = Canvas("dev_tasks", _title(study, dev), key + study.omissions(len(dev.scores)), width)
    heads = [wrapped(task, 190, 10, 1)[0] for task in tasks]
    left, top = MARGIN + margin, canvas.y + 5.4 * max(map(len, heads)) + 14
    slanted = {"rotation": 62, "rotation_mode": "anchor"}
    for column, head in enumerate(heads):
        canvas.text(left + cell * (column + 0.5), top - 6, head, 10, color=MUTED, **slanted)
    names = [wrapped(label, margin - 6, 10.5, 1 if many else 3) for label, _ in rows]
    high = max(LINE * max(map(len, names)) + 2, 28 if numbered else 0)
    for row, lines in enumerate(names):
        middle = top + high * (row + 0.5)
        colour = INK if row < len(dev.scores) else MUTED
        canvas.lines(MARGIN, middle - LINE * (len(lines) - 1) / 2, lines, 11, color=colour)
        for column in np.flatnonzero(~np.isnan(scores[row])).tolist() if numbered else ():
            text = f"{100 * scores[row, column]:.{int(cell > 40)}f}"
            canvas.text(left + cell * (column + 0.5), middle, text, 10, color=colour, ha="center")

    axes = canvas.axes(left, top, cell * len(tasks), high * len(rows))
    axes.pcolormesh(gains, cmap=_COLOURS, vmin=-reach, vmax=reach, edgecolors="white", lw=1)
    majority = np.array([dev.majority.get(task, np.nan) for task in tasks])
    down, along = np.nonzero(scores[:compared] <= majority + TIE)
    axes.plot(along + 0.5, down + (0.5 + 9 / high if numbered else 0.5), "o", c=INK, ms=2.5)
    axes.set(xlim=(0, len(tasks)), ylim=(len(rows), 0))
    axes.set_axis_off()
    canvas.y = top + high * len(rows) + 8
    return canvas
