"""The threads of a run. joblib's LOKY_MAX_CPU_COUNT stands in for a container's quota."""

import json
import os

import pytest

from shotcaller import threads
from tests.learners.conftest import write_tickets

PASSIVE = {"OMP_WAIT_POLICY": "PASSIVE"}
REPORTER = """
import json, os, pathlib, shotcaller, threadpoolctl
from sklearn.dummy import DummyClassifier

@shotcaller.register("learner", "reporter")
def reporter():
    if "RANK" in os.environ:
        import torch
        counts = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        counts += [torch.get_num_threads(), int(os.environ["RAYON_NUM_THREADS"])]
        found = counts, os.environ["OMP_WAIT_POLICY"]
        pathlib.Path("threads.json").write_text(json.dumps(found))
    return DummyClassifier()
"""


@pytest.mark.parametrize(
    ("usable", "given", "added"),
    [
        (64, {}, PASSIVE),
        (3, {}, PASSIVE | {"OMP_NUM_THREADS": "3", "RAYON_NUM_THREADS": "3"}),
        (3, {"OMP_NUM_THREADS": "8", "OMP_WAIT_POLICY": "ACTIVE"}, {"RAYON_NUM_THREADS": "3"}),
    ],
)
def test_a_limit_sets_the_counts_and_a_users_own_setting_stands(monkeypatch, usable, given, added):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "usable_cores", lambda: usable)
    assert threads.with_thread_defaults(given) == given | added


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() == 1, reason="no limit is below one core")
def test_a_run_keeps_to_the_limit_and_its_caller_stays_as_it_was(shotcaller, project, monkeypatch):
    names = {"OMP_NUM_THREADS", "RAYON_NUM_THREADS", *PASSIVE}
    for name in names:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    write_tickets(project / "tickets.csv")
    (project / "my_plugins.py").write_text(REPORTER)
    words = "plugins=[my_plugins]", "model=reporter", "suite=single", "suite.root=tickets.csv"
    assert shotcaller("eval", *words).code == 0
    counts, waiting = json.loads((project / "threads.json").read_text())
    assert (set(counts), waiting) == ({1}, "PASSIVE")
    assert not names & os.environ.keys()
