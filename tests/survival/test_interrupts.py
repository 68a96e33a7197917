"""A signal that comes in the middle of a call to the database, or of an import."""

import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from shotcaller.process import import_with_gc_frozen
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

CALLS = {
    "reading": lambda store: store.client.get_experiment(store.experiment_id),
    "writing": lambda store: store.client.set_experiment_tag(store.experiment_id, "a", "b"),
}


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM, signal.SIGUSR2], ids=lambda stop: stop.name)
def stop(request):
    """A signal that raises KeyboardInterrupt, as it does in a command or a worker."""
    before = signal.signal(request.param, signal.default_int_handler)
    yield request.param
    assert signal.signal(request.param, before) is signal.default_int_handler


@contextmanager
def after_each_sqlite_step(act):
    steps = count()

    def watch(frame, event, function):
        owner = getattr(function, "__self__", None) if event == "c_return" else None
        if isinstance(owner, sqlite3.Cursor | sqlite3.Connection):
            act(next(steps))

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def steps_of(call, store):
    call(store)
    steps = []
    with after_each_sqlite_step(steps.append):
        call(store)
    assert len(steps) > 10
    return steps


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_interrupt_at_any_step_leaves_the_database_free(project, caplog, stop, call):
    store = Store(TrackingSettings())
    for moment in steps_of(call, store):

        def interrupt(step, moment=moment):
            if step == moment:
                signal.raise_signal(stop)

        # The traceback stays alive, as it does while a command tidies up.
        with pytest.raises(KeyboardInterrupt) as _alive, after_each_sqlite_step(interrupt):
            call(store)
        with closing(sqlite3.connect(store.location.database, timeout=0)) as other:
            other.execute("BEGIN EXCLUSIVE")
    assert not caplog.records


def test_a_second_signal_does_not_wait_for_a_database_that_hangs(project, monkeypatch, stop):
    store, survived = Store(TrackingSettings()), []

    def hanging(*_):
        for number in (1, 2):
            signal.raise_signal(stop)
            survived.append(number)

    monkeypatch.setattr("mlflow.MlflowClient.get_run", hanging)
    with pytest.raises(KeyboardInterrupt):
        store.run("any")
    assert survived == [1]


def test_a_library_cannot_turn_an_interrupt_into_its_own_error(tmp_path, monkeypatch, stop):
    (tmp_path / f"{stop.name}.py").write_text(
        f"import signal\ntry:\n    signal.raise_signal({stop.value})\n"
        "except BaseException:\n    raise RuntimeError('as pydantic does')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        import_with_gc_frozen(stop.name)


def test_a_thread_that_cannot_handle_signals_can_use_the_database(project):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: Store(TrackingSettings()).runs()).result() == []
