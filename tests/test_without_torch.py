"""Whole commands, none of whose processes may import torch. The `no_torch` fixture sees to that."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.test_single import ROWS, save
from tests.survival.commands import FAKE, result_in, started

FIELDS = {
    "fake": (
        *FAKE,
        "suite.dev=[starter-verb_agreement]",  # scored by accuracy, so slices meet whole runs
        "trainer.max_epochs=0,2",
        "prompt.k=0,1",
        "selector=race",
        "selector.slice_rows=3",
        "selector.max_runs=6",
    ),
    "tfidf": (
        "model=tfidf",
        "suite=single",
        "suite.root=reviews.csv",
        "train_data.max_rows=20,40",
        "selector=non_adaptive_fb",
        "selector.budget=2",
    ),
}
# It hides each failure, as a library does that can do without.
SMUGGLER = """
from contextlib import suppress
import shotcaller
from tests.fake_learner import FakeLearner

with suppress(ImportError):
    import transformers

@shotcaller.register("learner", "smuggler")
class Smuggler(FakeLearner):
    @classmethod
    def imports(cls, fits):
        return ("torch",)

    def load(self, folder):
        with suppress(ImportError):
            import pytorch_lightning
        return super().load(folder)
"""
WATCH_TORCH = """
import atexit, sys
atexit.register(lambda: print("torch._C" in sys.modules, file=sys.stderr))
"""


def succeed(*words):
    with started(*words, "out=out") as command:
        said = command.stderr.read()
        assert command.wait() == 0, said
    return result_in("out")


@pytest.mark.slow
@pytest.mark.parametrize("learner", FIELDS)
def test_no_process_of_a_selection_imports_torch(project, no_torch, learner):
    save(ROWS)
    result = succeed("select", *FIELDS[learner])
    assert result["test_mean"] is not None
    assert result["runs_launched"] >= 2
    assert bool(result.get("slices")) == (learner == "fake")
    assert no_torch.read_text() == ""


@pytest.mark.long
def test_no_command_imports_torch_for_a_learner_that_needs_none(project, no_torch):
    save(ROWS)
    tfidf = "reviews.csv", "model=tfidf"
    commands = [
        ["tasks", *tfidf],
        ["train", *tfidf, "dry_run=true"],
        ["train", "-m", *tfidf, "split_seed=0,1"],
        ["eval", *tfidf],
        ["select", *tfidf, "train_data.max_rows=20,40", "selector.max_runs=4"],
        ["runs"],
        ["report", "out=report"],
        ["compare"],
        ["export", "out=model"],
        ["predict", "path=reviews.csv", "model.name=model", "out=labelled"],
        ["clean"],
    ]
    program = (
        f"from shotcaller.commands.main import main\nfor w in {commands}: assert not main(w), w"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_tasks_counts_the_same_tokens_without_torch(shotcaller):
    save(ROWS)
    with started("tasks", "reviews.csv", "out=own", prelude=WATCH_TORCH) as command:
        assert command.stderr.read() == "False\n"
    assert result_in("own")["details"]["reviews"]["tokens"]
    assert result_in("own") == shotcaller("tasks", "reviews.csv").result


@pytest.mark.slow
def test_an_import_is_noticed_in_the_command_the_run_server_and_its_forks(project, no_torch):
    Path("smuggler.py").write_text(SMUGGLER)
    succeed("train", *FAKE, "plugins=[smuggler]", "model=smuggler")
    attempts = {tuple(line.split()[:3]) for line in no_torch.read_text().splitlines()}
    no_torch.write_text("")
    assert attempts == {
        ("transformers", "in", "__main__.py"),
        ("torch", "in", "run_server.py"),
        ("transformers", "in", "run_server.py"),
        ("pytorch_lightning", "in", "run_server.py"),
    }
