"""Tables a second, and peak memory, of turning tables into tasks.jsonl.

    python benchmarks/tables_speed.py [--tables N] [--formats tar.gz,csv] [FOLDER...]

Without folders it generates tables of 20 rows and 4 columns, all of which make tasks: the
slowest case, since a refused table costs less.
"""

import argparse
import io
import json
import random
import resource
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import openpyxl

from shotcaller.data.files.writing import write_tasks
from shotcaller.data.tables.conversion import Conversion
from shotcaller.data.tables.settings import TableSettings

TEXT = """open close save print share move copy delete file folder page window list message picture
    the your new old next first last every quickly again before after with without from into"""
Rows = list[list[str]]


def generate(count: int) -> Iterator[Rows]:
    rng, words = random.Random(0), TEXT.split()
    for _ in range(count):
        rows = [[" ".join(rng.choices(words, k=k)) for k in (2, 1, 5, 12)] for _ in range(20)]
        yield [["Action", "Group", "Summary", "Details"], *rows]


def as_text(rows: Rows, suffix: str, index: int) -> str:
    if suffix == "json":
        relation, url = list(zip(*rows, strict=True)), f"http://site{index % 1000}.example/"
        return json.dumps({"relation": relation, "hasHeader": True, "url": url})
    if suffix == "html":
        body = "".join("<tr><td>" + "</td><td>".join(row) + "</td></tr>\n" for row in rows[1:])
        return "<table><tr><th>" + "</th><th>".join(rows[0]) + f"</th></tr>{body}</table>"
    if suffix == "md":
        rows = [rows[0], ["---"] * 4, *([f"`{row[0]}`", *row[1:]] for row in rows[1:])]
        return "".join("| " + " | ".join(row) + " |\n" for row in rows)
    return "".join(",".join(row) + "\n" for row in rows)


def write(folder: Path, suffix: str, count: int) -> None:
    if suffix == "tar.gz":
        with tarfile.open(folder / "tables.tar.gz", "w:gz", compresslevel=1) as archive:
            for index, rows in enumerate(generate(count)):
                data = as_text(rows, "json", index).encode()
                member = tarfile.TarInfo(f"{index}.json")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return
    for index, rows in enumerate(generate(count)):
        path = folder / f"{index}.{suffix}"
        if suffix == "xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(path)
        else:
            path.write_text(as_text(rows, suffix, index))


def measure(path: Path) -> str:
    conversion = Conversion(TableSettings())
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        tasks, _ = write_tasks(conversion.tasks(path), Path(out, "tasks.jsonl"))
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    tables = conversion.tally.tables
    return f"{tables} tables, {tasks} tasks, {tables / seconds:.0f} tables/s, {megabytes:.0f} MB"


def in_new_process(function, *arguments):
    """So that each figure for memory is that step's own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--formats", default="tar.gz,json,csv,html,md,xlsx")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        print(f"{folder.name}: {in_new_process(measure, folder)}")
    for suffix in [] if arguments.folders else arguments.formats.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            in_new_process(write, Path(scratch), suffix, arguments.tables)
            print(f"{suffix}: {in_new_process(measure, Path(scratch))}")


if __name__ == "__main__":
    main()
