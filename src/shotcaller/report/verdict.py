"""A selection's verdict as a sentence and a ranked table, and the work that it took."""

import math
from collections import defaultdict
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Self

from rich import box
from rich.table import Table

from shotcaller.console import out
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.tables import IN_POINTS, Unit, percent
from shotcaller.selection.records import CLAIMS, Standing, StopReason, Verdict
from shotcaller.selection.settings import DEFAULT_P_VALUE, SelectorSettings
from shotcaller.wording import counted, listing


@dataclass(frozen=True)
class Cost:
    """Whole runs, slices, and the seconds of all the work if each piece's are known."""

    runs: int
    slices: int
    seconds: float | None

    @classmethod
    def done(cls, verdict: Verdict) -> Self:
        """What the verdict rests on, reused work included."""
        standings = verdict.candidates
        seconds = sum(s.seconds or 0 for s in standings) if _costs_are_known(verdict) else None
        return cls(verdict.runs, sum(s.slices for s in standings), seconds)

    @classmethod
    def of_even_sweep(cls, verdict: Verdict) -> Self:
        """Every candidate's, had it gone as far as the one that went furthest.

        A run that was stopped counts at what it cost until then, so the seconds are a low estimate.
        """
        standings = verdict.candidates
        runs, slices = max(s.runs for s in standings), max(s.slices for s in standings)
        spent: dict[tuple[str, bool], float] = defaultdict(float)
        for outcome in verdict.outcomes:
            spent[outcome.candidate, outcome.is_slice] += outcome.seconds or 0
        seconds = sum(
            spent[s.name, False] * max(runs / max(s.runs, 1), 1)
            + spent[s.name, True] * slices / max(s.slices, 1)
            for s in standings
        )
        sliced = sum(s.slices > 0 for s in standings)
        return cls(
            runs * len(standings), slices * sliced, seconds if _costs_are_known(verdict) else None
        )

    def __str__(self) -> str:
        runs, slices = counted(self.runs, "run"), counted(self.slices, "slice")
        if self.runs and self.slices:
            return f"{runs} and {slices}"
        return slices if self.slices else runs


def print_verdict(verdict: Verdict, settings: SelectorSettings, in_points: bool = False) -> None:
    """Print the ranked table, then who leads, how sure that is and why the selection stopped."""
    names = short_names(standing.name for standing in verdict.candidates)
    table = _table(verdict, names, in_points)
    out.print(table)
    lines = [names.shared, f"Scores are {IN_POINTS}." if in_points else ""]
    if any(column.header == "Adjusted" for column in table.columns):
        lines.append(f"Adjusted sets the rank: it is {settings.policy.ranks_by}.")
    for standing in verdict.candidates:
        name = names.of[standing.name]
        if standing.retired:
            lines.append(f"Retired {name}: {standing.retired}")
        elif standing.screened:
            lines.append(f"Screened out {name}: {why_screened(standing, settings, in_points)}")
    if len(verdict.not_ruled_out) > 1:
        ranks = {standing.name: rank for rank, standing in enumerate(verdict.candidates, start=1)}
        left = [f"#{rank}" for rank in sorted(map(ranks.__getitem__, verdict.not_ruled_out))]
        lines.append(f"Not ruled out: {listing(left, 12)}")
    for line in filter(None, lines):
        out.print(line, soft_wrap=True)
    sentence = names.shorten(describe_verdict(verdict, settings, in_points))
    out.print(sentence, style="bold", soft_wrap=True)


def describe_verdict(verdict: Verdict, settings: SelectorSettings, in_points: bool = False) -> str:
    """The verdict in plain words: what the method says, what is guaranteed, and what is not."""
    sentences = [_finding(verdict, settings, in_points)]
    compared = verdict.best is not None and len(_still_in(verdict)) > 1
    if compared and not verdict.guaranteed:
        sentences.append(describe_guarantee(verdict, settings, in_points))
    if screened := [standing.name for standing in verdict.candidates if standing.screened]:
        them = "it" if len(screened) == 1 else "them"
        sentences.append(f"The screen dropped {listing(screened)}; no guarantee covers {them}.")
    return " ".join(sentences)


def describe_gap(gap: float, settings: SelectorSettings, in_points: bool) -> str:
    """A tolerance or a lead as the method measures it, on the scale of the scores beside it."""
    if settings.logit:
        return f"{gap:g} logits"
    if not in_points:
        return f"{gap:g}"
    number = f"{100 * gap:g}"
    return f"{number} point{'' if number == '1' else 's'}"


def describe_saving(verdict: Verdict) -> str:
    """The work done beside an even sweep's, in one sentence. Empty if none was saved."""
    done, even = Cost.done(verdict), Cost.of_even_sweep(verdict)
    if done.runs + done.slices >= even.runs + even.slices:
        return ""
    ratio = even.seconds / done.seconds if done.seconds and even.seconds else 1
    longer = f", and {ratio:.1f} times as long" if ratio >= 1.05 else ""
    return f"Without dropping losers early, it would have taken {even}{longer}."


def why_screened(standing: Standing, settings: SelectorSettings, in_points: bool) -> str | None:
    """The screen's reason, with the gap on the scale of the scores beside it."""
    screening = standing.screening
    return (
        screening.describe(describe_gap(screening.gap, settings, in_points)) if screening else None
    )


def _finding(verdict: Verdict, settings: SelectorSettings, in_points: bool) -> str:
    best, reason, work = verdict.best, verdict.stop_reason, _work(verdict)
    still_in, sure = _still_in(verdict), percent(verdict.confidence)
    field = "" if len(still_in) == len(verdict.candidates) else " of those left"
    if reason is StopReason.CHOSEN:
        return f"The policy {settings.method} chose {best} after {work}, on grounds of its own."
    if reason is StopReason.TIE:
        return f"It is a tie: {listing(verdict.not_ruled_out)} score the same on all the rows."
    if reason not in CLAIMS:
        return f"{_why_it_stopped(verdict, settings)} after {work}{_lead(verdict, settings, field)}"
    if len(still_in) == 1:
        return f"{best} is the only candidate{field and ' left'}, so nothing was compared."

    margin = describe_gap(settings.tolerance, settings, in_points)
    if settings.policy.claims_by == "indifference_zone":
        return (
            f"{best} is chosen after {work}. If the best{field} leads by {margin} or more, "
            f"{settings.method} finds it at least {sure} of the time."
        )
    claim = "the best" if reason is StopReason.CONFIDENT else f"within {margin} of the best"
    if verdict.guaranteed:
        return f"{best} is {claim}{field} after {work}, guaranteed {_terms(verdict, settings)}."
    if settings.policy.claims_by == "betting":
        return (
            f"The race found {best} to be {claim}{field} after {work}, but it started over when a "
            "candidate was retired, so that is not guaranteed."
        )
    return f"{best} is {claim}{field}, with a posterior probability of {sure} after {work}."


def _why_it_stopped(verdict: Verdict, settings: SelectorSettings) -> str:
    out_of_time = settings.max_hours and verdict.runs < (settings.budget or math.inf)
    return {
        StopReason.BUDGET_SPENT: "The time is up" if out_of_time else "The budget is spent",
        StopReason.RUN_LIMIT: "The run limit is reached",
        StopReason.OUT_OF_LOGGED_RUNS: "The logged runs ran out",
        StopReason.INTERRUPTED: "Interrupted",
    }[verdict.stop_reason]


def _lead(verdict: Verdict, settings: SelectorSettings, field: str) -> str:
    """The end of the sentence of a selection that makes no claim."""
    best, rivals = verdict.best, verdict.not_ruled_out[1:]
    if best is None:
        return ", and no candidate has a score."
    if settings.policy.claims_by == "betting" and rivals:
        return f". {best} leads, but cannot be told apart from {listing(rivals)}."
    if verdict.candidates[0].belief is None or len(_still_in(verdict)) == 1:
        return f". {best} leads, but there are too few runs to say how surely."
    sure = percent(verdict.confidence)
    lead = f". {best} leads, and is the best{field} with a posterior probability of {sure}"
    if settings.risk is None:
        return f"{lead}."
    if verdict.confidence >= 1 - settings.risk:
        return f"{lead}, but {settings.method} needs more runs before it vouches for that."
    return f"{lead}: short of the {100 * (1 - settings.risk):g}% asked for."


def describe_guarantee(verdict: Verdict, settings: SelectorSettings, in_points: bool) -> str:
    """The bound on how far a rival may lead, as a sentence."""
    means = [standing.mean for standing in verdict.candidates if standing.mean is not None]
    are_shares = not settings.logit and settings.maximize and all(0 <= mean <= 1 for mean in means)
    if verdict.gap_bound is None or (are_shares and verdict.gap_bound >= 1):
        return "The scores do not suffice to guarantee how close to the best it is."
    field = "" if len(_still_in(verdict)) == len(verdict.candidates) else "of those left, "
    promise = f"Guaranteed {_terms(verdict, settings)}: {field}no rival leads it"
    if verdict.gap_bound == 0:
        return f"{promise}."
    gap = describe_gap(float(rounded_up(verdict.gap_bound)), settings, in_points)
    return f"{promise} by more than {gap}."


def assumed_shape(verdict: Verdict, settings: SelectorSettings) -> str:
    """What the guarantee of a selection by run or slice takes score differences to be."""
    # A race that starts over has only the bound that follows any method.
    started_over = any(s.retired and s.mean is not None for s in verdict.candidates)
    is_betting = settings.policy.claims_by == "betting" and not started_over
    return "symmetric" if is_betting else "Gaussian"


def _terms(verdict: Verdict, settings: SelectorSettings) -> str:
    """The risk and the assumption, which belong in any sentence that may be quoted alone."""
    risk = f"at p = {settings.risk or DEFAULT_P_VALUE:g}"
    if any(standing.rows for standing in verdict.candidates):
        return risk
    return f"{risk} if score differences are {assumed_shape(verdict, settings)}"


def _still_in(verdict: Verdict) -> list[Standing]:
    return [s for s in verdict.candidates if not s.retired and not s.screened]


def _costs_are_known(verdict: Verdict) -> bool:
    """Runs of other programs and of the first release have none."""
    pieces = [o for o in verdict.outcomes if o.score is not None and not o.until_epoch]
    return bool(pieces) and all(piece.seconds is not None for piece in pieces)


def _work(verdict: Verdict) -> str:
    rows = sum(standing.rows for standing in verdict.candidates)
    return counted(rows, "scored row") if rows else str(Cost.done(verdict))


def rounded_up(bound: float) -> str:
    """To two digits, so that it does not overstate."""
    return f"{float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(f'{bound:.12g}')):g}"


def _table(verdict: Verdict, names: ShortNames, in_points: bool) -> Table:
    standings = verdict.candidates
    means = [standing.mean for standing in standings if standing.mean is not None]
    style = ".4f" if 0.01 <= max(map(abs, means), default=1) < 1e6 else ".4g"
    unit = Unit.fitting(means[:2], points=True) if in_points else Unit(style)

    def number(value: float | None) -> str:
        return "-" if value is None else format(unit.scale * value, unit.style)

    columns = {"Runs": [str(standing.runs) for standing in standings]}
    if any(standing.slices for standing in standings):
        columns["Slices"] = [str(standing.slices) for standing in standings]
    if any(standing.failures for standing in standings):
        columns["Failed"] = [str(standing.failures) for standing in standings]
    columns["Mean"] = [number(standing.mean) for standing in standings]
    if (estimates := [number(standing.estimate) for standing in standings]) != columns["Mean"]:
        columns["Adjusted"] = estimates
    if any((standing.seconds or 0) >= 1 for standing in standings):
        columns["Seconds"] = ["-" if s.seconds is None else f"{s.seconds:,.0f}" for s in standings]
    compared = len(_still_in(verdict)) > 1
    columns["P(best)"] = [_belief(standing, compared) for standing in standings]
    if "Slices" in columns:
        columns = {name: cells for name, cells in columns.items() if set(cells) - {"0", "-"}}

    labels = [names.of[standing.name] for standing in standings]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("Candidate", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for rank, cells in enumerate(zip(labels, *columns.values(), strict=True), start=1):
        table.add_row(str(rank), *cells)
    return table


def _belief(standing: Standing, compared: bool) -> str:
    if standing.retired or standing.screened:
        return "retired" if standing.retired else "screened"
    return percent(standing.belief) if compared and standing.belief is not None else "-"
