"""What release 0.2.0 (commit 1a8600d) stored, which later ones must open whole. Never remake it.

Each release_0_2_SUITE.tar.xz is a working folder, with the two-layer model of format_1.zip and
made-up rows: reviews.csv, or metaicl/ with six real task names. There that release ran these
`commands`, in this order, into the store old/:

    untuned         An untuned run. No train_data is given to this command or the next two.
    default_data    A run trained on what was then the default, `starter`.
    limited         A race of untuned candidates on slices, up to its run limit. Under suite=single
                    a first try with too low a limit is there too, as a failed selection.
    race            A finished race of untuned and trained candidates, which a trained one won.
                    Under suite=single the untuned ones also met on slices. `export` then saved the
                    winner in exported/.
    paused          A run stopped by SIGTERM, with the state after its second epoch saved.

expected.json has the result.json of the first four. On copies of the folder, the release then gave
the rest of it: `extended`, the end of `paused`, and its answers to the other calls below.

The store is as the release left it. These are no zips because xz packs it to half the size.
"""

import json
import re
import tarfile
from operator import itemgetter
from pathlib import Path

import pytest
from mlflow import MlflowClient

from shotcaller import Predictor, load_runs

TINY = (
    "model.name=model",
    "prompt.k=2",
    "prompt.window=256",
    "eval.demo_seeds=[100,13]",
    "tracking.uri=old",
)
DATA = {
    "single": ("suite=single", "suite.root=reviews.csv", "suite.files.metric=accuracy"),
    "metaicl": (
        "suite=metaicl",
        "suite.root=metaicl",
        "suite.dev=[glue-sst2,sciq]",
        "suite.test=[poem_sentiment,openbookqa]",
    ),
}
SOURCE = {
    "single": ("train_data=suite",),
    "metaicl": ("train_data=metaicl", "train_data.tasks=[rotten_tomatoes,piqa]"),
}
WORDING = {
    "single": (
        r"prompt.template=Review: {input},Review: {input}\nMood:",
        "prompt.labels={neg: poor, pos: fine}",
    ),
    "metaicl": ("prompt.template=Q: {input}",),
}
OPTIMISER = ("optim.lr=0.02", "trainer.batch_size=4")
RACE = ("trainer.max_epochs=0,6", "selector=race", "selector.tolerance=0.1")
UNTUNED_RACE = (
    "trainer.max_epochs=0",
    "prompt.template={input},Text: {input},{input} So:",
    "selector=race",
    "selector.slice_rows=4",
)
PAUSED = ("trainer.max_epochs=6", "trainer.save_every_seconds=0", "seed=7")


def commands(suite):
    """What the release was told, by the name under which expected.json has the outcome.

    Its defaults for suite.dev_share and, where two demonstrations of a user's file often had one
    label, for prompt.balanced are spelled out, as CHANGELOG.md says.
    """
    shared = (*TINY, *DATA[suite], "suite.dev_share=0.2")
    shared += ("prompt.balanced=false",) if suite == "single" else ()
    tuned = (*shared, *SOURCE[suite], *OPTIMISER)
    return {
        "untuned": ("train", *shared, "trainer.max_epochs=0"),
        "default_data": ("train", *shared, "trainer.max_epochs=1", "trainer.batch_size=16"),
        "limited": ("select", *shared, *UNTUNED_RACE, "selector.max_runs=3"),
        "extended": ("select", *shared, *UNTUNED_RACE, "selector.max_runs=5"),
        "race": ("select", *tuned, *WORDING[suite], *RACE),
        "paused": ("train", *tuned, *PAUSED),
    }


@pytest.fixture(params=DATA)
def suite(request):
    return request.param


@pytest.fixture
def released(project, suite):
    """Unpacks the suite's folder into the project, and gives its expected.json."""
    with tarfile.open(Path(__file__).with_name(f"release_0_2_{suite}.tar.xz")) as archive:
        archive.extractall(project, filter="data")
    return json.loads((project / "expected.json").read_text())


@pytest.fixture
def store(project, released):
    return MlflowClient(f"sqlite:///{project}/old/mlflow.db")


@pytest.fixture
def succeed(shotcaller):
    def run(*words):
        done = shotcaller(*words)
        assert done.code == 0, done.err
        return done

    return run


def fingerprints(store):
    """By run id. Whatever is trained, scored or sliced anew adds one."""
    runs = store.search_runs([store.get_experiment_by_name("shotcaller").experiment_id])
    tags = {run.info.run_id: run.data.tags.get("shotcaller.fingerprint") for run in runs}
    return {run_id: tag for run_id, tag in tags.items() if tag}


def assert_same(now, then, *keys):
    """Compares these keys of two records, or of two lists of records."""
    pairs = zip(now, then, strict=True) if isinstance(then, list) else [(now, then)]
    for new, old in pairs:
        for key in keys:
            assert new[key] == pytest.approx(old[key]), key


def assert_same_run(now, then):
    assert_same(now, then, "run_id", "fingerprint", "best_epoch", "dev_mean", "dev_fresh")
    assert_same(now, then, "test_run_id", "test_mean", "test_worst")


def assert_predicts_as_released(folder, released):
    then = released["predictor"]
    asked = (then["inputs"], [tuple(pair) for pair in then["demonstrations"]])
    predictor = Predictor(folder)
    assert predictor.predict(*asked, options=then["options"]) == then["predictions"]
    now = predictor.losses(*asked, options=then["options"])
    assert [list(row) for row in now] == [pytest.approx(row, abs=1e-4) for row in then["losses"]]
    assert predictor.predict(*asked) == then["free_form"]


def losses(path):
    return [loss for line in path.read_text().splitlines() for loss in json.loads(line)["losses"]]


@pytest.mark.slow
def test_the_same_race_reuses_its_runs(succeed, suite, released, store):
    again = succeed(*commands(suite)["race"], "selector.launch=false").result
    new, old = (sorted(r["runs"], key=itemgetter("run_id")) for r in (again, released["race"]))
    assert_same(new, old, "run_id", "draw", "score")
    assert (again["best"], again["about"]) == (released["race"]["best"], "rows")
    assert fingerprints(store) == released["fingerprints"]


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["single"])
def test_cross_validation_pools_no_old_run_and_says_why(succeed, shotcaller, released):
    done = succeed(*commands("single")["untuned"], "suite.dev_share=null")
    assert not done.result["reused"]
    assert "suite.dev_share=0.2 divides it as they did" in done.err
    assert_same(done.result, released["untuned"], "test_mean", "test_worst")
    refused = shotcaller("select", "tracking.uri=old")
    assert (refused.code, "suite.dev_share (0.2 or null)" in refused.err) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["single"])
def test_an_old_model_is_never_scored_on_rows_that_it_learned(succeed, shotcaller, released, store):
    winner = store.get_run(released["race"]["best_run_id"])
    on_dev = ("eval", "tracking.uri=old", "eval.split=dev", "eval.demo_seeds=null")
    its_own = (f"model.run={winner.info.run_id}", f"split_seed={winner.data.params['split_seed']}")
    assert succeed(*on_dev, *its_own).result["mean"] == winner.data.metrics["best/dev_mean"]
    for model in its_own, ("model.name=exported", *DATA["single"]):
        refused = shotcaller(*on_dev, *model, "suite.dev_share=null")
        assert (refused.code, "was trained on rows" in refused.err) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["untuned", "default_data"])
def test_a_run_made_without_naming_train_data_is_reused(succeed, suite, released, store, name):
    # Only a trained run under suite=single may need the old default spelled out.
    old_default = ["train_data=starter"] if (suite, name) == ("single", "default_data") else []
    again = succeed(*commands(suite)[name], *old_default).result
    assert again["reused"]
    assert_same_run(again, released[name])
    assert fingerprints(store) == released["fingerprints"]


@pytest.mark.slow
def test_slices_that_kept_no_rows_are_scored_again(succeed, suite, released):
    done = succeed(*commands(suite)["extended"])
    assert (done.result["slices_reused"], done.result["about"]) == (0, "rows")
    assert "logged slices hold other rows than these, and are not reused" in done.err


@pytest.mark.slow
def test_the_paused_run_continues_to_the_same_end(succeed, suite, released, store):
    done = succeed(*commands(suite)["paused"])
    assert_same_run(done.result, released["paused"])
    epochs = [int(epoch) for epoch in re.findall(r"epoch (\d+):", done.err)]
    assert epochs == list(range(released["resume_epoch"] + 1, 7))
    # The losses would show a lost state of the optimiser, which the scores are too coarse for.
    for name, curve in released["paused_curves"].items():
        history = store.get_metric_history(done.result["run_id"], name)
        # Another processor repeats the interrupted epoch with other last digits.
        now = sorted(map(list, {point.step: point.value for point in history}.items()))
        assert now == [pytest.approx(point, abs=1e-3) for point in curve], name
    assert fingerprints(store) == released["fingerprints"]


@pytest.mark.slow
def test_the_race_is_reported(succeed, released):
    then = released["report"]
    now = succeed("report", "tracking.uri=old", f"run={released['race']['run_id']}").result
    assert_same(now, then, "best", "stop_reason", "guaranteed", "gap_bound", "runs", "slices")
    assert_same(now["candidates"], then["candidates"], "name", "runs", "mean", "low", "high")
    assert_same(now["test"], then["test"], "run_id", "untuned_run_id")
    for score in "mean", "untuned_mean":  # CHANGELOG.md says how their intervals have changed
        assert_same(now["test"][score], then["test"][score], "value")
    assert "An earlier release made this verdict" in Path("out/report.html").read_text()


def test_its_runs_are_compared(succeed, released):
    runs = f"runs=[{released['race']['best_run_id']},{released['untuned']['run_id']}]"
    now = succeed("compare", "tracking.uri=old", runs, "split=test").result
    then = released["compare"]
    assert_same(now, then, "scores", "difference")
    assert_same(now["disagreements"], then["disagreements"], "task", "input", "predictions")


@pytest.mark.slow
def test_its_runs_are_listed(succeed, released):
    now, then = succeed("runs", "tracking.uri=old", "show_test=true").result, released["runs"]
    assert_same(now["runs"], then["runs"], "run_id", "state", "dev_score", "test_mean", "weights")
    assert_same(now["slices"], then["slices"], "run_id", "state")
    assert_same(now["selections"], then["selections"], "run_id", "state", "best", "best_run_id")

    frame = load_runs({"tracking.uri": "old"})
    rows = json.loads(frame.to_json(orient="records", date_format="iso"))
    assert_same(rows, released["load_runs"], "run_id", "kind", "state", "dev_fresh", "test_mean")


@pytest.mark.slow
def test_its_winner_is_exported_again(succeed, released):
    now = succeed("export", "tracking.uri=old").result
    then = json.loads(Path("exported/result.json").read_text())
    assert_same(now, then, "run_id", "trained", "test_mean")
    assert_same(now["selection"], then["selection"], "run_id", "settled")
    assert_predicts_as_released("out", released)


def test_its_exported_folder_predicts_as_before(released):
    assert_predicts_as_released("exported", released)


@pytest.mark.slow
def test_its_exported_folder_scores_as_before(succeed, suite, released):
    now = succeed("eval", "model.name=exported", *DATA[suite], "eval.demo_seeds=[100,13]").result
    assert_same(now, released["eval"], "mean", "worst", "rows")
    winner = released["race"]["best_run_id"]
    logged = Path("old/artifacts", winner, "artifacts/predictions/test.jsonl")
    assert losses(Path("out/predictions.jsonl")) == pytest.approx(losses(logged), abs=1e-4)
