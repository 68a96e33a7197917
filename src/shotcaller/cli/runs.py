"""What `shotcaller runs` prints."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from shotcaller.commands.runs import RunEntry, SelectionEntry, Settings, list_runs
from shotcaller.console import out
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.scores import points
from shotcaller.report.tables import print_table
from shotcaller.selection.records import CLAIMS
from shotcaller.store.inventory import State
from shotcaller.wording import counted, disk_size, duration


def run(settings: Settings) -> dict[str, Any]:
    """Print the latest runs and selections. Returns what result.json holds."""
    listed = list_runs(settings)
    latest = slice(-settings.last if settings.last else None, None)
    runs, selections = listed.runs[latest], listed.selections[latest]
    evaluations = [entry for entry in runs if entry.kind == "eval"]
    others = [entry for entry in runs if entry.kind != "eval"]
    whole = [entry.candidate for entry in (*others, *listed.slices)] + [s.best for s in selections]
    names = short_names(filter(None, whole))
    _print_runs("Eval", evaluations, short_names(e.candidate or "-" for e in evaluations), settings)
    _print_runs("Run", others, names, settings)
    for selection in selections:
        out.print(f"{_describe(selection, names)}\n", soft_wrap=True)
    out.print(f"{_total(listed.runs, listed.slices)}, in {disk_size(listed.bytes)}.")
    if len(runs) < len(listed.runs) or len(selections) < len(listed.selections):
        out.print("Only the latest are shown: last=null shows all.")
    return listed.to_json()


def _print_runs(
    title: str, entries: Sequence[RunEntry], names: ShortNames, settings: Settings
) -> None:
    if entries:
        rows = [{title: e.run_id[:8], **_cells(e, names, settings.show_test)} for e in entries]
        print_table(rows, numbers=("Seed", "Split", "Dev", "Fresh", "Test", "Size"))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)


def _cells(entry: RunEntry, names: ShortNames, show_test: bool) -> dict[str, str]:
    size = "-" if entry.bytes is None else disk_size(entry.bytes)
    return {
        "Candidate": names.of[entry.candidate] if entry.candidate else "-",
        "Seed": "-" if entry.seed is None else str(entry.seed),
        "Split": "-" if entry.split_seed is None else str(entry.split_seed),
        "State": entry.state,
        "Dev" if entry.kind == "eval" else "Fresh": points(entry.dev_score),
        **({"Test": points(entry.test_mean)} if show_test else {}),
        "Size": "freed" if entry.weights == "freed" else size,
    }


def _describe(selection: SelectionEntry, names: ShortNames) -> str:
    began = datetime.fromisoformat(selection.started).astimezone()
    state: str = selection.state
    if selection.seconds is not None:
        state += f" {'for' if state is State.RUNNING else 'after'} {duration(selection.seconds)}"
    size = disk_size((selection.bytes or 0) + selection.bytes_of_runs)
    lines = [f"Selection {selection.run_id[:8]} of {began:%Y-%m-%d %H:%M}: {state}, {size}"]
    if selection.standing:
        lines.append(f"Standing: {selection.standing}")
    elif selection.best and selection.stop_reason:
        title = "Winner" if selection.stop_reason in CLAIMS else "Leader"
        best_run = f", best run {selection.best_run_id[:8]}" if selection.best_run_id else ""
        reason = selection.stop_reason.replace("_", " ")
        lines.append(f"{title}: {names.of[selection.best]} ({reason}){best_run}")
    return "\n  ".join(lines)


def _total(runs: Sequence[RunEntry], slices: Sequence[RunEntry]) -> str:
    states = [entry.state for entry in runs]
    by_state = ", ".join(f"{states.count(state):,} {state}" for state in State if state in states)
    total = counted(len(runs), "run") + (f" ({by_state})" if runs else "")
    return f"{total} and the slices of {counted(len(slices), 'candidate')}" if slices else total
