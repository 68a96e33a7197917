"""A file, a YAML task or a folder of them, as tasks."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shotcaller.data.files.inference import (
    doubts_about,
    guessed_encodings,
    infer_kind,
    infer_options,
)
from shotcaller.data.files.origins import YAML_SUFFIXES, Origin, group_files, list_folder
from shotcaller.data.files.rows import ParsedRow, answer_key, label_key, read_rows
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import is_word_list, read_sheets
from shotcaller.data.files.splits import FilePart, draw_apart, pair_up
from shotcaller.data.formats.opening import format_of, read_errors
from shotcaller.data.records import (
    DEFAULT_METRICS,
    Doubt,
    EvalTask,
    Example,
    Kind,
    Metric,
    TrainTask,
    question,
)
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

_HELD_OUT: tuple[FilePart, ...] = ("test", "dev")


@dataclass(frozen=True)
class FileTask:
    """All the rows of a task, by split. Rows that came without a split are under ""."""

    name: str
    kind: Kind
    metric: Metric
    splits: Mapping[FilePart, Sequence[Example]]
    source: str
    pool_size: int | None = None
    answer_pattern: str | None = None
    doubts: Sequence[Doubt] = ()

    def for_evaluation(self) -> list[EvalTask]:
        """The task; and `<name>_dev` as well, if it has both a dev and a test split."""
        held_out = [split for split in _HELD_OUT if split in self.splits]
        names = (self.name, f"{self.name}_dev")
        return [
            self.scored_on(name, *self._scored_and_pool(split))
            for name, split in zip(names, held_out or self.splits, strict=False)
        ]

    def scored_on(self, name: str, rows: Sequence[Example], pool: Sequence[Example]) -> EvalTask:
        """A task to score, made of some of these rows."""
        return EvalTask(
            name,
            self.kind,
            self.metric,
            rows,
            pool,
            doubts=self.doubts,
            answer_pattern=self.answer_pattern,
        )

    def _scored_and_pool(self, split: FilePart) -> tuple[Sequence[Example], Sequence[Example]]:
        rows = self.splits[split]
        if split == "train" or "train" not in self.splits:
            pool, scored = draw_apart(rows, self.pool_size)
            if not scored:
                raise ShotcallerError(
                    f"{self.source}: pool_size={self.pool_size} takes all {len(rows)} rows of "
                    f"{self.name} as demonstrations. Lower it."
                )
            return scored, pool
        asked, groups = set(map(question, rows)), {row.group for row in rows} - {None}
        pool = [
            row
            for row in self.splits["train"]
            if question(row) not in asked and row.group not in groups
        ]
        if repeats := len(self.splits["train"]) - len(pool):
            logger.warning(
                "%s: training rows whose input or group is also in the %s split, and so no "
                "demonstrations: %d.",
                self.name,
                split,
                repeats,
            )
        return rows, pool


def train_tasks_of(origins: Sequence[Origin], path: Path) -> list[TrainTask]:
    """The rows to fine-tune on, of what `find_origins` found. Dev and test splits are left out."""
    tasks = _tasks_of(origins, path)
    if held := [task.name for task in tasks if task.splits.keys() & _HELD_OUT]:
        logger.info("The dev and test splits of %s are not trained on.", listing(held))
    for task in tasks:
        for doubt in task.doubts:
            logger.warning("In %s: %s", task.name, doubt.message)
    trainable = [
        TrainTask(task.name, rows, task.source)
        for task in tasks
        if (rows := task.splits.get("train") or task.splits.get(""))
    ]
    if not trainable:
        raise ShotcallerError(f"{path} has only dev and test rows: give it a train split.")
    return trainable


def read_tasks(path: Path, settings: FileSettings) -> list[FileTask]:
    """Read every row under `path`, in the order of the files."""
    return _tasks_of(find_origins(path, settings), path)


def _tasks_of(origins: Sequence[Origin], path: Path) -> list[FileTask]:
    found: dict[str, tuple[Origin, list[ParsedRow]]] = {}
    guesses: dict[str, str] = {}
    for origin in origins:
        guesses.update(guessed_encodings((file for file, _ in origin.files), origin.settings))
        for spelling, rows in _rows_by_task(origin).items():
            # macOS stores the accents of file names apart from their letters.
            name = unicodedata.normalize("NFC", spelling)
            first, earlier = found.setdefault(name, (origin, rows))
            if earlier is rows:
                continue
            # Only a `task` column can spread one task over files that are otherwise unrelated.
            if first.definition or origin.definition or not (earlier[0].task and rows[0].task):
                raise ShotcallerError(
                    f"{first.definition or first.source} and {origin.definition or origin.source} "
                    f"both make a task called {name}: rename one."
                )
            earlier += rows
    tasks = [_task(name, origin, rows, guesses) for name, (origin, rows) in found.items()]
    for task in tasks:
        if task.splits.keys() >= {"dev", "test"} and f"{task.name}_dev" in found:
            raise ShotcallerError(f"{path}: {task.name}_dev names a task and a split: rename one.")
    return tasks


def find_origins(path: Path, settings: FileSettings) -> list[Origin]:
    """The files to read and their settings, with YAML tasks followed and downloaded."""
    if not path.exists():
        raise ShotcallerError(f"{path} does not exist: give a file, a YAML task or a folder.")
    paths = list_folder(path) if path.is_dir() else [path]
    if not paths:
        raise ShotcallerError(f"{path} has no task files: add JSON, CSV, Excel, Parquet or YAML.")
    defined = [_yaml_task(file, settings) for file in paths if format_of(file) in YAML_SUFFIXES]
    claimed = {file.resolve() for origin in defined for file, _ in origin.files}
    data = [
        file
        for file in paths
        if format_of(file) not in YAML_SUFFIXES and file.resolve() not in claimed
    ]
    if len(data) > 1 and (lists := [file for file in data if is_word_list(file, settings)]):
        names = listing([file.name for file in lists])
        logger.warning("%s: not read, being lists of words and not of rows: %s.", path, names)
        data = [file for file in data if file not in lists] or data
    return defined + group_files(path if path.is_dir() else path.parent, data, settings)


def _yaml_task(path: Path, settings: FileSettings) -> Origin:
    from shotcaller.data.files.definitions import read_definition  # noqa: PLC0415 (slow to import)

    return read_definition(path, settings)


def _rows_by_task(origin: Origin) -> dict[str, list[ParsedRow]]:
    tasks: dict[str, list[ParsedRow]] = {}
    for path, split in origin.files:
        count = 0
        with read_errors(path):
            for name, row in _file_rows(path, split, origin):
                tasks.setdefault(name, []).append(row)
                count += 1
        if not count:
            raise ShotcallerError(f"{path} has no usable rows: add some, or remove the file.")
    if origin.definition and len(tasks) == 1:
        return {origin.name: next(iter(tasks.values()))}
    return tasks


def _file_rows(path: Path, file_split: FilePart, origin: Origin) -> Iterator[tuple[str, ParsedRow]]:
    sheets = read_sheets(path, origin.settings)
    parts = pair_up(sheet.name for sheet in sheets)
    for sheet in sheets:
        part, sheet_split = parts[sheet.name]
        name = f"{origin.name}/{part}" if part else origin.name
        split = file_split or sheet_split
        described = replace(sheet, class_names=sheet.class_names or origin.class_names)
        for row in read_rows(described, origin.settings, split_known=bool(split)):
            yield row.task or name, row._replace(split=split) if split else row


def _task(
    name: str, origin: Origin, rows: Sequence[ParsedRow], guesses: Mapping[str, str]
) -> FileTask:
    settings = origin.settings
    if not any(row.example.input.strip() or row.example.options for row in rows):
        raise ShotcallerError(f"{rows[0].where}: every input of {name} is empty. Check `input`.")
    shared = infer_options(rows, settings)
    kind = infer_kind(rows, shared, settings)
    spelled = {key(option): option for key in (label_key, answer_key) for option in shared}
    splits: dict[FilePart, list[Example]] = {}
    for row in rows:
        example = row.example
        if shared:
            output, *others = [
                spelled.get(answer_key(answer)) or spelled[label_key(answer)]
                for answer in example.answers
            ]
            example = replace(example, output=output, options=shared, other_answers=tuple(others))
        splits.setdefault(row.split, []).append(example)
    if "" in splits and len(splits) > 1:
        where = next(row.where for row in rows if not row.split)
        raise ShotcallerError(f"{where}: no split, though other rows of {name} have one. Add it.")
    metric = settings.metric or DEFAULT_METRICS[kind]
    source = rows[0].source or origin.source
    doubts = doubts_about([row.example for row in rows], settings, guesses)
    return FileTask(
        name, kind, metric, splits, source, settings.pool_size, settings.answer_pattern, doubts
    )
