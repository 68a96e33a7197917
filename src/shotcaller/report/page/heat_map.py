"""Each candidate on each Dev task, against the untuned model and the majority baseline."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from shotcaller.report.page.canvas import INK, LINE, MARGIN, MUTED, WIDTH, Canvas, wrapped
from shotcaller.report.page.study import (
    TIE,
    ByTask,
    DevTasks,
    Section,
    Study,
)
from shotcaller.report.page.tables import Cell, Column, Table
from shotcaller.report.page.units import POINTS
from shotcaller.wording import counted

_COLOURS = LinearSegmentedColormap.from_list("gain", ["#f0a05a", "#f6f7f8", "#69aaee"])
_SLANT = 60  # room for the last task's name
_MOST_DRAWN = 60
_MOST_NUMBERED = 300
_LEAST_REACH = 0.05  # so that trifles stay pale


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
    section.figure = _figure(study, dev, tasks, baselines)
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


def _figure(
    study: Study, dev: DevTasks, every_task: Sequence[str], baselines: Mapping[str, ByTask]
) -> Canvas:
    tasks = every_task[:_MOST_DRAWN]
    rows = [(study.label(name), by_task) for name, by_task in dev.scores.items()] + list(
        baselines.items()
    )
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
    canvas = Canvas(
        "dev_tasks",
        _title(study, dev),
        f"Blue is above {against} and orange below; the deepest shade is "
        f"{POINTS.number(reach)} points."
        + (
            " A dot marks a score that is no better than the majority baseline."
            if dev.majority
            else ""
        )
        + (
            f" Of {len(every_task)} tasks, {len(tasks)} are shown."
            if len(tasks) < len(every_task)
            else ""
        )
        + study.omissions(len(dev.scores)),
        width=max(WIDTH, margin + 2 * MARGIN + _SLANT + cell * len(tasks)),
    )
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
