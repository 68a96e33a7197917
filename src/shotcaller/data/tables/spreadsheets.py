"""Tables in CSV, TSV and Excel files."""

from pathlib import Path

from shotcaller.data.formats.grids import Grid, parse_grids
from shotcaller.data.formats.text import ErrorCell
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table, Tables, attempt, check_shape
from shotcaller.errors import ShotcallerError


def read(data: bytes, name: str, settings: TableSettings) -> Tables:
    """The tables of a CSV or Excel file's content."""
    path = Path(name)
    for grid in parse_grids(data, path, settings):
        yield attempt(_table, grid, path, settings)


def _table(grid: Grid, path: Path, settings: TableSettings) -> Table:
    source = f"{path}, sheet {grid.name}" if grid.name else str(path)
    width = len(grid.header)
    for line, cells in grid.rows:
        if any(map(str.strip, cells[width:])):
            raise ShotcallerError(
                f"{source}, line {line}: {len(cells)} cells under a header of {width}. Put "
                "quotes around a cell that holds the separator."
            )
    # Margins and trailing separators make columns that are not part of the table.
    lines = [grid.header, *(row.cells for row in grid.rows)]
    used = {column for cells in lines for column, cell in enumerate(cells) if cell.strip()}
    first, end = min(used), max(used) + 1
    check_shape(len(grid.rows), end - first, source, settings)
    header, *rows = ((*cells, *[""] * (end - len(cells)))[first:end] for cells in lines)
    if grid.name:
        rows = [tuple("" if isinstance(cell, ErrorCell) else cell for cell in row) for row in rows]
    return Table(header, rows, source, title=f"{path.stem} {grid.name}")
