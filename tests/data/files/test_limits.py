"""Small files that stand for huge ones are refused before the memory is spent."""

import gzip
import json
import subprocess
import sys
import zipfile

import pytest

UNDER_A_CAP = """
import json, resource, sys, psutil, openpyxl, lxml.etree, pydantic, yaml
from pathlib import Path
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.reading import find_origins, train_tasks_of
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.conversion import read_table_tasks
cap = psutil.Process().memory_info().vms + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in map(Path, sys.argv[1:]):
    try:
        if path.suffix == ".html":
            list(read_table_tasks(path, TableSettings()))
        else:
            train_tasks_of(find_origins(path, FileSettings()), path)
    except ValueError as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_limits_hold_under_a_memory_cap(save):
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    small = zipfile.ZipFile(save("small.xlsx", {"S": [["input", "output"], ["a", "b"]]}))
    with small, zipfile.ZipFile(far := save("far.xlsx", b""), "w") as book:
        for name in small.namelist():
            book.writestr(name, small.read(name).replace(b'<row r="2"', b'<row r="2000000000"'))
    cell, huge = save("cell.xlsx", b""), b"<t>" + b"a" * 100_000_000 + b"</t>"
    with zipfile.ZipFile(far) as parts, zipfile.ZipFile(cell, "w", zipfile.ZIP_DEFLATED) as book:
        for name in parts.namelist():
            book.writestr(name, parts.read(name).replace(b"<t>a</t>", huge), compresslevel=1)
    wide = {f"c{number}": "a" for number in range(300_000)}
    spanned = f"<table><tr><td rowspan=0>{'word ' * 100_000}<td>a" + "<tr><td>b" * 2000
    expected = {
        save("rows.csv.gz", gzip.compress(b"a,b\n" * 2_000_000, 1)): "MB of memory that are free",
        save("rows.jsonl.gz", gzip.compress(b"{}\n" * 2_000_000, 1)): "MB of memory that are free",
        save("long.csv.gz", gzip.compress(b"a" * 10**7, 1) * 300): "MB of memory that are free",
        save("key.yaml", f"a0: &a0 x\n{aliases}? [*a12]\n: x\n"): "more than 1,000,000",
        cell: "the row is longer than 10 MB",
        save("wide.csv", f"{','.join(wide)}\n" * 2): "300,000 columns, and at most 16,384",
        save("wide.jsonl", [wide] * 2): "300,000 columns, and at most 16,384",
        far: "more than 1,048,576 rows",
        save("span.html", spanned): "with its spans filled in, holds more than 100 MB",
    }
    printed = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *expected], text=True)
    for line, message in zip(printed.splitlines(), expected.values(), strict=True):
        assert message in json.loads(line)
