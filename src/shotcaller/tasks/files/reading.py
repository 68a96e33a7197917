"""A file, a YAML task or a folder of them, as tasks."""

from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.inference import infer_kind, infer_options
from shotcaller.tasks.files.rows import Row, read_row
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.files.sheets import DATA_SUFFIXES, read_sheets
from shotcaller.tasks.files.splits import draw_apart, split_of
from shotcaller.tasks.records import DEFAULT_METRICS, EvalTask, Example, TrainTask


def _read(path: Path, settings: FileSettings) -> dict[str, list[Row]]:
    files = (
        sorted(p for p in path.rglob("*") if p.suffix in DATA_SUFFIXES) if path.is_dir() else [path]
    )
    tasks: dict[str, list[Row]] = {}
    for file in files:
        name, split = split_of(file.stem) if path.is_dir() else (file.stem, "")
        for sheet in read_sheets(file, settings):
            for where, values in sheet.records:
                row = read_row(where, values, settings)._replace(split=split)
                tasks.setdefault(row.task or sheet.name or name or file.parent.name, []).append(row)
    if not tasks:
        raise ShotcallerError(f"{path} holds no rows.")
    return tasks


def _examples(rows: list[Row], shared: tuple[str, ...]) -> list[Example]:
    examples = (row.example for row in rows)
    return [Example(e.input, e.output, e.options or shared, e.other_answers) for e in examples]


def read_train_tasks(path: Path, settings: FileSettings) -> list[TrainTask]:
    """Read rows to fine-tune on."""
    return [
        TrainTask(
            name,
            _examples([r for r in rows if r.split in ("", "train")], infer_options(rows, settings)),
            rows[0].source,
        )
        for name, rows in _read(path, settings).items()
    ]


def read_eval_tasks(path: Path, settings: FileSettings) -> list[EvalTask]:
    """Read tasks to score, each with its pool of demonstrations."""
    tasks = []
    for name, rows in _read(path, settings).items():
        shared = infer_options(rows, settings)
        kind = infer_kind(rows, shared, settings)
        pool = _examples([row for row in rows if row.split == "train"], shared)
        scored = _examples([row for row in rows if row.split != "train"], shared)
        if not pool or not scored:
            pool, scored = draw_apart(pool or scored, settings.pool_size)
        tasks.append(EvalTask(name, kind, settings.metric or DEFAULT_METRICS[kind], scored, pool))
    return tasks
