"""A checkpoint outlives its measurements. The store in old/ was written by the first release."""

import json
from pathlib import Path

import pytest

from shotcaller.runs import review
from shotcaller.scoring import rules
from shotcaller.store import query, schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.released.surface import SWEEP, TINY
from tests.survival.commands import FAKE_LEARNER, Logged

pytestmark = pytest.mark.usefixtures("expected")

TRAIN = (*TINY, "trainer.max_epochs=2")
TWO_TASKS = "suite.test=[tasks/test.csv,tasks/more.csv]"
FAKE_TRAIN = (*TRAIN, *FAKE_LEARNER, "model.name=fake", "tracking.uri=mlruns")


def write_task(name, *extra_lines):
    rows = [f"{name} {n},{'yes' if n % 3 else 'no'}" for n in range(40)]
    Path(f"tasks/{name}.csv").write_text("\n".join(["input,output", *extra_lines, *rows]))


def training_row():
    return Path("tasks/train.csv").read_text().splitlines()[1]


def trained_runs(store):
    runs = Logged(Path(store).resolve()).runs()
    return {run.info.run_id for run in runs if "train/loss" in run.data.metrics}


def file_of(store, run_id, name):
    return Path(store, "artifacts", run_id, "artifacts", name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "words"), [("old", TRAIN), ("mlruns", FAKE_TRAIN)], ids=["old", "fake"]
)
def test_other_test_settings_score_only_what_is_missing(shotcaller, request, store, words):
    if words is FAKE_TRAIN:
        request.getfixturevalue("no_torch")
    first = shotcaller("train", *words).result
    trained, scores = trained_runs(store), file_of(store, first["run_id"], "scores/test.json")
    write_task("more")
    wider = (TWO_TASKS, "eval.demo_seeds=[100,13]")

    done = shotcaller("train", *words, *wider)
    assert (done.result["run_id"], done.result["reused"]) == (first["run_id"], True)
    assert "1 of 4 Test episodes are scored already" in done.err
    assert trained_runs(store) == trained
    assert file_of(store, first["run_id"], "scores/test.json") == scores

    direct = shotcaller("eval", f"tracking.uri={store}", f"model.run={first['run_id']}", *wider)
    assert done.result["test_mean"] == direct.result["mean"]
    joined = json.loads(file_of(store, done.result["test_run_id"], "scores/test.json"))
    assert joined["tasks"] == direct.result["tasks"]
    assert shotcaller("train", *words, *wider).result == done.result
    assert shotcaller("train", *words).result == first | {"reused": True}


@pytest.mark.slow
def test_a_selection_its_report_and_its_card_follow_the_new_test_tasks(shotcaller, expected):
    write_task("more")
    trained = trained_runs("old")
    done = shotcaller("select", *SWEEP, "suite.test=[tasks/more.csv]").result
    assert (done["runs_launched"], done["best_run_id"]) == (0, expected["best_run_id"])
    assert trained_runs("old") == trained
    assert list(json.loads(file_of("old", done["test_run_id"], "scores/test.json"))["tasks"]) == [
        "more"
    ]
    report = shotcaller("report", "tracking.uri=old").result
    assert report["test"]["run_id"] == done["test_run_id"]
    assert shotcaller("export", "tracking.uri=old").result["test_mean"] == done["test_mean"]


@pytest.mark.parametrize("command", [("train", *TRAIN), ("select", *SWEEP)])
def test_a_new_test_task_with_training_rows_is_refused(shotcaller, command):
    write_task("more", *Path("tasks/train.csv").read_text().splitlines()[1:])
    done = shotcaller(*command, TWO_TASKS)
    assert (done.code, "on_leak=drop" in done.err, "[run" in done.err) == (1, True, False)


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_dropping_leaks_retrains_only_if_other_rows_are_dropped(shotcaller):
    words = (*FAKE_TRAIN, "train_data.on_leak=drop", "train_data.max_rows=null")
    first = shotcaller("train", *words).result
    write_task("more")
    assert shotcaller("train", *words, TWO_TASKS).result["run_id"] == first["run_id"]
    write_task("more", training_row())
    done = shotcaller("train", *words, TWO_TASKS)
    assert done.result["reused"] is False
    assert "1 run must be trained again" in done.err
    assert "on_leak=drop takes out" in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("eval.max_dev_rows=5", "eval.max_dev_rows (was 6, now 5)"),
        ("prompt.k=1", "prompt.k (was 2, now 1)"),
        ("train_data.max_rows=7", "train_data.max_rows (was 8, now 7)"),
    ],
)
def test_retraining_is_announced_with_its_cause(shotcaller, monkeypatch, change, cause):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("shotcaller.workers.runner.supervise", stop)
    monkeypatch.setattr("shotcaller.store.details.MOST_FOUND", 1)  # as in a large store
    done = shotcaller("train", "-m", *TRAIN, "seed=0,1,5", "split_seed=${seed}", change)
    assert f"2 runs must be trained again: the logged ones differ in {cause}." in done.err
    assert "Up to 2 runs must be trained again" in shotcaller("select", *SWEEP, change).err


@pytest.mark.parametrize(
    ("tags", "is_twin"),
    [({}, True), ({schema.LEARNER: "tfidf"}, False), ({schema.KIND: "eval"}, False)],
)
def test_a_run_without_epochs_is_a_twin_only_for_its_own_learner(shotcaller, tags, is_twin):
    store = Store(TrackingSettings("old"))
    for run in store.runs("metrics.`best/epoch` > 0"):
        store.client.log_metric(run.id, schema.BEST_EPOCH, 0, step=99)
        store.add_tags(run.id, {schema.FITTED: "true", **tags})
    done = shotcaller("train", *TRAIN, "prompt.k=1", "dry_run=true")
    assert ("must be trained again" in done.err) == is_twin
    assert ("prompt.k (was 2, now 1)" in done.result["would_launch"][0]["why"]) == is_twin


@pytest.mark.parametrize("more", [(), ("train_data.max_rows=7",)])
def test_a_new_value_of_a_swept_key_is_no_cause_for_a_warning(shotcaller, more):
    done = shotcaller("train", "-m", *TRAIN, "prompt.k=1,3", *more, "dry_run=true")
    assert len(done.result["would_launch"]) == 2
    assert ("must be trained again" in done.err) == bool(more)


def test_a_stray_file_that_the_first_release_hashed_is_not_called_a_change():
    now = {schema.WEIGHTS: "now", schema.RECIPE: "recipe"}
    then = now | {schema.WEIGHTS: "then"}

    def causes(tags):
        run = LoggedRun("id", "FINISHED", {"prompt.k": "2"}, tags, {})
        return review._differences(run, {"prompt.k": "1"}, now)

    assert causes(then | {schema.WEIGHTS_WITHOUT_STRAYS: "now"}) == ["prompt.k (was 2, now 1)"]
    assert "the content of the model's files" in causes(then)


def test_runs_of_one_name_are_refused_with_the_rule_that_parts_them():
    def run(fingerprint, **more):
        return LoggedRun(fingerprint, "FINISHED", {}, {schema.FINGERPRINT: fingerprint, **more}, {})

    runs = [run("old"), run("new", **{f"{schema.INFLUENCE}the tokenizer rule joining": "2"})]
    with pytest.raises(ValueError, match="differ in the tokenizer rule joining"):
        query._require_one_recipe(runs, lambda _: "llama", schema.FRESH_DEV, None)


@pytest.mark.slow
def test_an_interrupted_run_continues_under_other_test_tasks(shotcaller):
    [run] = [run for run in Logged(Path("old").resolve()).runs() if run.info.status == "KILLED"]
    write_task("more")
    done = shotcaller("train", *TINY, "trainer.max_epochs=6", "seed=7", TWO_TASKS)
    assert (done.result["run_id"], "epoch 1:" in done.err) == (run.info.run_id, False)
    assert done.result["test_run_id"] not in (None, run.info.run_id)


@pytest.fixture
def correct(monkeypatch, tmp_path):
    """Raises a rule's version, here and in the runs' processes."""

    def raise_version(rule):
        monkeypatch.setitem(rules.VERSIONS, rule, 99)
        code = f"from shotcaller.scoring import rules\nrules.VERSIONS[{rule!r}] = 99\n"
        (tmp_path / f"{rule}.py").write_text(code)
        return f"plugins=[{rule}]"

    return raise_version


@pytest.mark.slow
def test_a_correction_has_checkpoints_scored_again_and_never_pooled(shotcaller, expected, correct):
    trained = trained_runs("old")
    assert shotcaller("select", *SWEEP, correct("token_f1")).result["runs_launched"] == 0

    corrected = correct("macro_f1")
    one = shotcaller("train", *TRAIN, corrected)
    assert "by corrected rules" in one.err
    logged = shotcaller("select", "tracking.uri=old")
    assert "Left out, because a correction has outdated their scores: 3 runs" in logged.err
    assert [run["run_id"] for run in logged.result["runs"]] == [one.result["run_id"]]

    done = shotcaller("select", *SWEEP, corrected).result
    assert trained_runs("old") == trained
    assert {run["run_id"] for run in done["runs"]}.isdisjoint(r["run_id"] for r in expected["runs"])
    # The rule has not really changed, so the same checkpoints give the same scores.
    assert [run["score"] for run in sorted(done["runs"], key=place)] == [
        run["score"] for run in sorted(expected["runs"], key=place)
    ]
    assert done["test_mean"] == expected["test_mean"]
    assert shotcaller("select", "tracking.uri=old").code == 0


def place(run):
    return run["candidate"], run["draw"]
