"""Every file format as sheets: runs of records that know where they came from."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shotcaller.data.files.columns import column_key, header_test
from shotcaller.data.files.json_rows import json_sheets, main_list
from shotcaller.data.files.record import Record
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.formats.grids import GRID_SUFFIXES, Grid, GridRow, read_grids
from shotcaller.data.formats.json_values import JSON_SUFFIXES
from shotcaller.data.formats.opening import format_of, read_bytes
from shotcaller.data.formats.text import decode
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

DATA_SUFFIXES = (*JSON_SUFFIXES, *GRID_SUFFIXES, ".parquet")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")

ClassNames = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """The records of a file, of a workbook's sheet or of a list in a JSON object."""

    name: str  # "" when the file has just this one.
    records: Iterable[Record]
    class_names: ClassNames = field(default_factory=dict)


def read_sheets(path: Path, settings: FileSettings) -> list[Sheet]:
    """The sheets of a file that hold rows, by its extension."""
    suffix = format_of(path)
    if suffix in JSON_SUFFIXES:
        named = _json_sheets(path, settings)
    elif suffix in GRID_SUFFIXES:
        named = _grid_sheets(path, settings)
    elif suffix == ".parquet":
        return [_parquet_sheet(path, settings)]
    elif suffix == ".txt":
        return [Sheet("", _fasttext_records(path, settings))]
    else:
        raise ShotcallerError(
            f"Cannot read {path} by its extension: save it as one of {', '.join(DATA_SUFFIXES)}."
        )
    return [Sheet(name if len(named) > 1 else "", records) for name, records in named.items()]


def class_names(features: Any) -> ClassNames:
    """The names of numbered classes, from a description of columns in the Hub's format."""
    if isinstance(features, list):  # A data set's card has a list; a Parquet file, a mapping.
        features = {
            feature["name"]: feature["dtype"].get("class_label", {})
            for feature in features
            if isinstance(feature.get("dtype"), dict)
        }
    found = {}
    for column, feature in features.items():
        if isinstance(feature, dict) and isinstance(names := feature.get("names"), list | dict):
            ordered = (
                names if isinstance(names, list) else [names[n] for n in sorted(names, key=int)]
            )
            found[column_key(column)] = [str(name) for name in ordered]
    return found


def _chosen(sheets: dict[str, Any], path: Path, settings: FileSettings) -> dict[str, Any]:
    if settings.sheet is None or not any(sheets):
        return sheets
    wanted = column_key(settings.sheet)
    if chosen := {name: sheet for name, sheet in sheets.items() if column_key(name) == wanted}:
        return chosen
    raise ShotcallerError(f"{path} has no sheet {settings.sheet!r}: it has {', '.join(sheets)}.")


def _json_sheets(path: Path, settings: FileSettings) -> dict[str, Any]:
    sheets = _chosen(json_sheets(path, settings), path, settings)
    if len(sheets) > 1 and (main := main_list(sheets)):
        others = listing([repr(key) for key in sheets if key != main])
        logger.warning("%s: only %r is read, and not %s. `sheet` picks one.", path, main, others)
        return {main: sheets[main]}
    return sheets


def _grid_sheets(path: Path, settings: FileSettings) -> dict[str, Any]:
    is_header = header_test(settings)
    found = read_grids(path, settings, is_header if settings.header else None)
    grids = {grid.name: grid if settings.header else _numbered(grid) for grid in found}
    grids = _chosen(grids, path, settings)
    usable = {name: grid for name, grid in grids.items() if is_header(grid.header)} or grids
    for name in sorted(grids.keys() - usable.keys()):
        logger.warning(
            "%s: sheet %r lacks an input or output column, so it is not read.", path, name
        )
    return {name: _grid_records(grid, path) for name, grid in usable.items()}


def _numbered(grid: Grid) -> Grid:
    """The grid with every line as a row, under the names 0, 1, 2, ..."""
    rows = [*grid.title, GridRow(grid.header_line, grid.header), *grid.rows]
    return Grid(grid.name, tuple(map(str, range(len(grid.header)))), rows, header_line=0)


def _grid_records(grid: Grid, path: Path) -> Iterator[Record]:
    unit = f"sheet {grid.name}, row" if grid.name else "line"
    file, place = str(path), f"{path}, {unit}"
    _report_title(grid, place)
    named, seen = [], Counter[str]()
    for index, name in enumerate(grid.header):
        if name.strip():
            # With a space added, both columns are kept, and Record refuses to choose between them.
            named.append((index, name + " " * seen[name]))
            seen[name] += 1
    needed = named[-1][0] + 1
    # A cell beyond the last name, in a text file, is the rest of a cell that was split in two.
    allowed = len(grid.header) if grid.name else needed
    for line, cells in grid.rows:
        if len(cells) < needed or any(cell.strip() for cell in cells[allowed:]):
            raise ShotcallerError(
                f"{place} {line}: the header has {needed} columns and this row {len(cells)}. The "
                "line is cut off, or a cell that holds the separator needs quotes."
            )
        if grid.header_line and all(cells[i].lstrip("\ufeff") == name for i, name in named):
            logger.warning("%s %d repeats the header, so it is not read as a row.", place, line)
        else:
            values = {name: cells[index] for index, name in named}
            yield Record(Place(file, line, unit), values, from_grid=True)


def _report_title(grid: Grid, place: str) -> None:
    """Say which rows above the header are left out. A sort can leave real rows there."""
    width = sum(bool(name.strip()) for name in grid.header)
    if full := [row for row in grid.title if sum(bool(c.strip()) for c in row.cells) >= width]:
        logger.warning(
            "%s %d is above the header, so it is not read (rows like this: %d). If these are "
            "data, move the header to the top.",
            place,
            full[0].line,
            len(full),
        )
    elif grid.title:
        logger.info(
            "%s %d and any others above the header are a title.", place, grid.title[-1].line
        )


def _parquet_sheet(path: Path, settings: FileSettings) -> Sheet:
    from shotcaller.data.formats.parquet import read_parquet  # noqa: PLC0415 (slow to import)

    rows, features = read_parquet(path, settings)
    records = (Record(Place(str(path), n, "row"), row) for n, row in enumerate(rows, start=1))
    return Sheet("", records, class_names(features))


def _fasttext_records(path: Path, settings: FileSettings) -> Iterator[Record]:
    text = decode(read_bytes(path, settings), str(path), settings.encoding)
    settings.check_size(path, 0, text.count("\n"))
    for number, line in enumerate(re.split(r"\r?\n|\r", text), start=1):
        labels, words = _FASTTEXT_LABEL.findall(line), _FASTTEXT_LABEL.sub("", line).strip()
        if words and not labels:
            raise ShotcallerError(
                f"{path}, line {number}: no __label__, so this is not fastText's format. Save the "
                f"file as one of {', '.join(DATA_SUFFIXES)}."
            )
        if labels:
            yield Record(Place(str(path), number), {"text": words, "label": labels})
