"""A selection's ranked table and its verdict, in the terminal."""

from collections.abc import Callable

from rich import box
from rich.table import Table

from shotcaller.console import out
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.tables import IN_POINTS, Unit, percent
from shotcaller.report.verdict import (
    describe_verdict,
    has_too_few_draws,
    still_in,
    two_digits,
    why_screened,
)
from shotcaller.selection.records import Standing, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.wording import disk_size, listing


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
    if len(verdict.not_ruled_out) > 1 and not has_too_few_draws(verdict, settings):
        ranks = {standing.name: rank for rank, standing in enumerate(verdict.candidates, start=1)}
        left = [f"#{rank}" for rank in sorted(map(ranks.__getitem__, verdict.not_ruled_out))]
        lines.append(f"Not ruled out: {listing(left, 12)}")
    for line in filter(None, lines):
        out.print(line, soft_wrap=True)
    sentence = names.shorten(describe_verdict(verdict, settings, in_points))
    out.print(sentence, style="bold", soft_wrap=True)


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
        "ms a row": ("ms_per_row", two_digits),
        "Size": ("bytes", disk_size),
        "Cost/1k rows": ("cost_per_1000_rows", two_digits),
    }
    for heading, (name, show) in shown.items():
        values = (getattr(standing, name) for standing in standings)
        columns[heading] = [show(value) if value else "-" for value in values]
    compared = len(still_in(verdict)) > 1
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


def _belief(standing: Standing, compared: bool) -> str:
    if standing.retired or standing.screened:
        return "retired" if standing.retired else "screened"
    return percent(standing.belief) if compared and standing.belief is not None else "-"
