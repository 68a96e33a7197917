"""What is done with a method, and said of it, follows its class and never its name."""

import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from shotcaller import ShotcallerError, plugins
from shotcaller.report.standings import print_verdict
from shotcaller.report.verdict import why_screened
from shotcaller.runs.settings import RunSettings
from shotcaller.selection.driver import calling, run_selection
from shotcaller.selection.policies import BUILT_IN
from shotcaller.selection.records import Outcome
from shotcaller.store.scores import LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.study.field import Field, takes_slices
from shotcaller.study.record import SelectionRecord

GOALS = [
    {},
    {"budget": 30},
    {"tolerance": 0.5},
    {"tolerance": 0.5, "p_value": 0.4},
    {"budget": 30, "screen": True},
]


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    plugins.names("policy")
    monkeypatch.setattr(plugins, "_registered", dict(plugins._registered))


def select(settings, means=(0, 1, 3)):
    def noisy(mean):
        return lambda draw: mean + np.random.default_rng([draw.seed, mean]).normal()

    functions = {f"c{mean}": noisy(mean) for mean in means}
    # Draws with gaps between them show in which order a method takes what is logged.
    logged = [Outcome(name, 7, mean) for name, mean in zip(functions, means, strict=True)]
    return run_selection(list(functions), settings, logged, calling(functions, settings))


def behaviour(method, goal, capsys):
    try:
        settings = LoggedSelectorSettings(method, **goal)
    except ShotcallerError as error:
        return str(error).replace(method, "METHOD")
    verdict = select(settings)
    print_verdict(verdict, settings)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.endswith(".")]
    said = [re.sub(rf"(?<!The )\b{method}\b", "METHOD", line) for line in lines]
    return verdict, settings.risk, takes_slices(settings), said


@pytest.mark.parametrize("method", BUILT_IN)
@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_a_copy_under_another_name_chooses_refuses_and_reports_alike(method, goal, capsys):
    copy = type("Copy", (BUILT_IN[method],), {})
    plugins._registered["policy", "twin"] = plugins.Plugin("policy", "twin", copy, version=None)
    assert behaviour("twin", goal, capsys) == behaviour(method, goal, capsys)


def test_a_name_that_resembles_a_built_in_one_has_none_of_its_traits():
    settings = LoggedSelectorSettings("non_adaptive_mine", screen=True, budget=9)
    assert (settings.risk, takes_slices(settings)) == (0.05, True)


def stored(verdict, settings):
    scores = LoggedScores("score", (), [], [], {}, Counter())
    record = Field(None, RunSettings(selector=settings), scores).record(
        replace(verdict, outcomes=())
    )
    return json.loads(json.dumps(record.to_json()))


def test_a_stored_selection_is_reported_without_the_policy_that_made_it(capsys):
    plugins.register("policy", "mine")(lambda evidence: evidence.choose("c1"))
    settings = LoggedSelectorSettings("mine")
    data = stored(select(settings), settings)
    del plugins._registered["policy", "mine"]
    record = SelectionRecord.from_json(data, LoggedSelectorSettings("mine"))
    print_verdict(record.verdict, record.selector)
    assert "The policy mine chose c1" in capsys.readouterr().out


@pytest.mark.parametrize("when", ["its first run", "epoch 2"])
def test_a_screening_that_was_stored_only_as_a_sentence_is_still_shown_in_points(when):
    settings = LoggedSelectorSettings(screen=True)
    verdict = select(settings, means=(0, 50, 51, 60))
    data = stored(verdict, settings)
    assert verdict.candidates[-1].screening
    assert SelectionRecord.from_json(data, settings).candidates == verdict.candidates

    del data["candidates"][-1]["screening"]
    data["candidates"][-1]["screened"] = f"0.123 behind after {when}"
    dropped = SelectionRecord.from_json(data, settings).candidates[-1]
    assert why_screened(dropped, settings, in_points=True) == f"12.3 points behind after {when}"
