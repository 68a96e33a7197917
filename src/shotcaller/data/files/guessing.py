"""The input and the output of a file whose columns have names of their own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shotcaller.data.files.columns import NAMES, column_key, has_output, root_keys
from shotcaller.data.files.contents import Contents
from shotcaller.data.files.layout import Layout
from shotcaller.data.files.record import Record
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import DATA_SUFFIXES, read_sheets
from shotcaller.data.formats.opening import format_of, read_errors


def find_columns(path: Path, settings: FileSettings) -> tuple[dict[str, str], tuple[str, ...]]:
    """The settings that a file needs to be read, and its input and output under those.

    A column is guessed only if no other could be meant. Otherwise the error asks which it is.
    Both are empty for a folder or a YAML task.
    """
    if not path.is_file() or format_of(path) not in DATA_SUFFIXES:
        return {}, ()
    with read_errors(path):
        sheets = read_sheets(path, settings)
        records = [one for sheet in sheets[:1] for one in sheet.records if isinstance(one, Record)]
    if not (records := [record for record in records if not record.is_blank()]):
        return {}, ()
    found = {} if all(map(str.isdecimal, records[0].columns)) else _guess(records, settings)
    given = replace(settings, **found)  # type: ignore[arg-type]
    layout = Layout(records, given, "label" in sheets[0].class_names)
    return found, (layout.input, layout.output)


def _guess(records: Sequence[Record], settings: FileSettings) -> dict[str, str]:
    first, contents = records[0], Contents(records)
    given = (settings.input, settings.output, settings.group, *contents.split_columns())
    taken = {"split", *NAMES["input"], *NAMES["output"], *NAMES["options"]}
    taken = taken.union(*(root_keys(setting) for setting in given if setting))
    free = [c for c in first.columns if column_key(c) not in taken and contents.variety(c) > 1]
    found = {}
    if not settings.input and not any(map(first.has, NAMES["input"])):
        texts = [c for c in free if contents.is_prose(c) and not contents.repeats(c)]
        if len(texts) == 1:
            found["input"] = texts[0]
    if not settings.output and not has_output(first.columns, None):
        labels = [c for c in free if contents.repeats(c)]
        if len(labels) == 1:
            found["output"] = labels[0]
    return found
