"""Tables that hold more than one score of a run: by row, by task or by step.

They come from a score file, or from what lm-evaluation-harness writes with --log_samples.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from shotcaller.data.files.columns import column_key
from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import Floats
from shotcaller.selection.lm_eval import SAMPLES, read_samples
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_files import (
    ScoreParser,
    ScoreRow,
    check_candidates,
    draw_columns,
    is_long,
    is_summary,
    name_in,
    read_score_rows,
    runs_of,
)

logger = logging.getLogger(__name__)

_PARTS = ("task", "row", "step")


class Cell(NamedTuple):
    """The place of one score. A column that the table lacks has its default here."""

    candidate: str
    task: str = ""
    row: str = ""
    step: float = 0.0
    draw: int = 0


@dataclass(frozen=True)
class DetailedScores:
    """Scores by their places. NaN is a score that is missing."""

    cells: dict[Cell, float]
    # Of lm-eval's metrics: whether higher is better, or None where its files do not say.
    directions: Mapping[str, bool | None] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(cell.candidate for cell in self.cells))

    def varies(self, column: str) -> bool:
        """Whether the column has several values."""
        return len({getattr(cell, column) for cell in self.cells}) > 1

    def of(self, names: Sequence[str]) -> "DetailedScores":
        wanted = set(names)
        return DetailedScores(
            {c: score for c, score in self.cells.items() if c.candidate in wanted}
        )

    def curves(self) -> dict[tuple[str, int], dict[float, float]]:
        """Each run's scores by step, in order: the mean over the tasks, or NaN without all."""
        scores = self._task_scores()
        tasks = Counter(cell.task for cell in scores)
        steps: dict[tuple[str, int], dict[float, list[float]]] = defaultdict(dict)
        for cell, score in scores.items():
            steps[cell.candidate, cell.draw].setdefault(cell.step, []).append(score)
        rarest, count = tasks.most_common()[-1]
        if count < (places := sum(map(len, steps.values()))):
            logger.warning(
                "A mean needs every task, and %d of %d lack %r: correct its name, fill it in, or "
                "remove its rows.",
                *(places - count, places, rarest),
            )
        return {
            run: {
                step: fmean(at[step]) if len(at[step]) == len(tasks) else math.nan
                for step in sorted(at)
            }
            for run, at in steps.items()
        }

    def by_task(self) -> list[Outcome]:
        """Each task of each run at its last step, as if it were a run on a draw of its own."""
        scores, last = self._task_scores(), {}
        for cell in sorted(scores, key=lambda cell: cell.step):
            last[cell.candidate, cell.draw] = cell.step
        draws: dict[tuple[int, str], int] = {}
        return [
            Outcome(cell.candidate, draws.setdefault((cell.draw, cell.task), len(draws)), score)
            for cell, score in scores.items()
            if cell.step == last[cell.candidate, cell.draw]
        ]

    def by_row(self, names: Sequence[str]) -> tuple[Floats, list[str]]:
        """A candidates-by-rows array of the rows that all have a score for, and each row's task."""
        if not self.varies("row") or self.varies("draw") or self.varies("step"):
            raise ShotcallerError(
                "by=row needs a `row` column, and one score of each candidate on each row, "
                "without draws or steps: use by=run."
            )
        places = {name: place for place, name in enumerate(names)}
        rows = sorted({(cell.task, cell.row) for cell in self.cells})
        columns = {row: column for column, row in enumerate(rows)}
        scores = np.full((len(names), len(rows)), np.nan)
        for cell, score in self.cells.items():
            scores[places[cell.candidate], columns[cell.task, cell.row]] = score
        if (outside := (scores < 0) | (scores > 1)).any():
            raise ShotcallerError(
                f"{names[int(outside.any(axis=1).argmax())]!r} scores {scores[outside][0]:g} on "
                "a row: a race by row needs scores from 0 to 1, so rescale or change the metric."
            )
        common = ~np.isnan(scores).any(axis=0)
        fewest = names[int(np.isnan(scores).sum(axis=1).argmax())]
        if common.sum() < 2:
            raise ShotcallerError(
                f"The candidates share {common.sum()} of their {len(rows):,} rows, and {fewest!r} "
                "has the fewest: score them on the same rows, or name it in exclude=[...]."
            )
        if not common.all():
            logger.warning(
                "Using the %d of %d rows that every candidate has; %r has the fewest.",
                *(common.sum(), len(rows), fewest),
            )
        return scores[:, common], [rows[column][0] for column in np.flatnonzero(common)]

    def _task_scores(self) -> dict[Cell, float]:
        rows: dict[Cell, list[float]] = defaultdict(list)
        for cell, score in self.cells.items():
            rows[cell._replace(row="")].append(score)
        return {cell: fmean(scores) for cell, scores in rows.items()}


def read_score_file(path: Path, metric: str | None = None) -> DetailedScores | list[Outcome]:
    """A table if there are several scores of a run, and else the runs.

    A folder holds lm-eval's samples, which are read by `metric`.
    """
    if path.is_dir():
        scores, directions = read_samples(path, metric)
        return DetailedScores({Cell(*place): score for place, score in scores.items()}, directions)
    if (samples := SAMPLES.fullmatch(path.name)) and samples["date"]:
        raise ShotcallerError(
            f"{path} has lm-eval's samples of one model: give its --output_path, the folder "
            "that has a folder for each model."
        )
    rows = read_score_rows(path)
    return _detailed_scores(rows) or runs_of(rows, path)


def _detailed_scores(rows: Sequence[ScoreRow]) -> DetailedScores | None:
    """None unless the columns are `candidate`, `score` and some of `task`, `row` and `step`."""
    keys = {column_key(name): name for name in dict.fromkeys(n for _, row in rows for n in row)}
    if not is_long(keys.values()) or keys.keys().isdisjoint(_PARTS):
        return None
    check_candidates(rows, keys["candidate"])
    parser, by = ScoreParser(rows), draw_columns(keys)
    draws: dict[tuple[str, ...], int] = {}
    cells: dict[Cell, float] = {}
    repeats: Counter[Cell] = Counter()
    for place, row in rows:
        name, task, number, step = (
            name_in(row.get(keys.get(k, k))) for k in ("candidate", *_PARTS)
        )
        if not name:
            raise ShotcallerError(f"{place} names no candidate: fill it in, or remove the row.")
        if is_summary(task):
            raise ShotcallerError(
                f"{place} is a summary ({task}), which would count as a task: remove its rows, or "
                "rename it if it is one."
            )
        try:
            moment = float(step) if "step" in keys else 0.0
        except ValueError:
            moment = math.nan
        if not math.isfinite(moment):
            raise ShotcallerError(f"{place} has the step {step!r:.40}: write a number.")
        key = tuple(name_in(row.get(column)).removesuffix(".0") for column in by)
        cell = Cell(
            name, task, number.removesuffix(".0"), moment, draws.setdefault(key, len(draws))
        )
        if not by and "row" not in keys:  # a place that comes again is the next run's
            repeats[cell] += 1
            cell = cell._replace(draw=repeats[cell] - 1)
        if not math.isnan(cells.get(cell, math.nan)):
            same = " and ".join([*by, *(keys[part] for part in _PARTS if part in keys)])
            raise ShotcallerError(
                f"{place}: {name!r} has a second score for the same {same}: remove one, or tell "
                "repeated runs apart in a column called `draw`."
            )
        score = parser.outcome(name, cell.draw, row.get(keys["score"]), place).score
        cells[cell] = math.nan if score is None else score
    return DetailedScores(cells)
