"""`shotcaller tasks`: read task files, and say what was understood."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge
from rich.table import Column, Table

from shotcaller import console
from shotcaller.data.files.reading import FileTask, read_tasks
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.splits import FilePart
from shotcaller.data.files.writing import require_replaceable, write_splits
from shotcaller.data.findings import Finding, check_task, require_scorable
from shotcaller.data.metaicl import MetaiclData, read_rows
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.single import read_single
from shotcaller.errors import ShotcallerError
from shotcaller.learners.preview import check_wording, show_prompts
from shotcaller.learners.settings import ModelSettings, PromptSettings
from shotcaller.report.terminal import print_findings
from shotcaller.wording import listing, suggestion

_LISTED_TASKS = 30


@dataclass(frozen=True)
class Settings(FileSettings):
    """Where the tasks are and how to read them, and the model and prompt to measure them by."""

    path: Path | None = None
    out: Path | None = None
    show: str | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    prompt: PromptSettings = field(default_factory=PromptSettings)
    suite: SuiteSettings | None = None  # suite=single, to see how it divides the rows
    split_seed: Annotated[int, Ge(0)] = 0


@dataclass(frozen=True)
class Survey:
    """The tasks that were read, by name."""

    scored: dict[str, EvalTask]  # each as it would be scored; its Test split if it has several
    details: dict[str, dict[str, Any]]  # its kind, metric, sizes and labels
    findings: list[Finding]
    shown: str  # the task whose prompt is asked for
    written: Path | None

    @property
    def listed(self) -> list[str]:
        """As many names as suit a terminal."""
        return list(dict.fromkeys([*list(self.scored)[:_LISTED_TASKS], self.shown]))


def survey(settings: Settings) -> Survey:
    """Read and check the tasks, and write them to `out` as tasks.jsonl if that is set."""
    path = settings.path or (settings.suite.root if settings.suite else None)
    if path is None:
        raise ShotcallerError("Say where the tasks are: shotcaller tasks path=FILE_OR_FOLDER")
    target = settings.out and settings.out / "tasks.jsonl"
    if target:
        if target.resolve().is_relative_to(path.resolve()):
            raise ShotcallerError(
                f"out={settings.out} would put tasks.jsonl among the files under path={path}: "
                "choose a folder outside it."
            )
        require_replaceable(target)
    found = list(_read(path, settings))
    parts = [part for _, splits in found for part in splits]
    for part in parts:
        require_scorable(part)
    check_wording(settings.prompt, parts)
    scored = {task.name: splits[0] for task, splits in found}
    shown = settings.show or next(iter(scored))
    if shown not in scored:
        raise ShotcallerError(f"show={shown} is not a task here; {suggestion(shown, scored)}")
    if target:
        _write([task for task, _ in found], target)
    details = {task.name: _describe(task, scored[task.name]) for task, _ in found}
    findings = [finding for part in parts for finding in check_task(part)]
    return Survey(scored, details, findings, shown, target)


def _read(path: Path, settings: Settings) -> Iterator[tuple[FileTask, list[EvalTask]]]:
    """Each task's rows, and its splits as they would be scored, Test first."""
    if settings.suite:
        yield _divided(settings.suite, settings)
    elif data := MetaiclData.among_files(path):
        yield from _published(data)
    else:
        yield from ((task, task.for_evaluation()) for task in read_tasks(path, settings))


def _divided(suite: SuiteSettings, settings: Settings) -> tuple[FileTask, list[EvalTask]]:
    """The file and how to read it may be given in this command's keys, or in those of `train`."""
    if suite.name != "single":
        raise ShotcallerError(f"tasks takes no suite={suite.name}: give path=FILE_OR_FOLDER alone.")
    given = {key: value for key, value in vars(settings).items() if key in vars(suite.files)}
    changed = {key: value for key, value in given.items() if value != vars(FileSettings())[key]}
    files = replace(suite.files, **changed)
    data = read_single(replace(suite, root=settings.path or suite.root, files=files))
    dev, test = data.dev(settings.split_seed, suite.shots), data.test
    splits = replace(data.task, splits={"train": dev.pool, "dev": dev.rows, "test": test.rows})
    return splits, [test, dev] if dev.rows else [test]


def _published(data: MetaiclData) -> Iterator[tuple[FileTask, list[EvalTask]]]:
    training = data.training_files(data.train_names)
    for name in sorted({*data.eval_names, *training}):
        if name in data.eval_names:
            scored = data.eval_task(name)
            train = read_rows(training[name]) if name in training else scored.pool
            splits: dict[FilePart, Sequence[Example]] = {"train": train, "test": scored.rows}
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

    tasks = {name: found.scored[name] for name in found.listed}
    for name, tokens in show_prompts(settings.model, settings.prompt, tasks, found.shown).items():
        details[name]["tokens"] = tokens
    findings = list(map(asdict, found.findings))
    return {"tasks": len(details), "rows": rows, "details": details, "findings": findings}


def _overview(details: dict[str, dict[str, Any]]) -> Table:
    counts = (Column(title, justify="right", no_wrap=True) for title in ("Rows", "Pool", "Scored"))
    table = Table(
        Column("Task", overflow="fold"), "Kind", "Metric", *counts, box=None, pad_edge=False
    )
    for name, task in details.items():
        sizes = (f"{task[key]:,}" for key in ("rows", "pool", "scored"))
        table.add_row(name, task["kind"], task["metric"], *sizes)
    return table


def _print_labels(details: dict[str, dict[str, Any]]) -> None:
    for name, task in details.items():
        if task["labels"]:
            counts = [f"{label} ({count:,})" for label, count in task["labels"].items()]
            console.out.print(f"Labels of {name}: {listing(counts, 20)}", soft_wrap=True)
        elif task["options"]:
            sizes = " or ".join(map(str, task["options"]))
            console.out.print(f"Options of {name}: {sizes} a row", soft_wrap=True)
