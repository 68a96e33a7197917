"""`shotcaller tasks`: read task files, and show what was understood."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median_low
from typing import Any

from rich.table import Column, Table

from shotcaller.errors import ShotcallerError
from shotcaller.evaluation.episodes import drawn_episodes
from shotcaller.evaluation.settings import EvalSettings
from shotcaller.models.settings import ModelSettings
from shotcaller.prompts import PromptBuilder, PromptSettings, Query, Tokens
from shotcaller.prompts.characters import Characters
from shotcaller.prompts.checking import check_names, check_rows, rows_by_task
from shotcaller.reporting import console
from shotcaller.reporting.scores import print_findings
from shotcaller.tasks.files.reading import FileTask, read_tasks
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.files.splits import Split
from shotcaller.tasks.files.writing import require_replaceable, write_splits
from shotcaller.tasks.findings import Finding, check_task, require_scorable
from shotcaller.tasks.metaicl import MetaiclData, read_rows
from shotcaller.tasks.records import EvalTask, Example, TrainTask
from shotcaller.wording import counted, listing, suggestion

logger = logging.getLogger(__name__)

_LISTED_TASKS = 30
_MEASURED_ROWS = 200


@dataclass(frozen=True)
class Settings(FileSettings):
    """Where the tasks are and how to read them, and the model and prompt to measure them by."""

    path: Path | None = None
    out: Path | None = None
    show: str | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    prompt: PromptSettings = field(default_factory=PromptSettings)


def run(settings: Settings) -> dict[str, Any]:
    if settings.path is None:
        raise ShotcallerError("Say where the tasks are: shotcaller tasks path=FILE_OR_FOLDER")
    if settings.out and (settings.out / "tasks.jsonl").resolve().is_relative_to(
        settings.path.resolve()
    ):
        raise ShotcallerError(
            f"out={settings.out} would put tasks.jsonl among the files under path={settings.path}: "
            "choose a folder outside it."
        )
    if settings.out:
        require_replaceable(settings.out / "tasks.jsonl")
    tasks, scored = _read(settings.path, settings)
    findings = [finding for parts in scored.values() for finding in _check(parts)]
    worded = rows_by_task([part for parts in scored.values() for part in parts])
    check_names(settings.prompt, worded)
    check_rows(settings.prompt, worded)
    shown = settings.show or next(iter(tasks))
    if shown not in tasks:
        raise ShotcallerError(f"show={shown} is not a task here; {suggestion(shown, tasks)}")
    listed = list(dict.fromkeys([*list(tasks)[:_LISTED_TASKS], shown]))
    details = {name: _describe(tasks[name], scored[name][0]) for name in tasks}
    rows = sum(detail["rows"] for detail in details.values())

    console.out.print(_overview({name: details[name] for name in listed}))
    if len(listed) < len(tasks):
        console.out.print(f"... and {len(tasks) - len(listed):,} more; see one with show=NAME.")
    if both := [f"{name}_dev" for name in tasks if tasks[name].splits.keys() >= {"dev", "test"}]:
        console.out.print(f"Dev splits are scored under names of their own: {listing(both)}.")
    console.out.print(f"Tasks: {len(tasks):,}. Rows: {rows:,}.\n")
    _print_labels({name: details[name] for name in listed})
    print_findings(findings)
    if settings.out is not None:
        _write(list(tasks.values()), settings.out / "tasks.jsonl")

    if builder := _prompt_builder(settings):
        for name in listed:
            details[name]["tokens"] = _measure(scored[name][0], builder)
        console.out.print(
            f"\nTokens (min/median/max of up to {_MEASURED_ROWS} rows), by {settings.model.name}:"
        )
        console.out.print(_lengths({name: details[name]["tokens"] for name in listed}))
    _print_prompt(scored[shown][0], builder or PromptBuilder(Characters(), _uncut(settings.prompt)))
    return {
        "tasks": len(tasks),
        "rows": rows,
        "details": details,
        "findings": list(map(asdict, findings)),
    }


def _check(parts: Sequence[EvalTask]) -> Iterator[Finding]:
    for task in parts:
        require_scorable(task)
        yield from check_task(task)


def _read(path: Path, settings: Settings) -> tuple[dict[str, FileTask], dict[str, list[EvalTask]]]:
    """Each task's rows, and its splits as they would be scored, Test first."""
    if data := MetaiclData.among_files(path):
        found = list(_published(data))
    else:
        found = [(task, task.for_evaluation()) for task in read_tasks(path, settings)]
    return {task.name: task for task, _ in found}, {task.name: scored for task, scored in found}


def _published(data: MetaiclData) -> Iterator[tuple[FileTask, list[EvalTask]]]:
    training = data.training_files(data.train_names)
    for name in sorted({*data.eval_names, *training}):
        if name in data.eval_names:
            scored = data.eval_task(name)
            train = read_rows(training[name]) if name in training else scored.pool
            splits: dict[Split, Sequence[Example]] = {"train": train, "test": scored.rows}
            yield FileTask(name, scored.kind, scored.metric, splits, data.place), [scored]
        else:
            task = replace(read_tasks(training[name], FileSettings())[0], name=name)
            yield task, task.for_evaluation()


def _write(tasks: Sequence[FileTask], target: Path) -> None:
    parts = (
        (TrainTask(task.name, rows, task.source), split)
        for task in tasks
        for split, rows in task.splits.items()
    )
    write_splits(parts, target)
    console.out.print(f"Wrote {target}", soft_wrap=True)


def _describe(task: FileTask, scored: EvalTask) -> dict[str, Any]:
    rows = [row for split in task.splits.values() for row in split]
    labels = Counter[str]()
    if task.kind == "classification":
        labels.update(dict.fromkeys(rows[0].options, 0))
        labels.update(row.output for row in rows)
    return {
        "kind": task.kind,
        "metric": task.metric,
        "rows": len(rows),
        "pool": len(scored.pool),
        "scored": len(scored.rows),
        "splits": {split: len(rows) for split, rows in task.splits.items() if split},
        "labels": dict(labels),
        "options": sorted({len(row.options) for row in rows} - {0}),
        "source": task.source,
    }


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


def _prompt_builder(settings: Settings) -> PromptBuilder | None:
    # transformers takes seconds to import, so the counts are printed first.
    from shotcaller.models.tokenizer import load_tokenizer  # noqa: PLC0415

    try:
        tokenizer = load_tokenizer(settings.model.name, settings.model.revision)
    except ShotcallerError as error:
        logger.warning("No token lengths, and the prompt is not cut to size: %s", error)
        return None
    return PromptBuilder(tokenizer, settings.prompt)


def _queries(
    task: EvalTask, builder: PromptBuilder, count: int
) -> list[tuple[Example, Query, Tokens]]:
    """Some rows as evaluation asks them, each with its query and its demonstrations' tokens."""
    prompt, answer_tokens = builder.settings, EvalSettings().max_new_tokens
    [episode] = drawn_episodes([task], prompt.k, count, split_seed=0, balanced=prompt.balanced)
    is_open = task.kind == "free-form"
    builder = builder.for_generation(task.name) if is_open else builder.for_task(task.name)
    demos = builder.demonstrations(episode.demos)
    rows = (task.rows[index] for index in episode.rows)
    return [(row, builder.ask(demos, row, answer_tokens), demos.tokens) for row in rows]


def _measure(task: EvalTask, builder: PromptBuilder) -> dict[str, Any]:
    rows, queries, _ = zip(*_queries(task, builder, _MEASURED_ROWS), strict=True)
    encode = builder.tokenizer.encode
    prompts = [max(r.shared + len(r.context) + len(r.target) for r in q.requests) for q in queries]
    return {
        "rows": len(rows),
        "input": _spread([len(encode(row.input)) for row in rows]),
        "output": _spread([len(encode(row.output)) for row in rows]),
        "prompt": _spread(prompts),
        "demonstrations": _spread([query.k for query in queries]),
        "inputs_cut": sum(query.cut_input > 0 for query in queries),
    }


def _spread(values: Sequence[int]) -> dict[str, int]:
    return {"min": min(values), "median": median_low(values), "max": max(values)}


def _lengths(measured: dict[str, dict[str, Any]]) -> Table:
    table = _table((), ("Input", "Output", "Prompt", "Demos", "Inputs cut"))
    for name, tokens in measured.items():
        parts = ("input", "output", "prompt", "demonstrations")
        spreads = ("{min}/{median}/{max}".format(**tokens[part]) for part in parts)
        table.add_row(name, *spreads, f"{tokens['inputs_cut'] / tokens['rows']:.0%}")
    return table


def _print_prompt(task: EvalTask, builder: PromptBuilder) -> None:
    [(row, query, demos)] = _queries(task, builder, 1)
    request = query.requests[row.options.index(row.output) if row.output in row.options else 0]
    text = builder.text(demos[: request.shared] + request.context + request.target)
    shown = counted(query.k, "demonstration")
    console.out.print(f"\nA prompt of {task.name}, with {shown}:\n", style="bold")
    console.out.print(text, soft_wrap=True)
    if row.options:
        words = builder.settings.wording(task.name).words(row.options)
        options = [
            repr(option) if word == option else f"{option!r} as {word!r}"
            for option, word in zip(row.options, words, strict=True)
        ]
        console.out.print(f"\nOptions: {listing(options, 12)}", style="bold")
    console.out.print(f"Answer: {' or '.join(map(repr, row.answers))}", style="bold")


def _uncut(prompt: PromptSettings) -> PromptSettings:
    return replace(prompt, window=sys.maxsize, example_tokens=sys.maxsize, chat=False)
