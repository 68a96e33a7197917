"""`shotcaller report` on stores of made-up runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from scipy import stats

from shotcaller import plugins
from shotcaller.data import catalogue
from shotcaller.store.details import Details
from shotcaller.study.held_out import read_held_out
from tests.report.conftest import split_result

TEST = {"emotion": 0.5, "qa": 0.7, "nli": 0.3}
UNTUNED = {"emotion": 0.45, "qa": 0.6, "nli": 0.32}


def page_text():
    return " ".join(html.parse("out/report.html").getroot().body.text_content().split())


def small_selection(lab, shotcaller, *words):
    for draw in range(3):
        for name, mean in {"a": 0.6, "b": 0.4}.items():
            params = {"seed": draw, "split_seed": draw}
            tags = {"format": "1", "candidate": name, "complete": "true"}
            lab.bare(params, {"best/dev_fresh": mean + mean * draw / 100}, tags)
    return shotcaller("select", *words).result


@pytest.mark.slow
def test_a_study_is_reported_with_the_right_numbers(lab, shotcaller, table):
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 0.03, 3)
    fast, slow, plain = (mean + luck + rng.normal(0, 0.004, 3) for mean in (0.6, 0.55, 0.35))
    for draw in range(3):
        # The run that is best on Dev is the worst on Test, and is still the one to report.
        test = {task: score + 0.2 * (draw != fast.argmax()) for task, score in TEST.items()}
        lab.train("fast", draw, fast[draw], settings={"optim.lr": 1e-4}, test=test)
        lab.train("slow", draw, slow[draw], curve=(0.3, 0.4, 0.5))
    for draw in range(2):
        lab.train("untuned", draw, plain[draw], curve=(0.3,), test=UNTUNED)
    before = len(lab.store.runs())
    done = shotcaller("report", "selector=non_adaptive_fb", "selector.budget=6")
    assert (done.result["runs"], len(lab.store.runs())) == (6, before)
    result = shotcaller("report").result

    assert (result["best"], result["runs"], result["even_sweep_runs"]) == ("fast", 8, 9)
    assert page_text().count("the experiment has no selection") == 1
    row = table("candidates", "Candidate")["slow"]
    gap = [row[f"Minus the leader {end} (points)"] / 100 for end in ("low", "high")]
    assert gap == pytest.approx(list(stats.ttest_rel(slow, fast).confidence_interval()))
    assert result["pairing"]["correlation"] == pytest.approx(np.corrcoef(fast, slow)[0, 1])
    assert {(e["setting"], e["level"]): e["value"] for e in result["effects"]} == pytest.approx(
        {
            ("Fine-tuning", "fast"): np.mean((fast - plain)[:2]),
            ("Fine-tuning", "slow"): np.mean((slow - plain)[:2]),
            ("optim.lr", "0.0001"): np.mean(fast - slow),
        }
    )
    epochs = table("epochs", "Candidate")
    assert [epochs[name]["Chosen"] for name in ("fast", "slow", "untuned")] == [1, 2, 0]
    topic = table("dev_tasks", "Task")["topic"]
    assert topic["fast (points)"] == pytest.approx(100 * fast[:2].mean() + 10)
    assert topic["Majority baseline (points)"] == 40

    test = result["test"]
    expected = stats.ttest_rel(list(TEST.values()), list(UNTUNED.values())).confidence_interval()
    assert (test["mean"]["value"], test["worst"]["value"]) == pytest.approx((0.5, 0.48))
    assert (test["difference"]["low"], test["difference"]["high"]) == pytest.approx(tuple(expected))
    assert all(Path("out", name).stat().st_size for name in result["files"])
    assert {"figures/ranking.pdf", "tables/test.tex", "tables/runs.md"} < set(result["files"])


@pytest.mark.slow
def test_a_moved_store_reports_the_same_and_lost_files_are_named(lab, shotcaller, table):
    tasks = dict.fromkeys(catalogue.SETTINGS["qa_to_qa"].test[:2], 0.7) | {"glue-mrpc": 0.1}
    lab.tasks = ["=what?, (why)", "topic"]
    lab.train("only", 0, 0.5, test=tasks, groups=True)
    first, page = shotcaller("report").result, Path("out/report.html").read_bytes()
    assert first["test"]["settings"]["qa_to_qa"]["mean"]["value"] == pytest.approx(0.7)
    assert table("test", "Setting")["qa_to_qa"]["Tasks"] == "2 of 22"
    assert "qa_to_qa (2 of 22 tasks)" in page_text()
    # The ranking's fresh episode gave 50 in all, and the one that chose the epoch 60.
    assert table("dev_tasks", "Task")["'=what?, (why)"]["only (points)"] == 40
    shotcaller("report", "selector.metric=best/dev_mean")
    row = table("dev_tasks", "Task")["'=what?, (why)"]
    assert (row["only (points)"], row["Untuned model (epoch 0) (points)"]) == (50, 20)

    shutil.copytree("mlruns", "moved")
    shutil.rmtree("mlruns/artifacts")
    shotcaller("report", "tracking.uri=moved")
    assert Path("out/report.html").read_bytes() == page

    bare = shotcaller("report").result
    assert (bare["test"]["mean"], bare["test"]["worst"]) == (first["test"]["mean"], None)
    assert "scores/test.json is missing" in page_text()
    assert table("dev_tasks", "Task")["topic"]["only (points)"] == 70


@pytest.mark.slow
def test_the_latest_selection_holds_until_a_run_is_added(lab, shotcaller):
    selection = small_selection(lab, shotcaller, "selector.max_runs=6", "selector.maximize=false")
    lab.evaluate("plain", UNTUNED)
    with lab.store.new_run("train", "sweep", {"tracking": {"uri": None}}, {}):
        pass
    result = shotcaller("report").result
    assert (result["selection_run_id"], result["best"]) == (selection["run_id"], "b")
    assert result["confidence"] == selection["confidence"]

    lab.train("c", 0, 0.1)
    later = shotcaller("report").result
    assert (later["selection_run_id"], later["best"], later["runs"]) == (None, "c", 7)
    assert f"run={selection['run_id']}" in later["notes"][0]
    named = shotcaller("report", f"run={selection['run_id']}", "tracking.experiment=other")
    assert named.result["verdict"] == selection["verdict"]

    shutil.rmtree(f"mlruns/artifacts/{selection['run_id']}")
    assert "selection.json" in shotcaller("report").result["notes"][0]
    assert "is gone" in shotcaller("report", f"run={selection['run_id']}").err


@pytest.mark.slow
def test_a_selection_outlives_its_policy(lab, shotcaller, monkeypatch):
    for kind in ("policy", "source", "metric"):  # or the built-in ones would register in the copy
        plugins.names(kind)
    with monkeypatch.context() as patch:
        patch.setattr(plugins, "_registered", dict(plugins._registered))
        plugins.register("policy", "loyal", version=1)(lambda evidence: evidence.choose("b"))
        selection = small_selection(lab, shotcaller, "selector.method=loyal")
    assert "loyal" not in plugins.names("policy")
    assert shotcaller("report").result["verdict"] == selection["verdict"]

    lab.train("c", 0, 0.1)
    later = shotcaller("report").result
    assert (later["best"], later["runs"]) == ("a", 7)
    assert "The last selection chose b" in later["caveats"][-1]
    assert "The method race chose" in page_text()
    named = shotcaller("report", f"run={selection['run_id']}").result
    assert (named["best"], named["stop_reason"]) == ("b", "chosen")


@pytest.mark.slow
def test_another_programs_runs_are_reported_in_their_own_unit(lab, shotcaller, table):
    losses = {"cnn": [1.0, 1.3, 1.1, 1.2, 1.25, 9.0], "<rnn>": [5.0, 5.2, 5.4, 5.1, 5.3, 5.35]}
    for net, own in losses.items():
        for number, loss in enumerate(own):
            params = {"net": net, "seed": number % 2, "split_seed": number // 2}
            lab.bare(params, {"loss": [20, loss]})
    words = ("selector.metric=loss", "selector.group_by=[net]", "selector.maximize=false")
    result = shotcaller("report", *words).result
    assert table("candidates", "Candidate")["<rnn>"]["Mean"] == pytest.approx(5.225)
    assert (result["far_from_gaussian"], result["pairing"], result["test"]) == (["cnn"], None, None)
    welch = stats.ttest_ind(*losses.values(), equal_var=False).confidence_interval()
    assert result["effects"][0]["low"] == pytest.approx(welch.low)
    assert "Dev score" not in page_text()

    paired = shotcaller("report", *words, "selector.pair_by=[seed,split_seed]").result
    assert [own["splits"] for own in paired["noise"]] == [3, 3]
    by_split = np.reshape(losses["<rnn>"], (3, 2)).mean(axis=1)
    expected = stats.ttest_1samp(by_split, 0).confidence_interval().low
    assert table("candidates", "Candidate")["<rnn>"]["Mean low"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_diverged_constant_and_broken_candidates_leave_the_rest_readable(lab, shotcaller):
    for fold in range(3):
        losses = {"good": 1 + fold / 10, "flat": 2, "wild": 1e150 * (fold + 1), "broken": np.nan}
        for net, loss in losses.items():
            lab.bare({"net": net, "fold": fold}, {"loss": loss})
    words = ("selector.metric=loss", "selector.group_by=[net]", "selector.pair_by=[fold]")
    assert shotcaller("report", *words, "selector.maximize=false").result["best"] == "good"
    assert "Retired broken" in page_text()
    labels = set(html.parse("out/figures/ranking.svg").xpath("//text/text()"))
    assert {"1.10", "2e+150"} | {"1.0", "2.0"} < labels  # the means, and ticks at their scale


@pytest.mark.slow
def test_runs_without_any_score_still_give_a_page(lab, shotcaller):
    for name in "ab":
        tags = {"format": "1", "candidate": name, "complete": "true"}
        lab.bare({"seed": 0, "split_seed": 0}, {"best/dev_fresh": np.nan}, tags)
    assert shotcaller("report").result["best"] is None
    assert "no candidate has a score" in page_text()


@pytest.mark.slow
def test_earlier_looks_at_test_are_counted_and_later_ones_are_not(lab, shotcaller):
    lab.train("a", 0, 0.6, test=TEST)
    assert shotcaller("report").result["earlier_test_looks"] == 0
    assert "no earlier look at Test" in page_text()

    lab.train("b", 0, 0.4, test=TEST), lab.train("b", 1, 0.4, test=TEST), lab.train("a", 1, 0.5)
    lab.evaluate("c", UNTUNED, weights="other")
    shotcaller("select", "selector=non_adaptive_fb", "selector.budget=4")
    lab.evaluate("plain", UNTUNED)
    result = shotcaller("report").result
    assert result["earlier_test_looks"] == 3
    assert "3 earlier looks at Test, in other runs of 2 candidates" in " ".join(result["caveats"])


def test_what_cannot_be_reported_is_named(lab, shotcaller):
    assert "has no runs" in shotcaller("report").err
    run_id = lab.bare({}, {})
    for words, cause in [
        ([f"run={run_id}"], "is not a finished selection"),
        (["run=nothing"], "give a run's whole id"),
        ([f"run={run_id}", "selector.p_value=0.2"], "leave out selector"),
        (["tracking.uri=elsewhere"], "there are no runs at"),
    ]:
        done = shotcaller("report", *words)
        assert (done.code, cause in done.err) == (1, True), done.err


@pytest.mark.slow
def test_only_like_is_set_beside_like_on_test(lab):
    def found():
        return read_held_out(Details(lab.store), "winner", [best], None)

    best = lab.train("winner", 0, 0.5)
    lab.evaluate("other prompt", TEST, {"model.run": best, "prompt.k": 0}, weights="tuned")
    assert (found().winner, best in found().notes[0]) == (None, True)

    evaluation = lab.evaluate("winner", TEST, {"model.run": best}, weights="tuned")
    lab.evaluate("other model", UNTUNED, weights="larger")
    lab.evaluate("other rows", UNTUNED, rows=3)
    lab.evaluate("fewer tasks", {"qa": 0.1})
    assert (found().winner.run_id, found().untuned) == (evaluation, None)

    plain = lab.evaluate("plain", UNTUNED | {"extra": 0.9})
    lab.evaluate("plain, other prompt", UNTUNED, {"prompt.k": 0})
    assert (found().untuned.run_id, found().untuned.scores) == (plain, pytest.approx(UNTUNED))


def test_an_evaluation_cannot_pass_off_other_tasks_as_the_test(lab):
    def found():
        return read_held_out(Details(lab.store), "winner", [best], None).winner.run_id

    def evaluate(test, rows=2):
        return lab.evaluate("winner", test, {"model.run": best}, weights="tuned", rows=rows)

    best = lab.train("winner", 0, 0.5, test=TEST)
    evaluate(TEST | {lab.tasks[0]: 0.9})
    evaluate(dict.fromkeys("abcd", 0.9))
    evaluate(TEST | {"more": 0.9}, rows=1)
    assert found() == best
    assert evaluate(TEST, rows=3) == found()


@pytest.mark.slow
def test_what_qualifies_the_test_result_stands_beside_it(lab, shotcaller):
    run = lab.store.reopen(lab.train("only", 0, 0.4, settings={"eval.max_rows": 7}, test=TEST))
    lab.train("only", 1, 0.5)
    one_set = {"by_demo_seed": {"100": 0.5}, "score": 0.5, "worst": 0.5, "majority": 0.4, "rows": 7}
    run.json("scores/test.json", {"tasks": dict.fromkeys(TEST, one_set)})
    run.tags({"shotcaller.missing_tasks": "sciq"})

    result = shotcaller("report").result
    top = html.parse("out/report.html").find("body/header").text_content()
    assert "21 rows, at most 7 rows a task, under 1 set of demonstrations" in top
    for words in ("without sciq", "the next that has"):
        assert words in top
        assert words in " ".join(result["caveats"])
    assert result["test"]["worst"] is None
    assert "worst" not in page_text().lower()


@pytest.mark.slow
def test_seeds_that_cluster_by_split_are_not_called_far_from_gaussian(lab, shotcaller):
    scores = [0.3 + 0.2 * (number // 6) + number / 1e4 for number in range(12)]
    assert stats.shapiro(scores).pvalue < 0.01
    for number, score in enumerate(scores):
        lab.bare({"net": "a", "seed": number % 6, "split_seed": number // 6}, {"f1": score})
    words = ("selector.metric=f1", "selector.group_by=[net]", "selector.pair_by=[seed,split_seed]")
    assert shotcaller("report", *words).result["far_from_gaussian"] == []


@pytest.mark.slow
def test_grouping_by_one_setting_does_not_hide_another_that_changed_with_it(lab, shotcaller):
    for draw in range(2):
        lab.train("a", draw, 0.5 + draw / 50, settings={"optim.lr": 0.1, "prompt.k": 4})
        lab.train("b", draw, 0.4 + draw / 99, settings={"optim.lr": 0.2, "prompt.k": 8})
    [effect] = shotcaller("report", "selector.group_by=[optim.lr]").result["effects"]
    assert effect["setting"] == "optim.lr and prompt.k"


@pytest.mark.slow
def test_an_effect_of_many_keys_goes_by_its_candidates_names(lab, shotcaller):
    sources = {"train_data.name": "metaicl", "train_data.tasks": [f"task-{n}" for n in range(30)]}
    lab.train("NLP", 0, 0.5, settings=sources)
    lab.train("tables", 0, 0.4)
    [effect] = shotcaller("report").result["effects"]
    assert effect["setting"] == "train_data"
    assert {effect["level"], effect["baseline"]} == {"NLP", "tables"}


@pytest.mark.slow
@pytest.mark.parametrize(("low", "doubted"), [(0.3, True), (0.45, False)])
def test_select_warns_of_the_winners_findings_and_of_no_gain(lab, shotcaller, low, doubted):
    for draw in range(3):
        for name, mean in {"good": 0.6 + draw / 100, "bad": 0.2 - draw / 100}.items():
            run = lab.store.reopen(lab.train(name, draw, mean, curve=(0.3,), test={"t": 0.5}))
            run.tags({"shotcaller.findings.dev": f"In topic: {name} is doubtful."})
            run.json(
                "scores/test.json", {"interval": [low, 0.7], "tasks": {"t": {"majority": 0.4}}}
            )
    said = shotcaller("select", "selector=non_adaptive_fb", "selector.budget=6").err
    assert said.count("warning: In topic: good is doubtful.") == 1
    assert "bad is doubtful" not in said
    assert ("The Test interval includes the majority baseline" in said) == doubted


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "words"), [(0.41, "includes"), (0.2, "lies below"), (0.6, None)])
def test_a_test_result_that_is_not_above_the_majority_is_doubted(lab, shotcaller, mean, words):
    scores = {f"task{i}": mean + (-1) ** i * 0.05 for i in range(12)}
    lab.train("only", 0, 0.5, curve=(0.3,), test=scores)
    said = [c for c in shotcaller("report").result["caveats"] if "majority baseline" in c]
    expected = [f"The Test interval {words} the majority baseline"] if words else []
    assert [caveat.partition(",")[0] for caveat in said] == expected


@pytest.mark.slow
def test_a_races_report_speaks_only_of_what_the_race_has(lab, shotcaller):
    lab.train("good", 1, 0.7, curve=(0.3,))
    for name, score in {"good": 0.8, "fair": 0.5, "bad": 0.1}.items():
        run = lab.store.reopen(lab.train(name, 0, score, curve=(0.3,), test=TEST))
        run.json("scores/test.json", split_result(TEST, rows=10).summary())
    shotcaller("report", "selector=race")
    text = page_text()
    assert "These scores use only 1 draw that all share" in text
    assert "15 rows, under 2 sets of demonstrations" in text  # 10 predictions in each of 3 tasks
    assert "too few to say" not in text
    assert "P(best)" not in text and "Belief" not in Path("out/figures/course.svg").read_text()
