"""Runs of pythia-14m and of the fake learner, through the command line and into a real store."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient
from safetensors.torch import load_file, save_file

from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptSettings
from tests.study.slicing import suite_and_slicer
from tests.survival.commands import FAKE_LEARNER

QUICK = (
    "debug=quick",
    "tracking.experiment=shotcaller",
    "suite.dev=[starter-news_topic,starter-verb_agreement]",
    "suite.test=[starter-emotion,starter-past_tense]",
    "train_data.max_tasks=1",
    "train_data.max_rows=3",
    "prompt.k=2",
)
FAKE = (*FAKE_LEARNER, *QUICK)


@pytest.fixture
def client(project):
    return MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")


def all_runs(client, kind="train"):
    experiment = client.get_experiment_by_name("shotcaller").experiment_id
    return client.search_runs([experiment], f"tags.`shotcaller.kind` = '{kind}'")


def artifact(client, run_id, name):
    return Path(client.download_artifacts(run_id, name)).read_text()


def losses(text):
    return [json.loads(line)["losses"] for line in text.splitlines()]


@pytest.mark.slow
def test_a_run_logs_everything_and_tests_its_best_epoch(shotcaller, client):
    # This rate moves the losses but not the Dev score, and a tie keeps the earlier epoch.
    two = shotcaller("train", *QUICK, "optim.lr=1e-7").result
    done = shotcaller("train", *QUICK, "optim.lr=1e-7", "trainer.max_epochs=1")
    one = done.result
    assert (done.code, two["best_epoch"], one["best_epoch"]) == (0, 1, 1)
    tested = artifact(client, one["run_id"], "predictions/test.jsonl")
    assert artifact(client, two["run_id"], "predictions/test.jsonl") == tested

    history = client.get_metric_history(two["run_id"], "dev/task/starter-news_topic")
    assert [metric.step for metric in history] == [0, 1, 2]
    run = client.get_run(one["run_id"])
    metrics, tags = run.data.metrics, run.data.tags
    assert run.info.status == "FINISHED"
    assert metrics["best/dev_mean"] == metrics["dev/mean"] == one["dev_mean"]
    tasks = metrics["test/task/starter-emotion"], metrics["test/task/starter-past_tense"]
    assert metrics["test/mean"] == one["test_mean"] == pytest.approx(sum(tasks) / 2)
    assert {"train/loss", "best/epoch", "best/dev_fresh"} <= set(metrics)
    assert (tags["shotcaller.format"], tags["shotcaller.complete"]) == ("1", "true")
    assert tags["shotcaller.candidate"].startswith("pythia-14m starter optim.lr=1e-07")
    assert (run.data.params["optim.lr"], run.data.params["seed"]) == ("1e-07", "0")
    assert yaml.safe_load(artifact(client, run.info.run_id, "config.yaml"))["prompt"]["k"] == 2
    assert "torch" in json.loads(artifact(client, run.info.run_id, "versions.json"))

    again = shotcaller("eval", f"model.run={one['run_id']}")
    assert again.result["mean"] == one["test_mean"]
    assert Path("out/predictions.jsonl").read_text() == tested
    dev = shotcaller("eval", f"model.run={one['run_id']}", "eval.split=dev")
    assert dev.result["mean"] == one["dev_mean"]
    shotcaller("eval", *QUICK)
    assert losses(Path("out/predictions.jsonl").read_text()) != losses(tested)


@pytest.mark.slow
def test_the_same_seeds_give_the_same_scores_and_each_seed_matters(shotcaller, client):
    words = (*QUICK, "trainer.max_epochs=1", "eval.score_test=false")
    runs = shotcaller("train", "-m", *words, "seed=0,1", "split_seed=0,1").result["runs"]
    assert len({run["fingerprint"] for run in runs}) == 1
    dev = [artifact(client, run["run_id"], "predictions/dev.jsonl") for run in runs]
    assert len(set(dev)) == 4
    rows = [[json.loads(line)["row"] for line in text.splitlines()] for text in dev]
    assert rows[0] == rows[2] != rows[1] == rows[3]

    reused = shotcaller("train", *words).result
    assert (reused["reused"], reused["run_id"]) == (True, runs[0]["run_id"])
    redone = shotcaller("train", *words, "tracking.reuse=false").result
    assert redone["run_id"] != runs[0]["run_id"]
    assert artifact(client, redone["run_id"], "predictions/dev.jsonl") == dev[0]


@pytest.mark.slow
def test_the_fingerprint_follows_what_decides_a_score(shotcaller, project):
    def fingerprint(*words):
        return shotcaller("train", *QUICK, "trainer.max_epochs=0", *words).result["fingerprint"]

    shutil.copytree(locate_model("EleutherAI/pythia-14m"), project / "moved")
    plain = fingerprint()
    assert fingerprint("model.name=moved", "model.device=cpu", "optim.lr=1") == plain
    assert fingerprint("prompt.k=1") != plain


@pytest.mark.slow
def test_an_untuned_run_is_never_scored_with_other_weights(shotcaller, client, project):
    untuned = (*QUICK, "trainer.max_epochs=0")
    latest = shutil.copytree(locate_model("EleutherAI/pythia-14m"), project / "latest")
    run_id = shotcaller("train", *untuned, "model.name=latest", "eval.score_test=false").result[
        "run_id"
    ]
    shutil.copytree(latest, project / "v1")
    weights = load_file(latest / "model.safetensors")
    save_file({name: weight / 2 for name, weight in weights.items()}, latest / "model.safetensors")

    assert "latest has changed" in shotcaller("eval", f"model.run={run_id}").err
    assert shotcaller("train", *untuned, "model.name=v1").result["run_id"] == run_id
    shotcaller("eval", *QUICK)
    tested = artifact(client, run_id, "predictions/test.jsonl")
    assert tested == Path("out/predictions.jsonl").read_text()


@pytest.mark.slow
def test_prompts_that_share_a_loaded_model_score_their_slices_as_each_would_alone(
    shotcaller, pythia
):
    race = ("selector=race", "selector.slice_rows=3", "selector.max_runs=8", "prompt.k=1,2")
    words = (*QUICK, *race, "trainer.max_epochs=0", "prompt.balanced=true", "eval.score_test=false")
    slices = shotcaller("select", *words).result["slices"]
    assert len(slices) >= 8
    _, slicer = suite_and_slicer(*(word for word in words if word != "prompt.k=1,2"))
    for piece in slices:
        k = 2 if "k=2" in piece["candidate"] else 1
        episodes = slicer.episodes(piece["draw"], k, balanced=True)
        alone = Evaluator(pythia, PromptSettings(k=k), max_new_tokens=4).score(episodes)
        assert piece["score"] == pytest.approx(alone.mean)


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_fault_in_a_test_task_does_not_cost_the_run(shotcaller, client):
    fault = "model.arguments.crashes_on=starter-past_tense"
    done = shotcaller("train", *FAKE, "trainer.max_epochs=0", fault)
    [run] = all_runs(client)
    assert (done.code, run.data.tags["shotcaller.complete"]) == (1, "true")
    assert f"run {run.info.run_id} is kept" in done.err


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_failed_run_does_not_stop_a_sweep(shotcaller, client):
    done = shotcaller("train", "-m", *FAKE, "optim.lr=1e30,1e-4", "trainer.max_epochs=1")
    assert (done.code, len(done.result["runs"]), len(done.result["failures"])) == (1, 1, 1)
    [failed] = [run for run in all_runs(client) if run.info.status == "FAILED"]
    assert "shotcaller.complete" not in failed.data.tags
    assert "lower optim.lr" in failed.data.tags["shotcaller.failure"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_select_launches_what_is_lacking_and_tests_only_the_winner(shotcaller, client):
    sweep = (*FAKE, "trainer.max_epochs=0,1", "selector=non_adaptive_fb", "selector.budget=4")
    shotcaller("train", *FAKE, "trainer.max_epochs=0", "eval.score_test=false")

    dry = shotcaller("select", *sweep, "selector.launch=false")
    assert (dry.result["stop_reason"], dry.result["runs_launched"]) == ("out_of_logged_runs", 0)
    assert len(all_runs(client)) == 1
    command = dry.result["next"][0]["how"]
    assert command in dry.out
    assert shotcaller(*shlex.split(command)[1:]).result["test_mean"] is None

    result = shotcaller("select", *sweep).result
    assert (result["runs_launched"], result["runs_reused"]) == (2, 2)
    runs = all_runs(client)
    by_name = {}
    for run in runs:
        draw = run.data.params["seed"], run.data.params["split_seed"]
        scores = by_name.setdefault(run.data.tags["shotcaller.candidate"], {})
        scores[draw] = run.data.metrics["best/dev_fresh"]
    assert [set(scores) for scores in by_name.values()] == [{("0", "0"), ("1", "1")}] * 2
    means = {name: sum(scores.values()) / 2 for name, scores in by_name.items()}
    assert {c["name"]: c["mean"] for c in result["candidates"]} == pytest.approx(means)
    assert means[result["best"]] == max(means.values())
    [tested] = [run for run in runs if "test/mean" in run.data.metrics]
    assert tested.data.tags["shotcaller.candidate"] == result["best"]
    assert tested.data.metrics["test/mean"] == result["test_mean"]
    linked = client.get_run(result["run_id"]).data.tags["shotcaller.runs_used.0"]
    assert set(linked.split(",")) == {run.info.run_id for run in runs}

    page = artifact(client, result["run_id"], "report/report.html")
    assert "All candidates: fake" in page
    assert ">untuned<" in page
    assert result["caveats"] == []
    again = shotcaller("select", *sweep).result
    assert (again["best"], again["runs_launched"], again["runs_reused"]) == (result["best"], 0, 4)


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_select_says_when_fresh_rows_also_chose_the_checkpoint(shotcaller):
    # A starter task has 28 rows, so two episodes of 16 share 4.
    shotcaller("train", *FAKE, "trainer.max_epochs=1", "eval.max_dev_rows=16", "suite.test=[]")
    overlap, lone = shotcaller("select").result["caveats"]
    assert overlap.startswith("25% of the rows")
    assert lone.startswith("There is one candidate")


@pytest.mark.usefixtures("no_torch")
def test_select_merges_sweep_points_that_are_one_candidate(shotcaller):
    words = ("trainer.max_epochs=0,1", "optim.lr=1e-4,1e-3", "selector.launch=false")
    assert len(shotcaller("select", *FAKE, *words).result["candidates"]) == 3


@pytest.mark.parametrize(
    ("swept", "named"),
    [
        ("seed=0,1", "cannot sweep seed"),
        ("eval.max_dev_rows=4,5", "(4 or 5)"),
        ("prompt.k=1,2 selector.metric=dev/maen", "did you mean dev/mean"),
    ],
)
@pytest.mark.usefixtures("no_torch")
def test_select_refuses_a_sweep_that_is_not_over_candidates(shotcaller, swept, named):
    done = shotcaller("select", *FAKE, *swept.split())
    assert done.code == 1
    assert named in done.err


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_real_tasks_missing_ones_and_test_tasks_in_training(shotcaller, client, real_data):
    suite = ("suite=metaicl", f"suite.root={real_data}/metaicl", "debug=quick", "eval.max_rows=2")
    suite += ("suite.dev=[trec,circa]", "suite.test=[emo,unifiedqa:qasc]", "train_data=metaicl")
    suite += FAKE_LEARNER
    assert "circa" in shotcaller("train", *suite, "train_data.tasks=[glue-sst2]").err
    suite += ("suite.only_present=true",)
    refused = shotcaller("train", *suite, "train_data.tasks=[emo]")
    assert (refused.code, "emo" in refused.err) == (1, True)

    result = shotcaller("train", *suite, "train_data.tasks=[glue-sst2]").result
    run = client.get_run(result["run_id"]).data
    assert run.tags["shotcaller.missing_tasks"] == "circa"
    assert run.metrics["test/setting/qa_to_qa"] == run.metrics["test/task/unifiedqa:qasc"]
    seen = shotcaller("eval", f"model.run={result['run_id']}", "suite.test=[glue-sst2]")
    assert "was trained or chosen on glue-sst2" in seen.err
    seen = shotcaller("eval", f"model.run={result['run_id']}", "suite.test=[trec]")
    assert "was trained or chosen on trec" in seen.err
    seeds = shotcaller("train", *suite, "trainer.max_epochs=0", "eval.demo_seeds=[7]")
    assert seeds.err.splitlines()[-1].startswith("error: task emo has no demonstration file")
    assert "seed=0" not in seeds.err
