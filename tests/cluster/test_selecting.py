"""A selection on workers whose runs end in an order that the test chooses."""

from concurrent.futures import Future
from types import SimpleNamespace

from shotcaller.runs.orders import Done
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.workers.runner import Runner


class OneSlowRun:
    """Two workers. The seventh run ends only once the twelfth is submitted, the others at once."""

    workers = 2

    def __init__(self):
        self.jobs = []

    def submit(self, name, job):
        self.jobs.append(Future())
        if len(self.jobs) != 7:
            self.jobs[-1].set_result(Done(name))
        if len(self.jobs) == 12:
            self.jobs[6].set_result(Done(name))
        return self.jobs[-1]


def test_the_selector_goes_on_choosing_while_one_run_is_slow(monkeypatch):
    def give_up(*_):
        raise AssertionError("it waits for the slow run, and leaves a worker idle")

    def launch(requests):
        orders = [
            SimpleNamespace(id=request, name="run", run_id="quiet", is_light=False)
            for request in requests
        ]
        for order, _ in runner.until_a_worker_is_free(orders):
            told.append(order.id)
            yield Outcome.of(order.id, (order.id.draw * ord(order.id.candidate)) % 7)

    def wait(jobs, *_):
        return SimpleNamespace(done={job for job in jobs if job.done()} or give_up())

    monkeypatch.setattr(Runner, "_reusable", lambda *_: None)
    monkeypatch.setattr("shotcaller.workers.runner.wait", wait)
    runner, told = Runner(None, OneSlowRun()), []
    verdict = run_selection(
        ["a", "b"], SelectorSettings("paired", budget=14, batch_size=2), (), launch
    )
    assert verdict.runs == len(set(told)) == 14
