"""A large source, converted once to an Arrow file and then held as a memory-mapped Dataset."""

import json
import logging
import mmap
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Dataset
from filelock import FileLock

from shotcaller.atomic import remove_drafts, written_whole
from shotcaller.data.formats.text import whole_characters
from shotcaller.data.records import Example, TrainTask, rows_digest

logger = logging.getLogger(__name__)

_BATCH_ROWS = 20_000
_READS_PER_RELEASE = 500
_REPEATED_WARNINGS = 10
_WARNINGS_SUFFIX, _CHECKSUM_SUFFIX = ".arrow-warnings", ".arrow-checksum"
_CHUNK_BYTES = 1 << 20
_TEXTS = pa.list_(pa.large_string())
_SCHEMA = pa.schema(
    {
        "task": pa.string(),
        "source": pa.string(),
        "digest": pa.string(),
        "input": _TEXTS,
        "output": _TEXTS,
        "options": pa.list_(_TEXTS),
        "other_answers": pa.list_(_TEXTS),
        "columns": pa.large_string(),  # JSON, or null if the rows have none
        "groups": _TEXTS,  # likewise null
    }
)


class ArrowStore:
    """One Arrow record per piece of a task. Only names and hashes are brought into memory."""

    def __init__(self, file: Path) -> None:
        with file.open("rb") as handle:
            self._map = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        table = pa.ipc.open_file(pa.py_buffer(self._map)).read_all()
        self._dataset = Dataset(table, fingerprint=file.stem)
        self._reads = count()
        self.names: list[str] = table.column("task").to_pylist()
        self.digests: list[str] = table.column("digest").to_pylist()

    def piece(self, index: int) -> TrainTask:
        # Scattered reads would in time make the whole file count as this process's memory.
        if next(self._reads) % _READS_PER_RELEASE == 0 and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        record = self._dataset[index]
        options, others = map(tuple, record["options"]), map(tuple, record["other_answers"])
        rows = tuple(map(Example, record["input"], record["output"], options, others))
        if record["columns"]:
            pairs = zip(rows, json.loads(record["columns"]), strict=True)
            rows = tuple(replace(row, columns=columns) for row, columns in pairs)
        if record["groups"]:
            groups = zip(rows, record["groups"], strict=True)
            rows = tuple(replace(row, group=group) for row, group in groups)
        return TrainTask(record["task"], rows, record["source"])


def cached_store(file: Path, read: Callable[[], Iterable[TrainTask]]) -> ArrowStore:
    """Open `file`, first filling it from `read` if it is absent or damaged."""
    with suppress(OSError, ValueError):
        return _reopened(file)
    # Of the runs of a sweep that start together, one converts and the others wait for it.
    with FileLock(file.parent / "lock"):
        with suppress(OSError, ValueError):
            return _reopened(file)
        remove_drafts(file.parent)
        for outdated in file.parent.glob("*.arrow*"):
            outdated.unlink()
        logger.info("Indexing training data; later runs will find it in %s.", file.parents[1])
        with (
            written_whole(file) as scratch,
            _warnings_saved(file),
            pa.ipc.new_file(str(scratch), _SCHEMA) as writer,
        ):
            for batch in _batches(read()):
                writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
        file.with_suffix(_CHECKSUM_SUFFIX).write_bytes(_checksum(file))
        return ArrowStore(file)


def _reopened(file: Path) -> ArrowStore:
    """Rows and tables that were skipped are missing from every run, so every run says so."""
    if file.with_suffix(_CHECKSUM_SUFFIX).read_bytes() != _checksum(file):
        raise ValueError(f"{file} is damaged")
    store = ArrowStore(file)
    warnings = json.loads(file.with_suffix(_WARNINGS_SUFFIX).read_text("utf-8"))
    for warning in warnings:
        logger.warning("%s", warning)
    return store


def _checksum(file: Path) -> bytes:
    """Of the file and its warnings. Arrow itself reads altered text without complaint."""
    checksum = zlib.crc32(file.name.encode() + file.with_suffix(_WARNINGS_SUFFIX).read_bytes())
    with file.open("rb") as handle:
        while chunk := handle.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return b"%08x" % checksum


@contextmanager
def _warnings_saved(file: Path) -> Iterator[None]:
    readers, kept = logging.getLogger(__package__), _FirstWarnings(logging.WARNING)
    readers.addHandler(kept)
    try:
        yield
    finally:
        readers.removeHandler(kept)
    more = [f"And {kept.others:,} more warnings about this source."] if kept.others else []
    file.with_suffix(_WARNINGS_SUFFIX).write_text(json.dumps([*kept.first, *more]), "utf-8")


class _FirstWarnings(logging.Handler):
    first: tuple[str, ...] = ()
    others = 0

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.first) < _REPEATED_WARNINGS:
            self.first += (record.getMessage(),)
        else:
            self.others += 1


def _batches(pieces: Iterable[TrainTask]) -> Iterator[list[dict[str, Any]]]:
    batch, rows = [], 0
    for piece in pieces:
        columns, groups = [row.columns for row in piece.rows], [row.group for row in piece.rows]
        batch.append(
            {
                "task": whole_characters(piece.name),
                "source": whole_characters(piece.source),
                "digest": rows_digest(piece.rows),
                "input": [row.input for row in piece.rows],
                "output": [row.output for row in piece.rows],
                "options": [row.options for row in piece.rows],
                "other_answers": [row.other_answers for row in piece.rows],
                "columns": json.dumps(columns, default=str) if any(columns) else None,
                "groups": groups if any(groups) else None,
            }
        )
        rows += len(piece.rows)
        if rows >= _BATCH_ROWS:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
