import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.settings import FileSettings
from shotcaller.errors import ShotcallerError


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes as they are, sheets as Excel, and records as Parquet or JSON Lines."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif path.suffix == ".xlsx":
            book = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        elif path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        return path

    return save


@pytest.fixture
def read(save):
    """Saves a file and returns its rows."""

    def read(name, content, **settings):
        [task] = read_tasks(save(name, content), FileSettings(**settings))
        return list(task.splits[""])

    return read


@pytest.fixture
def refusal():
    """The one line with which a path is refused."""

    def refusal(path, **settings):
        with pytest.raises(ShotcallerError) as caught:
            read_tasks(path, FileSettings(**settings))
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
