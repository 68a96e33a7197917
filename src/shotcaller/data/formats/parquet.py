"""Parquet files as records."""

import json
from pathlib import Path
from typing import Any

import pyarrow.parquet

from shotcaller.data.formats.opening import Limits
from shotcaller.errors import ShotcallerError


def read_parquet(path: Path, limits: Limits) -> tuple[list[dict[str, Any]], Any]:
    """The rows, and the description of their columns that `datasets` leaves, if any."""
    name = f"{path}, unpacked,"
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            limits.check_size(name, size, file.metadata.num_rows)
            rows, size = [], 0
            for batch in file.iter_batches(64, use_threads=False):
                # Repeated values are stored once, so the size on record can be far too low.
                size += batch.nbytes
                limits.check_size(name, size)
                rows += batch.to_pylist()
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    except (pyarrow.ArrowException, OSError) as error:
        raise ShotcallerError(
            f"{path} is not a readable Parquet file ({str(error).splitlines()[0]}): "
            "copy or write it again."
        ) from None
    return rows, described.get("info", {}).get("features", {})
