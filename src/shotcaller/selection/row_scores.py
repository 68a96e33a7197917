"""The outcome of a user's function that scores single rows, under `select(..., rows=N)`."""

import math
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from numbers import Integral

from shotcaller.errors import ShotcallerError
from shotcaller.selection.contrast import effects_on_mean
from shotcaller.selection.records import Outcome, Request, ScoredRows, SelectionError


class RowScores:
    """Reads what such functions return. `groups` has each row's group, if some belong together."""

    def __init__(self, rows: int | None, groups: Sequence[Hashable] | None) -> None:
        if isinstance(rows, bool) or not isinstance(rows, Integral) or rows < 2:
            raise ShotcallerError(
                f"rows must be the number of rows, 2 or more, not {reprlib.repr(rows)}."
            )
        self.rows: int = int(rows)
        self.groups: list[int] | None = None if groups is None else _numbered(groups, self.rows)

    def outcome(self, request: Request, value: object) -> Outcome:
        """Its score is the mean over the rows. A row without a finite score fails the run."""
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return Outcome.of(request, value)
        if not isinstance(value, Mapping) or not value:
            raise SelectionError(
                f"{request} returned {reprlib.repr(value)}: with rows={self.rows}, return "
                "{row number: score} for the rows that it scored."
            )
        groups, scores = [], []
        for row, given in value.items():
            if not isinstance(row, Integral) or not 0 <= int(row) < self.rows:
                raise SelectionError(
                    f"{request} scored the row {reprlib.repr(row)}: with rows={self.rows}, number "
                    f"them from 0 to {self.rows - 1}."
                )
            if (one := Outcome.of(request, given)).score is None:
                return Outcome.failed(request, f"on row {row}, {one.failure}")
            groups.append(str(self.groups[int(row)] if self.groups else int(row)))
            scores.append(one.score)
        # Right or wrong gives a step of 1. Finer scores leave their widest gap in a tail.
        levels = sorted(set(scores))
        step = max((b - a for a, b in pairwise(levels)), default=abs(levels[0]) or 1.0)
        rows = ScoredRows(effects_on_mean(groups, scores), len(scores), step)
        return replace(Outcome.of(request, math.fsum(scores) / len(scores)), rows=rows)


def _numbered(groups: Sequence[Hashable], rows: int) -> list[int]:
    numbers: dict[Hashable, int] = {}
    with suppress(TypeError):
        if len(groups) == rows and not isinstance(groups, Mapping | str):
            return [numbers.setdefault(group, len(numbers)) for group in groups]
    raise ShotcallerError(f"groups must be a list with a name for each of the {rows:,} rows.")
