"""`shotcaller compare`, and the same in the report, on made-up predictions and on old ones."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from scipy import stats

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.tally import tally
from shotcaller.selection.records import Outcome
from shotcaller.store import schema
from shotcaller.store.partial import SliceLog, new_slice_run
from tests.released.surface import HERE

TUNED = "gpt2 tables optim.lr=2e-05 prompt.k=4 prompt.window=256"
UNTUNED = "gpt2 untuned prompt.k=4 prompt.window=256"
HOSTILE = "=1+1 <script>x</script> [b]|*a* \x1b[2J"


def scored(name, right, seed=0, metric="accuracy"):
    """Ten rows, of which it gets the first `right` right."""
    rows = [Example(f"{HOSTILE} {n}", "yes", ("yes", "no")) for n in range(10)]
    episode = Episode(EvalTask(name, "classification", metric, rows, ()), seed, (), (*range(10),))
    guesses = ["yes" if n < right else "no" for n in range(10)]
    predicted = [Prediction(name, seed, n, g, (0, 0), (), 4, 0, 0) for n, g in enumerate(guesses)]
    return tally([episode], [predicted], 0)


def train(lab, name, draw, right, test=None, metric="accuracy", **tags):
    seeds, fresh = {"seed": draw, "split_seed": draw}, scored("topic", right, draw, metric)
    with lab._start(name, "train", seeds, weights=name, **tags) as run:
        run.predictions("dev_fresh", fresh)
        run.scores("dev", fresh)
        run.metrics({schema.BEST_EPOCH: int(name == TUNED), schema.FRESH_DEV: fresh.mean})
        if test is not None:
            run.predictions("test", result := scored("held", test))
            run.scores("test", result)
    return run.id


@pytest.mark.slow
def test_runs_and_candidates_are_compared_on_dev_and_on_test_if_asked(lab, shotcaller):
    tuned = [train(lab, TUNED, n, right, test=n + 1) for n, right in enumerate((8, 9, 7, 2))]
    untuned = [train(lab, UNTUNED, n, right, test=6) for n, right in enumerate((5, 4, 5))]
    logged = len(lab.store.runs())

    done = shotcaller("compare", "runs=[fine-tuned,untuned]")
    expected = stats.ttest_rel([0.8, 0.9, 0.7], [0.5, 0.4, 0.5]).confidence_interval()
    value, low, high = done.result["difference"].values()
    assert value == pytest.approx(1 / 3)
    assert low < expected.low < expected.high < high  # since all draws have the same ten rows
    assert done.result["run_ids"] == [tuned[:3], untuned]
    assert "A scores 80.0 and B 46.7" in done.out
    assert "disagree in 10 of 30 predictions: A is right in 10 of those, and B in 0." in done.out
    assert ("held" in done.out + json.dumps(done.result), "\x1b" in done.out) == (False, False)

    by_id = shotcaller("compare", f"runs=[{untuned[1][:8]},{tuned[1]}]").result
    assert by_id["difference"]["value"] == pytest.approx(-0.5)
    assert [row["row"] for row in by_id["disagreements"]] == [4, 5, 6, 7, 8]
    assert by_id["disagreements"][0]["input"] == f"{HOSTILE} 4"

    on_test = shotcaller("compare", f"runs=['{TUNED}',untuned]", "split=test").result
    assert (on_test["run_ids"][0], on_test["scores"]) == ([tuned[1]], [0.2, 0.6])

    alone = shotcaller("compare", f"runs=[{tuned[0]}]").result
    assert (alone["difference"], alone["score"]["value"], len(alone["errors"])) == (None, 0.8, 2)
    assert alone["confusions"] == [
        {"task": "topic", "answer": "yes", "prediction": "no", "times": [2], "of": 10}
    ]
    assert len(lab.store.runs()) == logged


@pytest.mark.slow
def test_what_cannot_be_compared_is_named(lab, shotcaller):
    plain, foreign = train(lab, "a k=1", 0, 5), lab.bare({}, {})
    corrected = train(lab, "b k=1", 0, 5, dev_rules="several_lines=2")
    other_metric, lost = train(lab, "c", 0, 5, metric="exact_match"), train(lab, "d", 0, 5)
    Path(f"mlruns/artifacts/{lost}/artifacts/predictions/dev_fresh.jsonl").write_text("{")
    for words, cause in [
        (f"runs=[{plain},{corrected}]", "different versions of the rules"),
        (f"runs=[{plain},{other_metric}]", "by accuracy in one run and by exact_match"),
        (f"runs=[{plain},{foreign}]", "has no predictions"),
        (f"runs=[{plain},{lost}]", "predictions/dev_fresh.jsonl"),
        (f"runs=[{plain}] split=test", f"shotcaller eval model.run={plain}"),
        ("runs=[a,b,c]", "one or two"),
        ("runs=[nobody]", "fits no candidate"),
        ("\"runs=['k=1']\"", "fits several candidates"),
        ("", "no finished selection"),
    ]:
        done = shotcaller("compare", *shlex.split(words))
        assert (done.code, cause in done.err) == (1, True), done.err


@pytest.mark.slow
def test_candidates_on_slices_get_a_difference_and_then_rows_from_whole_runs(lab, shotcaller):
    scores = {"a": [0.5, 0.7, 0.6, 0.9], "b": [0.4, 0.4, 0.5]}
    with lab.store.new_run("parent", "sweep", {"tracking": {"uri": None}}, {}) as parent:
        pass
    for name, values in scores.items():
        tags = {schema.CANDIDATE: name, schema.SLICING: "same"}
        tags[schema.FINGERPRINT] = name.encode().hex()
        run = new_slice_run(lab.store, name, RunSettings().config(), tags, parent.id)
        log = SliceLog(lab.store, run.id)
        for number, value in enumerate(values):
            log.add(Outcome(name, number, value, is_slice=True))
        log.save()
    done = shotcaller("compare", "runs=[a,b]")
    expected = stats.ttest_rel(scores["a"][:3], scores["b"]).confidence_interval()
    assert list(done.result["difference"].values()) == pytest.approx([1 / 6, *expected])
    assert (done.result["slices"], "Slices keep no predictions" in done.out) == (3, True)
    assert (f"b (slices {run.id[:8]})" in done.out, done.out.count("  shotcaller train")) == (
        True,
        2,
    )

    train(lab, "a", 0, 7)
    half = shotcaller("compare", "runs=[a,b]")
    assert half.result["difference"] == done.result["difference"]
    assert half.out.count("  shotcaller train seed=0 split_seed=0 eval.score_test=false") == 1
    train(lab, "b", 0, 4)
    both = shotcaller("compare", "runs=[a,b]").result
    assert both["on_slices"]["difference"] == done.result["difference"]
    assert len(both["disagreements"]) == 3


def test_the_first_releases_runs_give_the_scores_that_they_logged(project, shotcaller):
    zipfile.ZipFile(HERE / "format_1.zip").extractall(project)
    expected = json.loads(Path("expected.json").read_text())
    done = shotcaller("compare", "tracking.uri=old")
    assert done.result["scores"] == pytest.approx([one["mean"] for one in expected["candidates"]])
    assert done.result["caveats"] == [
        "Shotcaller 0.1.0 stored no inputs, so rows are known by their number and answer."
    ]
    winner = shotcaller("compare", "tracking.uri=old", f"runs=[{expected['run_id']}]", "split=test")
    assert winner.result["score"]["value"] == pytest.approx(expected["test_mean"])


@pytest.mark.slow
def test_the_report_has_the_same_and_rows_stay_text(lab, shotcaller, table):
    for draw, (tuned, untuned) in enumerate([(8, 5), (9, 4), (7, 5)]):
        train(lab, TUNED, draw, tuned), train(lab, UNTUNED, draw, untuned)
    shotcaller("select")
    compared, reported = shotcaller("compare").result, shotcaller("report").result
    del compared["disagreements"]
    assert reported["runner_up"] == compared
    ranked = reported["candidates"][1]["difference"]
    assert np.negative([ranked["high"], ranked["low"]]) == pytest.approx(
        [compared["difference"]["low"], compared["difference"]["high"]]
    )

    page, shown = html.parse("out/report.html"), HOSTILE.replace("\x1b", "\ufffd")
    assert page.xpath("//script") == []
    assert page.xpath("//*[@id='table-disagreements']//td[2]/text()")[0] == f"{shown} 5"
    assert table("disagreements")[0]["Input"] == f"'{shown} 5"
    assert r"\<script\>x\</script\> \[b\]\|\*a\*" in Path("out/tables/disagreements.md").read_text()

    shutil.rmtree(f"mlruns/artifacts/{compared['run_ids'][1][0]}/artifacts/predictions")
    without = shotcaller("report").result
    assert (without["runner_up"], "row by row" in without["notes"][-1]) == (None, True)
