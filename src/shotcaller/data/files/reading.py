"""A file, a YAML task or a folder of them, as tasks."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shotcaller.data.files.columns import NAMES, column_key, has_output, root_keys
from shotcaller.data.files.inference import check_reading, doubts_about, infer_kind, infer_options
from shotcaller.data.files.origins import (
    YAML_SUFFIXES,
    Origin,
    group_files,
    labelled_by_folder,
    list_folder,
    report_unread,
)
from shotcaller.data.files.record import Record
from shotcaller.data.files.rows import ParsedRow, answer_key, label_key, read_rows
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import is_word_list, read_sheets, sheet_by_folder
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
    read_by: FileSettings = FileSettings()  # noqa: RUF009 (frozen; it has the input that was found)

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
    faults: list[_Fault] = []
    for origin in origins:
        for spelling, rows in _rows_by_task(origin, faults if path.is_dir() else None).items():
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
    _pass_over_side_files(faults, [rows[0] for _, rows in found.values()], path)
    tasks = [_task(name, origin, rows) for name, (origin, rows) in found.items()]
    for task in tasks:
        if task.splits.keys() >= {"dev", "test"} and f"{task.name}_dev" in found:
            raise ShotcallerError(f"{path}: {task.name}_dev names a task and a split: rename one.")
    return tasks


def find_origins(path: Path, settings: FileSettings) -> list[Origin]:
    """The files to read and their settings, with YAML tasks followed and downloaded."""
    if not path.exists():
        raise ShotcallerError(f"{path} does not exist: give a file, a YAML task or a folder.")
    paths = list_folder(path) if path.is_dir() else [path]
    definitions = [file for file in paths if format_of(file) in YAML_SUFFIXES]
    read = {file: _yaml_task(file, settings, path.is_dir()) for file in definitions}
    defined = [origin for origin in read.values() if origin]
    report_unread(path, "being no tasks", [file for file in read if not read[file]])
    claimed = {file.resolve() for origin in defined for file, _ in origin.files}
    data = [file for file in paths if file not in read and file.resolve() not in claimed]
    if not path.is_dir():
        return defined + group_files(path.parent, data, settings)
    if not defined and (origin := labelled_by_folder(path, data, settings)):
        return [origin]
    unread = [f for f in data if not format_of(f) or (defined and format_of(f) == ".txt")]
    report_unread(path, "for their extensions", unread)
    data = [file for file in data if file not in unread]
    if len(data) > 1 and (lists := [file for file in data if is_word_list(file, settings)]):
        report_unread(path, "being lists of words and not of rows", lists)
        data = [file for file in data if file not in lists] or data
    if not (defined or data):
        raise ShotcallerError(f"{path} has no task files: add JSON, CSV, Excel, Parquet or YAML.")
    return defined + group_files(path, data, settings)


def _yaml_task(path: Path, settings: FileSettings, in_folder: bool) -> Origin | None:
    from shotcaller.data.files import definitions  # noqa: PLC0415 (slow to import)

    if in_folder and not definitions.is_task(path, settings):
        return None
    return definitions.read_definition(path, settings)


class _Fault(NamedTuple):
    """A file that lacks an input or an output column."""

    path: Path
    is_split: bool
    columns: set[str]
    error: ShotcallerError


def _pass_over_side_files(faults: Sequence[_Fault], read: Sequence[ParsedRow], path: Path) -> None:
    """Raises the first fault, unless its file only accompanies those that were `read`.

    Such a file has a part of their columns, as rows without labels do, or lies beside the splits
    of the folder's one task.
    """
    whole = [set(map(column_key, row.example.columns or ())) for row in read]
    for fault in faults:
        beside_splits = len(read) == 1 and read[0].split and not fault.is_split
        if not (beside_splits or any(fault.columns < columns for columns in whole)):
            raise fault.error
    report_unread(path, "for lack of inputs or answers", [fault.path for fault in faults])


def _rows_by_task(origin: Origin, faults: list[_Fault] | None) -> dict[str, list[ParsedRow]]:
    if origin.labels:
        sheet = sheet_by_folder((path for path, _ in origin.files), origin.labels, origin.settings)
        splits = {str(path): split for path, split in origin.files}
        rows = read_rows(sheet, origin.settings, split_known=True)
        return {
            origin.name: [
                r._replace(split=splits[r.example.source.file]) for r in rows if r.example.source
            ]
        }
    tasks: dict[str, list[ParsedRow]] = {}
    for path, split in origin.files:
        try:
            with read_errors(path):
                named = list(_file_rows(path, split, origin))
            if not named:
                raise ShotcallerError(f"{path} has no usable rows: add some, or remove the file.")
        except ShotcallerError as error:
            if (
                faults is None
                or origin.definition
                or not (columns := _columns_if_lacking(path, origin.settings))
            ):
                raise
            faults.append(_Fault(path, bool(split), columns, error))
            continue
        for name, row in named:
            tasks.setdefault(name, []).append(row)
    if origin.definition and len(tasks) == 1:
        return {origin.name: next(iter(tasks.values()))}
    return tasks


def _columns_if_lacking(path: Path, settings: FileSettings) -> set[str]:
    """The keys of a file's columns, if the input or the output is not among them."""
    with suppress(ShotcallerError):
        first = next(
            (record for sheet in read_sheets(path, settings) for record in sheet.records), None
        )
        if isinstance(first, Record):
            keys = set(map(column_key, first.visible))
            inputs = root_keys(settings.input) if settings.input else set(NAMES["input"])
            if not (keys & inputs and has_output(first.columns, settings.output)):
                return keys
    return set()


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


def _task(name: str, origin: Origin, rows: Sequence[ParsedRow]) -> FileTask:
    settings = origin.settings
    check_reading(name, rows, settings)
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
    doubts = doubts_about([row.example for row in rows], kind, settings)
    scoring = settings.pool_size, settings.answer_pattern, doubts
    read_by = replace(settings, input=rows[0].input)
    return FileTask(name, kind, metric, splits, source, *scoring, read_by)
