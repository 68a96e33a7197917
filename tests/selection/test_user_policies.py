"""Policies that users register."""

import pytest

import shotcaller
from shotcaller import ShotcallerError, plugins
from shotcaller.report.page.course import progression
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork
from shotcaller.selection.settings import SelectorSettings

FUNCTIONS = {"low": lambda draw: draw.index, "high": lambda draw: 10 + draw.index}


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    plugins.names("policy")
    monkeypatch.setattr(plugins, "_registered", dict(plugins._registered))


def register(policy):
    plugins.register("policy", "mine")(policy)


def two_each(evidence):
    if short := [name for name in evidence.candidates if len(evidence.scores(name)) < 2]:
        return [evidence.run(name) for name in short]
    return evidence.choose(max(evidence.candidates, key=lambda name: sum(evidence.scores(name))))


class TwoEach:
    def __call__(self, evidence):
        return two_each(evidence)


@pytest.mark.parametrize("policy", [two_each, TwoEach])
@pytest.mark.parametrize(("maximize", "best"), [(True, "high"), (False, "low")])
def test_a_function_or_class_is_a_method_by_name(policy, maximize, best):
    register(policy)
    verdict = shotcaller.select(FUNCTIONS, "mine", maximize=maximize)
    assert (verdict.best, verdict.runs, verdict.stop_reason) == (best, 4, "chosen")
    assert not verdict.guaranteed


def test_its_choice_stands_even_against_the_means():
    register(lambda e: e.choose("low") if e.outcomes else [e.run("low"), e.run("high")])
    assert shotcaller.select(FUNCTIONS, "mine").best == "low"


def test_it_is_held_to_the_budget_and_sees_what_work_cost():
    seen = []
    register(lambda evidence: seen.append(evidence) or evidence.run("low"))
    assert shotcaller.select(FUNCTIONS, "mine", budget=5).stop_reason == "budget_spent"
    assert [evidence.last_call for evidence in seen] == [False] * 5 + [True]
    assert [outcome.seconds > 0 for outcome in seen[-1].outcomes] == [True] * 5


def test_slices_count_as_their_share_of_a_run():
    register(lambda evidence: [evidence.slice(name) for name in evidence.candidates])
    verdict = run_selection(
        ["a", "b"],
        SelectorSettings("mine", budget=2),
        launch=lambda requests: [Outcome.of(r, r.candidate == "b", seconds=2) for r in requests],
        partial=PartialWork(frozenset("ab"), slices_per_run=4),
    )
    leader = verdict.candidates[0]
    assert (verdict.runs, leader.name, leader.slices, leader.seconds) == (0, "b", 4, 8)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda e: 1 / 0, r"failed \(ZeroDivisionError: division by zero, at line \d+ of"),
        (lambda e: None, "returned None"),
        (lambda e: "high", "returned 'high'"),
        (lambda e: [e.run("low"), e.choose("low")], "returned"),
        (lambda e: e.run("other"), "named 'other'"),
        (lambda e: e.run(["low"]), r"named \['low'\]"),
        (lambda e: e.slice("low"), "asked for a slice"),
        (lambda e: e.choose("high"), "chose 'high', which has no score"),
        (lambda e: [], "asked for nothing"),
    ],
)
def test_nonsense_gives_one_line_and_keeps_the_runs(answer, message):
    register(lambda evidence: answer(evidence) if evidence.outcomes else evidence.run("low"))
    with pytest.raises(ShotcallerError, match=f"^The policy mine {message}[^\n]*$") as raised:
        shotcaller.select(FUNCTIONS, "mine")
    assert raised.value.outcomes == (Outcome("low", 0, 0.0),)


def test_a_selection_by_a_policy_that_is_not_loaded_can_be_shown():
    outcomes = shotcaller.select(FUNCTIONS).outcomes
    moments = progression(list(FUNCTIONS), outcomes, SelectorSettings("gone"))
    assert moments[-1].beliefs["high"] > 0.95
    with pytest.raises(ShotcallerError, match=r"no policy called gone: .*plugins="):
        shotcaller.select(FUNCTIONS, "gone")
