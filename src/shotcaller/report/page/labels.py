"""One model's score on each label, and the labels that it most often confuses."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from shotcaller.report.page.canvas import ACCENT, MARGIN, MUTED, RULE, Canvas, wrapped
from shotcaller.report.page.study import LabelCounts, Section
from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Table
from shotcaller.wording import counted, listing

_MOST_DRAWN, _MOST_DRAWN_NARROW = 200, 30
_MOST_IN_ONE_COLUMN = 20
_MOST_CONFUSIONS = 20
_STEP, _GAP = 15, 24


@dataclass(frozen=True)
class LabelScore:
    """Precision is None for a label that was never predicted."""

    task: str
    label: str
    predictions: int  # for its rows
    precision: float | None
    recall: float
    f1: float
    taken_for: str | None  # most often


def labels(counts: LabelCounts | None) -> Section | None:
    """None without the predictions of a classification task."""
    if counts is None:
        return None
    scores = sorted(_scores(counts), key=lambda score: score.f1)
    of = {(score.task, score.label): score.predictions for score in scores}
    errors = [
        (task, answer, guess, times, of[task, answer])
        for task, pairs in counts.tasks.items()
        for (answer, guess), times in pairs.items()
        if answer != guess
    ]
    errors.sort(key=lambda error: (-error[3], error[4], error[:3]))
    several = len(counts.tasks) > 1
    named = [f"{s.task}: {s.label}" if several else s.label for s in scores]
    weakest = [f"{name} ({POINTS.number(s.f1)})" for name, s in zip(named, scores, strict=True)]
    section = Section("labels", "Labels and confusions")
    section.findings = [
        f"These are the {counts.split} predictions of {counts.candidate}. The median F1 of the "
        f"{counted(len(scores), 'label')} is {POINTS.number(median(s.f1 for s in scores))} points"
        + (f", and the weakest are {listing(weakest[:3])}." if scores[3:] else "."),
        "It makes no mistake.",
    ]
    if errors:
        _, answer, guess, times, total = errors[0]
        section.findings[1] = (
            f"Its commonest mistake is to take “{answer}” for “{guess}”, in {times:,} of "
            f"{counted(total, 'prediction')}."
        )
    section.figure = _figure(scores, named, counts.split)
    section.narrow_figure = _figure(scores, named, counts.split, narrow=True)

    columns = [Column("Task"), Column("Answer"), Column("Taken for")]
    columns += [Column("Times", COUNT), Column("Of", COUNT)]
    rows: list[list[Cell]] = [[one[0] if several else None, *one[1:]] for one in errors]
    caption = f"The commonest confusions on {counts.split}"
    if rows[_MOST_CONFUSIONS:]:
        caption += f": {_MOST_CONFUSIONS} of {len(rows):,}"
    confusions = Table("label_confusions", caption, columns, rows[:_MOST_CONFUSIONS], verbatim=True)
    section.tables = [confusions.trimmed(), _table(scores, counts.split, several)]
    section.method.append(
        f"The predictions are those of run {counts.run_id}, and a row counts each time that it was "
        "scored. F1 is the harmonic mean of precision and recall. A label with few rows "
        "has a rough score, so the weakest are partly the unluckiest."
        + " If these errors steer what you change next, the Test rows are no longer held out."
        * (counts.split == "Test")
    )
    keys = ("task", "answer", "prediction", "times", "of")
    section.headlines["labels"] = {
        "candidate": counts.candidate,
        "run_id": counts.run_id,
        "split": counts.split.lower(),
        "scores": list(map(asdict, scores)),
        "confusions": [dict(zip(keys, error, strict=True)) for error in errors],
    }
    return section


def _scores(counts: LabelCounts) -> Iterator[LabelScore]:
    """Of the labels that some row has, as in macro-F1."""
    for task, pairs in counts.tasks.items():
        true, predicted, taken_for = Counter[str](), Counter[str](), dict[str, str]()
        for (answer, guess), times in sorted(pairs.items(), key=lambda pair: (-pair[1], pair[0])):
            true[answer] += times
            predicted[guess] += times
            if answer != guess:
                taken_for.setdefault(answer, guess)
        for label, rows in sorted(true.items()):
            right, given = pairs.get((label, label), 0), predicted[label]
            shares = right / given if given else None, right / rows, 2 * right / (rows + given)
            yield LabelScore(task, label, rows, *shares, taken_for.get(label))


def _table(scores: Sequence[LabelScore], split: str, with_tasks: bool) -> Table:
    columns = [Column("Task"), Column("Label"), Column("Times asked", COUNT)]
    columns += [Column(name, POINTS) for name in ("Precision", "Recall", "F1")]
    columns.append(Column("Most often taken for"))
    rows: list[list[Cell]] = [
        [score.task if with_tasks else None, *list(vars(score).values())[1:]] for score in scores
    ]
    caption = f"Each label on {split} (points), the weakest first"
    return Table("labels", caption, columns, rows, len(rows) > 12, verbatim=True).trimmed()


def _figure(
    scores: Sequence[LabelScore], names: Sequence[str], split: str, narrow: bool = False
) -> Canvas:
    """A bar for each label, down one column and then the next."""
    shown = scores[: _MOST_DRAWN_NARROW if narrow else _MOST_DRAWN]
    some = f" It shows {len(shown)} of {len(scores):,}." if len(shown) < len(scores) else ""
    subtitle = f"In points, the weakest first.{some}"
    canvas = Canvas("labels", f"F1 of each label on {split}", subtitle, narrow=narrow)
    columns = 1 if narrow or len(shown) <= _MOST_IN_ONE_COLUMN else 2
    deep = math.ceil(len(shown) / columns)
    width = (canvas.width - 2 * MARGIN - _GAP * (columns - 1)) / columns
    step = _STEP if len(shown) > _MOST_IN_ONE_COLUMN else 22
    room = min(0.62 * width, 7 * max(map(len, names[: len(shown)])) + 20)
    canvas.y += 4
    bars: dict[str, list[tuple[float, float]]] = {RULE: [], ACCENT: []}
    for number, (score, name) in enumerate(zip(shown, names, strict=False)):
        x, y = MARGIN + number // deep * (width + _GAP), canvas.y + number % deep * step
        canvas.lines(x, y, wrapped(name, room - 6, 10.5, 1), 11)
        canvas.text(x + width, y, POINTS.number(score.f1), 11, color=MUTED, ha="right")
        for colour, part in ((RULE, 1), (ACCENT, score.f1)):
            end = x + room + part * (width - room - 38)
            bars[colour] += [(x + room, y), (end, y), (math.nan, math.nan)]
    for colour, points in bars.items():
        xs, ys = zip(*points, strict=True)
        canvas.line(xs, ys, color=colour, linewidth=step / 2, solid_capstyle="butt")
    canvas.y += deep * step
    return canvas
