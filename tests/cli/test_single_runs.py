"""One data set, from the command to the report and the exported model."""

import json
import shlex
from pathlib import Path

import pytest

from tests.data.test_single import ROWS, save

SINGLE = ("suite=single", "suite.root=reviews.csv")
SMALL = ("prompt.k=2", "eval.demo_seeds=[1,2]")


@pytest.mark.parametrize("words", [SINGLE, ("suite=single", "path=reviews.csv")])
def test_tasks_shows_the_division(shotcaller, words):
    save(ROWS)
    run = shotcaller("tasks", *words, "suite.test_share=0.3", "metric=accuracy", "model.name=/none")
    task = run.result["details"]["reviews"]
    assert (task["splits"], task["metric"]) == ({"train": 50, "dev": 20, "test": 30}, "accuracy")
    assert "Rows: 50 training, 20 Dev, 30 Test." in run.out


@pytest.mark.parametrize(
    "worked", ["#### {}", "\\boxed{{{}}}", "Answer: {}", "<answer>{}</answer>"]
)
def test_tasks_shows_findings_whose_remedy_can_be_typed(shotcaller, worked):
    save([(f"What is {n} + 1?", f"One more. {worked.format(n + 1)}") for n in range(6)])
    command = ("tasks", "path=reviews.csv", "model.name=/none")
    run = shotcaller(*command)
    [finding] = run.result["findings"]
    assert finding["message"] in run.err
    quoted = finding["message"].split("`answer_pattern` to ")[1].rstrip(".")
    for value in quoted, *shlex.split(quoted):  # with its quotes, and as a shell passes it on
        again = shotcaller(*command, f"answer_pattern={value}")
        assert again.result and again.result["findings"] == [], again.err


@pytest.mark.slow
def test_one_command_compares_prompting_with_fine_tuning(shotcaller):
    # The inputs give their labels away, which every page must say.
    save([(f"{text}: {label}", label) for text, label in ROWS])
    recipe = (*SINGLE, *SMALL, "train_data=suite", "train_data.max_rows=8")
    budget = ("selector=non_adaptive_fb", "selector.budget=2")
    chosen = shotcaller("select", *recipe, "trainer.max_epochs=0,1", *budget)
    assert chosen.code == 0, chosen.err
    # Once before the runs and once under the verdict, each time for both tasks.
    finding = "In reviews_dev, reviews: the inputs spell out their own answers"
    assert chosen.err.count("spell out their own answers") == chosen.err.count(finding) == 2
    report = shotcaller("report").result
    mean = report["test"]["mean"]
    assert mean["low"] < mean["value"] == pytest.approx(chosen.result["test_mean"])
    assert chosen.result["test_interval"] == pytest.approx([mean["low"], mean["high"]])
    assert chosen.result["test_majority"] == pytest.approx(report["test"]["majority"])
    assert f"The majority baseline is {100 * report['test']['majority']:.1f}." in chosen.out
    assert f"(95% interval {100 * mean['low']:.1f} to " in chosen.out
    assert report["about"] == "rows"
    assert report["test"]["interval_over"] == "rows and demonstrations"
    assert [c for c in report["caveats"] if c.startswith(finding)]
    assert not [c for c in report["caveats"] if "also chose the checkpoint" in c]

    tuned = shotcaller("train", *recipe, "trainer.max_epochs=1").result
    assert tuned["reused"]
    assert shotcaller("export", f"run={tuned['run_id']}").code == 0
    Path("out").rename("model")
    assert "95% interval" in Path("model/README.md").read_text()
    again = shotcaller("eval", "model.name=model", *SINGLE, *SMALL)
    assert again.result["mean"] == pytest.approx(tuned["test_mean"])
    assert "95% interval of the mean, over rows and demonstrations" in again.out
    assert "answer_in_input" in [finding["check"] for finding in again.result["findings"]]
    lines = Path("reviews.csv").read_text().splitlines()
    for row in map(json.loads, Path("out/predictions.jsonl").read_text().splitlines()):
        assert lines[row["source"]["line"] - 1].startswith(row["input"])

    for model in "model.name=model", f"model.run={tuned['run_id']}":
        for other in (*SINGLE, "suite.test_share=0.3"), ("suite=files", "suite.test=[reviews.csv]"):
            assert "was trained or chosen on reviews" in shotcaller("eval", model, *other).err
        # Another draw's Dev rows were this model's training rows.
        for words in ("train",), ("eval", "eval.split=dev", "split_seed=1"):
            assert "that other draws take for Dev" in shotcaller(*words, model, *SINGLE).err
    assert shotcaller("eval", f"model.run={tuned['run_id']}", "eval.split=dev").code == 0
