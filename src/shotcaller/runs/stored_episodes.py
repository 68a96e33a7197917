"""The Test episodes that a checkpoint has already been through, so that none is scored twice."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from pydantic import TypeAdapter

from shotcaller.data.episodes import Episode
from shotcaller.data.suites import task_digest
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import Learner
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import corrections
from shotcaller.store import schema
from shotcaller.store.store import Store

_PREDICTION = TypeAdapter(Prediction)


def episode_keys(
    episodes: Sequence[Episode], learner: Learner, corrected: bool = True
) -> list[str]:
    """For each episode, a hash of what decides a given candidate's predictions on it.

    Without `corrected`, that is under the first version of every rule.
    """
    tasks = {episode.task.name: episode.task for episode in episodes}
    hashes = {
        name: digest(
            task_digest(task),
            corrections([task]) if corrected else {},
            *learner.task_identity(task),
        )
        for name, task in tasks.items()
    }
    return [digest(hashes[e.task.name], e.demo_seed, e.rows) for e in episodes]


def stored_predictions(
    store: Store, run_id: str, episodes: Sequence[Episode], learner: Learner
) -> dict[int, list[Prediction]]:
    """By the episode's index, the predictions that the run or its later Test runs hold."""
    runs = (store.run(run_id), *store.runs_tagged(schema.TEST_OF, run_id))
    tested = [run for run in runs if run.measurement is not None]
    keys = episode_keys(episodes, learner) if tested else []
    found: dict[int, list[Prediction]] = {}
    for run in tested:
        with suppress(ShotcallerError, ValueError):  # what is lost or damaged is scored again
            with store.artifact(run.id, schema.TEST_EPISODES_FILE) as path:
                stored = set(json.loads(path.read_bytes()))
            wanted = [i for i, key in enumerate(keys) if key in stored and i not in found]
            rows = _read_predictions(store, run.id) if wanted else {}
            for index in wanted:
                episode = episodes[index]
                predicted = rows.get((episode.task.name, episode.demo_seed), [])
                if tuple(prediction.row for prediction in predicted) == episode.rows:
                    found[index] = predicted
    return found


def _read_predictions(store: Store, run_id: str) -> dict[tuple[str, int], list[Prediction]]:
    by_episode = defaultdict(list)
    with store.artifact(run_id, "predictions/test.jsonl") as path:
        for prediction in map(_PREDICTION.validate_json, path.read_bytes().splitlines()):
            by_episode[prediction.task, prediction.demo_seed].append(prediction)
    return by_episode
