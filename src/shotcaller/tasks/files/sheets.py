"""Every file format as sheets: runs of records that know where they came from."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.columns import column_key, header_test
from shotcaller.tasks.files.grids import GRID_SUFFIXES, Grid, read_grids
from shotcaller.tasks.files.json_rows import read_json
from shotcaller.tasks.files.limits import check_file_size
from shotcaller.tasks.files.settings import FileSettings

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DATA_SUFFIXES = (*JSON_SUFFIXES, *GRID_SUFFIXES, ".parquet")

# Where the record is ("a.csv, line 3"), and its values by column.
Record = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Sheet:
    name: str  # "" when the file has just this one.
    records: Iterable[Record]


def read_sheets(path: Path, settings: FileSettings) -> list[Sheet]:
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return [Sheet(name, records) for name, records in read_json(path, settings).items()]
    if suffix in GRID_SUFFIXES:
        return _grid_sheets(path, settings)
    if suffix == ".parquet":
        return [Sheet("", _parquet_records(path, settings))]
    raise ShotcallerError(
        f"Cannot tell the format of {path}: save it as one of {', '.join(DATA_SUFFIXES)}."
    )


def _grid_sheets(path: Path, settings: FileSettings) -> list[Sheet]:
    is_header = header_test(settings)
    grids = list(read_grids(path, settings, is_header))
    if settings.sheet is not None and grids and grids[0].name:
        names = ", ".join(grid.name for grid in grids)
        grids = [grid for grid in grids if column_key(grid.name) == column_key(settings.sheet)]
        if not grids:
            raise ShotcallerError(f"{path} has no sheet {settings.sheet!r}: choose from {names}.")
    if usable := [grid for grid in grids if is_header(grid.header)]:
        for grid in grids:
            if not is_header(grid.header):
                logger.warning("%s: sheet %r has no task columns; not read.", path, grid.name)
        grids = usable
    return [Sheet(grid.name if len(grids) > 1 else "", _grid_records(grid, path)) for grid in grids]


def _grid_records(grid: Grid, path: Path) -> Iterator[Record]:
    place = f"{path}, sheet {grid.name}, row" if grid.name else f"{path}, line"
    named = [(index, name) for index, name in enumerate(grid.header) if name.strip()]
    width = named[-1][0] + 1
    for line, cells in grid.rows:
        if len(cells) < width or any(cell.strip() for cell in cells[len(grid.header) :]):
            raise ShotcallerError(
                f"{place} {line}: {len(cells)} cells under a header of {width}. The line is "
                "cut off, or a cell that holds the separator needs quotes."
            )
        yield f"{place} {line}", {name: cells[index] for index, name in named}


def _parquet_records(path: Path, settings: FileSettings) -> Iterator[Record]:
    import pyarrow.parquet  # noqa: PLC0415 (slow to import)

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_file_size(size, f"{path}, unpacked,", settings)
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise ShotcallerError(
            f"{path} is not a readable Parquet file ({error}): copy or write it again."
        ) from None
