"""`select` on runs that are already in MLflow."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from shotcaller import ShotcallerError
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.saved import latest_selection, load_selection

FOREIGN = ("tracking.experiment=theirs", "selector.metric=cost", "selector.group_by=[net]")


@pytest.fixture
def log(project):
    client = MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")
    ids = {name: client.create_experiment(name) for name in ("shotcaller", "theirs")}

    def run(params, metrics, tags=None, status="FINISHED", experiment="theirs"):
        run_id = client.create_run(ids[experiment], tags=tags).info.run_id
        client.log_batch(
            run_id,
            [Metric(key, value, 0, 0) for key, value in metrics.items()],
            [Param(key, str(value)) for key, value in params.items()],
        )
        if status != "RUNNING":
            client.set_terminated(run_id, status)
        return run_id

    return run


@pytest.fixture
def ours(log):
    def run(name, draw, score, params=(), test=0.5, **tags):
        tags = {"format": "1", "candidate": name, "fingerprint": name, "complete": "true", **tags}
        return log(
            {"seed": draw, "split_seed": draw, **dict(params)},
            {"best/dev_fresh": score, "best/dev_mean": 1 - score, "test/mean": test},
            {f"shotcaller.{key}": value for key, value in tags.items() if value},
            experiment="shotcaller",
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("selector=paired", "confident"),
        ("selector=ttts", "confident"),
        ("selector=non_adaptive_fc", "confident"),
        ("selector=non_adaptive_fb selector.budget=12", "budget_spent"),
        ("selector=sequential_halving selector.budget=12", "budget_spent"),
    ],
)
def test_each_method_chooses_on_fresh_dev_scores_alone(shotcaller, ours, method, reason):
    rng = np.random.default_rng(0)
    for draw in range(6):
        for name, mean in {"low": 0.3, "[bold]top": 0.6, "mid": 0.4}.items():
            ours(name, draw, rng.normal(mean, 0.01), test=1 - mean)
    done = shotcaller("select", *method.split())
    result = done.result
    assert (result["best"], result["stop_reason"]) == ("[bold]top", reason)
    assert [candidate["name"] for candidate in result["candidates"]] == ["[bold]top", "mid", "low"]
    assert (result["runs_launched"], result["test_mean"]) == (0, 0.4)
    assert "[bold]top" in done.out


def test_running_out_gives_the_standing_and_the_next_runs(shotcaller, ours):
    ours("a", 0, 0.5), ours("b", 0, 0.6), ours("a", 7, 0.5)
    done = shotcaller("select", "selector=non_adaptive_fb", "selector.budget=4")
    assert (done.result["stop_reason"], done.result["best"]) == ("out_of_logged_runs", "b")
    assert "b with seed=7 split_seed=7" in done.out
    assert "test_mean" not in done.result


def test_runs_without_a_score_are_counted_and_cannot_win(shotcaller, ours):
    for draw in range(4):
        ours("a", draw, 0.5 + draw / 100), ours("b", draw, 0.4 - draw / 100)
    ours("b", 4, math.inf), ours("b", 5, math.nan), ours("b", 6, 9.0, complete=None)
    ours("a", 0, 0.5)
    result = shotcaller("select", "selector=paired").result
    assert {c["name"]: c["mean"] for c in result["candidates"]} == pytest.approx(
        {"a": 0.515, "b": 0.385}
    )
    assert result["runs_left_out"] == {
        "best/dev_fresh is not finite": 2,
        "unfinished": 1,
        "repeated draw": 1,
    }


def test_one_name_with_two_fingerprints_is_refused(shotcaller, ours):
    ours("a", 0, 0.5, {"optim.lr": 1}), ours("a", 1, 0.6, {"optim.lr": 2}, fingerprint="other")
    done = shotcaller("select")
    assert (done.code, "differ in optim.lr (1 or 2):" in done.err) == (1, True)
    assert len(shotcaller("select", "selector.group_by=[optim.lr]").result["candidates"]) == 2


def test_different_dev_suites_are_refused_with_a_remedy_that_works(shotcaller, ours):
    ours("a", 0, 0.5, {"suite.dev": "[x]"}, dev_suite="1a")
    ours("b", 0, 0.6, {"suite.dev": "[y]"}, dev_suite="2b")
    done = shotcaller("select")
    assert (done.code, "suite.dev ([x] or [y])" in done.err) == (1, True)
    remedy = done.err.split('"')[1]
    assert [c["name"] for c in shotcaller("select", remedy).result["candidates"]] == ["b"]


@pytest.mark.slow
def test_seeds_on_one_split_come_with_a_caveat(shotcaller, ours):
    for draw in range(3):
        ours("a", draw, 0.5, {"split_seed": 0}), ours("b", draw, 0.4, {"split_seed": 0})
    assert "only 1 split between them, and each counts once" in shotcaller("select").err
    assert "overstates" in shotcaller("select", "selector=paired").err
    ours("b", 3, 0.99)
    fixed = shotcaller("select", "selector.fixed_split=true").result
    assert (fixed["caveats"], fixed["runs_reused"]) == ([], 6)


def test_scores_that_never_vary_and_mixed_precision_come_with_caveats(shotcaller, ours):
    for draw in range(3):
        ours("a", draw, 0.5, precision="bf16"), ours("b", draw, draw / 9, precision="float32")
    done = shotcaller("select", "model=gpt2")
    constant, mixed = done.result["caveats"]
    assert ("same score for a." in constant, "bf16" in mixed) == (True, True)
    assert "whatever model says" in done.err


@pytest.mark.slow
def test_the_default_is_the_race_with_a_tolerance_only_on_our_own_scores(shotcaller, ours, log):
    for draw, noise in enumerate(np.random.default_rng(0).normal(0, 0.001, 12)):
        for name, score in ("a", 0.5 + noise), ("b", 0.5):
            ours(name, draw, score), log({"net": name}, {"cost": score})
    raced = shotcaller("select").result
    assert (raced["stop_reason"], raced["guaranteed"]) == ("within_tolerance", True)
    assert "is within 1 point of the best" in raced["verdict"]
    assert shotcaller("simulate", "repeats=2").result["tolerance"] == 0.01
    for words in ["selector.tolerance=0"], FOREIGN:
        assert shotcaller("select", *words).result["stop_reason"] == "out_of_logged_runs"
    assert shotcaller("simulate", "repeats=2", *FOREIGN).result["tolerance"] == 0


@pytest.mark.slow
def test_a_verdict_says_what_dropping_losers_saved(shotcaller, ours):
    noise = np.random.default_rng(0).normal(0, 0.02, (3, 20))
    for row, (name, mean) in enumerate({"a": 0.8, "b": 0.76, "c": 0.2}.items()):
        for draw in range(4 if name == "c" else 20):
            ours(name, draw, mean + noise[row, draw])
    done = shotcaller("select", "selector=race")
    runs = {each["name"]: each["runs"] for each in done.result["candidates"]}
    assert runs["c"] < runs["a"]
    assert f"it would have taken {3 * runs['a']} runs." in done.out


@pytest.mark.parametrize("metric", ["test/mean", "testAccuracy", "f1_test", "TEST-F1"])
def test_a_test_metric_is_refused(shotcaller, metric):
    assert "is a Test metric" in shotcaller("select", f"selector.metric={metric}").err


def test_a_test_metric_can_be_forced(shotcaller, ours):
    ours("a", 0, 0.9, test=0.1), ours("b", 0, 0.1, test=0.9)
    done = shotcaller("select", "selector.metric=test/mean", "selector.allow_test_metric=true")
    assert (done.result["best"], len(done.result["caveats"])) == ("b", 1)


def test_a_newer_format_is_refused(shotcaller, ours):
    ours("a", 0, 0.5, format="2")
    assert "upgrade Shotcaller" in shotcaller("select").err


@pytest.mark.slow
def test_any_experiment_is_paged_paired_and_minimised(shotcaller, log, monkeypatch):
    monkeypatch.setattr("shotcaller.store.store._PAGE_SIZE", 5)
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 5, 8)
    for net, mean, folds in [("cnn", 1.0, range(8)), ("rnn", 1.2, range(7, -1, -1))]:
        for fold in folds:
            log({"net": net, "fold": fold}, {"cost": mean + luck[fold] + rng.normal(0, 0.01)})
    log({"net": "rnn", "fold": 9}, {"cost": -99}, status="FAILED")
    log({"net": "rnn", "fold": 10}, {"cost": -99}, status="RUNNING")
    log({"net": "rnn", "fold": 11}, {"cost": -math.inf})

    words = (*FOREIGN, "selector.maximize=false", "selector=paired")
    paired = shotcaller("select", *words, "selector.pair_by=[fold]").result
    assert (paired["best"], paired["stop_reason"]) == ("cnn", "confident")
    assert sum(paired["runs_left_out"].values()) == 3
    assert shotcaller("select", *words).result["stop_reason"] == "out_of_logged_runs"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (FOREIGN[:1], "set selector.metric to one of cost"),
        (FOREIGN[:2], "selector.group_by=[...] to the params that do, of net"),
        ((*FOREIGN, "selector.pair_by=[fold]"), "no run has a param fold"),
        ((*FOREIGN, "selector.filter=nonsense"), "check selector.filter"),
        (("tracking.experiment=thiers",), "theirs"),
        ((), "has no runs"),
        (("tracking.uri=elsewhere",), "there are no runs at"),
    ],
)
def test_what_is_lacking_is_named(shotcaller, log, words, named):
    log({"net": "cnn"}, {"cost": 1}), log({"net": "rnn"}, {"cost": 2})
    done = shotcaller("select", *words)
    assert (done.code, named in done.err) == (1, True), done.err


@pytest.mark.slow
def test_a_saved_selection_loads_as_it_was_made(shotcaller, ours):
    for draw in range(10):
        ours("a", draw, 0.5 + draw / 100), ours("b", draw, 0.4 - draw / 100)
    ours("b", 10, math.nan)
    result = shotcaller("select", "selector.p_value=0.1").result
    store = Store(TrackingSettings())
    record = load_selection(store, latest_selection(store)[0])
    assert (record.best, record.test_mean, record.selector.p_value) == ("a", 0.5, 0.1)
    assert record.to_json() == result


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (ShotcallerError("no"), 1)])
def test_the_verdict_outlives_a_fault_on_the_test_tasks(shotcaller, ours, monkeypatch, fault, code):
    for draw in range(10):
        ours("a", draw, 0.5 + draw / 100), ours("b", draw, 0.4 - draw / 100)
    monkeypatch.setattr("shotcaller.study.field.Field.with_winner", Mock(side_effect=fault))
    done = shotcaller("select")
    assert (done.code, done.result["best"], "a is the best" in done.out) == (code, "a", True)
    assert latest_selection(Store(TrackingSettings()))[1].tags["shotcaller.best"] == "a"


def test_after_an_edit_of_the_data_the_refusal_says_how_to_choose_a_version(shotcaller, ours):
    for version, score in enumerate([0.9, 0.8, 0.5]):
        for name in "ab":
            ours(name, 0, score, fingerprint=f"{name}{version}")
    ours("c", 0, 0.1)
    refused = shotcaller("select", "selector.filter=params.seed = '0'")
    assert "group_by" not in refused.err
    result = shotcaller("select", refused.err.split('"')[1]).result
    assert {c["name"]: c["mean"] for c in result["candidates"]} == {"a": 0.5, "b": 0.5, "c": 0.1}


@pytest.mark.parametrize("rivals", [0, 3])
def test_a_candidate_without_a_rival_has_no_confidence(shotcaller, ours, rivals):
    ours("a", 0, 0.5)
    for draw in range(rivals):
        ours("broken", draw, math.nan)
    done = shotcaller("select")
    assert (done.result["best"], done.result["confidence"]) == ("a", None)
    assert len(done.result["caveats"]) == 1
    store = Store(TrackingSettings())
    assert not load_selection(store, latest_selection(store)[0]).settled


def test_simulate_keeps_to_a_fixed_split_as_select_does(shotcaller, ours):
    for seed in range(3):
        for name, split in ["a0", "b0", "a1", "c1"]:
            ours(name, seed, ord(name) + seed / 9, {"split_seed": split})
    words = ("simulate", "repeats=2", "selector.fixed_split=true")
    assert shotcaller(*words).result["candidates"] == ["a", "b"]
    assert shotcaller(*words, "split_seed=1").result["candidates"] == ["a", "c"]
