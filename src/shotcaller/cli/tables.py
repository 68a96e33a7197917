"""What `shotcaller tables` prints."""

import logging
from dataclasses import dataclass
from typing import Any

from rich.table import Table

from shotcaller import console
from shotcaller.commands.tables import Settings, convert_tables
from shotcaller.data.tables.conversion import TABLE_FILTERS, TASK_FILTERS, Tally

logger = logging.getLogger(__name__)


def run(settings: Settings) -> dict[str, Any]:
    """Convert the tables and print what each filter removed. Returns what result.json holds."""
    converted = convert_tables(settings, lambda tally: console.err.status(_Progress(tally)))
    tally, tasks = converted.tally, converted.tally.tasks_kept
    console.out.print(_funnel(tally, settings))
    if tally.ignored_files:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in tally.ignored_files.most_common(5))
        console.out.print(f"Files of other kinds: {tally.ignored_files.total():,} ({kinds})")
    console.out.print(
        f"Wrote {tasks:,} tasks, {converted.rows:,} rows, to {converted.file}", soft_wrap=True
    )
    if not tasks:
        logger.warning("No task passed the filters: lower a threshold that removed them.")
    return converted.to_json()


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
