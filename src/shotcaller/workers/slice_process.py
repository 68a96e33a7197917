"""The process that scores slices, one order after another, for as long as none fails."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from shotcaller.runs.orders import Order, SliceOrder, SliceScore
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.slices import SliceScorer
from shotcaller.store import schema
from shotcaller.workers.messages import Ended
from shotcaller.workers.run_process import child_process, plan_again


def main(variables: Mapping[str, str], pipe: Connection, scratch: Path) -> None:
    """Answers each `SliceOrder` on the pipe with its log, its score and `Ended`."""
    with child_process(variables, pipe, scratch, Path(os.devnull), logging.INFO):
        planner = Planner(in_run=True)
        scorer, plans = SliceScorer(planner), dict[str, Plan]()
        while True:
            wanted: SliceOrder = pipe.recv()
            order = wanted.candidate
            if order.id not in plans:
                os.chdir(order.folder)
                order.plugins.unpack(order.settings.plugins)
                plans[order.id] = plan_again(planner, _at_its_commit(order))
            pipe.send(SliceScore(*scorer.score(plans[order.id], wanted.number)))
            pipe.send(Ended(None))


def _at_its_commit(order: Order) -> Order:
    """A model from the Hub is taken as the command found it, even if its branch has moved."""
    settings = order.settings
    revision = order.tags.get(schema.MODEL_COMMIT, settings.model.revision)
    model = replace(settings.model, revision=revision)
    return replace(order, settings=replace(settings, model=model))
