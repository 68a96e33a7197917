"""`shotcaller tables`: turn tables into tasks, and count what each filter removed."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.table import Table

from shotcaller import console
from shotcaller.data.files.writing import require_replaceable, write_tasks
from shotcaller.data.tables.conversion import TABLE_FILTERS, TASK_FILTERS, Conversion, Tally
from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings(TableSettings):
    """Where the tables are, and the folder for their tasks."""

    path: Path | None = None
    out: Path | None = None


def run(settings: Settings) -> dict[str, Any]:
    """Write the tables' tasks, and print what each filter removed. Returns result.json's data."""
    if settings.path is None:
        raise ShotcallerError("Say where the tables are: shotcaller tables path=FILE_OR_FOLDER")
    conversion = Conversion(settings)
    tally, target = conversion.tally, (settings.out or Path("outputs", "tables")) / "tasks.jsonl"
    require_replaceable(target)
    with console.err.status(_Progress(tally)):
        tasks, rows = write_tasks(conversion.tasks(settings.path), target)

    console.out.print(_funnel(tally, settings))
    if tally.ignored_files:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in tally.ignored_files.most_common(5))
        console.out.print(f"Files of other kinds: {tally.ignored_files.total():,} ({kinds})")
    console.out.print(f"Wrote {tasks:,} tasks, {rows:,} rows, to {target}", soft_wrap=True)
    if not tasks:
        logger.warning("No task passed the filters: lower a threshold that removed them.")
    return {
        "tasks": tasks,
        "rows": rows,
        "tables": tally.tables,
        "broken": tally.broken,
        "ignored_files": dict(tally.ignored_files),
        "tables_removed": {name: tally.tables_removed[name] for name in TABLE_FILTERS},
        "tasks_removed": {name: tally.tasks_removed[name] for name in TASK_FILTERS},
    }


@dataclass(frozen=True)
class _Progress:
    tally: Tally

    def __rich__(self) -> str:
        return f"{self.tally.tables:,} tables read, {self.tally.tasks_kept:,} tasks kept"


def _funnel(tally: Tally, settings: Settings) -> Table:
    table = Table("Filter", "Setting", box=None, pad_edge=False)
    table.add_column("Removed", justify="right")
    table.add_column("Left", justify="right")
    table.add_row("Tables", "", "", f"{tally.tables + tally.broken:,}", style="bold")
    table.add_row("  broken", "", f"{tally.broken:,}", f"{tally.tables:,}")

    def add_filters(filters: dict[str, str], removed: dict[str, int], left: int) -> None:
        for name, reason in filters.items():
            left -= removed[name]
            setting = f"{name}={getattr(settings, name)}"
            table.add_row(f"  {reason}", setting, f"{removed[name]:,}", f"{left:,}")

    add_filters(TABLE_FILTERS, tally.tables_removed, tally.tables)
    table.add_row("Tasks, one for each column", "", "", f"{tally.columns:,}", style="bold")
    add_filters(TASK_FILTERS, tally.tasks_removed, tally.columns)
    return table
