"""`simulate` by row, task and step, and on lm-eval's samples."""

import json

import numpy as np
import pytest
from scipy import stats

from shotcaller import ShotcallerError
from shotcaller.commands.simulate import Settings, run
from shotcaller.store.settings import LoggedSelectorSettings


def on(path, selector=(), repeats=3, **arguments):
    selector = LoggedSelectorSettings(**dict(selector))
    return run(Settings(path, selector=selector, repeats=repeats, **arguments))


def csv(tmp_path, header, rows):
    path = tmp_path / "scores.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def samples(folder, task, scores, date="2025-01-31T12-00-00.000001", **keys):
    folder.mkdir(exist_ok=True)
    with (folder / f"samples_{task}_{date}.jsonl").open("a") as file:
        for doc_id, score in enumerate(scores):
            line = {"doc_id": doc_id, "doc_hash": f"{task}{doc_id}", "filter": "none"}
            line |= {"metrics": ["acc", "acc_norm"], "acc": score, "acc_norm": 1 - score}
            print(json.dumps(line | keys), file=file)


def test_by_row_gives_the_cost_and_the_paired_error_of_the_lead(tmp_path, capsys):
    rng = np.random.default_rng(0)
    scores = dict(zip("ab", (rng.random((2, 300)) < [[0.5], [0.53]]).astype(int), strict=True))
    rows = [(name, row, score) for name in scores for row, score in enumerate(scores[name])]
    result = on(csv(tmp_path, "candidate,row,score", rows))
    lead = stats.ttest_rel(
        scores[result["runner_up"]], scores[result["leader"]], alternative="less"
    )
    assert result["gap_bound"] == pytest.approx(lead.confidence_interval(0.95).high)
    assert (result["by"], result["method"], result["correct_rate"]) == ("row", "race", 1)
    assert 0 < result["share_of_table"] <= 1
    assert "may be the luck of these rows" in capsys.readouterr().out


def test_a_run_is_the_mean_over_its_tasks_and_needs_them_all(tmp_path):
    rows = [("a", draw, task, 0.9 if task == "x" else 0.1) for draw in range(3) for task in "xy"]
    rows += [("b", draw, task, 0.6) for draw in range(3) for task in "xy"] + [("a", 3, "x", 0.9)]
    path = csv(tmp_path, "candidate,draw,task,score", rows)
    by_run = on(path, {"method": "paired"}, pilot=False)
    assert (by_run["mean_runs"], by_run["mean_shortfall"]) == (6, 0)
    by_task = on(path, {"method": "non_adaptive_fb", "budget": 2}, 60, by="task", pilot=False)
    assert by_task["mean_runs"] == 2
    assert by_task["correct_rate"] == pytest.approx(3 / 4, abs=0.15)


WHOLE = [(name, draw, task, 0.5 + draw / 9) for name in "ab" for draw in range(4) for task in "xy"]


@pytest.mark.parametrize(("name", "task"), [("Total", ""), ("Total", "x"), ("a", "Average")])
def test_a_total_under_a_table_of_tasks_is_refused(tmp_path, name, task):
    path = csv(tmp_path, "candidate,draw,task,score", [*WHOLE, (name, 24, task, 10.7)])
    with pytest.raises(ShotcallerError, match="line 18 is a summary"):
        on(path)


@pytest.mark.parametrize("column", ["draw", "step"])
def test_a_summary_is_named_even_if_its_score_is_no_number(tmp_path, column):
    rows = [("a", 1, 0.5), ("b", 1, 0.4), ("Mean", 1, "0.45 +- 0.05")]
    with pytest.raises(ShotcallerError, match="line 4 is a summary"):
        on(csv(tmp_path, f"candidate,{column},score", rows))


@pytest.mark.parametrize(
    ("added", "warning"),
    [
        ([], None),
        ([("a", 4, "x", 0.5)], "1 of 9 lack 'y'"),
    ],
)
def test_a_slip_in_a_table_of_tasks_is_named(tmp_path, caplog, added, warning):
    on(csv(tmp_path, "candidate,draw,task,score", WHOLE + added))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(("reduce", "shortfall"), [("last", 0.4), ("best", 0.3)])
def test_by_step_the_screen_misses_a_late_bloomer(tmp_path, reduce, shortfall):
    curves = {name: [0.6, 0.5] for name in "abc"} | {"late": [0.1, 0.9]}
    rows = [(name, 100 * (n + 1), curves[name][n]) for name in curves for n in (1, 0)]
    selector = {"screen": True, "reduce": reduce}
    result = on(csv(tmp_path, "candidate,step,score", rows), selector, epochs=2)
    assert (result["mean_runs"], result["mean_shortfall"]) == (3.5, pytest.approx(shortfall))


@pytest.mark.parametrize(
    ("arguments", "leader"),
    [({}, "small"), ({"weigh": "rows"}, "large"), ({"selector": {"metric": "acc_norm"}}, "large")],
)
def test_lm_evals_samples(tmp_path, arguments, leader):
    samples(tmp_path / "large", "arc_easy", [0.0] * 90, date="2024-01-01T00-00-00.5")
    samples(tmp_path / "large", "arc_easy", [1.0, 0.0] * 45)
    samples(tmp_path / "small", "arc_easy", [0.0] * 95)
    for name in ("large", "small"):
        samples(tmp_path / name, "copa", [name == "small"] * 10)
        samples(tmp_path / name, "copa", [name == "large"] * 10, filter="other")
    result = on(tmp_path, **arguments)
    assert (result["leader"], result["rows"]) == (leader, 100)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"doc_hash": "other"}, "differs between the candidates"),
        ({"acc": [1, 0]}, "no single number for acc"),
        ({"acc": -3.2}, "from 0 to 1"),
        ({"doc_id": 0, "doc_hash": None}, "is there twice"),
    ],
)
def test_samples_that_cannot_be_compared(tmp_path, keys, message):
    samples(tmp_path / "a", "copa", [1, 0, 1])
    samples(tmp_path / "b", "copa", [1, 0, 1], **keys)
    with pytest.raises(ShotcallerError, match=message):
        on(tmp_path)
    with pytest.raises(ShotcallerError, match="samples of one model"):
        on(next((tmp_path / "a").iterdir()))


@pytest.mark.parametrize(
    ("header", "rows", "arguments", "message"),
    [
        ("candidate,row,score", [("a", 1, 1), ("a", 1, 0)], {}, r"line 3: 'a' has a second score"),
        ("candidate,row,score", [("a", 1, 1), ("b", 2, 0)], {}, "share 0 of their 2 rows"),
        ("candidate,step,score", [("a", "final", 1)], {}, "write a number"),
        ("candidate,task,score", [("a", "x", 1), ("b", "x", 0)], {"by": "step"}, "`step` column"),
        ("a,b", [(1, 2)], {"by": "row"}, "needs a file with the columns"),
        ("a,b", [(1, 2)], {"selector": {"max_hours": 1}}, "not hours"),
    ],
)
def test_tables_that_cannot_be_replayed(tmp_path, header, rows, arguments, message):
    with pytest.raises(ShotcallerError, match=message):
        on(csv(tmp_path, header, rows), **arguments)


def results(folder, date="2025-01-31T12-00-00.000001", **keys):
    (folder / f"results_{date}.json").write_text(json.dumps(keys, indent=2))


@pytest.mark.parametrize("maximize", [None, False])
def test_the_results_file_gives_the_direction(tmp_path, maximize):
    for name, errors in {"neat": [0.1, 0.2] * 10, "messy": [0.5, 0.6] * 10}.items():
        samples(tmp_path / name, "speech", errors)
        results(tmp_path / name, higher_is_better={"speech": {"acc": False}})
    result = on(tmp_path, {"maximize": maximize})
    assert (result["leader"], result["lead"]) == ("neat", pytest.approx(0.4))


def test_tasks_may_differ_in_direction(tmp_path):
    for name, (error, right) in {"neat": (0.1, 0.5), "messy": (0.6, 0.6)}.items():
        samples(tmp_path / name, "speech", [error] * 10)
        samples(tmp_path / name, "quiz", [right] * 10)
        results(tmp_path / name, higher_is_better={"speech": {"acc": False}, "quiz": {"acc": True}})
    result = on(tmp_path)
    assert (result["leader"], result["lead"]) == ("neat", pytest.approx((0.5 - 0.1) / 2))


def test_an_error_without_a_results_file_needs_its_direction(tmp_path):
    for name, error in {"neat": 0.1, "messy": 0.6}.items():
        samples(tmp_path / name, "speech", [0] * 10, metrics=["wer"], wer=error)
    with pytest.raises(ShotcallerError, match=r"selector\.maximize=false"):
        on(tmp_path)
    assert on(tmp_path, {"maximize": False})["leader"] == "neat"


def test_metrics_that_are_no_score_of_a_row_are_passed_over(tmp_path, caplog):
    for name, right in {"a": [1, 0] * 5, "b": [1] * 10}.items():
        samples(tmp_path / name, "lambada", right, metrics=["perplexity", "acc"], perplexity=-0.0)
        samples(tmp_path / name, "mrpc", right, metrics=["f1", "acc"], f1=[1, 0])
        samples(tmp_path / name, "wiki", right, metrics=["bits_per_byte"], bits_per_byte=[-9, 5])
    result = on(tmp_path)
    assert (result["leader"], result["lead"], result["rows"]) == ("b", pytest.approx(0.5), 20)
    assert "wiki" in caplog.text


@pytest.mark.parametrize(
    ("earlier", "later", "names"),
    [
        ({"model_name": "old"}, {"model_name": "new"}, ["old", "new"]),
        (
            {"config": {"model_args": "pretrained=m,revision=1,token=secret"}},
            {"config": {"model_args": {"pretrained": "m", "revision": 2, "batch_size": 8}}},
            ["m revision=1", "m revision=2"],
        ),
        ({"n-shot": {"quiz": 0}}, {"n-shot": {"quiz": 5}}, ["m shots=0", "m shots=5"]),
    ],
)
def test_several_candidates_in_one_folder(tmp_path, earlier, later, names):
    for year, right, keys in (2024, 1, earlier), (2025, 0, later):
        samples(tmp_path, "quiz", [right] * 10, f"{year}-01-01T00-00-00.5")
        results(tmp_path, f"{year}-01-01T00-00-00.5", **{"model_name": "m"} | keys)
    result = on(tmp_path)
    assert (result["candidates"], result["leader"]) == (names, names[0])


@pytest.mark.parametrize(("won", "lost"), [(3, 0), (5, 0), (6, 0), (8, 1), (7, 1), (30, 17)])
def test_a_lead_on_few_rows_takes_an_exact_test(tmp_path, capsys, won, lost):
    samples(tmp_path / "a", "quiz", [1] * won + [0] * lost + [1] * 9)
    samples(tmp_path / "b", "quiz", [0] * won + [1] * lost + [1] * 9)
    result, exact = on(tmp_path), stats.binomtest(lost, won + lost)
    assert ("may be the luck" in capsys.readouterr().out) == (exact.pvalue > 0.05)
    lead = (2 * exact.proportion_ci().high - 1) * (won + lost) / (won + lost + 9)
    assert result["gap_bound"] == pytest.approx(max(lead, 0))


@pytest.mark.parametrize("header", ["candidate,draw,score", "candidate,row,score"])
@pytest.mark.parametrize("goal", [{"tolerance": 5}, {"p_value": 0.95}])
def test_a_goal_that_any_choice_meets_is_refused(tmp_path, header, goal):
    path = csv(tmp_path, header, [(name, n, n / 9) for name in "ab" for n in range(9)])
    with pytest.raises(ShotcallerError, match=f"selector.{next(iter(goal))} must be"):
        on(path, goal)


@pytest.mark.parametrize("twin", ["A", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_a_mistyped_name_is_no_further_candidate(tmp_path, twin):
    with pytest.raises(ShotcallerError, match=r"line 18: 'a' and .* spell them alike"):
        on(csv(tmp_path, "candidate,draw,task,score", [*WHOLE, (twin, 4, "x", 0.5)]))
