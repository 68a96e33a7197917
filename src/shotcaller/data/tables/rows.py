"""The examples that one column of a table makes."""

from collections.abc import Sequence
from statistics import fmean

from shotcaller.data.records import Example
from shotcaller.data.tables.settings import TableSettings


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
