"""`select` on the ways in which other programs log their runs."""

import math
import re
import shlex

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from shotcaller import ShotcallerError
from shotcaller.store.query import read_scores
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings

BY_MODEL = ("selector.metric=acc", "selector.group_by=[model]")


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("shotcaller.study.selecting.attach_report", lambda *arguments: None)


@pytest.fixture
def log(project):
    client = MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")
    experiment = client.create_experiment("shotcaller")

    def run(params, values=(), parent=None, metric="acc"):
        tags = {"mlflow.parentRunId": parent} if parent else None
        run_id = client.create_run(experiment, tags=tags).info.run_id
        steps = enumerate(np.atleast_1d(values).tolist())
        client.log_batch(
            run_id,
            [Metric(metric, value, step, step) for step, value in steps],
            [Param(key, str(value)) for key, value in params.items()],
        )
        client.set_terminated(run_id)
        return run_id

    run.client = client
    return run


def read(**selector):
    settings = LoggedSelectorSettings(**{"metric": "acc", "group_by": ("model",), **selector})
    return read_scores(TrackingSettings(), settings)


def by_candidate(scores):
    return {
        name: sorted(outcome.score for outcome in scores.outcomes if outcome.candidate == name)
        for name in scores.names
    }


def remedies(error):
    return [shlex.split(word)[0] for word in re.findall(r"'selector\.[^']+'", error)]


@pytest.mark.parametrize("pairing", [(), ("selector.pair_by=[seed]",)])
@pytest.mark.slow
def test_a_setting_that_was_not_named_is_refused_with_remedies_that_work(shotcaller, log, pairing):
    for rate, means in {0.1: {"a": 0.9, "b": 0.8}, 0.001: {"a": 0.6, "b": 0.7}}.items():
        for model, mean in means.items():
            for seed in range(3):
                log({"model": model, "optim/learning rate": rate, "seed": seed}, mean + seed / 1e3)
    refused = shotcaller("select", *BY_MODEL, *pairing)
    assert (refused.code, "optim/learning rate (0.1, 0.001)" in refused.err) == (1, True)
    apart, paired, ignoring = (
        shotcaller("select", *BY_MODEL, *pairing, remedy) for remedy in remedies(refused.err)
    )
    assert paired.result["runs_reused"] == 12
    assert apart.result["best"] == "model=a optim/learning rate=0.1"
    assert len(ignoring.result["candidates"]) == 2


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("lr", [0.11, 0.12, 0.13, 0.14]),
        ("dropout", [None, 0.1, None, None]),
        ("min_samples_split", [2, 3, 2, 3]),
        ("split", ["validation", "test"] * 2),
        ("split", [0.8, 0.9] * 2),
        ("dry_run", [True, False] * 2),
        ("n_fold", [5, 10, 5, 10]),
        ("data_dir", ["v1", "v2", "v1", "v2"]),
    ],
)
def test_settings_are_not_taken_for_seeds_or_labels(log, key, values):
    for model, value in zip("aabb", values, strict=True):
        log({"model": model} | ({} if value is None else {key: value}), 0.5)
    with pytest.raises(ShotcallerError, match=f"differ in {key} "):
        read()


def test_seeds_labels_and_other_names_of_a_draw_are_pooled(log):
    for model in "ab":
        for fold in range(2):
            draw = {"fold": fold, "data.randomState": fold + ord(model), "rows": 70 + fold}
            log({"model": model, "output_dir": f"{model}/{fold}", **draw}, fold)
    scores = read(pair_by=("fold",))
    assert by_candidate(scores) == {"a": [0, 1], "b": [0, 1]}
    [caveat] = scores.caveats
    assert "differ in output_dir, which" in caveat


def test_a_recipe_is_one_candidate_whether_or_not_a_sweep_added_to_its_name(log):
    named = [("m path=v1", "1"), ("m path=v2", "2"), ("m", "1"), ("m", "2"), ("m again", "2")]
    for score, (name, recipe) in enumerate(named):
        run_id = log({}, score)
        for tag, value in {"candidate": name, "recipe": recipe, "fingerprint": recipe}.items():
            log.client.set_tag(run_id, f"shotcaller.{tag}", value)
    expected = {"m path=v1": [0, 2], "m path=v2": [1, 3], "m again": [4]}
    assert by_candidate(read(group_by=())) == expected


def test_a_setting_in_a_tag_is_remarked_on(log):
    for model, rate in zip("aabb", "1212", strict=True):
        log.client.set_tag(log({"model": model, "seed": 0}, int(rate)), "lr", rate)
    [caveat] = read(pair_by=("seed",)).caveats
    assert "differ in their tags (lr)" in caveat
    assert read(filter="tags.lr = '1'").caveats == []


def test_no_seed_is_dropped_as_a_repeat(shotcaller, log):
    for model in "ab":
        for seed in range(2):
            log({"model": model, "fold": 0, "seed": seed}, seed)
    refused = shotcaller("select", *BY_MODEL, "selector.pair_by=[fold]")
    assert shotcaller("select", *BY_MODEL, remedies(refused.err)[0]).result["runs_reused"] == 4


def test_children_inherit_params_and_their_parents_summary_is_no_run(log):
    for model, folds in {"a": [1, 2], "b": [3, 5]}.items():
        top = log({"model": model}, np.mean(folds))
        middle = log({"stage": "cv"}, parent=top)
        for fold, score in enumerate(folds):
            log({"step": "plot"}, parent=log({"fold": fold}, score, parent=middle))
    scores = read(pair_by=("fold",))
    assert (by_candidate(scores), scores.left_out) == ({"a": [1, 2], "b": [3, 5]}, {})
    assert by_candidate(read(filter="params.model = 'a'")) == {"a": [1, 2]}
    assert by_candidate(read(filter="params.fold = '1'")) == {"a": [2], "b": [5]}
    assert by_candidate(read(filter="metrics.acc > 3.5")) == {"b": [5]}
    log.client.delete_run(top)
    assert by_candidate(read())["b"] == [3, 5]


@pytest.mark.parametrize(
    "metric",
    ["val_loss", "eval/loss", "valLoss", "logloss", "top1-error", "RMSE", "dev_ppl", "wer"],
)
def test_the_direction_of_a_loss_is_never_guessed(metric):
    with pytest.raises(ShotcallerError, match=r"add selector\.maximize=false"):
        LoggedSelectorSettings(metric=metric)
    assert LoggedSelectorSettings(metric=metric, maximize=True).maximize is True


@pytest.mark.parametrize("metric", [None, "val_acc", "gloss_f1", "answer", "dev/task/error_tags"])
def test_other_metrics_are_maximised(metric):
    assert LoggedSelectorSettings(metric=metric).maximize is True


def test_the_best_step_can_decide_and_the_last_says_when_it_would_differ(shotcaller, log):
    curves = {"big": [0.5, 0.3, -math.inf, 0.6], "small": [0.7, 0.55, 0.48, 0.45]}
    for model, curve in curves.items():
        for seed in range(3):
            log({"model": model, "seed": seed}, np.add(curve, seed / 1e3), metric="val_loss")
    words = (BY_MODEL[1], "selector.metric=val_loss")
    assert shotcaller("select", *words).code == 1
    last = shotcaller("select", *words, "selector.maximize=false")
    assert (last.result["best"], "val_loss (lower is better)" in last.out) == ("small", True)
    assert "by its best big does" in last.err
    best = shotcaller("select", *words, "selector.maximize=false", "selector.reduce=best").result
    assert [c["mean"] for c in best["candidates"]] == pytest.approx([0.301, 0.451])
    highest = shotcaller("select", *words, "selector.maximize=true")
    assert "val_loss (higher is better)" in highest.out
