"""How numbers and names are written."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from shotcaller.scoring.intervals import Estimate

MINUS = "\N{MINUS SIGN}"
IN_POINTS = "in points, which are 100 times the logged value"
_OUR_SCORE = re.compile(r"best/dev_(mean|fresh)|(dev|test)/(mean|worst|(task|setting)/.+)")
_LARGEST_SPELLED = 1e7


@dataclass(frozen=True)
class Unit:
    """A number format, and the factor by which logged values are shown."""

    style: str = ".1f"
    scale: float = 1
    name: str = ""

    @classmethod
    def fitting(cls, scores: Sequence[float], points: bool) -> Self:
        """With digits enough to tell the scores apart."""
        size = max(map(abs, scores), default=1.0)
        spread = max(scores, default=0.0) - min(scores, default=0.0)
        if points:
            return cls(".2f" if 0 < spread < 0.02 else ".1f", 100, "points")
        if not 1e-4 < size < _LARGEST_SPELLED:
            return cls(".4g")
        spread = spread if spread > 1e-9 * size else size / 10
        return cls(f".{max(2 - math.floor(math.log10(spread)), 0)}f")

    @property
    def points(self) -> bool:
        return self.name == "points"

    def label(self, text: str) -> str:
        return f"{text} ({self.name})" if self.name else text

    def number(self, value: float, signed: bool = False) -> str:
        style = self.style if abs(value) < _LARGEST_SPELLED else ".4g"
        text = format(value * self.scale, ("+" if signed and value else "") + style)
        return re.sub("^-", MINUS, text) + ("%" if self.name == "%" else "")

    def interval(self, estimate: Estimate, signed: bool = False) -> str:
        if estimate.low is None or estimate.high is None:
            return ""
        return f"[{self.number(estimate.low, signed)}, {self.number(estimate.high, signed)}]"

    def estimate(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.number(estimate.value, signed)} {self.interval(estimate, signed)}".rstrip()


POINTS = Unit(".1f", 100, "points")
PERCENT = Unit(".0f", 100, "%")
COUNT = Unit(".0f")
RATIO = Unit(".2f")


def is_in_points(metric: str) -> bool:
    """Whether it is one of Shotcaller's own scores. Any other metric is shown as it was logged."""
    return bool(_OUR_SCORE.fullmatch(metric))
