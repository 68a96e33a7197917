"""A saved view for MLflow's UI, whose own shows no params or scores and cuts run names short."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress

from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS, PatientClient, check_reachable, explained
from shotcaller.store.location import Location
from shotcaller.store.store import Store

_KEY = "shotcaller"
_TAG = f"mlflow.sharedViewState.{_KEY}"
_SCORES = (schema.FRESH_DEV, schema.BEST_EPOCH, schema.TEST_MEAN)
_RUN_NAME = "attributes.`Run Name`"


def show_in_view(store: Store, params: Iterable[str]) -> None:
    """The runs by Dev score, with a column for each of the params that tell them apart."""
    columns = [f"metrics.`{name}`" for name in _SCORES] + [f"params.`{key}`" for key in params]
    state = {
        "selectedColumns": columns,
        "columnOrder": [_RUN_NAME, *columns],
        "columnWidths": {_RUN_NAME: 420},
        # Any order but the date's also takes the runs out of their folded parents.
        "orderByKey": f"metrics.`{schema.FRESH_DEV}`",
        "runsHiddenMode": "FIRST_20_RUNS",
        "chartsSearchFilter": schema.DEV_MEAN,
    }
    view = {"name": "Shotcaller", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    with suppress(*STORE_ERRORS):  # too many columns for a tag are no reason to stop
        store.client.set_experiment_tag(store.experiment_id, _TAG, json.dumps(view))


def view_paths(location: Location) -> dict[str, str]:
    """For each experiment that has the view, what to put after the UI's address."""
    check_reachable(location)
    client = PatientClient(location, patience=0)
    with explained(location), client.without_waiting():
        experiments = client.search_experiments()
    query = f"workflowType=machine_learning&viewStateShareKey={_KEY}"
    return {
        experiment.name: f"/#/experiments/{experiment.experiment_id}/runs?{query}"
        for experiment in experiments
        if _TAG in experiment.tags
    }
