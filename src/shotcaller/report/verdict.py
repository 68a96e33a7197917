"""A selection's verdict as a sentence and a ranked table, and the work that it took."""

import math
from collections import defaultdict
from collections.abc import Callable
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
from shotcaller.wording import counted, disk_size, listing

_ABOUT = {
    "rows": "on new rows like these",
    "draws": "on new draws like these",
    "seeds": "on new seeds with this split",
    "table": "on all of these rows",
}
_FAR, _CLOSE_BEHIND = 4, 0.03
_GAINS = {
    "ms_per_row": "{} times as fast",
    "bytes": "{} times as small",
    "cost_per_1000_rows": "{} times as cheap",
}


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
    # Without any bound, the list would also hold those that are far behind.
    if len(verdict.not_ruled_out) > 1 and not _has_too_few_draws(verdict, settings):
        ranks = {standing.name: rank for rank, standing in enumerate(verdict.candidates, start=1)}
        left = [f"#{rank}" for rank in sorted(map(ranks.__getitem__, verdict.not_ruled_out))]
        lines.append(f"Not ruled out: {listing(left, 12)}")
    for line in filter(None, lines):
        out.print(line, soft_wrap=True)
    sentence = names.shorten(describe_verdict(verdict, settings, in_points))
    out.print(sentence, style="bold", soft_wrap=True)


def describe_verdict(verdict: Verdict, settings: SelectorSettings, in_points: bool = False) -> str:
    """The verdict in plain words: what the method says, the bound, and what that does not cover."""
    sentences = [_finding(verdict, settings, in_points)]
    if verdict.best is not None and len(_still_in(verdict)) > 1:
        sentences.append(describe_bound(verdict, settings, in_points))
    if verdict.stop_reason is StopReason.ROWS_EXHAUSTED:
        sentences.append(_what_would_settle(verdict))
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


def cheaper_rival(
    verdict: Verdict, settings: SelectorSettings, in_points: bool
) -> tuple[str, str] | None:
    """The best of those not ruled out that cost far less in use than the leader, and a sentence.

    While there are no bounds, nothing is ruled out, so it must then be close behind.
    """
    leader, *rivals = verdict.candidates
    for rival in rivals:
        if rival.name not in verdict.not_ruled_out or None in (rival.estimate, leader.estimate):
            continue
        behind = abs((leader.estimate or 0) - (rival.estimate or 0))
        gains = [
            gain.format(_two_digits(dearer / its))
            for name, gain in _GAINS.items()
            if (its := getattr(rival, name))
            and (dearer := getattr(leader, name) or 0) >= _FAR * its
        ]
        if leader.cost_per_1000_rows and rival.bytes:
            gains.append("free of charge")
        if gains and (rival.gap or behind <= _CLOSE_BEHIND):
            gap = describe_gap(round(behind, 3), settings, in_points)
            gap = f"{gap} behind" if round(behind, 3) else "level with it"
            return (
                rival.name,
                f"{rival.name} is {gap} and not ruled out. It is {' and '.join(gains)}.",
            )
    return None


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
    if reason is StopReason.ROWS_EXHAUSTED:
        rivals = listing(_unsettled(verdict, settings))
        return f"{best} leads after {work}, and these rows are too few to tell it from {rivals}."
    if reason not in CLAIMS:
        return f"{_why_it_stopped(verdict, settings)} after {work}{_lead(verdict, settings, field)}"
    if len(still_in) == 1:
        return f"{best} is the only candidate{field and ' left'}, so nothing was compared."

    margin = describe_gap(settings.accepted_gap, settings, in_points)
    if settings.policy.claims_by == "indifference_zone":
        return (
            f"{best} is chosen after {work}. If the best{field} leads by {margin} or more, "
            f"{settings.method} finds it at least {sure} of the time."
        )
    claim = "the best" if reason is StopReason.CONFIDENT else f"within {margin} of the best"
    if verdict.guaranteed:
        return f"{best} is {claim}{field} after {work}."
    if settings.policy.claims_by == "bounds":
        return (
            f"The race found {best} to be {claim}{field} after {work}, but it started over when a "
            "candidate was retired, so that is not guaranteed."
        )
    rows = " on the scored rows" if verdict.about == "rows" else ""
    return f"{best} is {claim}{field}{rows}, with a posterior probability of {sure} after {work}."


def _why_it_stopped(verdict: Verdict, settings: SelectorSettings) -> str:
    out_of_time = settings.max_hours and verdict.runs < (settings.budget or math.inf)
    spent = "No time is left for another round" if out_of_time else "The budget is spent"
    return {
        StopReason.BUDGET_SPENT: spent,
        StopReason.COST_LIMIT: "The cap on spending allows no further round",
        StopReason.RUN_LIMIT: "The run limit is reached",
        StopReason.OUT_OF_LOGGED_RUNS: "The logged runs ran out",
        StopReason.INTERRUPTED: "Interrupted",
    }[verdict.stop_reason]


def _lead(verdict: Verdict, settings: SelectorSettings, field: str) -> str:
    """The end of the sentence of a selection that makes no claim."""
    if (best := verdict.best) is None:
        return ", and no candidate has a score."
    if settings.policy.claims_by == "bounds" and len(_still_in(verdict)) > 1:
        rivals = _unsettled(verdict, settings) if verdict.gap_bound is not None else ()
        doubt = f", but cannot yet be told from {listing(rivals)}" if rivals else ""
        if verdict.gap_bound is None:
            doubt = ", but may not be the best"
        return f". {best} leads{doubt}."
    if verdict.candidates[0].belief is None or len(_still_in(verdict)) == 1:
        return f". {best} leads, but there are too few runs to say how surely."
    sure = percent(verdict.confidence)
    lead = f". {best} leads, and is the best{field} with a posterior probability of {sure}"
    if settings.risk is None:
        return f"{lead}."
    if verdict.confidence >= 1 - settings.risk:
        return f"{lead}, but {settings.method} needs more runs before it vouches for that."
    return f"{lead}: short of the {100 * (1 - settings.risk):g}% asked for."


def describe_bound(
    verdict: Verdict, settings: SelectorSettings, in_points: bool, name_leader: bool = False
) -> str:
    """How far a rival may lead, how surely and on what. Every page and command has these words."""
    bound, draws = verdict.gap_bound, verdict.leaders_draws
    if _has_too_few_draws(verdict, settings):
        return f"A claim takes {settings.min_runs} draws of the leader, and it has played {draws}."
    if bound is None or (in_points and not settings.logit and bound >= 1):
        return "The scores do not suffice to say how close to the best it is."
    confidence = f"{100 * (1 - (settings.risk or DEFAULT_P_VALUE)):g}% confidence"
    rival = "no rival" + (
        "" if len(_still_in(verdict)) == len(verdict.candidates) else " that is left"
    )
    by = f" by more than {describe_gap(_as_shown(bound, settings, in_points), settings, in_points)}"
    sentence = (
        f"With {confidence}, {rival} leads {verdict.best if name_leader else 'it'}"
        f"{by if bound else ''} {_ABOUT[verdict.about]}"
    )
    if verdict.rarest_seen is None:
        return f"{sentence}."
    rate = math.ceil(100 * verdict.rarest_seen)
    return f"{sentence}, though its {draws} draws can have missed an outcome rarer than {rate}%."


def _has_too_few_draws(verdict: Verdict, settings: SelectorSettings) -> bool:
    return verdict.leaders_draws is not None and verdict.leaders_draws < settings.min_runs


def _as_shown(bound: float, settings: SelectorSettings, in_points: bool) -> float:
    """Rounded up: in points to the tenth that scores have, but never past a tolerance it meets."""
    in_tenths = in_points and not settings.logit and bound >= 0.001
    shown = math.ceil(1000 * bound - 1e-9) / 1000 if in_tenths else float(rounded_up(bound))
    return min(shown, settings.accepted_gap) if bound <= settings.accepted_gap else shown


def _unsettled(verdict: Verdict, settings: SelectorSettings) -> list[str]:
    """The rivals that may lead by more than the tolerance."""
    gaps = {s.name: s.gap for s in verdict.candidates}
    return [
        name
        for name in verdict.not_ruled_out[1:]
        if not (gap := gaps[name])
        or (gap.high if settings.maximize else -gap.low) >= settings.accepted_gap
    ]


def _what_would_settle(verdict: Verdict) -> str:
    if not verdict.rows_needed:
        return "More draws cannot help, and without a tolerance no number of rows settles a tie."
    rows = round(float(rounded_up(verdict.rows_needed)))
    return (
        f"More draws cannot help. About {counted(rows, 'more labelled row')} would settle it, or "
        "fewer if its lead is real."
    )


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
    is_measured = any(standing.ms_per_row for standing in standings)  # a screen has room for one
    if not is_measured and any((standing.seconds or 0) >= 1 for standing in standings):
        columns["Seconds"] = ["-" if s.seconds is None else f"{s.seconds:,.0f}" for s in standings]
    shown: dict[str, tuple[str, Callable[[float], str]]] = {
        "ms a row": ("ms_per_row", _two_digits),
        "Size": ("bytes", disk_size),
        "Cost/1k rows": ("cost_per_1000_rows", _two_digits),
    }
    for heading, (name, show) in shown.items():
        values = (getattr(standing, name) for standing in standings)
        columns[heading] = [show(value) if value else "-" for value in values]
    compared = len(_still_in(verdict)) > 1
    heading = "P(best)" if any(standing.belief for standing in standings) else "State"
    columns[heading] = [_belief(standing, compared) for standing in standings]
    columns = {name: cells for name, cells in columns.items() if set(cells) - {"0", "-"}}

    labels = [names.of[standing.name] for standing in standings]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("Candidate", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for rank, cells in enumerate(zip(labels, *columns.values(), strict=True), start=1):
        table.add_row(str(rank), *cells)
    return table


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"


def _belief(standing: Standing, compared: bool) -> str:
    if standing.retired or standing.screened:
        return "retired" if standing.retired else "screened"
    return percent(standing.belief) if compared and standing.belief is not None else "-"
