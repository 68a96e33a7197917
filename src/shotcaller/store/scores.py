"""Logged runs, laid out by candidate and draw."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shotcaller.report.tables import is_in_points
from shotcaller.selection.records import Outcome
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.wording import words_of

OUR_DRAW = ("seed", "split_seed")
_OF_SPLIT = {"split", "fold"}

DrawKey = tuple[str, ...]


@dataclass(frozen=True)
class LoggedScores:
    """The runs that a selection may use, and the metric that is their score."""

    metric: str
    pair_by: tuple[str, ...]
    names: list[str]
    draws: list[DrawKey]  # the values of `pair_by`, by draw index
    runs: dict[tuple[str, int], LoggedRun]  # by candidate and draw index
    left_out: Counter[str]  # how many runs give no score, by reason
    seen: frozenset[str] = frozenset()  # the finished runs that were read, counted or not
    caveats: Sequence[str] = ()
    # The runs that a later command can continue, by candidate and draw.
    unfinished: Mapping[tuple[str, DrawKey], LoggedRun] = field(default_factory=dict)

    @property
    def are_own(self) -> bool:
        """Whether they are Shotcaller's own scores, whose scale is known."""
        return is_in_points(self.metric) and all(run.is_ours for run in self.runs.values())

    def outcome(self, candidate: str, draw: int) -> Outcome:
        """The run's score, or why it has none, as a selection takes it."""
        run, metric = self.runs[candidate, draw], self.metric
        if (score := run.score(metric)) is not None:
            return Outcome(candidate, draw, score, seconds=run.seconds, split=self.split_of(draw))
        failure = run.tags.get(schema.FAILURE) or run.why_unscored(metric)
        # A run that ended well and never logged the metric says nothing against its candidate.
        lost = schema.LOST in run.tags or (run.is_complete and metric not in run.metrics)
        split = self.split_of(draw)
        return Outcome(candidate, draw, None, failure, seconds=run.seconds, lost=lost, split=split)

    @property
    def outcomes(self) -> list[Outcome]:
        return [self.outcome(*place) for place in self.runs]

    def split_of(self, draw: int) -> str | None:
        """The values of those of `pair_by` that name a split or a fold, if any do."""
        values = zip(self.pair_by, self.draws[draw] if self.draws else (), strict=False)
        return ",".join(value for key, value in values if _OF_SPLIT & {*words_of(key)}) or None


def tabulate(
    runs: Sequence[LoggedRun],
    name_of: Callable[[LoggedRun], str | None],
    metric: str,
    pair_by: tuple[str, ...],
    keep_failures: bool = True,
) -> LoggedScores:
    """A repeated draw counts once, by its latest score. Without `pair_by`, each run is a draw."""
    names, counts, left_out = set(), Counter[str](), Counter[str]()
    table: dict[tuple[str, DrawKey], LoggedRun] = {}
    unfinished = {}
    for run in runs:
        name = name_of(run)
        if name is None or not all(key in run.params for key in pair_by):
            left_out["no candidate or draw"] += 1
            continue
        names.add(name)
        counts[name] += 1
        place = name, tuple(run.params[key] for key in pair_by) or (str(counts[name]),)
        if run.score(metric) is None:
            reason = run.why_unscored(metric)
            left_out[reason] += 1
            if run.can_continue:
                unfinished[place] = run
            # A run that is under way, or was stopped, says nothing against its candidate.
            if keep_failures and reason != "unfinished":
                table.setdefault(place, run)
            continue
        earlier = table.get(place)
        if earlier and earlier.score(metric) is not None and earlier.is_refit == run.is_refit:
            left_out["repeated draw"] += 1
        table[place] = run

    draws = in_order_of_use(Counter(draw for _, draw in table), by_split=pair_by == OUR_DRAW)
    index = {draw: number for number, draw in enumerate(draws)}
    placed = {(name, index[draw]): run for (name, draw), run in table.items()}
    return LoggedScores(
        metric, pair_by, sorted(names), draws, placed, left_out, unfinished=unfinished
    )


def in_order_of_use(candidates_on: Counter[DrawKey], by_split: bool) -> list[DrawKey]:
    """The draws that most candidates share come first, and new splits before repeated ones."""
    natural = sorted(candidates_on, key=lambda draw: [(len(value), value) for value in draw])
    repeat: dict[DrawKey, int] = {}
    seen: dict[DrawKey, int] = defaultdict(int)
    for draw in natural:
        split = draw[1:] if by_split else draw
        repeat[draw] = seen[split]
        seen[split] += 1
    return sorted(natural, key=lambda draw: (-candidates_on[draw], repeat[draw]))
