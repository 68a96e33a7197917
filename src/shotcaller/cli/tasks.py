"""What `shotcaller tasks` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.table import Column, Table

from shotcaller import console
from shotcaller.commands.prompt_preview import MEASURED_ROWS, Preview, preview
from shotcaller.commands.tasks import Settings, survey
from shotcaller.report.scores import print_findings
from shotcaller.wording import counted, listing


def run(settings: Settings) -> dict[str, Any]:
    """Print the tasks, their findings and a prompt. Returns what result.json holds."""
    found = survey(settings)
    details = found.details
    listed = {name: details[name] for name in found.listed}
    rows = sum(task["rows"] for task in details.values())
    console.out.print(_overview(listed))
    if len(listed) < len(details):
        console.out.print(f"... and {len(details) - len(listed):,} more; see one with show=NAME.")
    if both := [
        f"{n}_dev" for n, task in details.items() if task["splits"].keys() >= {"dev", "test"}
    ]:
        console.out.print(f"Dev splits are scored under names of their own: {listing(both)}.")
    console.out.print(f"Tasks: {len(details):,}. Rows: {rows:,}.\n")
    _print_labels(listed)
    if settings.suite:
        sizes = "{train:,} training, {dev:,} Dev, {test:,} Test"
        console.out.print(f"Rows: {sizes.format(**details[found.shown]['splits'])}.")
    print_findings(found.findings)
    if found.written:
        console.out.print(f"Wrote {found.written}", soft_wrap=True)

    prompts = preview(settings, found)
    if prompts.tokens:
        console.out.print(
            f"\nTokens (min/median/max of up to {MEASURED_ROWS} rows), by {settings.model.name}:"
        )
        console.out.print(_lengths(prompts.tokens))
    for name, tokens in prompts.tokens.items():
        details[name]["tokens"] = tokens
    _print_prompt(found.shown, prompts)
    findings = list(map(asdict, found.findings))
    return {"tasks": len(details), "rows": rows, "details": details, "findings": findings}


def _overview(details: dict[str, dict[str, Any]]) -> Table:
    table = _table(("Kind", "Metric"), ("Rows", "Pool", "Scored"))
    for name, task in details.items():
        counts = (f"{task[key]:,}" for key in ("rows", "pool", "scored"))
        table.add_row(name, task["kind"], task["metric"], *counts)
    return table


def _print_labels(details: dict[str, dict[str, Any]]) -> None:
    for name, task in details.items():
        if task["labels"]:
            counts = [f"{label} ({count:,})" for label, count in task["labels"].items()]
            console.out.print(f"Labels of {name}: {listing(counts, 20)}", soft_wrap=True)
        elif task["options"]:
            sizes = " or ".join(map(str, task["options"]))
            console.out.print(f"Options of {name}: {sizes} a row", soft_wrap=True)


def _table(texts: Sequence[str], numbers: Sequence[str]) -> Table:
    table = Table(Column("Task", overflow="fold"), *texts, box=None, pad_edge=False)
    for column in numbers:
        table.add_column(column, justify="right", no_wrap=True)
    return table


def _lengths(measured: dict[str, dict[str, Any]]) -> Table:
    table = _table((), ("Input", "Output", "Prompt", "Demos", "Inputs cut"))
    for name, tokens in measured.items():
        parts = ("input", "output", "prompt", "demonstrations")
        spreads = ("{min}/{median}/{max}".format(**tokens[part]) for part in parts)
        table.add_row(name, *spreads, f"{tokens['inputs_cut'] / tokens['rows']:.0%}")
    return table


def _print_prompt(task: str, prompts: Preview) -> None:
    row, shown = prompts.row, counted(prompts.demonstrations, "demonstration")
    console.out.print(f"\nA prompt of {task}, with {shown}:\n", style="bold")
    console.out.print(prompts.text, soft_wrap=True)
    if row.options:
        options = [
            repr(option) if word == option else f"{option!r} as {word!r}"
            for option, word in zip(row.options, prompts.words, strict=True)
        ]
        console.out.print(f"\nOptions: {listing(options, 12)}", style="bold")
    console.out.print(f"Answer: {' or '.join(map(repr, row.answers))}", style="bold")
