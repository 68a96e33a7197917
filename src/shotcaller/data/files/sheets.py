"""Every file format as sheets: runs of records that know where they came from."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shotcaller.data.files.columns import NAMES, column_key, has_output, header_test
from shotcaller.data.files.record import OR_SKIP, Record
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.splits import SPLITS
from shotcaller.data.formats.grids import (
    EXCEL_SUFFIXES,
    GRID_SUFFIXES,
    Grid,
    GridRow,
    read_grids,
    stream_grid,
)
from shotcaller.data.formats.json_values import JSON_SUFFIXES, Located, read_json
from shotcaller.data.formats.opening import MEGABYTE, format_of, opened, read_bytes
from shotcaller.data.formats.text import TextBlocks, decode
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

DATA_SUFFIXES = (*JSON_SUFFIXES, *GRID_SUFFIXES, ".parquet")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# A JSON list of such a name is the task, and the lists beside it only illustrate or describe it.
_MAIN_LISTS = ("instances", "examples", "data", "rows", "records")
_MAX_DEPTH = 8
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r?\n|\r|\Z)")

ClassNames = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """The records of a file, of a workbook's sheet or of a list in a JSON object."""

    name: str  # "" when the file has just this one.
    records: Iterable[Record | ShotcallerError]  # A row that cannot be split is its error.
    class_names: ClassNames = field(default_factory=dict)


def read_sheets(path: Path, settings: FileSettings, unlabelled: bool = False) -> list[Sheet]:
    """The sheets of a file that hold rows, by its extension.

    An `unlabelled` file may have a single column. Its records are read as they are asked for, and
    so may be of any number, except in a workbook or within one JSON object.
    """
    suffix = format_of(path)
    if suffix in JSON_SUFFIXES:
        named = _json_sheets(path, settings, unlabelled)
    elif suffix == ".txt" and _is_fasttext(path):
        return [Sheet("", _fasttext_records(path, settings, unlabelled))]
    elif suffix in (*GRID_SUFFIXES, ".txt"):
        named = _grid_sheets(path, settings, unlabelled)
    elif suffix == ".parquet":
        return [_parquet_sheet(path, settings, unlabelled)]
    else:
        raise ShotcallerError(
            f"Cannot read {path} by its extension: save it as one of {', '.join(DATA_SUFFIXES)}."
        )
    return [Sheet(name if len(named) > 1 else "", records) for name, records in named.items()]


def sheet_by_folder(paths: Iterable[Path], labels: Iterable[str], settings: FileSettings) -> Sheet:
    """One record for each file: its whole text, and its label."""
    records = []
    for path, label in zip(paths, labels, strict=True):
        text = decode(read_bytes(path, settings), str(path), settings.encoding)
        values = {"text": re.sub(r"\r\n?", "\n", text).strip(), "label": label}
        records.append(Record(Place(str(path), 1), values))
    return Sheet("", records)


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


def _grid_sheets(path: Path, settings: FileSettings, unlabelled: bool) -> dict[str, Any]:
    is_header = header_test(settings)
    finds_header = is_header if settings.header else None
    if unlabelled and format_of(path) not in EXCEL_SUFFIXES:
        if not (streamed := stream_grid(path, settings, finds_header)):
            return {}
        grid, more = streamed
        return {
            "": _grid_records(
                _all_named(grid if settings.header else _headerless(grid)), path, more
            )
        }
    found = read_grids(path, settings, finds_header)
    grids = {grid.name: grid if settings.header else _headerless(grid) for grid in found}
    grids = _chosen(grids, path, settings)
    usable = {name: grid for name, grid in grids.items() if is_header(grid.header)} or grids
    for name in sorted(grids.keys() - usable.keys()):
        logger.warning(
            "%s: sheet %r lacks an input or output column, so it is not read.", path, name
        )
    if unlabelled:
        return {name: _grid_records(_all_named(grid), path) for name, grid in usable.items()}
    return {name: _grid_records(_two_columns(grid, path), path) for name, grid in usable.items()}


def _headerless(grid: Grid) -> Grid:
    """The grid with every line as a row, under the names 0, 1, 2, ..."""
    rows = [*grid.title, GridRow(grid.header_line, grid.header), *grid.rows]
    [(width, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    return Grid(grid.name, tuple(map(str, range(width))), rows, header_line=0)


def _all_named(grid: Grid) -> Grid:
    """With the names that pandas gives to columns that have none, such as its own index."""
    last = max(at for at, name in enumerate(grid.header) if name.strip())
    names = (
        name if name.strip() or at > last else f"Unnamed: {at}"
        for at, name in enumerate(grid.header)
    )
    return replace(grid, header=tuple(names))


def _two_columns(grid: Grid, path: Path) -> Grid:
    if not grid.name and 2 * sum(len(row.cells) == 1 for row in grid.rows) > max(len(grid.rows), 2):
        raise ShotcallerError(
            f"{path} has one column: set `separator` to what parts text and label, such as @ or "
            "space. If texts and labels lie side by side in two files, join their lines into one."
        )
    return grid


def _grid_records(
    grid: Grid, path: Path, more: Iterable[GridRow] = ()
) -> Iterator[Record | ShotcallerError]:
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
    for line, cells in chain(grid.rows, more):
        if len(cells) < needed or any(cell.strip() for cell in cells[allowed:]):
            yield ShotcallerError(
                f"{place} {line}: the header has {needed} columns and this row {len(cells)}. The "
                "line is cut off, or a cell that holds the separator needs quotes. Mend it, set "
                f"`separator` or `quote` if the file has others, or {OR_SKIP}."
            )
        elif grid.header_line and all(cells[i].lstrip("\ufeff") == name for i, name in named):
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


def _parquet_sheet(path: Path, settings: FileSettings, streamed: bool) -> Sheet:
    def rows() -> Iterator[dict[str, Any]]:
        with _parquet_file(path) as file:
            size = 0
            for batch in file.iter_batches(64, use_threads=False):
                # Repeated values are stored once, so the size on record can be far too low.
                size = batch.nbytes + (0 if streamed else size)
                settings.check_size(name, size)
                yield from batch.to_pylist()

    name = f"{path}, unpacked,"
    with _parquet_file(path) as file:
        if not streamed:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            settings.check_size(name, size, file.metadata.num_rows)
        # `datasets` leaves a description of the columns there.
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    records = (Record(place, row) for place, row in _placed(path, "row", rows()))
    return Sheet("", records, class_names(described.get("info", {}).get("features", {})))


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # noqa: PLC0415 (slow to import)

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=MEGABYTE, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise ShotcallerError(
            f"{path} is not a readable Parquet file ({str(error).splitlines()[0]}): "
            "copy or write it again."
        ) from None


def _is_fasttext(path: Path) -> bool:
    with opened(path) as file:
        return b"__label__" in file.read(MEGABYTE).replace(b"\0", b"")


def numbered_lines(path: Path, settings: FileSettings) -> Iterator[tuple[int, str]]:
    """The lines of a text file of any size, counted from 1, and without their ends."""
    longest = int(settings.max_row_mb * MEGABYTE)
    blocks = TextBlocks(path, longest, settings.encoding)
    for number, line in enumerate((m[1] for block in blocks for m in _LINE.finditer(block)), 1):
        if len(line) > longest:
            raise settings.row_too_long(f"{path}, line {number}")
        yield number, line


def _fasttext_records(path: Path, settings: FileSettings, streamed: bool) -> Iterator[Record]:
    if not streamed:
        data = read_bytes(path, settings)
        settings.check_size(path, 0, data.count(b"\n"))
    for number, line in numbered_lines(path, settings):
        labels, words = _FASTTEXT_LABEL.findall(line), _FASTTEXT_LABEL.sub("", line).strip()
        if words and not labels:
            raise ShotcallerError(
                f"{path}, line {number}: no __label__, which fastText's format needs. Add one."
            )
        if labels:
            yield Record(Place(str(path), number), {"text": words, "label": labels})


def _json_sheets(path: Path, settings: FileSettings, streamed: bool) -> dict[str, Any]:
    sheets = _chosen(_json_lists(path, settings, streamed), path, settings)
    if len(sheets) > 1 and (main := _main_list(sheets)):
        others = listing([repr(key) for key in sheets if key != main])
        logger.warning("%s: only %r is read, and not %s. `sheet` picks one.", path, main, others)
        return {main: sheets[main]}
    return sheets


def _json_lists(path: Path, settings: FileSettings, streamed: bool) -> dict[str, Iterable[Record]]:
    """The file's records under the name "", or those of each of its lists under its key."""
    values = read_json(path, settings, streamed)
    first = list(islice(values, 2))
    if len(first) != 1 or not isinstance(document := first[0][1], dict):
        return {"": _json_records(chain(first, values), {}, settings)}
    # A lone object is a set of columns, a wrapper around lists of rows, or a single row.
    if header_test(settings)(document):
        rows = _transposed(document)
        return {
            "": _json_records(first if rows is None else _placed(path, "row", rows), {}, settings)
        }
    lists = {key: rows for key, rows in document.items() if _holds(rows, dict)} or {
        key: rows for key, rows in document.items() if _holds(rows, list)
    }
    around = {key: value for key, value in document.items() if key not in lists}
    return {
        key: _json_records(_placed(path, f"{key!r}, row", rows), around, settings)
        for key, rows in lists.items()
    } or {"": _json_records(first, {}, settings)}


def _main_list(keys: Iterable[str]) -> str | None:
    """The one of a wrapper's lists that holds its task, unless they are tasks or splits each."""
    names = {key: column_key(key) for key in keys}
    main = [key for key, name in names.items() if name in _MAIN_LISTS]
    return main[0] if len(main) == 1 and not SPLITS.keys() & names.values() else None


def is_word_list(path: Path, settings: FileSettings) -> bool:
    """Whether a file only lists words, or numbers them, as data sets do with their labels."""
    if format_of(path) != ".json" or not path.is_file() or path.stat().st_size > MEGABYTE:
        return False
    values = [value for _, value in read_json(path, settings)]
    if len(values) == 1 and isinstance(values[0], dict):
        pairs = values[0].items()
        return all(isinstance(v, str) and (k.isdecimal() or v.isdecimal()) for k, v in pairs)
    return bool(values) and all(isinstance(value, str) for value in values)


def _json_records(
    values: Iterable[Located], around: Mapping[str, Any], settings: FileSettings
) -> Iterator[Record]:
    names: Any = around.get("columns")  # pandas names the cells of its lists there.
    for number, (place, value) in enumerate(values):
        if isinstance(value, list):
            if number == 0 and not names and _names_columns(value, settings):
                names = value
                continue
            named = isinstance(names, list) and len(names) == len(value)
            value = dict(zip(map(str, names if named else range(len(value))), value, strict=True))
        record = Record(place, value, around)
        yield from _innermost(record, settings, _MAX_DEPTH) or [record]


def _innermost(record: Record, settings: FileSettings, depth: int) -> list[Record]:
    """The record if it has an answer, or else those inside it that do, with its other values."""
    if has_output(record.columns, settings.output):
        return [record]
    if not settings.output and any(map(record.has, NAMES["input"])):
        return []  # A question's own parts, such as its choices with their labels, are no rows.
    for key, part in record.values.items() if depth else ():
        children = [part] if isinstance(part, dict) else part if _holds(part, dict) else []
        around = {name: value for name, value in record.visible.items() if name != key}
        found = [
            inner
            for child in children
            if isinstance(child, dict)
            for inner in _innermost(_inside(record, key, child, around), settings, depth - 1)
        ]
        if found:
            return found
    return []


def _inside(parent: Record, key: str, child: dict[str, Any], around: dict[str, Any]) -> Record:
    """A child's values are also there as `key.name`, in case a deeper one has the same name."""
    plain = {f"{key}.{name}": value for name, value in child.items() if isinstance(value, str)}
    return Record(parent.where, child, around | plain)


def _names_columns(cells: list[Any], settings: FileSettings) -> bool:
    words = [cell for cell in cells if isinstance(cell, str) and not cell.isdecimal()]
    return settings.header and header_test(settings)(words)


def _holds(value: object, kind: type) -> bool:
    return isinstance(value, list) and any(isinstance(item, kind) for item in value)


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Rows from equally long lists, or from objects with equal keys, as pandas writes them."""
    cells = [dict(enumerate(c)) if isinstance(c, list) else c for c in columns.values()]
    if not all(isinstance(c, dict) and c.keys() == cells[0].keys() for c in cells):
        return None
    return [{name: c[key] for name, c in zip(columns, cells, strict=True)} for key in cells[0]]


def _placed(path: Path, unit: str, rows: Iterable[Any]) -> Iterator[Located]:
    return ((Place(str(path), number, unit), row) for number, row in enumerate(rows, start=1))
