"""Reads the files that lm-evaluation-harness writes with --log_samples."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shotcaller.data.formats.json_values import stream_json
from shotcaller.data.formats.opening import files_under
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError
from shotcaller.selection.score_tables import Cell, DetailedScores
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

SAMPLES = re.compile(r"samples_(?P<task>.+?)(?P<date>_\d{4}-\d\d-\d\dT[\d.:-]+)?\.jsonl(\.gz)?")
# For the versions whose lines do not list their metrics.
_USUAL_METRICS = ("acc", "acc_norm", "exact_match", "em", "f1")


def read_samples(folder: Path, metric: str | None) -> DetailedScores:
    """The rows' scores, where each folder that holds samples is a candidate.

    `metric` is written as in lm-eval's results: `acc_norm`, or `exact_match,flexible-extract` with
    a filter. By default it is each task's first. Of a task's files, the latest counts.
    """
    latest: dict[tuple[str, str], Path] = {}
    for path in sorted(files_under(folder)):
        if match := SAMPLES.fullmatch(path.name):
            place = path.parent.relative_to(folder).as_posix(), match["task"]
            if place in latest:
                logger.warning("%s is passed over for the later %s.", latest[place], path.name)
            latest[place] = path
    if not latest:
        raise ShotcallerError(
            f"{folder} holds no samples_*.jsonl: give lm-eval's --output_path after a run with "
            "--log_samples, or a file of scores."
        )

    cells: dict[Cell, float] = {}
    measures: dict[str, tuple[str, str]] = {}  # by task, so that all candidates have the same
    documents: dict[tuple[str, str], Any] = {}
    for (name, task), path in latest.items():
        for where, line in _lines(path):
            if task not in measures:
                measures[task] = _measure(line, metric, where)
            key, wanted_filter = measures[task]
            if line.get("filter", wanted_filter) != wanted_filter:
                continue
            cell, document = Cell(name, task, str(line["doc_id"])), line.get("doc_hash")
            if document and documents.setdefault((task, cell.row), document) != document:
                raise ShotcallerError(
                    f"{where}: document {cell.row} of {task} differs between the candidates: "
                    "run them on the same version of the task."
                )
            if cell in cells:
                raise ShotcallerError(
                    f"{where}: document {cell.row} is there twice, and no filter tells the two "
                    "apart: keep one line for each document."
                )
            cells[cell] = _score(line, key, where)
    if not cells:
        raise ShotcallerError(f"No sample under {folder} has selector.metric={metric}: check it.")
    used = dict.fromkeys(",".join(measure) for measure in measures.values())
    logger.info("Read lm-eval's samples of %s, scored by %s.", listing(measures), listing(used))
    return DetailedScores(cells)


def _lines(path: Path) -> Iterator[tuple[Place, Mapping[str, Any]]]:
    for where, line in stream_json(path):
        if not isinstance(line, dict) or "doc_id" not in line:
            raise ShotcallerError(f"{where} has no doc_id, so lm-eval did not write it: remove it.")
        yield where, line


def _measure(line: Mapping[str, Any], metric: str | None, where: Place) -> tuple[str, str]:
    """The metric and the filter to read, given a task's first line."""
    key, _, wanted_filter = (metric or "").partition(",")
    if not key and not (key := next(iter(_metrics_of(line)), "")):
        raise ShotcallerError(f"{where} lists no metric: name its key in selector.metric.")
    return key, wanted_filter or str(line.get("filter", "none"))


def _metrics_of(line: Mapping[str, Any]) -> list[str]:
    listed = line.get("metrics")
    return [
        str(key)
        for key in (listed if isinstance(listed, list) else _USUAL_METRICS)
        if str(key) in line
    ]


def _score(line: Mapping[str, Any], key: str, where: Place) -> float:
    try:
        return math.nan if line[key] is None else float(line[key])
    except (KeyError, TypeError, ValueError):
        raise ShotcallerError(
            f"{where} has no single number for {key}: set selector.metric to a mean over rows. "
            f"Its metrics are: {listing(_metrics_of(line)) or 'not listed'}."
        ) from None
