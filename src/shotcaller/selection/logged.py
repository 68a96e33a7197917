"""Runs that exist before a selection starts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from shotcaller.selection.records import Outcome


class LoggedRuns:
    """The logged runs that a selection has not used yet, and the order in which it takes draws.

    With `by_index`, that is the order of their indices, whatever was logged.
    """

    def __init__(self, names: Sequence[str], outcomes: Iterable[Outcome], by_index: bool) -> None:
        found: dict[str, dict[int, Outcome]] = {name: {} for name in names}
        for outcome in outcomes:
            runs = found.get(outcome.candidate)
            # A repeated draw counts once: its first score, or its last failure.
            if runs is not None and (outcome.draw not in runs or runs[outcome.draw].score is None):
                runs[outcome.draw] = outcome
        # Draws that many candidates share come first, since pairing makes them worth the most.
        sharing = Counter(draw for runs in found.values() for draw in runs)
        most_shared_first = sorted(sharing, key=lambda draw: (-sharing[draw], draw))
        self._draws = [] if by_index else most_shared_first
        self._columns = {draw: column for column, draw in enumerate(self._draws)}
        self._next_new = 0
        self._unused = {
            name: {draw: runs[draw] for draw in most_shared_first if draw in runs}
            for name, runs in found.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self._unused.values()))

    def column(self, draw: int) -> int:
        return self._columns[draw]

    def draw(self, column: int) -> int:
        """The draw in a column. After the logged draws come the lowest that nobody has used."""
        while column >= len(self._draws):
            if self._next_new not in self._columns:
                self._columns[self._next_new] = len(self._draws)
                self._draws.append(self._next_new)
            self._next_new += 1
        return self._draws[column]

    def take(self, name: str, draw: int | None = None) -> Outcome | None:
        """Hand over the candidate's run on that draw or, without one, its next."""
        runs = self._unused[name]
        return runs.pop(next(iter(runs), -1) if draw is None else draw, None)

    def take_evenly(self, limit: int, first_runs: int) -> list[Outcome]:
        """Hand over all that fit in `limit`, leaving room for first runs that are missing."""
        queues = [list(runs.values()) for runs in self._unused.values()]
        missing = sum(max(first_runs - len(queue), 0) for queue in queues)
        in_turn = list(filter(None, chain.from_iterable(zip_longest(*queues))))
        firsts = len(queues) * first_runs - missing
        taken = in_turn[: min(limit, max(limit - missing, firsts))]
        for outcome in taken:
            self.take(outcome.candidate, outcome.draw)
        return taken
