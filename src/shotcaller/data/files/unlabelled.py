"""The rows of a file that is to be labelled, one at a time and with all their cells."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from shotcaller.data.files.columns import NAMES, column_key, columns_of, header_test, root_keys
from shotcaller.data.files.layout import Layout
from shotcaller.data.files.origins import Origin
from shotcaller.data.files.reading import find_origins
from shotcaller.data.files.record import Record, brief
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import numbered_lines, read_sheets, sheet_by_folder
from shotcaller.data.formats.opening import format_of
from shotcaller.data.records import Example, Place
from shotcaller.errors import ShotcallerError
from shotcaller.wording import counted

logger = logging.getLogger(__name__)

_HEAD = 50  # the records that settle which column is which
_NO_COLUMN = "\0"


class NewRow(NamedTuple):
    """A row's cells by column, as they were parsed, and what a model is asked of it."""

    cells: dict[str, Any]
    query: Example


def read_unlabelled(
    path: Path, settings: FileSettings, known_input: str | None, with_options: bool
) -> Iterator[NewRow]:
    """Every row under `path`, in the order of the files. No label is read, nor any split.

    `known_input` is the column or template that the model learned from, which `settings.input`
    outranks. A row's own options are read only `with_options`.
    """
    skipped, first_fault, empty = 0, None, 0
    for origin in find_origins(path, settings):
        inputs = [origin.settings.input] if origin.settings.input else _inputs(known_input)
        for records in _sheets(origin, inputs):
            for row in _rows(records, origin.settings, inputs, with_options):
                if isinstance(row, NewRow):
                    empty += not row.query.input.strip()
                    yield row
                elif origin.settings.bad_rows == "stop":
                    raise row
                else:
                    skipped, first_fault = skipped + 1, first_fault or row
    if skipped:
        logger.warning("Bad rows skipped: %d. The first is %s", skipped, first_fault)
    if empty:
        logger.warning(
            "The input is empty in %s, whose answers say nothing.", counted(empty, "row")
        )


def _inputs(known: str | None) -> list[str]:
    """What may be a file's input, of which the first is preferred to all others."""
    if known is None or known.isdecimal() or column_key(known) in NAMES["input"]:
        return list(dict.fromkeys([known or "input", *NAMES["input"]]))
    return [known, "input"]


def _sheets(origin: Origin, inputs: list[str]) -> Iterator[Iterable[Record | ShotcallerError]]:
    # A header or a nested row is known by its answer's column, for which the inputs stand in here.
    # Of a template's columns, the last is the likeliest to lie in the innermost row.
    any_input = "".join(f"{{{name}}}" for one in inputs for name in columns_of(one)[-1:])
    settings = replace(origin.settings, input=any_input, output=any_input)
    if origin.labels:
        yield (_whole_file(path, settings) for path, _ in origin.files)
        return
    for path, _ in origin.files:
        if _has_only_texts(path, settings):
            logger.info("%s has no header, so each of its lines is one text.", path)
            lines = numbered_lines(path, settings)
            yield (Record(Place(str(path), number), {"text": text}) for number, text in lines)
        else:
            yield from (sheet.records for sheet in read_sheets(path, settings, unlabelled=True))


def _whole_file(path: Path, settings: FileSettings) -> Record:
    [record] = sheet_by_folder([path], [""], settings).records
    assert isinstance(record, Record)
    return Record(record.where, {"file": str(path), "text": record.values["text"]})


def _has_only_texts(path: Path, settings: FileSettings) -> bool:
    if format_of(path) not in (".txt", "") or settings.separator:
        return False
    lines = [line for _, line in islice(numbered_lines(path, settings), _HEAD) if line.strip()]
    if any("__label__" in line for line in lines) or all("\t" in line for line in lines):
        return False
    is_header = header_test(settings)
    return not (settings.header and any(is_header(lines[0].split(mark)) for mark in "\t,;|"))


def _rows(
    found: Iterable[Record | ShotcallerError],
    settings: FileSettings,
    inputs: list[str],
    with_options: bool,
) -> Iterator[NewRow | ShotcallerError]:
    records = (one for one in found if not (isinstance(one, Record) and one.is_blank()))
    head = list(islice(records, _HEAD))
    if not (sample := [one for one in head if isinstance(one, Record)]):
        yield from (one for one in chain(head, records) if isinstance(one, ShotcallerError))
        return
    column = _input_of(sample[0], inputs, is_given=bool(settings.input))
    layout = Layout(sample, replace(settings, input=column, output=_NO_COLUMN), False)
    keys = root_keys(column)
    for record in chain(head, records):
        if isinstance(record, ShotcallerError):
            yield record
            continue
        try:
            options = layout.read_options(record) if with_options else None
            query = Example(
                record.read(column), "", options or (), (), record.where, record.visible
            )
        except ShotcallerError as error:
            yield error
            continue
        cells = record.values
        if record.visible is not cells:  # a nested row has part of its input around it
            cells = {n: v for n, v in record.visible.items() if n in cells or column_key(n) in keys}
        yield NewRow(cells, query)


def _input_of(first: Record, inputs: list[str], is_given: bool) -> str:
    if is_given:
        return inputs[0]
    keys = set(map(column_key, first.visible))
    present = [one for one in inputs if all(root_keys(name) & keys for name in columns_of(one))]
    if present and (len(present) == 1 or present[0] in (inputs[0], "input")):
        return present[0]
    # A text that came without a name, as a line or a file does.
    if first.columns == ("0",) or (not first.from_grid and keys - {"file", "label"} == {"text"}):
        return "0" if "0" in keys else "text"
    problem = (
        f"{' or '.join(present)} could be the input" if present else f"no column {inputs[0]!r}"
    )
    headless = " If its first line is a row too, set header=false." if first.from_grid else ""
    raise first.fault(f"{problem}. Set `input` to one of {brief(first.text_paths())}.{headless}")
