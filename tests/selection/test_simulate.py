import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from shotcaller import ShotcallerError
from shotcaller.commands.main import main
from shotcaller.commands.simulate import Settings, run
from shotcaller.selection.score_tables import read_score_file
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.simulation import one_trial, simulate, summarise
from shotcaller.selection.worlds import World, replayed
from shotcaller.store.settings import LoggedSelectorSettings


def on(tmp_path, scores, selector=(), **arguments):
    path = tmp_path / "scores.json"
    path.write_text(json.dumps({name: list(row) for name, row in scores.items()}))
    return run(Settings(path, selector=LoggedSelectorSettings(**dict(selector)), **arguments))


@pytest.mark.parametrize(
    "goal",
    [
        *({"max_runs": 30}, {"tolerance": 0.5}, {"budget": 16}, {"budget": 20, "p_value": 0.2}),
        *({"method": "race", "budget": 61}, {"method": "race", "tolerance": 0.5}),
    ],
)
def test_lockstep_gives_what_the_driver_gives(goal):
    rng = np.random.default_rng(0)
    scores = rng.normal([[0], [1], [0.3], [0]], 1, (4, 50)) + rng.normal(size=50)
    scores[3] = 0.0
    worlds, settings = replayed(scores, shared=True), SelectorSettings(**goal)
    one_by_one = []
    for repeat in range(8):
        rng = np.random.default_rng([0, repeat])
        one_by_one.append(one_trial(worlds(rng), replace(settings, seed=int(rng.integers(2**31)))))
    assert Counter(simulate(worlds, settings, 8)) == Counter(one_by_one)


@pytest.mark.parametrize(("draws", "deviation"), [("shared", 0), ("independent", 2**0.5)])
def test_one_run_each_is_right_as_often_as_theory_says(tmp_path, draws, deviation):
    luck = stats.norm.ppf(np.linspace(0.005, 0.995, 100))
    selector = {"method": "non_adaptive_fb", "budget": 2, "maximize": False}
    result = on(tmp_path, {"a": luck, "b": luck + 1}, selector, draws=draws, repeats=300)
    expected = stats.norm.cdf(1 / deviation) if deviation else 1
    assert result["correct_rate"] == pytest.approx(expected, abs=0.06 * bool(deviation))
    assert (result["mean_runs"], result["stop_reasons"]) == (2, {"budget_spent": 300})


def test_a_pilot_does_not_take_its_means_for_the_truth(tmp_path):
    close = {"a": [0.50, 0.53, 0.48], "b": [0.52, 0.51, 0.50]}
    far = close | {"b": [0.92, 0.91, 0.90]}
    costs = [
        on(tmp_path, pilot, {"method": "paired", "max_runs": 60}, repeats=100)
        for pilot in (close, far)
    ]
    assert costs[0]["pilot"]
    assert costs[0]["median_runs"] < costs[0]["p90_runs"]
    assert costs[0]["mean_runs"] > 15
    assert costs[1]["p90_runs"] == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidates": ("z*",)}, "matches no candidate"),
        ({"candidates": ("a",)}, "two candidates"),
        ({}, "'short' has 1"),
        ({"exclude": ("sh*",), "pilot": False}, "draws=independent"),
        ({"exclude": ("short",), "selector": {"logit": True}}, "logit"),
    ],
)
def test_scores_that_cannot_be_simulated(tmp_path, arguments, message):
    scores = {"a": [1, 2, None, None], "b": [None, None, 1, 2], "short": [1]}
    with pytest.raises(ShotcallerError, match=message):
        on(tmp_path, scores, **arguments)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.json", '{"a": [1, NaN], "é": [3, 4]}'),
        ("s.csv", "\ufeff,a,é\n0,1,3\n\n1,,4\n"),
        ("s.csv", "candidate,score\na,1\na,nan\né,3\né,4\n"),
        ("s.CSV", "draw,candidate,score\nx,a,1\ny,é,4\ny,a,NA\nx,é,3\n"),
    ],
)
def test_score_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    found = {(run.candidate, run.draw): run.score for run in read_score_file(tmp_path / name)}
    assert found == {("a", 0): 1, ("a", 1): None, ("é", 0): 3, ("é", 1): 4}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.json", '{\n"a": [1,}', r"s\.json, .*not valid JSON .* line 2"),
        ("s.json", "[[1, 2]]", "must map names"),
        ("s.json", '{"a": [1], "a": [2]}', "twice: 'a'"),
        ("s.json", '{"a": [true]}', "write a number"),
        ("s.csv", "a,b\n1,2\n3,high\n", r"s\.csv, line 3: 'b' has the score 'high'"),
        ("s.csv", "a,b\n1,2,3\n", "more cells"),
        ("s.csv", "", "no scores"),
        ("s.txt", "", r"\.json or \.csv"),
    ],
)
def test_bad_score_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ShotcallerError, match=message):
        read_score_file(tmp_path / name)


def test_the_configs_defaults_are_the_dataclasses():
    conf = Path(__file__).parents[2] / "conf"
    plain = json.loads(json.dumps(asdict(Settings())))
    selector, _ = plain.pop("selector"), plain.pop("tracking")
    assert (
        yaml.safe_load((conf / "selector/base.yaml").read_text())
        | {"method": "race", "maximize": True}
        == selector
    )
    assert plain.items() <= yaml.safe_load((conf / "simulate.yaml").read_text()).items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "runs"), [("selector=paired", 55), ("selector.tolerance=0.01", 90)]
)
def test_the_cost_on_the_papers_scores(real_data, tmp_path, word, runs):
    scores = real_data / "reference/tdsa_f1.json"
    assert main(["simulate", f"scores={scores}", "exclude=[*200*]", word, f"out={tmp_path}"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["mean_runs"] <= runs
    assert result["correct_rate"] >= 0.97


@pytest.mark.slow
def test_paired_on_the_papers_scores_at_a_budget(real_data):
    selector = LoggedSelectorSettings(budget=48)
    result = run(Settings(real_data / "reference/tdsa_f1.json", repeats=2000, selector=selector))
    assert result["correct_rate"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goal", "key", "measured", "error"),
    [
        ({"method": "ttts"}, "mean_runs", 150, 4),
        ({"method": "non_adaptive_fc"}, "mean_runs", 288, 9),
        ({"method": "sequential_halving", "budget": 48}, "correct_rate", 0.70, 0.01),
        ({"method": "non_adaptive_fb", "budget": 48}, "correct_rate", 0.54, 0.01),
    ],
)
def test_fiestas_methods_match_the_package(real_data, goal, key, measured, error):
    result = run(
        Settings(
            real_data / "reference/tdsa_f1.json",
            exclude=() if "budget" in goal else ("*200*",),
            draws="independent",
            repeats=200,
            selector=LoggedSelectorSettings(**goal),
        )
    )
    assert abs(result[key] - measured) <= 3 * np.hypot(error, result[f"{key}_error"])


@pytest.mark.slow
def test_kn_keeps_its_promise_in_the_hardest_case():
    means = np.array([0.0, 0, 1])

    def world(rng):
        return World(means, lambda n: rng.normal(means[:, None], [[1], [3], [2]], (3, n)))

    settings = SelectorSettings("kn", tolerance=1.0, p_value=0.2)
    assert summarise(list(simulate(world, settings, 200)))["correct_rate"] >= 0.8
