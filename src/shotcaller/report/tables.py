"""A plain table in the terminal."""

from collections.abc import Collection, Mapping, Sequence

from rich import box
from rich.table import Column, Table

from shotcaller.console import out

_MAY_WRAP = ("Candidate", "Why")


def print_table(rows: Sequence[Mapping[str, str]], numbers: Collection[str] = ()) -> None:
    """Each row has its cells by heading. The columns of `numbers` are aligned to the right."""
    columns = (
        Column(
            heading,
            justify="right" if heading in numbers else "left",
            no_wrap=heading not in _MAY_WRAP,
            overflow="fold",
        )
        for heading in rows[0]
    )
    table = Table(
        *columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row.values())
    out.print(table)
