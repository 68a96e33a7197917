import json
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats
from sklearn.metrics import matthews_corrcoef

from benchmarks.interval_coverage import World
from shotcaller import plugins
from shotcaller.data.episodes import Episode
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import EvalTask, Example
from shotcaller.data.suites import task_digest
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.report.page.final_result import HeldOutPair
from shotcaller.report.page.study import HeldOutScores
from shotcaller.scoring.records import Prediction, resampled_from
from shotcaller.scoring.rules import corrections
from shotcaller.scoring.tally import tally
from tests.data.reading import read_eval_tasks
from tests.evaluation.test_evaluator import TASK, Scripted

OPEN = EvalTask("t", "free-form", "exact_match", [Example("q", "5")], ())


def tallied(task, *by_episode):
    """From predictions as the first release stored them."""
    episodes, predicted = [], []
    for seed, texts in enumerate(by_episode):
        episodes.append(Episode(task, seed, (), tuple(range(len(texts)))))
        stored = {"task": "t", "demo_seed": seed, "losses": [], "answers": ["stale"], "k": 0}
        lines = [
            {**stored, "row": row, "prediction": text, "cut_input": 0, "cut_left": 0}
            for row, text in enumerate(texts)
        ]
        predicted.append(TypeAdapter(list[Prediction]).validate_python(lines))
    return tally(episodes, predicted, 0)


@pytest.fixture
def with_metric(monkeypatch):
    plugins.names("metric")
    monkeypatch.setattr(plugins, "_registered", dict(plugins._registered))

    def register(function, version=1):
        plugins.register("metric", "mine", version=version)(function)
        return replace(TASK, metric="mine")

    return register


def test_a_prediction_leads_to_its_line(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\n\n" + "".join(f'"row {n}\nmore",{n % 2}\n' for n in range(12)))
    [task] = read_eval_tasks(path, FileSettings())
    lines = list(map(json.loads, tallied(task, ["1"] * len(task.rows)).prediction_lines()))
    assert len(lines) == 6
    for line in lines:
        number = int(line["input"].split()[1])
        assert line["source"] == {"file": str(path), "line": 3 + 2 * number}
        assert (line["options"], line["correct"]) == (["0", "1"], number % 2 == 1)
        assert line["answers"] == [str(number % 2)]


def test_a_users_metric_may_be_negative_and_has_baselines(with_metric):
    task = with_metric(lambda guesses, answers: np.float32(mcc(guesses, answers)))
    guesses = ["no", "yes"] * 8 + ["yes", "no"] * 2
    result = tallied(task, guesses)
    expected = matthews_corrcoef([row.output for row in task.rows], guesses)
    assert result.mean == pytest.approx(expected) == -0.6
    assert result.estimate.low < -0.6 < result.estimate.high < 0
    # A correlation with a constant guess is undefined, and that with a random one is 0.
    assert (result.tasks["t"].chance, result.tasks["t"].majority) == (
        pytest.approx(0, abs=0.03),
        None,
    )
    json.dumps(result.summary(), allow_nan=False)


def mcc(guesses, answers):
    with np.errstate(invalid="ignore"):
        return np.corrcoef(np.equal(guesses, "yes"), np.equal(answers, "yes").ravel())[0, 1]


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda guesses, answers: 1 / 0, r"failed \(ZeroDivisionError.*test_tally\.py"),
        (lambda guesses: 1, r"failed \(TypeError"),
        (lambda guesses, answers: None, "returned None"),
        (lambda guesses, answers: float("nan"), "returned nan"),
        (lambda guesses, answers: "0.5", "returned '0.5'"),
        (lambda guesses, answers: np.eye(2), r"returned array\(\[\[1\., 0\.\], \[0"),
    ],
)
def test_a_faulty_metric_takes_one_line(with_metric, function, said):
    with pytest.raises(ShotcallerError, match=f"^task t: the metric mine {said}.*$"):
        tallied(with_metric(function), ["yes"] * 20)


def test_a_metrics_version_and_a_pattern_are_part_of_the_task(with_metric):
    digests = [task_digest(with_metric(mcc, version)) for version in (1, 2)]
    digests += [task_digest(TASK), task_digest(replace(TASK, answer_pattern="."))]
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [("2+3\n#### 5.0", 1), ("#### 4\nNo:\n#### 5", 1), ("5", 1), ("5 less 1\n#### 4", 0), ("", 0)],
)
def test_a_pattern_picks_from_gold_and_prediction(prediction, expected):
    task = replace(OPEN, rows=[Example("q", "Add 2 and 3.\n#### 5")], answer_pattern="#### *(.+)")
    result = tallied(task, [prediction]).tasks["t"]
    assert (result.score, result.predictions[0].correct) == (expected, expected)


@pytest.mark.parametrize(
    ("gold", "pattern", "says", "answer"),
    [
        ("red\nblue", None, "red\nblue\n\nmore", "red\nblue"),
        ("red\r\nblue\n", None, "red\nblue\n\n\nmore", "red\nblue"),
        ("red\n\nblue", None, "red\n\nblue\n\n\nmore", "red\n\nblue"),
        ("red\n", None, "red\nblue\n\n\n", "red"),
        ("5", "= (.+)", "So:\n\n= 5\n\n\n= 6", "So:\n\n= 5"),
    ],
)
def test_an_answer_may_have_several_lines(gold, pattern, says, answer):
    task = replace(OPEN, metric="accuracy", rows=[Example("q", gold)], answer_pattern=pattern)
    evaluator = Evaluator(Scripted(says=says), PromptSettings(k=0), 32)
    result = evaluator.score([Episode(task, 0, (), (0,))]).tasks["t"]
    assert (result.predictions[0].prediction, result.score) == (answer, 1)


def test_answers_beyond_the_limit_match_once_it_is_raised(caplog):
    episode = Episode(replace(OPEN, rows=[Example("q", "a long answer")]), 0, (), (0,))
    for most, expected in (20, 1), (5, 0):
        evaluator = Evaluator(Scripted(says="a long answer\n"), PromptSettings(k=0), most)
        assert evaluator.score([episode]).mean == expected
        assert ("eval.max_new_tokens" in caplog.text) == (not expected)


def test_generated_labels_match_however_accents_are_stored():
    task = replace(OPEN, metric="macro_f1", rows=[Example("q", unicodedata.normalize("NFD", "é"))])
    assert tallied(task, ["é"]).mean == 1
    assert corrections([task]) == {"generated_labels": 2}


def test_only_tasks_whose_scores_can_change_have_corrections():
    assert corrections([TASK, replace(TASK, metric="accuracy", pool=TASK.rows)]) == {}
    assert corrections([OPEN]) == {"exact_match": 2, "notation": 2}
    assert "several_lines" in corrections([replace(OPEN, pool=[Example("q", "a\nb")])])
    respelled = replace(TASK.rows[0], options=("Yes", "No"))
    assert corrections([replace(TASK, pool=[respelled])]) == {"respelled_repeats": 2}


def test_the_interval_over_rows_is_close_to_wilsons():
    rows = [Example(f"q{n}", "a") for n in range(40)]
    task = replace(OPEN, metric="accuracy", rows=rows)
    # Wilson's intervals for 30 and for 40 right out of 40.
    for right, ends in (30, [0.598, 0.858]), (40, [0.912, 1]):
        found = tallied(task, ["a"] * right + ["b"] * (40 - right)).summary()["interval"]
        assert found == pytest.approx(ends, abs=0.01)


def test_repeated_rows_add_no_certainty():
    rows = [Example(f"q{n}", "a") for n in range(20)]
    once = tallied(replace(OPEN, rows=rows), ["a", "b"] * 10).estimate
    again = tallied(replace(OPEN, rows=rows * 5), ["a", "b"] * 50).estimate
    assert (again.low, again.high) == pytest.approx((once.low, once.high))


def test_the_report_pairs_two_models_by_row():
    task = replace(OPEN, rows=[Example(f"q{n}", "a") for n in range(30)])
    right = np.arange(30) < np.array([[20], [14]])

    def stored(hits):
        summary = tallied(task, ["a" if hit else "b" for hit in hits]).summary()["tasks"]["t"]
        resampled = {"t": resampled_from(json.loads(json.dumps(summary)))}
        return HeldOutScores("model", "id", {"t": summary["score"]}, resampled=resampled)

    found = HeldOutPair(*map(stored, right)).result(["t"]).difference
    # The paired t interval, with the variance of one more row won by each.
    error = np.hypot(stats.sem(right[0] * 1.0 - right[1]), 2**0.5 / 30)
    expected = stats.t.interval(0.95, 29, 0.2, error)
    assert (found.value, found.low, found.high) == pytest.approx((0.2, *expected))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "widest"),
    [
        (World("accuracy", rows=30), 0.35),
        (World(rows=40, bias=1.0), 0.45),
        (World(rows=30, rival_skill=1.0), 0.3),
    ],
    ids=["accuracy", "macro-F1", "difference"],
)
def test_the_interval_covers_the_true_score_without_being_vast(world, widest):
    covered, width = world.coverage(trials=200, truth_draws=400)
    assert covered >= 0.9
    assert width < widest
