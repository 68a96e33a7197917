"""`selector.keep_leaders`: deleting the weights that a selection will not need."""

from collections.abc import Collection

from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import LoggedScores
from shotcaller.store.store import Store


class Pruner:
    """Removes the weights of a selection's runs that cannot be the one that is exported."""

    def __init__(self, store: Store, scores: LoggedScores, maximize: bool) -> None:
        self._store, self._scores, self._sign = store, scores, 1 if maximize else -1
        # A run's tag is not enough: a kill may have come between the tag and the deleting.
        self._removed: set[str] = set()

    def prune(self, parent: str, leaders: Collection[str]) -> None:
        """Of the runs that this selection launched, only each leader's best keeps its weights."""
        runs, metric = self._scores.runs, self._scores.metric
        launched: dict[str, dict[int, LoggedRun]] = {}
        for name, draw in sorted(runs):
            run = runs[name, draw]
            if run.tags.get(schema.PARENT) == parent and run.score(metric) is not None:
                launched.setdefault(name, {})[draw] = run
        for name, by_draw in launched.items():
            best = max(by_draw.values(), key=lambda run: self._sign * run.metrics[metric])
            for draw, run in by_draw.items():
                is_kept = run is best and name in leaders and not run.weights_removed
                if run.has_checkpoint and not is_kept and run.id not in self._removed:
                    self._store.reopen(run.id).remove_weights()
                    self._removed.add(run.id)
                    runs[name, draw] = self._store.run(run.id, metric)
