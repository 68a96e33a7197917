"""Scores by the number of shots: where candidates cross, and whether more labels would pay."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations, cycle, pairwise

from matplotlib.ticker import MaxNLocator

from shotcaller.report.page.canvas import INK, MARGIN, MUTED, PALETTE, Canvas
from shotcaller.report.page.results import INTERVALS
from shotcaller.report.page.study import TIE, ResultRow, Results, Section
from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Table
from shotcaller.scoring.intervals import Estimate
from shotcaller.scoring.repeats import interval
from shotcaller.wording import counted

_MOST_TOLD = 4
_MARKERS = "osD^vPX"
_LEAST_GROWTH = 1.1  # in rows, for a step to say anything of more labels

Points = Mapping[float, ResultRow]  # in order of their shots, which are infinite without a cap


@dataclass(frozen=True)
class Crossing:
    """`ahead` is behind with `after` shots, and leads with `by`. `is_clear` if both beat noise."""

    ahead: str
    behind: str
    after: float
    by: float
    is_clear: bool


class _Curves:
    """Each candidate's points on the same tasks, the best with the most shots first."""

    def __init__(self, results: Results, tasks: Sequence[str]) -> None:
        self.results, self.tasks = results, tasks
        found: dict[str, dict[float, ResultRow]] = {}
        for row in sorted(results.rows, key=lambda row: row.shots or math.inf):
            if row.tasks.keys() >= set(tasks):
                found.setdefault(row.candidate, {})[row.shots or math.inf] = row
        self.shots = sorted({shots for points in found.values() for shots in points})
        shared = [s for s in self.shots if sum(s in points for points in found.values()) > 1]
        self.most = (shared or self.shots)[-1]  # at which candidates can be compared

        def standing(name: str) -> tuple[bool, float]:
            points = found[name]
            return self.most in points, points.get(self.most, points[max(points)]).on(tasks).mean

        self.of: dict[str, Points] = {
            n: found[n] for n in sorted(found, key=standing, reverse=True)
        }

    def score(self, row: ResultRow) -> Estimate:
        return self.results.bounded(interval(row.on(self.tasks)))

    def lead(self, row: ResultRow, other: ResultRow) -> Estimate:
        return interval(row.on(self.tasks), other.on(self.tasks))

    def last_step(self, name: str) -> tuple[ResultRow, ResultRow] | None:
        """The last that added rows: a file may have too few, or `prompt.k` may cap them."""
        steps = [
            (before, after)
            for before, after in pairwise(self.of[name].values())
            if before.rows is None or after.rows is None or after.rows > _LEAST_GROWTH * before.rows
        ]
        return steps[-1] if steps else None

    def crossings(self) -> Iterator[Crossing]:
        for pair in combinations(list(self.of)[: len(PALETTE)], 2):
            first, second = (self.of[name] for name in pair)
            leads = {s: self.lead(first[s], second[s]) for s in first if s in second}
            apart = [shots for shots, lead in leads.items() if abs(lead.value) > TIE]
            clear = [shots for shots in apart if leads[shots].excludes_zero]
            for shots, is_clear in ((clear, True), (apart, False)):
                if flips := [
                    s for s in pairwise(shots) if leads[s[0]].value * leads[s[1]].value < 0
                ]:
                    ahead, behind = pair if leads[flips[-1][1]].value > 0 else pair[::-1]
                    yield Crossing(ahead, behind, *flips[-1], is_clear)
                    break


def learning_curve(results: Results) -> Section | None:
    """None unless a candidate was scored with several numbers of shots."""
    swept = [
        row
        for row, other in combinations(results.rows, 2)
        if row.candidate == other.candidate and row.tasks.keys() == other.tasks.keys()
    ]
    if not swept:
        return None
    curves = _Curves(results, max((list(row.tasks) for row in swept), key=len))
    crossings = sorted(curves.crossings(), key=lambda crossing: not crossing.is_clear)
    steps = {name: step for name in curves.of if (step := curves.last_step(name))}
    gains = {name: curves.lead(after, before) for name, (before, after) in steps.items()}
    section = Section("learning-curve", "Learning curve", names=results.names)
    section.findings = [_leader(curves), *map(_describe_crossing, crossings[:_MOST_TOLD])]
    if len(curves.of) > 1 and not crossings:
        section.findings.append("No two curves cross.")
    best = next(iter(gains or curves.of))
    section.findings.append(_describe_gain(curves, best, gains.get(best)))
    splits = {s for row in swept if row.rows != 0 for its in row.tasks.values() for _, s in its}
    # In a suite of tasks, each set of demonstrations is a draw of the shots.
    is_by_sets = curves.tasks[1:] and all(r.on([*r.tasks]).over == "demonstrations" for r in swept)
    if len(splits) == 1 and not is_by_sets:
        section.warnings.append(
            "The shots were drawn once, so the bands leave out the luck of that draw, which is "
            "large with few shots. Add split_seed=0,1,2 to the sweep."
        )
    section.figure = _figure(curves, crossings)
    section.narrow_figure = _figure(curves, crossings, narrow=True)
    section.tables = [_points(curves), _gains(steps, gains)]
    section.method.append(
        f"{INTERVALS} A difference is paired, so two bands may overlap where it is clear. No "
        "interval is corrected for the number of comparisons, and nothing is extrapolated."
    )
    section.headlines["learning_curve"] = {
        "tasks": list(curves.tasks),
        "points": [
            {"candidate": name, "shots": row.shots, "rows": row.rows, **asdict(curves.score(row))}
            for name, points in curves.of.items()
            for row in points.values()
        ],
        "crossings": [asdict(c) | {"by": c.by if c.by < math.inf else None} for c in crossings],
        "last_gains": [
            {"candidate": name, "from": before.shots, "to": after.shots, **asdict(gains[name])}
            for name, (before, after) in steps.items()
        ],
    }
    return section


def _shots(shots: float | None) -> str:
    return counted(int(shots), "shot") if shots and shots < math.inf else "all rows"


def _leader(curves: _Curves) -> str:
    most = curves.most
    best, *others = (points[most] for points in curves.of.values() if most in points)
    score = f"{POINTS.estimate(curves.score(best))} points on {curves.results.split}"
    if not others:
        return f"With {_shots(most)}, {best.candidate} scores {score}."
    lead = curves.lead(best, others[0])
    return (
        f"With {_shots(most)}, {best.candidate} scores highest: {score}. Its lead over "
        f"{others[0].candidate} is {POINTS.estimate(lead, signed=True)}"
        + ("." if lead.excludes_zero else ", which may be noise.")
    )


def _describe_crossing(crossing: Crossing) -> str:
    return (
        f"Between {_shots(crossing.after)} and {_shots(crossing.by)}, {crossing.ahead} overtakes "
        f"{crossing.behind}{'' if crossing.is_clear else ', though that may be noise'}."
    )


def _describe_gain(curves: _Curves, name: str, gain: Estimate | None) -> str:
    if gain is None or (step := curves.last_step(name)) is None:
        return f"More shots gave {name} no more rows, so its curve says nothing of more labels."
    before, after = step
    told = (
        f"From {_shots(before.shots)} to {_shots(after.shots)}, {name} changes by "
        f"{POINTS.estimate(gain, signed=True)} points"
    )
    if gain.high is None:
        told += ", and it takes more seeds to say whether more labels would pay."
    elif gain.excludes_zero and gain.value > 0:
        told += ": it is still rising, so more labels are likely to pay."
    elif gain.includes_zero:
        told += ", so these runs cannot tell whether more labels would pay."
    else:
        told += ", so more labels did not pay."
    if after is not list(curves.of[name].values())[-1]:
        told += " Beyond that it got hardly more rows: the data has no more, or prompt.k caps them."
    return told


def _points(curves: _Curves) -> Table:
    columns = [Column("Candidate"), *(Column(_shots(shots), POINTS) for shots in curves.shots)]
    rows: list[list[Cell]] = [
        [name, *(curves.score(points[s]) if s in points else None for s in curves.shots)]
        for name, points in curves.of.items()
    ]
    caption = f"{curves.results.measure} by shots (points), with 95% intervals"
    return Table("learning_curve", caption, columns, rows)


def _gains(
    steps: Mapping[str, tuple[ResultRow, ResultRow]], gains: Mapping[str, Estimate]
) -> Table:
    columns = [Column("Candidate"), Column("From"), Column("To"), Column("Rows before", COUNT)]
    columns += [Column("Rows after", COUNT), Column("Gain", POINTS, signed=True)]
    rows: list[list[Cell]] = [
        [name, _shots(before.shots), _shots(after.shots), before.rows, after.rows, gains[name]]
        for name, (before, after) in steps.items()
    ]
    caption = "What the last step gained (points), with 95% intervals"
    return Table("more_labels", caption, columns, rows).trimmed()


def _figure(curves: _Curves, crossings: Sequence[Crossing], narrow: bool = False) -> Canvas:
    names, measure = curves.results.names, curves.results.measure
    shown = list(curves.of)[: len(PALETTE)]
    some = f" It shows the best {len(shown)} of {len(curves.of)}." * (len(shown) < len(curves.of))
    ringed = [crossing for crossing in crossings if crossing.is_clear]
    rings = " A ring marks a crossing that is more than noise." * bool(ringed)
    canvas = Canvas(
        "learning_curve",
        "Learning curve",
        f"{measure} in points. A band is a 95% interval.{rings}{some} {names.shared}",
        narrow=narrow,
    )
    canvas.legend([(names.of[name], colour) for name, colour in zip(shown, PALETTE, strict=False)])
    height = 200 if narrow else 270
    axes = canvas.axes(MARGIN + 26, canvas.y, canvas.width - 2 * MARGIN - 32, height)
    capped = [shots for shots in curves.shots if shots < math.inf]
    x = {shots: math.log2(min(shots, 2 * capped[-1])) for shots in curves.shots}
    means = {}
    for name, colour, marker in zip(shown, PALETTE, cycle(_MARKERS)):
        scores = {shots: curves.score(row) for shots, row in curves.of[name].items()}
        means[name] = {shots: POINTS.scale * score.value for shots, score in scores.items()}
        xs = [x[shots] for shots in scores]
        ends = [score.ends or (score.value,) * 2 for score in scores.values()]
        lows, highs = ([POINTS.scale * end for end in side] for side in zip(*ends, strict=True))
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.16, linewidth=0 if xs[1:] else 6)
        axes.plot(xs, list(means[name].values()), color=colour, marker=marker, linewidth=2, ms=6)
    for crossing in ringed:
        ahead, behind = means[crossing.ahead], means[crossing.behind]
        between = [s for s in ahead if s in behind and crossing.after <= s <= crossing.by]
        left, right = [(a, b) for a, b in pairwise(between) if ahead[a] < behind[a]][-1]
        part = (behind[left] - ahead[left]) / (
            behind[left] - ahead[left] + ahead[right] - behind[right]
        )
        place = [(1 - part) * along[left] + part * along[right] for along in (x, ahead)]
        axes.plot(*place, marker="o", ms=13, mfc="none", mec=INK, mew=1.3)
    # Every point has a tick, and a label where there is room for one.
    room, labels, last = (max(x.values()) - min(x.values())) * 28 / canvas.width, [], -math.inf
    for shots, along in x.items():
        fits = along - last >= room
        labels.append(("all" if shots == math.inf else f"{shots:.0f}") * fits)
        last = along if fits else last
    axes.set_xticks(list(x.values()), labels)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    canvas.y += height + 34
    canvas.text(
        canvas.width / 2, canvas.y, "Shots: rows of each label", 11, color=MUTED, ha="center"
    )
    canvas.y += 12
    return canvas
