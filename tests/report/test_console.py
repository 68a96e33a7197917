import io

import pytest
from rich.table import Table
from rich.text import Text

from shotcaller.console import out

HOSTILE = "[red]é\x1b[31m\x9b2J\u202e"


def table():
    made = Table("Name", box=None)
    made.add_row(HOSTILE)
    return made


@pytest.mark.parametrize("shown", [HOSTILE, Text(HOSTILE), table()], ids=["str", "text", "table"])
@pytest.mark.parametrize(("encoding", "accent"), [("utf-8", "é"), ("ascii", r"\xe9")])
def test_users_text_reaches_the_terminal_as_text(monkeypatch, shown, encoding, accent):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr("sys.stdout", terminal)
    out.print(shown)
    assert rf"[red]{accent}\x1b[31m\x9b2J\u202e" in terminal.buffer.getvalue().decode()
