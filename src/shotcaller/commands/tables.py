"""`shotcaller tables`: turn tables into tasks, and count what each filter removed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotcaller.data.files.writing import require_replaceable, write_tasks
from shotcaller.data.tables import TableSettings
from shotcaller.data.tables.conversion import TABLE_FILTERS, TASK_FILTERS, Conversion, Tally
from shotcaller.errors import ShotcallerError


@dataclass(frozen=True)
class Settings(TableSettings):
    """Where the tables are, and the folder for their tasks."""

    path: Path | None = None
    out: Path | None = None


@dataclass(frozen=True)
class Converted:
    """The file that was written, with its number of rows and what became of every table."""

    file: Path
    rows: int
    tally: Tally

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        tally = self.tally
        return {
            "tasks": tally.tasks_kept,
            "rows": self.rows,
            "tables": tally.tables,
            "broken": tally.broken,
            "ignored_files": dict(tally.ignored_files),
            "tables_removed": {name: tally.tables_removed[name] for name in TABLE_FILTERS},
            "tasks_removed": {name: tally.tasks_removed[name] for name in TASK_FILTERS},
        }


def convert_tables(
    settings: Settings, watching: Callable[[Tally], AbstractContextManager[Any]] = nullcontext
) -> Converted:
    """Write the tasks of the tables under `settings.path`, inside `watching` of the live tally."""
    if settings.path is None:
        raise ShotcallerError("Say where the tables are: shotcaller tables path=FILE_OR_FOLDER")
    conversion = Conversion(settings)
    target = (settings.out or Path("outputs", "tables")) / "tasks.jsonl"
    require_replaceable(target)
    with watching(conversion.tally):
        _, rows = write_tasks(conversion.tasks(settings.path), target)
    return Converted(target, rows, conversion.tally)
