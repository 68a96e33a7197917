"""`selector.keep_leaders`: deleting the weights that a selection will not need."""

from collections.abc import Collection

from shotcaller.tracking import schema
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.scores import LoggedScores
from shotcaller.tracking.store import Store


def prune(
    store: Store, scores: LoggedScores, maximize: bool, parent: str, leaders: Collection[str]
) -> None:
    """Of the runs that this selection launched, only each leader's best keeps its weights."""
    sign = 1 if maximize else -1
    own: dict[str, list[LoggedRun]] = {}
    for (name, _), run in sorted(scores.runs.items(), key=lambda item: item[0]):
        if run.tags.get(schema.PARENT) == parent and run.score(scores.metric) is not None:
            own.setdefault(name, []).append(run)
    places = {run.id: place for place, run in scores.runs.items()}
    for name, runs in own.items():
        best = max(runs, key=lambda run: sign * run.metrics[scores.metric])
        for run in runs:
            if (
                run.has_checkpoint
                and not run.weights_removed
                and not (run is best and name in leaders)
            ):
                store.reopen(run.id).remove_weights()
                scores.runs[places[run.id]] = store.run(run.id, scores.metric)
