"""Reads the scores of finished runs from JSON, JSON Lines, CSV, TSV or Excel."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from shotcaller.data.files.columns import column_key
from shotcaller.data.formats.grids import GRID_SUFFIXES, read_grids
from shotcaller.data.formats.json_values import JSON_SUFFIXES, read_json
from shotcaller.data.formats.opening import Limits, format_of
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError
from shotcaller.selection.records import Outcome, Request
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

# A row's place, and its cells by the names of their columns.
ScoreRow = tuple[Place, Mapping[str, Any]]

_NO_SCORE = ("", "na", "n/a", "#n/a", "null", "none", "-")
# The columns that say which draw a row is, and those that only number the rows.
_DRAWS = ("seed", "splitseed", "randomseed", "fold", "split", "repeat", "repetition", "trial")
_COUNTERS = ("", "draw", "run", "runid", "job", "id", "index", "idx", "unnamed:0", "#", "iteration")
_SUMMARIES = ("mean", "average", "avg", "total", "sum", "std")
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*%?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_NUMBER = re.compile(r"[-+]?(\d+|\d*[.,]\d+)([eE][-+]?\d+)?%?")


def runs_of(rows: Sequence[ScoreRow], path: Path) -> list[Outcome]:
    """The runs of a file with a column for each candidate, or with a row for each run.

    Scores at the same position, in the same row, or with the same seed or fold share a draw.
    """
    keys = {column_key(name): name for _, row in rows for name in row}
    outcomes = list(_by_row(rows, keys) if is_long(keys.values()) else _by_column(rows))
    if not outcomes:
        raise ShotcallerError(f"{path} holds no scores.")
    return outcomes


def read_score_rows(path: Path) -> list[ScoreRow]:
    """The rows of a score file. A JSON object of lists gives one for each position."""
    if format_of(path) in JSON_SUFFIXES:
        return _json_rows(path)
    if format_of(path) in GRID_SUFFIXES:
        return _grid_rows(path)
    raise ShotcallerError(f"scores={path} must be a .json or .csv file, JSON Lines, TSV or Excel.")


def _json_rows(path: Path) -> list[ScoreRow]:
    rows = list(read_json(path, Limits()))
    refusal = ShotcallerError(f'{path} must map names to lists, as in {{"a": [0.61, 0.63]}}.')
    if not all(isinstance(row, dict) for _, row in rows):
        raise refusal
    if len(rows) != 1:
        return rows
    [(_, lists)] = rows
    if not all(isinstance(scores, list) for scores in lists.values()):
        raise refusal
    return [
        (
            Place(str(path), index + 1, "position"),
            {name: (s or [None])[index] for name, s in lists.items() if index < (len(s) or 1)},
        )
        for index in range(max((len(scores) or 1 for scores in lists.values()), default=0))
    ]


def _grid_rows(path: Path) -> list[ScoreRow]:
    grids = list(read_grids(path, Limits(), is_long))
    if len(grids) > 1:
        raise ShotcallerError(f"{path} has several sheets: keep only the one with the scores.")
    if not grids:
        return []
    [grid] = grids
    header = [name.strip() for name in grid.header]
    for name, count in Counter(header).items():
        if name and count > 1:
            raise ShotcallerError(f"{path} names {name!r} {count} times: give each its own name.")
    # pandas calls columns without names 0, 1, 2, ..., and those are no scores.
    names = [name for name in header if name]
    counted = names == list(map(str, range(len(names)))) and not all(
        cell.strip().isdecimal() for row in grid.rows for cell in row.cells
    )
    if all(map(_NUMBER.fullmatch, names)) and not counted:
        raise ShotcallerError(
            f"{path} starts with the numbers {listing(names, 3)}, and not with names: add a first "
            "line that names each candidate, with a word such as lr=0.01 and not a bare number."
        )
    rows: list[ScoreRow] = []
    for line, cells in grid.rows:
        place = Place(str(path), line, "row" if grid.name else "line")
        if any(map(str.strip, cells[len(header) :])):
            raise ShotcallerError(
                f"{place} has more cells than the header has names: remove some, or write decimals "
                "with a point."
            )
        if [cell.strip() for cell in cells] != header:
            rows.append((place, dict.fromkeys(header) | dict(zip(header, cells, strict=False))))
    return rows


def is_long(columns: Iterable[str]) -> bool:
    """Whether a table with these columns has a row for each score."""
    return {"candidate", "score"} <= set(map(column_key, columns))


class ScoreParser:
    """Turns the cells of one file into outcomes."""

    def __init__(self, rows: Sequence[ScoreRow]) -> None:
        cells = (cell for _, row in rows for cell in row.values() if isinstance(cell, str))
        commas = (cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell))
        self._decimal_commas = not all(map(_THOUSANDS.fullmatch, commas))

    def outcome(self, name: str, draw: int, value: Any, place: Place) -> Outcome:
        text = "" if value is None else str(value) if isinstance(value, str) else repr(value)[:40]
        if text.strip().lower() in _NO_SCORE:
            return Outcome(name, draw, None)
        if self._decimal_commas and _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        number = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
        try:
            score = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            raise ShotcallerError(
                f"{place}: {name!r} has the score {text!r:.40}: write a number, with a point for "
                "decimals, leave it empty, or remove a column that holds no scores."
            ) from None
        return Outcome.of(Request(name, draw), score)


def _by_column(rows: Sequence[ScoreRow]) -> Iterator[Outcome]:
    parser = ScoreParser(rows)
    columns = list(dict.fromkeys(name for _, row in rows for name in row))
    names = [name for name in columns if column_key(name) not in _DRAWS + _COUNTERS]
    if len(names) > 2 and _counts_rows(rows, names[0]):
        logger.warning("The column %r only counts the rows, so it is no candidate.", names.pop(0))
    for draw, (place, row) in enumerate(rows):
        _refuse_summary(str(row.get(columns[0])), place)
        for name in names:
            if name in row:
                yield parser.outcome(name, draw, row[name], place)


def _counts_rows(rows: Sequence[ScoreRow], name: str) -> bool:
    """Whether a column goes 1, 2, 3 or 0, 1, 2, where the scores are not whole numbers."""
    texts = [str(row.get(name)).strip() for _, row in rows]
    counts = ([str(start + index) for index in range(len(texts))] for start in (0, 1))
    cells = (str(cell) for _, row in rows for cell in row.values())
    return len(texts) > 2 and texts in counts and any("." in cell or "," in cell for cell in cells)


def is_summary(label: str) -> bool:
    """Whether a label is a word such as "Mean" or "Total"."""
    return column_key(label).rstrip(":") in _SUMMARIES


def _refuse_summary(label: str, place: Place) -> None:
    if is_summary(label):
        raise ShotcallerError(f"{place} is a summary ({label}), and not a run: remove it.")


def name_in(cell: object) -> str:
    """A cell's text, without outer spaces and however its accents are stored."""
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip()


def check_candidates(rows: Sequence[ScoreRow], column: str) -> None:
    """Refuses a summary in the last row, and names in `column` that nearly match."""
    names = [name_in(row.get(column)) for _, row in rows]
    if names.count(names[-1]) == 1:  # With other rows, "mean" may be a candidate.
        _refuse_summary(names[-1], rows[-1][0])
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (twin := spellings.setdefault(folded, name)) != name:
            raise ShotcallerError(
                f"{rows[names.index(name)][0]}: {twin!r} and {name!r} would be two candidates: "
                "spell them alike, or give them names that differ in more."
            )


def draw_columns(keys: Mapping[str, str]) -> list[str]:
    """The columns that say which draw a row is. `keys` has the columns by their `column_key`."""
    return [keys["draw"]] if "draw" in keys else [keys[key] for key in _DRAWS if key in keys]


def _by_row(rows: Sequence[ScoreRow], keys: Mapping[str, str]) -> Iterator[Outcome]:
    check_candidates(rows, keys["candidate"])
    parser, by = ScoreParser(rows), draw_columns(keys)
    known = (*(column_key(field.name) for field in fields(Outcome)), *_DRAWS, *_COUNTERS)
    others = [name for key, name in keys.items() if key not in known]
    draws: dict[tuple[str, ...], int] = {}
    runs: Counter[str] = Counter()
    seen: dict[tuple[str, int], Outcome] = {}
    for place, row in rows:
        if row.get("is_slice") is True or row.get("until_epoch"):  # The sweeper's partial work.
            continue
        name = name_in(row.get(keys["candidate"]))
        if not name:
            raise ShotcallerError(f"{place} names no candidate: fill it in, or remove the row.")
        key = tuple(str(row.get(column)).strip().removesuffix(".0") for column in by)
        draw = draws.setdefault(key or (str(runs[name]),), len(draws))
        runs[name] += 1
        if by and not any(row.get(column) not in ("", None) for column in by):
            raise ShotcallerError(f"{place} has no {by[0]}: fill it in, or remove a summary's row.")
        outcome = parser.outcome(name, draw, row.get(keys["score"]), place)
        # A run that failed may have been tried again.
        if (name, draw) in seen and seen[name, draw].score is not None:
            remedy = (
                f"add its {listing(others)} to the candidate's name" if others else "remove one"
            )
            raise ShotcallerError(
                f"{place}: {name!r} has a second score for the same {' and '.join(by)}: {remedy}."
            )
        seen[name, draw] = outcome
    if others and not by:
        logger.warning(
            "A candidate's rows count as repeats, in their order, whatever their %s. Call the "
            "column that pairs them `draw`.",
            listing(others),
        )
    yield from seen.values()
