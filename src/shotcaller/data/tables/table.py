"""A table as every reader hands it over, and the limits on its size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shotcaller.data.formats.limits import MEGABYTE
from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError


@dataclass(frozen=True)
class Table:
    """Rows of text, each as wide as the header. A column without a header has "" there."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    source: str  # The file, and the place in it.
    title: str
    url: str = ""


@dataclass(frozen=True)
class Broken:
    """A table or file that cannot be read. The message names it, the cause and the remedy."""

    message: str


def attempt(read: Callable[[], Table]) -> Table | Broken:
    """Keep one table's fault from reaching the other tables of its file."""
    try:
        return read()
    except ShotcallerError as error:
        return Broken(str(error))


def check_shape(rows: int, columns: int, source: str, settings: TableSettings) -> None:
    """Refuses a table with too many columns or cells."""
    if columns > settings.max_columns:
        raise ShotcallerError(
            f"{source}: more than {settings.max_columns:,} columns. Remove some, or raise "
            "max_columns."
        )
    if rows * columns > settings.max_cells:
        raise ShotcallerError(
            f"{source}: more than {settings.max_cells:,} cells. Split the table, or raise "
            "max_cells."
        )


def check_table(table: Table, settings: TableSettings) -> Table:
    """The table, unless its shape or size is past a limit."""
    check_shape(len(table.rows), len(table.header), table.source, settings)
    size = 0
    for number, row in enumerate(table.rows, start=1):
        size += (length := sum(map(len, row)))
        if length > settings.max_row_mb * MEGABYTE:
            raise settings.row_too_long(f"{table.source}, row {number}")
    # A spanning cell is stored once, but it is part of the input of every row that it covers.
    settings.check_size(f"{table.source}, with its spans filled in,", size)
    return table
