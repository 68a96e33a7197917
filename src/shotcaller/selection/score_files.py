"""Reads the scores of finished runs from JSON or CSV."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.selection.records import Outcome, Request

_NO_SCORE = ("", "na", "n/a", "null", "none")


def read_score_file(path: Path) -> list[Outcome]:
    """Scores at the same position, or in the same row, share a draw."""
    readers = {".json": _from_json, ".csv": _from_csv}
    if path.suffix.lower() not in readers:
        raise ShotcallerError(f"scores={path} must be a .json or .csv file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ShotcallerError(f"scores={path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ShotcallerError(f"{path} is not UTF-8 text: save it as that.") from error
    try:
        outcomes = list(readers[path.suffix.lower()](text, path))
    except csv.Error as error:
        raise ShotcallerError(f"{path} is not valid CSV: {error}.") from error
    if not outcomes:
        raise ShotcallerError(f"{path} holds no scores.")
    return outcomes


def _from_json(text: str, path: Path) -> Iterator[Outcome]:
    try:
        # Objects become tuples of pairs, so that a repeated name is seen and not lost.
        content = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ShotcallerError(f"{path}:{error.lineno} is not valid JSON: {error.msg}.") from error
    if not isinstance(content, tuple) or not all(isinstance(s, list) for _, s in content):
        raise ShotcallerError(f'{path} must map names to lists, as in {{"a": [0.61, 0.63]}}.')
    _check_distinct([name for name, _ in content], path)
    for name, scores in content:
        for draw, score in enumerate(scores or [None]):
            yield _outcome(name, draw, score, str(path))


def _from_csv(text: str, path: Path) -> Iterator[Outcome]:
    """One column per candidate, or the columns candidate, score and, optionally, draw."""
    reader = csv.reader(io.StringIO(text))
    header = [name.strip() for name in next(reader, [])]
    _check_distinct(header, path)
    draws: dict[str, int] = {}
    runs: Counter[str] = Counter()
    for index, cells in enumerate(filter(None, reader)):
        where = f"{path}:{reader.line_num}"
        if len(cells) > len(header):
            raise ShotcallerError(f"{where} has more cells than the header has names.")
        row = dict(zip(header, cells, strict=False))
        if {"candidate", "score"} <= set(header):
            name = row.get("candidate", "")
            draw = draws.setdefault(row.get("draw", str(runs[name])).strip(), len(draws))
            runs[name] += 1
            yield _outcome(name, draw, row.get("score"), where)
        else:
            for name in header:
                # pandas writes its index under an empty name.
                if name not in ("", "draw", "seed", "split_seed"):
                    yield _outcome(name, index, row.get(name), where)


def _outcome(name: str, draw: int, value: Any, where: str) -> Outcome:
    if value is None or str(value).strip().lower() in _NO_SCORE:
        return Outcome(name, draw, None)
    try:
        return Outcome.of(Request(name, draw), float(str(value)))
    except ValueError:
        raise ShotcallerError(
            f"{where}: {name!r} has the score {value!r:.40}: write a number, or leave it empty."
        ) from None


def _check_distinct(names: list[str], path: Path) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise ShotcallerError(f"{path} names {name!r} {count} times: give each its own name.")
