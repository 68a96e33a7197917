"""The work that a selection took, beside what an even sweep would have taken."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from shotcaller.selection.records import Verdict
from shotcaller.wording import counted


@dataclass(frozen=True)
class Cost:
    """Whole runs, slices, and the seconds of all the work if each piece's are known."""

    runs: int
    slices: int
    seconds: float | None

    @classmethod
    def done(cls, verdict: Verdict) -> Self:
        """What the verdict rests on, reused work included."""
        standings = verdict.candidates
        seconds = sum(s.seconds or 0 for s in standings) if _costs_are_known(verdict) else None
        return cls(verdict.runs, sum(s.slices for s in standings), seconds)

    @classmethod
    def of_even_sweep(cls, verdict: Verdict) -> Self:
        """Every candidate's, had it gone as far as the one that went furthest.

        A run that was stopped counts at what it cost until then, so the seconds are a low estimate.
        """
        standings = verdict.candidates
        runs, slices = max(s.runs for s in standings), max(s.slices for s in standings)
        spent: dict[tuple[str, bool], float] = defaultdict(float)
        for outcome in verdict.outcomes:
            spent[outcome.candidate, outcome.is_slice] += outcome.seconds or 0
        seconds = sum(
            spent[s.name, False] * max(runs / max(s.runs, 1), 1)
            + spent[s.name, True] * slices / max(s.slices, 1)
            for s in standings
        )
        sliced = sum(s.slices > 0 for s in standings)
        return cls(
            runs * len(standings), slices * sliced, seconds if _costs_are_known(verdict) else None
        )

    def __str__(self) -> str:
        runs, slices = counted(self.runs, "run"), counted(self.slices, "slice")
        if self.runs and self.slices:
            return f"{runs} and {slices}"
        return slices if self.slices else runs


def describe_saving(verdict: Verdict) -> str:
    """The work done beside an even sweep's, in one sentence. Empty if none was saved."""
    done, even = Cost.done(verdict), Cost.of_even_sweep(verdict)
    if done.runs + done.slices >= even.runs + even.slices:
        return ""
    ratio = even.seconds / done.seconds if done.seconds and even.seconds else 1
    longer = f", and {ratio:.1f} times as long" if ratio >= 1.05 else ""
    return f"Without dropping losers early, it would have taken {even}{longer}."


def _costs_are_known(verdict: Verdict) -> bool:
    """Runs of other programs and of the first release have none."""
    pieces = [o for o in verdict.outcomes if o.score is not None and not o.until_epoch]
    return bool(pieces) and all(piece.seconds is not None for piece in pieces)
