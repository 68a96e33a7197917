"""Where a selection stands while it is under way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The standing so far. It makes no claim: only a verdict does.

    Attributes:
        names: All the candidates.
        leader: None until a candidate has a score.
        still_in: The candidates that the method still gives work to, from best to worst.
        runs: The whole runs that have ended, reused and failed ones included.
        slices: The slices that have ended.
        screenings: How often a run was stopped after an epoch, to be judged.
        most_left: The most work that the limits still allow, with that under way. It is counted
            in slices if `on_slices`, and else in runs.
        on_slices: Whether all who are still in can be scored on slices.
        seconds: Since the selection began.
        seconds_left: What `most_left` would take at the pace so far, or else what is left of
            `selector.max_hours`. None if neither is known.
    """

    names: tuple[str, ...]
    leader: str | None
    still_in: tuple[str, ...]
    runs: int
    slices: int
    screenings: int
    most_left: int
    on_slices: bool
    seconds: float
    seconds_left: float | None
