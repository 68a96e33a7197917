"""The runs of a light learner share a process, and nothing else."""

from pathlib import Path

import psutil
import pytest

from tests.data.test_single import ROWS, save

METRIC = """
import os, signal
from pathlib import Path
import shotcaller

@shotcaller.register("metric", "telling")
def telling(predictions, answers):
    if "RANK" in os.environ:
        print("scored in process", os.getpid())
        if Path("doomed").exists() and len(list(Path("mlruns").rglob("log.txt"))) == 2:
            os.kill(os.getpid(), signal.SIGSEGV)
    return sum(guess in right for guess, right in zip(predictions, answers)) / len(answers)
"""
TRAIN = ("train", "-m", "reviews.csv", "model=tfidf", "plugins=[my_plugins]", "metric=telling")


@pytest.fixture(autouse=True)
def _files(project, no_torch):
    save(ROWS)
    Path("my_plugins.py").write_text(METRIC)


def file_of(run, name):
    return Path("mlruns/artifacts", run["run_id"], "artifacts", name).read_text()


def process_of(run):
    lines = file_of(run, "log.txt").splitlines()
    [pid] = {int(line.split()[-1]) for line in lines if "scored in" in line}
    return pid


@pytest.mark.slow
def test_a_later_run_is_what_it_would_be_alone_and_has_its_own_log(shotcaller):
    first, later = shotcaller(*TRAIN, "split_seed=0,1").result["runs"]
    alone = shotcaller(*TRAIN, "split_seed=1", "tracking.reuse=false").result

    assert process_of(first) == process_of(later) != process_of(alone)
    assert not psutil.pid_exists(process_of(first))
    for name in ("predictions/dev.jsonl", "predictions/test.jsonl", "seen_rows.txt"):
        assert file_of(later, name) == file_of(alone, name)
    assert file_of(first, "predictions/dev.jsonl") != file_of(later, "predictions/dev.jsonl")
    assert [file_of(run, "log.txt").count("fitting again") for run in (first, later)] == [1, 1]


@pytest.mark.slow
def test_a_crash_fails_one_run_and_the_next_gets_a_new_process(shotcaller):
    Path("doomed").touch()
    result = shotcaller(*TRAIN, "split_seed=0,1,2").result

    [failure], (first, last) = result["failures"], result["runs"]
    assert (failure["error"], last["split_seed"]) == ("its process was killed by SIGSEGV", 2)
    assert process_of(first) != process_of(last)
