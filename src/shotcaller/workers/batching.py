"""Dividing slices among workers, and choosing how many to score before they are asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shotcaller.runs.orders import Done, Ending, Order
from shotcaller.store import schema

_MOST_AHEAD = 32


class Batcher:
    """Makes a batch of slices for each worker, going by the time that earlier ones took.

    Where a batch costs much besides its slices, because each job waits in a queue or the models
    do not fit in memory together, it adds each candidate's next slices as well.
    """

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}  # of each candidate's latest slice, by order
        # Each time, how many rounds could have been scored in the time that was lost.
        self._rounds_lost = [0.0]

    def batches(self, wanted: Sequence[Order], workers: int) -> list[list[Order]]:
        """Of about equal cost, with the slices of a model side by side."""
        orders = self._with_later_ones(wanted)
        orders.sort(key=lambda order: (order.tags[schema.WEIGHTS], order.name))
        costs = [self._cost(order) or max(self._seconds.values(), default=1) for order in orders]
        batches: list[list[Order]] = [[] for _ in range(workers)]
        share, before = sum(costs) / workers, 0.0
        for order, cost in zip(orders, costs, strict=True):
            batches[int((before + cost / 2) / share)].append(order)
            before += cost
        return [batch for batch in batches if batch]

    def note_ending(self, order: Order, ending: Ending) -> None:
        """Remembers how long the candidate's slice took."""
        if isinstance(ending, Done):
            self._seconds[order.id] = ending.seconds

    def note_wait(self, batches: Iterable[Sequence[Order]], seconds: float) -> None:
        """Takes the time from the start of the latest batches to their last ending."""
        if busy := max(sum(map(self._cost, batch)) for batch in batches):
            self._rounds_lost.append(max(seconds - busy, 0.0) / busy * (1 + self._ahead))

    @property
    def _ahead(self) -> int:
        # One slow batch is no pattern: it started a process, or loaded a model.
        return min(int(min(self._rounds_lost[-2:])), _MOST_AHEAD)

    def _cost(self, order: Order) -> float:
        return self._seconds.get(order.id, 0.0)

    def _with_later_ones(self, wanted: Sequence[Order]) -> list[Order]:
        """Never more than a candidate has had already, since it may drop out at any time."""
        orders = {}
        for order in wanted:
            first = order.slice_number
            for number in range(first, first + 1 + min(self._ahead, first)):
                orders[order.id, number] = replace(order, slice_number=number)
        return list(orders.values())
