"""The commands as functions, on the tiny model and the store that the first release wrote."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hydra import compose, initialize
from jupyter_client.manager import start_new_kernel

import shotcaller as api
from tests.released.surface import SWEEP, TINY

pytestmark = pytest.mark.usefixtures("expected")

SETTINGS = {
    "model.name": "model",
    "suite": "files",
    "suite.dev": ["tasks/dev.csv"],
    "suite.test": ("tasks/test.csv",),
    "train_data": "files",
    "train_data.path": "tasks/train.csv",
    "train_data.max_rows": np.int64(8),
    "prompt": {"k": 2, "window": 256, "balanced": False},
    "optim.lr": 0.01,
    "eval.max_dev_rows": 6,
    "eval.demo_seeds": [100],
    "tracking.uri": "old",
}
FAKE = SETTINGS | {"plugins": ["tests.fake_learner"], "model": "fake", "model.name": "fake"}
BUDGET = {"selector": "non_adaptive_fb", "selector.budget": 4}


@pytest.mark.slow
def test_train_gives_what_the_command_gives_and_prints_nothing(shotcaller, capsys):
    settings = SETTINGS | {"trainer.max_epochs": 2, "eval.score_test": False}
    runs = api.train(settings | {"seed": "${split_seed}"}, sweep={"split_seed": range(2)})
    assert capsys.readouterr() == ("", "")
    words = (
        "trainer.max_epochs=2",
        "eval.score_test=false",
        "split_seed=0,1",
        "seed=${split_seed}",
    )
    assert [run.to_json() for run in runs] == shotcaller("train", "-m", *TINY, *words).result[
        "runs"
    ]
    assert [(run.seed, run.reused) for run in runs] == [(0, True), (1, True)]


@pytest.mark.slow
def test_select_recipe_and_evaluate(shotcaller, expected):
    selection = api.select_recipe(SETTINGS | BUDGET, sweep={"trainer.max_epochs": [0, 2]})
    assert (selection.best, selection.test_mean) == (expected["best"], expected["test_mean"])
    assert selection.confidence == shotcaller("select", *SWEEP).result["confidence"]

    settings = {"model.run": selection.best_run_id, "tracking.uri": "old"}
    few, same = api.evaluate(settings, sweep={"prompt.k": [0, 2]})
    assert (same.test_mean, same.dev_mean) == (expected["test_mean"], None)
    assert {row.k for row in few.predictions} == {0}


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_failed_run_raises_after_the_others_have_ended():
    settings = FAKE | {"trainer.max_epochs": 2}
    api.train(settings)
    with pytest.raises(api.ShotcallerError, match="1 of 2 runs failed") as raised:
        api.train(settings, sweep={"optim.lr": [1e30, 0.01]})
    assert [run.reused for run in raised.value.runs] == [True]


def test_load_runs_has_a_row_for_each_run_but_the_parents(expected):
    frame = api.load_runs({"tracking.uri": "old"}).set_index("run_id")
    assert expected["run_id"] not in frame.index
    assert frame["kind"].value_counts().to_dict() == {"train": 5, "eval": 1}
    for run in expected["runs"]:
        row = frame.loc[run["run_id"]]
        assert (row["candidate"], row["dev_fresh"]) == (run["candidate"], run["score"])
        assert (row["seed"], row["optim.lr"]) == (run["draw"], 0.01)
    [stopped] = frame[frame["state"] != "complete"].to_dict("records")
    assert np.isnan([stopped["dev_mean"], stopped["dev/mean"]]).all()


@pytest.mark.parametrize(
    ("settings", "sweep", "named"),
    [
        ({"optim.lrr": 1}, None, "did you mean optim.lr"),
        ({"model": "gpt3"}, None, "model=gpt3 is unknown"),
        ({"optim.lr": [1, 2]}, None, "optim.lr"),
        ({"optim.lr": print}, None, "give text, a number"),
        ({}, {"optim.lr": 0.1}, "must be a list"),
        ({}, {"model": "gpt2"}, "must be a list"),
        (["optim.lr=1"], None, "must be dicts"),
    ],
)
def test_a_mistake_is_named(settings, sweep, named):
    with pytest.raises(api.ShotcallerError, match=named):
        api.train(settings, sweep)


def test_a_hydra_app_keeps_its_own_hydra():
    with initialize(config_path=None, version_base="1.3"):
        assert len(api.load_runs({"tracking.uri": "old"})) == 6
        assert compose(None, ["+mine=1"]) == {"mine": 1}


NOTEBOOK = f"""
import json, os, signal, mlflow, shotcaller

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    variables = {{key: value for key, value in os.environ.items() if key.startswith("MLFLOW")}}
    return handlers, variables, mlflow.get_tracking_uri(), mlflow.active_run(), os.getcwd()

before = state()

@shotcaller.register("metric", "constant")
def constant(predictions, answers):
    return 0.125 * any(guess in right for guess, right in zip(predictions, answers))

settings = {json.loads(json.dumps(FAKE, default=int))} | {{"suite.files.metric": "constant"}}
[run] = shotcaller.train(settings | {{"trainer.max_epochs": 1}})
assert (run.dev_fresh, run.test_mean, state()) == (0.125, 0.125, before)
assert run.id in set(shotcaller.load_runs(settings)["run_id"])
"""


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_notebook_trains_with_a_metric_of_its_own_and_keeps_its_state(project):
    manager, client = start_new_kernel(cwd=project)
    try:
        reply = client.execute_interactive(NOTEBOOK, timeout=600)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply.get("traceback")


def test_registering_imports_nothing_heavy():
    program = (
        "import sys, shotcaller; shotcaller.register; print({'torch', 'mlflow'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
