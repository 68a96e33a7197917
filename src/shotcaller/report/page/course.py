"""A selection replayed: its beliefs, and each candidate's runs, as the runs came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.ticker import MaxNLocator

from shotcaller.report.page.canvas import FAINT, MARGIN, MUTED, PALETTE, Canvas
from shotcaller.report.page.study import Section, Study
from shotcaller.report.tables import BELIEF, COUNT, Cell, Column, Table
from shotcaller.selection.history import History
from shotcaller.selection.policies import posterior_of
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import in_tie_order

_MOST_TABULATED = 12
_MOST_MOMENTS = 60


@dataclass(frozen=True)
class Moment:
    """Each candidate's runs so far, and the posterior probability that it is the best."""

    runs: Mapping[str, int]
    beliefs: Mapping[str, float]  # empty while the runs are too few to say

    @property
    def total(self) -> int:
        return sum(self.runs.values())


def course(study: Study) -> Section | None:
    """The section on how the beliefs moved as the runs came in, if there were rivals."""
    if study.confidence is None or not study.outcomes:
        return None
    section = Section("course", "How the selection went")
    moments = progression(list(study.ranks), study.outcomes, study.selector)
    section.figure = _figure(study, moments)
    names = list(study.ranks)[:_MOST_TABULATED]
    rows: list[list[Cell]] = [
        [moment.total, name, moment.runs[name], moment.beliefs.get(name)]
        for moment in moments
        for name in names
    ]
    columns = [Column("Runs so far", COUNT), Column("Candidate"), Column("Its runs", COUNT)]
    caption = _title(moments)
    caption += f", for the first {len(names)} candidates" if len(names) < len(study.ranks) else ""
    table = Table("course", caption, [*columns, Column("P(best)", BELIEF)], rows, folded=True)
    section.tables.append(table.trimmed())
    if study.selector.policy.claims_by == "bounds":
        return section  # it has no beliefs to explain
    if not moments[-1].beliefs:
        section.findings.append("The runs are too few to say how likely each is to be the best.")
    method = (
        "P(best) is a posterior probability under Gaussian noise, replayed from the runs in the "
        "order in which the method took them: logged runs need not come in the order they ran. "
        "It is overstated when candidates differ by less than half the noise of a run."
    )
    if study.stop_reason == "within_tolerance":
        method += " The verdict's confidence can be higher, since it allows the tolerance."
    section.method.append(method)
    return section


def progression(
    names: Sequence[str], outcomes: Sequence[Outcome], selector: SelectorSettings
) -> list[Moment]:
    """After each run or, of many, after evenly spaced ones; the last is the verdict's."""
    history = History(in_tie_order(names, selector.seed))
    rows = {name: row for row, name in enumerate(history.names)}
    outcomes = [outcome for outcome in outcomes if outcome.is_run]
    stops = set(np.linspace(len(outcomes), 1, _MOST_MOMENTS).round().tolist())
    columns: dict[int, int] = {}
    runs, moments = dict.fromkeys(names, 0), []
    for count, outcome in enumerate(outcomes, start=1):
        place = rows[outcome.candidate], columns.setdefault(outcome.draw, len(columns))
        history.start(*place)
        score = None if outcome.score is None else selector.comparable(outcome.score)
        history.finish(*place, replace(outcome, score=score, lost=False))
        runs[outcome.candidate] += 1
        if count not in stops:
            continue
        active, beliefs = history.active.tolist(), {}
        if len(active) == 1 and history.counts[active[0]]:
            beliefs = {active[0]: 1.0}
        elif len(active) > 1 and (posterior := posterior_of(selector, history)):
            beliefs = dict(zip(active, posterior.beliefs().tolist(), strict=True))
        by_name = {name: beliefs.get(rows[name], 0.0) for name in names if beliefs}
        moments.append(Moment(dict(runs), by_name))
    return moments


def _title(moments: Sequence[Moment]) -> str:
    return f"{'Belief and runs' if moments[-1].beliefs else 'Runs'} as the selection went on"


def _figure(study: Study, moments: Sequence[Moment]) -> Canvas:
    colours = dict(zip(study.ranks, PALETTE, strict=False))
    believed = [moment for moment in moments if moment.beliefs]
    note = "A line levels off when its candidate gets no more runs."
    if believed:
        note = "Belief starts once there are runs enough to estimate the noise."
    canvas = Canvas("course", _title(moments), f"{note}{study.omissions()}")
    panels = [("Probability of being the best (%)", believed, 170)] if believed else []
    for title, shown, height in [*panels, ("Runs of each candidate", moments, 120)]:
        is_belief = shown is believed
        canvas.text(MARGIN, canvas.y + 8, title, 11, weight="bold")
        axes = canvas.axes(MARGIN + 32, canvas.y + 24, canvas.width - 2 * MARGIN - 40, height)
        for name in reversed(study.ranks):
            axes.plot(
                [moment.total for moment in shown],
                [100 * m.beliefs[name] if is_belief else m.runs[name] for m in shown],
                color=colours.get(name, FAINT),
                linewidth=2.6 if name == study.best else 1.6 if name in colours else 0.7,
                drawstyle="default" if is_belief else "steps-post",
                marker="o" if name in colours else "",
                markersize=5,
                markevery=[-1],
                clip_on=False,
            )
        axes.set(xlim=(0, moments[-1].total), ylim=(0, 100 if is_belief else None))
        axes.grid(axis="y")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        canvas.y += height + 54
    canvas.text(canvas.width / 2, canvas.y + 2, "Runs so far", 11, color=MUTED, ha="center")
    canvas.y += 26
    rest = len(study.ranks) - len(colours)
    canvas.legend([(study.label(name), colour) for name, colour in colours.items()])
    canvas.legend([(f"{rest} more", FAINT)] if rest else [])
    return canvas
