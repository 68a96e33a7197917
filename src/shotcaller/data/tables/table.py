"""A table as every reader hands it over, the limits on its size, and its columns as examples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVarTuple

from shotcaller.data.formats.opening import MEGABYTE
from shotcaller.data.records import Example
from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError

_Arguments = TypeVarTuple("_Arguments")


@dataclass(frozen=True)
class Table:
    """Rows of text, each as wide as the header. A column without a header has "" there."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    source: str  # The file, and the place in it.
    title: str
    url: str = ""


# A table or file that cannot be read stands there as its error, and the others are still read.
Tables = Iterator[Table | ShotcallerError]


def attempt(
    read: Callable[[*_Arguments], Table], *arguments: *_Arguments
) -> Table | ShotcallerError:
    """Keep one table's fault from reaching the other tables of its file."""
    try:
        return read(*arguments)
    except ShotcallerError as error:
        return error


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


def column_examples(
    header: Sequence[str], rows: Sequence[Sequence[str]], column: int, settings: TableSettings
) -> tuple[Example, ...]:
    """One example for each row that has an output: `[header] value ... [output header] `."""
    labels = [f"[{name}] " if len(name) <= settings.max_header_length else "" for name in header]
    rows = [row for row in rows if row[column]]
    options = _options([row[column] for row in rows], settings)

    def text(row: Sequence[str]) -> str:
        cells = (f"{labels[i]}{cell} " for i, cell in enumerate(row) if cell and i != column)
        return "".join(cells) + labels[column]

    return tuple(Example(text(row), row[column], options) for row in rows)


def _options(outputs: Sequence[str], settings: TableSettings) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(outputs))
    few = 0 < len(distinct) <= settings.max_options
    return distinct if few and fmean(map(len, distinct)) <= settings.max_mean_option_length else ()
