"""A paper's results: the table, the learning curve, the labels, and scoring every candidate."""

import csv
import json
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from lxml import html
from scipy import stats
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from shotcaller.report.page.labels import labels
from shotcaller.report.page.learning_curve import learning_curve
from shotcaller.report.page.results import results_by_task
from shotcaller.report.page.study import LabelCounts, ResultRow, Results
from shotcaller.scoring.intervals import Estimate, of_a_share
from shotcaller.scoring.repeats import Repeats, TaskScore, interval
from shotcaller.selection.screen import Screen
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.study.results import results_of
from tests.report.test_report_command import page_text

FILE = ("plugins=[tests.fake_learner]", "suite=single", "suite.root=notes.csv")
FAKE = (*FILE, "model=fake", "suite.files.metric=accuracy", "prompt.k=2")


def runs(scores):
    return {("0", str(n)): TaskScore("id", score, {}) for n, score in enumerate(scores)}


def artifact(run_id, name):
    return Path("mlruns/artifacts", run_id, "artifacts", name).read_text()


@pytest.fixture
def notes(project, no_torch):
    rng, names = np.random.default_rng(0), ["=up", "down & out", "flat_100%"]
    rows = [
        (" ".join(f"w{w}" for w in rng.integers(8 * (n % 3), 8 * (n % 3) + 30, 6)), names[n % 3])
        for n in range(150)
    ]
    with Path("notes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def test_without_rows_the_intervals_are_students():
    first, second = [0.5, 0.61, 0.57, 0.52], [0.48, 0.55, 0.56, 0.47]
    ours, theirs, fewer = (Repeats([runs(scores)]) for scores in (first, second, second[:3]))
    for found, expected in [
        (interval(ours), stats.ttest_1samp(first, 0)),
        (interval(ours, theirs), stats.ttest_rel(first, second)),
        (interval(ours, fewer), stats.ttest_ind(first, second[:3], equal_var=False)),
    ]:
        assert found.ends == pytest.approx(tuple(expected.confidence_interval()))


def test_seeds_on_one_split_count_once():
    scores = {(str(n), str(n // 2)): TaskScore("id", s, {}) for n, s in enumerate([1, 3, 5, 9])}
    expected = stats.ttest_1samp([2, 7], 0).confidence_interval()
    assert interval(Repeats([scores])).ends == pytest.approx(tuple(expected))


@pytest.mark.parametrize("luck_of_a_draw", [0.0, 0.01, 0.05])
def test_a_band_covers_the_score_on_new_rows_and_draws(luck_of_a_draw):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        hardness = rng.random((40, 10))  # the same rows on every draw, in 40 blocks
        draws = {}
        for split in range(3):
            blocks = (hardness < rng.normal(0.6, luck_of_a_draw)).mean(axis=1)
            draws["0", str(split)] = TaskScore(
                "", blocks.mean(), {}, list((blocks.sum() - blocks) / 39)
            )
        low, high = interval(Repeats([draws])).ends
        covered.append(low <= 0.6 <= high)
    assert 0.91 <= np.mean(covered) <= 0.98


def test_an_untuned_model_spreads_over_its_demonstrations():
    same = TaskScore("id", 0.5, {"13": 0.4, "21": 0.6})
    repeats = Repeats([{("0", "0"): same, ("1", "1"): same}])
    assert (repeats.over, repeats.spread) == ("demonstrations", pytest.approx(stdev([0.4, 0.6])))


def curve_of(means, rows=lambda shots: 3 * shots):
    noise = {"a": [0, 0.01, -0.01], "b": [0.005, -0.005, 0]}
    found = [
        ResultRow(name, shots, {"t": runs(mean + np.roll(noise[name], shots))}, rows(shots))
        for name, points in means.items()
        for shots, mean in points.items()
    ]
    return learning_curve(Results("Test", found))


@pytest.mark.parametrize(("start", "is_clear"), [(0.3, True), (0.499, False)])
def test_a_crossing_is_found_and_told_from_noise(start, is_clear):
    curve = curve_of({"a": {1: 0.5, 2: 0.55, 9: 0.6}, "b": {1: start, 2: 0.551, 9: 0.8}})
    [crossing] = curve.headlines["learning_curve"]["crossings"]
    by = 9 if is_clear else 2
    assert crossing == {"ahead": "b", "behind": "a", "after": 1, "by": by, "is_clear": is_clear}
    assert ("may be noise" in curve.findings[1]) != is_clear
    assert "more labels are likely to pay" in curve.findings[-1]


def test_a_flat_curve_says_nothing_of_labels_that_it_never_got():
    means = {"a": {1: 0.3, 10: 0.6, 20: 0.6}}
    assert "cannot tell whether more labels would pay" in curve_of(means).findings[-1]
    capped = curve_of(means, rows=lambda shots: 3 * min(shots, 10)).findings[-1]
    assert capped.startswith("From 1 shot to 10 shots") and "hardly more rows" in capped
    assert "says nothing of more labels" in curve_of(means, rows=lambda shots: 0).findings[-1]


def test_label_scores_are_scikit_learns():
    rng, names = np.random.default_rng(0), [f"label {n:03}" for n in range(150)]
    answers = names * 4
    guesses = [a if rng.random() < 0.6 else str(rng.choice(names[:12])) for a in answers]
    counts = LabelCounts("a", "id", "Test", {"t": Counter(zip(answers, guesses, strict=True))})
    found = labels(counts).headlines["labels"]
    scores = sorted(found["scores"], key=lambda score: score["label"])
    ours = [[s[key] or 0 for s in scores] for key in ("precision", "recall", "f1", "predictions")]
    assert np.allclose(ours, precision_recall_fscore_support(answers, guesses, zero_division=0))
    matrix = np.zeros((150, 150))
    for one in found["confusions"]:
        matrix[names.index(one["answer"]), names.index(one["prediction"])] = one["times"]
    expected = confusion_matrix(answers, guesses) * (1 - np.eye(150))
    assert (matrix == expected).all() and found["confusions"][0]["times"] == expected.max()


def test_data_sets_are_columns_and_other_terms_are_never_pooled(lab):
    lab.train("a", 0, 0.5, test={"x": 0.2})
    lab.train("a", 0, 0.5, test={"y": 0.4}, fingerprint="on y")
    lab.train("b", 0, 0.5, test={"x": 0.1})
    lab.train("b", 1, 0.5, test={"x": 0.9}, settings={"eval.max_rows": 5}, fingerprint="cut")
    own = {"train_data.name": "suite"}
    lab.train("c", 0, 0.5, test={"x": 0.3}, settings=own)
    lab.train("c", 1, 0.5, test={"x": 0.7}, settings=own, refit="2")
    results = results_of(Details(lab.store), lab.store.runs())
    assert {r.candidate: r.on([*r.tasks]).mean for r in results.rows} == pytest.approx(
        {
            "a": 0.3,
            "b (eval.max_rows=null)": 0.1,
            "b (eval.max_rows=5)": 0.9,
            "c (refit=false)": 0.3,
            "c (refit=true)": 0.7,
        }
    )
    section = results_by_task(results)
    assert [row[-2] is None for row in section.tables[0].rows] == [False, True, True, True, True]
    assert section.warnings[0].startswith("The terms differ: c (refit=true) learned from all")


@pytest.mark.slow
def test_a_sweep_gives_candidates_by_tasks_in_three_formats(lab, shotcaller, table):
    scores = np.random.default_rng(0).uniform(0.2, 0.8, (2, 3, 2))
    names, tasks = ["=a_1", "b|2"], ["x & y", "@z"]
    for name, of_name in zip(names, scores, strict=True):
        for draw, on_draw in enumerate(of_name):
            lab.train(name, draw, 0.5, test=dict(zip(tasks, on_draw.tolist(), strict=True)))
    shotcaller("report")
    row = table("results", "Candidate")["'=a_1"]
    for column, values in {"x & y": scores[0, :, 0], "Mean": scores[0].mean(axis=1)}.items():
        found = row[f"{column} (points)"], row[f"{column} SD (points)"]
        assert found == pytest.approx((100 * fmean(values), 100 * stdev(values)))
    mean, sd = (f"{100 * of(scores[1, :, 0]):.1f}" for of in (fmean, stdev))
    assert f"| b\\|2 | {mean} ± {sd} |" in Path("out/tables/results.md").read_text()
    assert f"b\\textbar{{}}2 & {mean} $\\pm$ {sd} &" in Path("out/tables/results.tex").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "more", "key"),
    [
        ("train", [], "test_mean"),
        ("train", ["eval.score_test=false"], "dev_fresh"),
        ("eval", [], "mean"),
    ],
)
def test_a_sweep_over_shots_draws_its_curve(notes, shotcaller, table, command, more, key):
    words = ("-m", *FILE, "model=tfidf", "suite.shots=1,16", "split_seed=0,1", *more)
    swept = shotcaller(command, *words)
    assert "recipe=" not in swept.out and "suite.shots=16" in swept.out
    result = shotcaller("report").result
    points = result["learning_curve"]["points"]
    assert [(p["candidate"], p["shots"], p["rows"]) for p in points] == [
        ("tfidf", 1, 3),
        ("tfidf", 16, 48),
    ]
    for point in points:
        own = [f"suite.shots={point['shots']}"]
        scores = [run[key] for run in swept.result["runs"] if run["suite_overrides"] == own]
        assert point["low"] < point["value"] == pytest.approx(fmean(scores))
    assert html.parse("out/figures/learning_curve.svg").xpath("//text[.='tfidf']")
    assert set(table("labels", "Label")) == {"'=up", "down & out", "flat_100%"}
    sweep = swept.err.rpartition("shotcaller report ")[2].strip()
    assert shotcaller("report", sweep).result["results"] == result["results"]
    assert "finished selection" in shotcaller("report", sweep, "score_test=true").err


@pytest.mark.slow
def test_every_candidate_is_tested_as_the_winner_was_and_the_verdict_stands(notes, lab, shotcaller):
    words = (*FAKE, "trainer.max_epochs=2", "optim.lr=1e-4,1e-2", "selector.budget=6")
    selection = shotcaller("select", *words).result
    before = shotcaller("report").result
    assert [row["candidate"] for row in before["results"]] == [selection["best"]]
    assert f"shotcaller report run={selection['run_id']} score_test=true" in page_text()

    done = shotcaller("report", "score_test=true", "seeds=2", FILE[0])
    after, tested = done.result, lab.store.runs(f"metrics.`{schema.TEST_MEAN}` >= 0")
    assert done.code == 0, done.err
    rows = {json.loads(artifact(run.id, "training_tasks.json"))[0]["rows"] for run in tested}
    assert rows == {120} and all(run.is_refit for run in tested)
    loser = after["results"][1]
    scores = [
        run.metrics[schema.TEST_MEAN]
        for run in tested
        if run.tags[schema.CANDIDATE] == loser["candidate"]
    ]
    expected = {"mean": fmean(scores), "sd": stdev(scores), "repeats": 2, "over": "seeds"}
    assert loser["all_tasks"] == pytest.approx(expected)
    assert (after["earlier_test_looks"], after["later_test_looks"]) == (0, len(tested) - 1)

    count = len(lab.store.runs())
    assert shotcaller("report", "score_test=true", "seeds=2", FILE[0]).result == after
    assert len(lab.store.runs()) == count
    plain = shotcaller("report").result
    for key in ("selection_run_id", "verdict", "candidates", "test", "caveats"):
        assert plain[key] == before[key]
    again = shotcaller("select", *words).result
    for key in ("verdict", "gap_bound", "best_run_id", "test_mean"):
        assert again[key] == selection[key]
    assert shotcaller("report").result["earlier_test_looks"] == len(tested) - 1


@pytest.mark.slow
def test_candidates_that_had_only_slices_are_tested_unless_the_data_changed(notes, shotcaller):
    words = (
        *FAKE,
        "trainer.max_epochs=0",
        "model.arguments.skill=0.2,0.9",
        "eval.score_test=false",
    )
    selection = shotcaller("select", *words).result
    assert selection["slices"] and not selection["runs"]
    assert shotcaller("report").result["labels"]["split"] == "dev"

    text = Path("notes.csv").read_text()
    Path("notes.csv").write_text(text.replace("w1 ", "w2 "))
    changed = shotcaller("report", "score_test=true", FILE[0])
    assert (changed.code, changed.result["results"]) == (1, [])
    assert "has changed since the selection" in changed.err

    Path("notes.csv").write_text(text)
    result = shotcaller("report", "score_test=true", FILE[0]).result
    means = [row["all_tasks"]["mean"] for row in result["results"]]
    assert means == pytest.approx([0.9, 0.2], abs=0.15)
    assert result["test"]["mean"]["value"] == pytest.approx(means[0])
    assert shotcaller("select", *words).result["verdict"] == selection["verdict"]


@pytest.mark.long
def test_a_run_that_the_screen_stopped_is_tested_and_stays_out(notes, shotcaller, monkeypatch):
    # With a margin below zero, the last of these is sure to be dropped.
    monkeypatch.setattr("shotcaller.selection.state.Screen", lambda past, _: Screen(past, -10))
    screen = ("selector.screen=true", "selector.budget=4", "optim.lr=1e-5,1e-4,3e-4,1e-3")
    selection = shotcaller("select", *(words := (*FAKE, "trainer.max_epochs=2", *screen))).result
    assert [one["runs"] for one in selection["candidates"] if one["screened"]] == [0]
    result = shotcaller("report", "score_test=true", "seeds=1", FILE[0]).result
    assert [row["refitted"] for row in result["results"]] == [True] * 4
    assert shotcaller("report").result["selection_run_id"] == selection["run_id"]
    assert shotcaller("select", *words).result["verdict"] == selection["verdict"]


def test_a_share_near_one_gets_wilsons_interval():
    reach = 1.96 * (0.925 * 0.075 / 40) ** 0.5
    found = of_a_share(Estimate(0.925, 0.925 - reach, 0.925 + reach))
    wilson = stats.binomtest(37, 40).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx((wilson.low, wilson.high), abs=1e-4)
