"""One small file, from the race to the export: which rows are scored, learned and counted."""

import csv
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from shotcaller.data.records import Example
from shotcaller.runs.refit import best_epoch
from shotcaller.scoring.row_effects import GuessedTask, group_of, scored_rows
from shotcaller.scoring.tally import mean_score
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from tests.study.slicing import suite_and_slicer
from tests.survival.commands import Logged

pytestmark = pytest.mark.usefixtures("no_torch")

FILE = ("plugins=[tests.fake_learner]", "model=fake", "suite=single", "suite.root=notes.csv")
BY_ACCURACY = (*FILE, "suite.files.metric=accuracy", "prompt.k=2")


def save(labels):
    with Path("notes.csv").open("w", newline="") as file:
        rows = [(f"This is note number {n}", label) for n, label in enumerate(labels)]
        csv.writer(file).writerows([("text", "label"), *rows])


@pytest.fixture(autouse=True)
def notes(project):
    save(["up", "down", "flat"] * 29)


def files_of(run_id):
    return Path("mlruns/artifacts", run_id, "artifacts")


def inputs(run_id, episode):
    lines = (files_of(run_id) / f"predictions/{episode}.jsonl").read_text().splitlines()
    return {json.loads(line)["input"] for line in lines}


def rows_learned(run_id):
    [task] = json.loads((files_of(run_id) / "training_tasks.json").read_text())
    return task["rows"]


def slices(count, *words):
    suite, slicer = suite_and_slicer(*FILE[2:], "model=tfidf", *words)
    return suite, [slicer.episodes(number, 4, False)[0] for number in range(count)]


@pytest.mark.slow
def test_a_race_scores_all_rows_but_test_and_exports_a_refit_of_its_leader(shotcaller, project):
    words = (*BY_ACCURACY, "trainer.max_epochs=2", "optim.lr=1e-5,2e-5", "selector.max_runs=12")
    result = shotcaller("select", *words).result
    refit, store = result["best_run_id"], Logged(project / "mlruns")
    tested = inputs(refit, "test")
    folds = {}
    for run in (run for run in result["runs"] if run["run_id"] != refit):
        fold = inputs(run["run_id"], "dev_fresh")
        assert folds.setdefault(run["draw"], fold) == fold
        assert not fold & inputs(run["run_id"], "dev") and rows_learned(run["run_id"]) == 53
    scored = Counter(text for fold in (*folds.values(), tested) for text in fold)
    assert (len(scored), set(scored.values())) == (87, {1})

    assert (result["refitted"], rows_learned(refit), result["test_run_id"]) == (True, 70, refit)
    [first] = [
        run
        for run in store.runs()
        if run.info.run_id not in {one["run_id"] for one in result["runs"]}
    ]
    curves, again = store.curves(first.info.run_id), store.curves(refit)
    assert all(curves[name] == again[name] for name in ("dev/mean", "best/epoch", "best/dev_fresh"))
    assert shotcaller("export").result["run_id"] == refit
    assert "70 rows of 1 task" in Path("out/README.md").read_text()
    seed = f"split_seed={first.data.params['split_seed']}"
    on_dev = ("eval", FILE[0], "eval.split=dev", seed)
    assert shotcaller(*on_dev, f"model.run={first.info.run_id}").code == 0
    assert "was trained on rows" in shotcaller(*on_dev, f"model.run={refit}").err

    repeated = shotcaller("select", *words).result
    assert (repeated["best_run_id"], repeated["runs_left_out"]) == (refit, {})
    assert len(store.runs()) == 13
    # A plain run with epochs is not refitted, whatever a selection has done since.
    settings = (f"optim.lr={first.data.params['optim.lr']}", seed, seed.removeprefix("split_"))
    plain = shotcaller("train", *words[:-2], *settings).result
    assert plain["run_id"] == first.info.run_id


@pytest.mark.slow
@pytest.mark.parametrize("test", ["true", "false"])
def test_a_plain_run_without_epochs_learns_from_all_rows_but_test(shotcaller, test):
    run = shotcaller("train", *FILE[2:], "model=tfidf", f"eval.score_test={test}").result
    assert (rows_learned(run["run_id"]), len(inputs(run["run_id"], "dev_fresh"))) == (70, 12)


@pytest.mark.slow
def test_too_few_rows_give_one_bound_everywhere(shotcaller):
    words = (*BY_ACCURACY, "trainer.max_epochs=0", "prompt.k=0", "model.arguments.skill=0.6,0.63")
    done = shotcaller("select", *words)
    result = done.result
    assert (done.code, result["stop_reason"], result["caveats"]) == (0, "rows_exhausted", [])
    assert result["rows_needed"] > 87
    bound = f"{np.ceil(1000 * result['gap_bound']) / 10:g}"
    report, compared = shotcaller("report"), shotcaller("compare")
    shotcaller("export")
    for text in done.out, report.out, compared.out, Path("out/README.md").read_text():
        assert re.findall(
            r"95% confidence.* by more than (\S+) points", text.replace("\\", "")
        ) == [bound]
    gaps = [report.result["candidates"][1]["difference"], report.result["runner_up"]["difference"]]
    assert [gaps[0]["high"], -gaps[1]["low"]] == pytest.approx([result["gap_bound"]] * 2)
    assert compared.result["difference"] == gaps[1]


@pytest.mark.slow
def test_a_diverged_run_counts_as_nothing_right_and_a_lost_one_not_at_all(shotcaller, project):
    words = (*BY_ACCURACY, "trainer.max_epochs=1", "eval.score_test=false")
    shotcaller("train", "-m", *words, "optim.lr=1e-5,1e-2", "split_seed=0,1,2")
    store = Logged(project / "mlruns")
    *_, kept, lost, diverged = store.runs()
    for run in lost, diverged:
        store.client.delete_tag(run.info.run_id, "shotcaller.complete")
        store.client.set_terminated(run.info.run_id, "FAILED")
    store.client.set_tag(lost.info.run_id, "shotcaller.lost", "true")
    result = shotcaller("select").result
    [flaky] = [one for one in result["candidates"] if one["failures"]]
    assert result["failure_score"] == 0
    assert flaky["mean"] == pytest.approx(kept.data.metrics["best/dev_fresh"] / 2)


def test_slices_pass_through_all_rows_but_test_with_the_others_as_demonstrations():
    suite, episodes = slices(10, "suite.files.metric=accuracy")
    for a_pass in episodes[:5], episodes[5:]:
        rows = Counter(episode.task.rows[n] for episode in a_pass for n in episode.rows)
        assert (len(rows), set(rows.values())) == (70, {1})
        assert not rows.keys() & set(suite.test[0].rows)
    assert set(episodes[0].task.rows) != set(episodes[5].task.rows)
    assert all(len(one.demos) == 4 and not {*one.demos} & {*one.task.rows} for one in episodes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [["yes"] * 930 + ["no"] * 70, [f"label {n % 40}" for n in range(1000)], ["yes", "no"] * 500],
)
@pytest.mark.parametrize("skill", [0, 0.7])
def test_macro_f1_on_slices_is_that_of_all_of_dev(labels, skill):
    save(labels)
    suite, episodes = slices(50)
    [task], rng = suite.all_dev_rows, np.random.default_rng(0)
    guesses = {row: row.output if rng.random() < skill else rng.choice(labels) for row in task.rows}

    def f1(rows):
        gold = [row.output for row in rows]
        return f1_score(gold, [guesses[row] for row in rows], labels=list({*gold}), average="macro")

    on_slices = np.mean([f1(episode.task.rows) for episode in episodes])
    assert on_slices == pytest.approx(f1(task.rows), abs=0.01)


def test_a_rows_effect_on_macro_f1_is_the_score_minus_that_without_its_group():
    rng = np.random.default_rng(0)
    rows = [Example(f"Text {n % 25}", label) for n, label in enumerate(rng.choice([*"abc"], 40))]
    guesses = rng.choice([*"abc"], 40).tolist()
    without = {}
    for left_out in rows:
        kept = [n for n, row in enumerate(rows) if row.input != left_out.input]
        gold, guessed = [rows[n].output for n in kept], [guesses[n] for n in kept]
        without[group_of("t", left_out)] = f1_score(gold, guessed, average="macro")
    centre = np.mean(list(without.values()))
    found = scored_rows([GuessedTask("t", "macro_f1", rows, [guesses])])
    assert found.effects == pytest.approx({group: centre - f1 for group, f1 in without.items()})


def test_the_refit_stops_at_the_epoch_that_is_best_over_all_runs():
    curves = {"a": {0: 1.0, 1: 0.9, 2: 0.8, 3: 0.1}, "b": {1: 0.2, 2: 0.6, 3: 0.7}, "c": {1: 0.5}}
    assert best_epoch(SimpleNamespace(history=lambda id, _: curves[id]), curves) == 2


@pytest.mark.parametrize("seed", range(3))
def test_two_rows_of_a_rare_label_settle_nothing_under_macro_f1(seed):
    """One finds every rare row of the file, which may well be luck."""
    gold = ["up", "down"] * 78 + ["odd", "rare"] * 2
    rows = [Example(f"Text {n}", label) for n, label in enumerate(gold)]
    guesses = {"lucky": gold, "other": [*gold[:-1], "up"]}

    def launch(requests):
        for request in requests:
            fold = [*np.random.default_rng([seed, request.draw]).choice(156, 26, False)]
            fold += [156 + 2 * (request.draw % 2), 157 + 2 * (request.draw % 2)]
            texts = [guesses[request.candidate][n] for n in fold]
            task = GuessedTask("t", "macro_f1", [rows[n] for n in fold], [texts])
            yield replace(Outcome.of(request, mean_score([task])), rows=scored_rows([task]))

    verdict = run_selection(list(guesses), SelectorSettings(tolerance=0.1), (), launch)
    assert (verdict.best, verdict.stop_reason) == ("lucky", "rows_exhausted")


@pytest.mark.slow
def test_a_refit_is_not_scored_on_its_rows_as_a_dev_task_of_a_suite(shotcaller):
    run = shotcaller("train", *FILE[2:], "model=tfidf").result["run_id"]
    as_dev = ("suite=files", "suite.dev=[notes.csv]", "eval.split=dev")
    assert "give suite.dev a file without" in shotcaller("eval", f"model.run={run}", *as_dev).err
