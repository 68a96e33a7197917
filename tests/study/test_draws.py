"""How a race numbers logged draws, and how slices are shared out."""

import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace

from shotcaller.runs.orders import Done, Order
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, tabulate
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.study.field import in_order_for, seeds_of
from shotcaller.workers.runner import Runner

RACE = RunSettings(selector=LoggedSelectorSettings(method="race"))


def logged(**seeds_by_name):
    runs = [
        LoggedRun(name, "FINISHED", {"seed": str(seed), "split_seed": str(split)}, {}, {"m": 0.5})
        for name, seeds in seeds_by_name.items()
        for seed, split in seeds
    ]
    return tabulate(runs, lambda run: run.id, "m", OUR_DRAW)


def test_a_live_race_keeps_gaps_and_leaves_other_draws_out():
    scores = in_order_for(RACE, logged(a=[(0, 0), (3, 3), (1, 0)], b=[(3, 3)]), launches=True)
    assert set(scores.runs) == {("a", 0), ("a", 3), ("b", 3)}
    assert [seeds_of(scores, draw, RACE) for draw in range(6)] == [(n, n) for n in range(6)]
    assert scores.left_out.total() == 1


def test_a_race_on_logged_runs_ignores_how_many_share_a_draw():
    table = logged(a=[(7, 7), (10, 10)], b=[(10, 10)])
    assert table.draws[0] == ("10", "10")
    assert set(in_order_for(RACE, table, launches=False).runs) == {("a", 0), ("a", 1), ("b", 1)}


class SlowQueue:
    """Two workers, whose every job waits far longer than its slices take."""

    workers = 2

    def __init__(self):
        self.jobs = []

    def submit(self, name, job):
        [orders] = job.args
        self.jobs.append(orders)
        time.sleep(0.01)
        future = Future()
        future.set_result([Done("run", slice_score=0.5, seconds=1e-5)] * len(orders))
        return future


def test_slow_jobs_score_ahead_and_each_worker_keeps_to_one_model():
    candidates = [
        Order(RACE, ("slice",), name, {schema.WEIGHTS: name[1]}, "", id=name)
        for name in ("a1", "b2", "c1", "d2")
    ]
    runner, scored, number = Runner(None, queue := SlowQueue()), Counter(), 0
    while number < 40:
        for order, _ in runner.do([replace(one, slice_number=number) for one in candidates]):
            scored[order.id, order.slice_number] += 1
        number = 1 + max(number for _, number in scored)
    assert scored == Counter((one.id, n) for one in candidates for n in range(number))
    assert len(queue.jobs) <= 2 * 7
    assert all(len({order.tags[schema.WEIGHTS] for order in job}) == 1 for job in queue.jobs)
