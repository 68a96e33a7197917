"""A large source, converted once to an Arrow file and then memory-mapped through `datasets`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Dataset
from filelock import FileLock

from shotcaller.tasks.cache import writing_in, written_whole
from shotcaller.tasks.digest import rows_digest
from shotcaller.tasks.records import Example, TrainTask

logger = logging.getLogger(__name__)

_BATCH_ROWS = 20_000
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
    }
)


class ArrowStore:
    """One Arrow record per piece of a task. Only names and hashes are brought into memory."""

    def __init__(self, file: Path, read: Callable[[], Iterable[TrainTask]]) -> None:
        dataset = _opened(file)
        if dataset is None:
            dataset = _built(file, read)
        self._dataset = dataset
        self.names: list[str] = dataset.data.column("task").to_pylist()
        self.digests: list[str] = dataset.data.column("digest").to_pylist()

    def piece(self, index: int) -> TrainTask:
        record = self._dataset[index]
        options, others = map(tuple, record["options"]), map(tuple, record["other_answers"])
        rows = tuple(map(Example, record["input"], record["output"], options, others))
        return TrainTask(record["task"], rows, record["source"])


def _opened(file: Path) -> Dataset | None:
    """The cached file, unless it is absent or damaged."""
    with suppress(OSError, pa.ArrowException):
        return Dataset.from_file(str(file))
    return None


def _built(file: Path, read: Callable[[], Iterable[TrainTask]]) -> Dataset:
    # Of the runs of a sweep that start together, one converts and the others wait for it.
    with writing_in(file.parent), FileLock(file.parent / "lock"):
        if _opened(file) is None:
            for outdated in file.parent.glob("*.arrow*"):
                outdated.unlink()
            logger.info(
                "Indexing training data; later runs will find it in %s.", file.parent.parent
            )
            with written_whole(file) as scratch, pa.ipc.new_stream(str(scratch), _SCHEMA) as writer:
                for batch in _batches(read()):
                    writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
        return Dataset.from_file(str(file))


def _batches(pieces: Iterable[TrainTask]) -> Iterator[list[dict[str, Any]]]:
    batch, rows = [], 0
    for piece in pieces:
        batch.append(
            {
                "task": piece.name,
                "source": piece.source,
                "digest": rows_digest(piece.rows),
                "input": [row.input for row in piece.rows],
                "output": [row.output for row in piece.rows],
                "options": [row.options for row in piece.rows],
                "other_answers": [row.other_answers for row in piece.rows],
            }
        )
        rows += len(piece.rows)
        if rows >= _BATCH_ROWS:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
