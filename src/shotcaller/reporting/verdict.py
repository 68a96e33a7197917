"""A selection's verdict as a sentence and a ranked table, and a simulation's summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from shotcaller.reporting.console import out
from shotcaller.selection.records import StopReason, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.wording import counted


def print_verdict(verdict: Verdict, settings: SelectorSettings) -> None:
    """Print the ranked table, then who leads, how sure that is and why the selection stopped."""
    out.print(_table(verdict))
    for standing in verdict.candidates:
        if standing.retired:
            out.print(f"Retired {standing.name}: {standing.retired}", soft_wrap=True)
    out.print(describe_verdict(verdict, settings), style="bold", soft_wrap=True)


def describe_verdict(verdict: Verdict, settings: SelectorSettings) -> str:
    """The verdict in plain words."""
    best, runs, sure = verdict.best, counted(verdict.runs, "run"), percent(verdict.confidence)
    rivals = sum(not standing.retired for standing in verdict.candidates) - 1
    field = "" if rivals == len(verdict.candidates) - 1 else " of those not retired"
    if verdict.stop_reason is StopReason.CONFIDENT:
        if not rivals:
            return f"{best} is the only candidate{field and ' left'}, so nothing was compared."
        return f"{best} is the best{field}, with {sure} confidence after {runs}."
    if verdict.stop_reason is StopReason.WITHIN_TOLERANCE:
        margin = f"{settings.tolerance:g}{' logits' if settings.logit else ''}"
        if settings.method == "kn":
            return (
                f"{best} is chosen after {runs}. If the best{field} leads by {margin} or more, "
                f"kn finds it at least {sure} of the time."
            )
        return f"{best} is within {margin} of the best{field}, with {sure} confidence after {runs}."

    why = {
        StopReason.BUDGET_SPENT: f"The budget is spent after {runs}",
        StopReason.RUN_LIMIT: f"The run limit is reached after {runs}",
        StopReason.OUT_OF_LOGGED_RUNS: f"The logged runs ran out after {runs}",
        StopReason.INTERRUPTED: f"Interrupted after {runs}",
    }[verdict.stop_reason]
    if best is None:
        return f"{why}, and no candidate has a score."
    if verdict.candidates[0].belief is None:
        return f"{why}. {best} leads, but there are too few runs to say how surely."
    lead = f"{why}. {best} leads, and is the best{field} with probability {sure}"
    if settings.risk is None:
        return f"{lead}."
    if verdict.confidence >= 1 - settings.risk:
        return f"{lead}, but {settings.method} needs more runs before it vouches for that."
    return f"{lead}: short of the {100 * (1 - settings.risk):g}% asked for."


def print_simulation(result: Mapping[str, Any], settings: SelectorSettings) -> None:
    """Print what many simulated selections cost, and how often they were right."""
    source = "forecast from a pilot" if result["pilot"] else "replayed"
    right = f"Within {settings.tolerance:g} of the best" if settings.tolerance else "Correct"
    reasons = (
        f"{reason.replace('_', ' ')} {count / result['repeats']:.1%}"
        for reason, count in result["stop_reasons"].items()
    )
    lines = [
        f"{settings.method} on {len(result['candidates'])} candidates: "
        f"{counted(result['repeats'], 'selection')} {source}, with {result['draws']} draws.",
        f"Runs: {result['mean_runs']:.1f} ± {result['mean_runs_error']:.1f} on average; half need "
        f"at most {result['median_runs']:g}, and nine in ten at most {result['p90_runs']}.",
        f"{right}: {result['correct_rate']:.1%} ± {result['correct_rate_error']:.1%}.",
        f"Stopped: {', '.join(reasons)}.",
    ]
    if result["pilot"]:
        lines.append("These are totals: `shotcaller select` reuses the runs that are logged.")
    out.print("\n".join(lines), soft_wrap=True)


def percent(probability: float) -> str:
    """Rounded down, and never 100%, so that it does not overstate."""
    return f"{min(math.floor(probability * 1000 + 1e-9), 999) / 10:.1f}%"


def _table(verdict: Verdict) -> Table:
    standings = verdict.candidates
    means = [standing.mean for standing in standings if standing.mean is not None]
    style = ".4f" if 0.01 <= max(map(abs, means), default=1) < 1e6 else ".4g"

    def number(value: float | None) -> str:
        return "-" if value is None else format(value, style)

    columns = {"Runs": [str(standing.runs) for standing in standings]}
    if any(standing.failures for standing in standings):
        columns["Failed"] = [str(standing.failures) for standing in standings]
    columns["Mean"] = [number(standing.mean) for standing in standings]
    if (estimates := [number(standing.estimate) for standing in standings]) != columns["Mean"]:
        columns["Adjusted"] = estimates
    columns["P(best)"] = [
        "retired" if s.retired else "-" if s.belief is None else percent(s.belief)
        for s in standings
    ]

    shared, labels = without_shared_words([standing.name for standing in standings])
    caption = f"All candidates: {shared}" if shared else None
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", pad_edge=False)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("Candidate", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for rank, cells in enumerate(zip(labels, *columns.values(), strict=True), start=1):
        table.add_row(str(rank), *cells)
    return table


def without_shared_words(names: Sequence[str]) -> tuple[str, list[str]]:
    """The words that all of some long names have, and what is left of each name."""
    words = [name.split() for name in names]
    shared = [word for word in words[0] if all(word in others for others in words)]
    labels = [" ".join(word for word in own if word not in shared) for own in words]
    if max(map(len, names)) <= 32 or not all(labels) or len(set(labels)) < len(labels):
        return "", list(names)
    return " ".join(shared), labels
