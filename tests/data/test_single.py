import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from shotcaller.data.episodes import drawn_episodes
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.single import seen_before
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError

LABELS = ["good"] * 60 + ["bad"] * 30 + ["mixed"] * 10
ROWS = [(f"This is review number {n} of a kettle that boils", x) for n, x in enumerate(LABELS)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, name="reviews.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "split")[: len(rows[0])], *rows])
    return Path(name)


def single(rows=ROWS, **settings):
    return load_suite(SuiteSettings("single", save(rows), **settings))


def parts(suite, seed=0):
    [train] = open_training_data(TrainDataSettings("suite"), suite).sample(seed).tasks
    return train.rows, suite.dev(seed)[0].rows, suite.test[0].rows


def inputs(rows):
    return {"".join(row.input.casefold().split()) for row in rows}


def test_every_row_is_on_one_side_and_the_labels_are_in_proportion():
    suite = single(dev_share=0.2)
    for seed in range(5):
        train, dev, test = parts(suite, seed)
        assert sorted((row.input, row.output) for row in train + dev + test) == sorted(ROWS)
        for rows in dev, test:
            assert Counter(row.output for row in rows) == {"good": 12, "bad": 6, "mixed": 2}
        assert set(suite.test[0].pool) < set(suite.dev(seed)[0].pool) == set(train)
    # What eval.max_rows=10 scores, though the file is sorted by label.
    assert Counter(row.output for row in test[:10]) == {"good": 6, "bad": 3, "mixed": 1}
    assert len({suite.dev(seed)[0].rows for seed in range(5)}) == 5


def test_the_files_order_and_label_words_move_no_row():
    words = FileSettings(labels={"good": "a", "bad": "z", "mixed": "m"})
    plain, other = single(), single(ROWS[::-1], files=words)
    assert list(map(inputs, parts(plain, 3))) == list(map(inputs, parts(other, 3)))


@pytest.mark.parametrize("rows", [8, 23, 87, 100])
@pytest.mark.parametrize("test_share", [0.1, 0.2, 0.5])
def test_cross_validation_scores_each_row_once_a_pass_and_trains_on_no_fewer(rows, test_share):
    shared = {"test_share": test_share, "files": FileSettings(metric="accuracy")}
    suite = single(ROWS[::-1][5:][:rows], **shared)
    drawn = single(ROWS[::-1][5:][:rows], **shared, dev_share=0.2)
    assert suite.test == drawn.test
    others = Counter(parts(drawn)[0] + parts(drawn)[1])
    for first in 0, suite.folds:
        scored = Counter()
        for seed in range(first, first + suite.folds):
            train, (fold, choosing) = parts(suite, seed)[0], suite.single.held_out(seed)
            assert fold and choosing and Counter([*train, *fold, *choosing]) == others
            assert len(train) >= len(parts(drawn, seed)[0])
            scored.update(fold)
        assert scored == others
    assert Counter(suite.single.training(3, on_all_rows=True).rows) == others


def test_each_pass_has_other_folds_with_the_labels_in_proportion():
    data = single().single
    folds = [data.held_out(seed)[0] for seed in range(2 * data.folds)]
    assert (data.folds, len(set(map(frozenset, folds)))) == (6, 12)
    for labels in (Counter(row.output for row in fold) for fold in folds):
        assert (labels["good"], labels["bad"], labels["mixed"] in (1, 2)) == (8, 4, True)


def test_under_macro_f1_every_fold_has_the_rare_label():
    suite = single(ROWS[:64])
    for seed in range(12):
        train, (fold, choosing) = parts(suite, seed)[0], suite.single.held_out(seed)
        assert {row.output for row in fold} == {row.output for row in train} == {"good", "bad"}
        assert (len(train), bool(choosing), {*train} & {*fold}) == (38, True, set())


def test_a_refit_adds_to_a_draws_shots_and_keeps_their_cap():
    data = single().single
    drawn, more = (data.training(0, 8, on_all_rows).rows for on_all_rows in (False, True))
    assert set(drawn) < set(more)
    assert Counter(row.output for row in more) == {"good": 8, "bad": 8, "mixed": 8}


@pytest.mark.parametrize("dev_share", [0.2, None])
def test_repeated_inputs_stay_on_one_side(dev_share):
    repeats = [(f" {text.upper()}", "bad") for text, _ in ROWS[::2]]
    suite = single(ROWS + repeats + [("Fine", "good")] * 60, dev_share=dev_share)
    for seed in range(5):
        train, dev, test = map(inputs, parts(suite, seed))
        assert len(train | dev | test) == len(train) + len(dev) + len(test) == 101
    if dev_share:
        assert [len(rows) for rows in parts(suite)] == pytest.approx([126, 42, 42], abs=2)


def test_a_shared_instruction_is_no_repeat():
    rows = [
        {"input": "Pick one.", "options": [f"a{n}", f"b{n}"], "output": f"a{n}"} for n in range(50)
    ]
    Path("pick.jsonl").write_text("\n".join(map(json.dumps, rows)))
    suite = load_suite(SuiteSettings("single", Path("pick.jsonl")))
    assert list(map(len, parts(suite))) == [30, 10, 10]


@pytest.mark.parametrize("given", [["test"], ["dev"], ["dev", "test"]])
def test_a_split_column_is_respected(given, caplog):
    marks = (["train"] * (5 - len(given)) + given) * 20
    rows = [(*row, mark) for row, mark in zip(ROWS, marks, strict=True)]
    suite = single([*rows, (*ROWS[4], "train")])
    assert "left out 1 row" in caplog.text
    assert suite.single.dev_was_trained_on({"reviews_train"}) == ("dev" not in given)
    for seed in range(3):
        found = dict(zip(("train", "dev", "test"), parts(suite, seed), strict=True))
        assert sum(map(len, found.values())) == 100
        for split in given:
            assert {row.input for row in found[split]} == {t for t, _, s in rows if s == split}


def test_the_fresh_episode_has_other_rows():
    suite = single()
    [first], [fresh] = (
        drawn_episodes(suite.dev(1), 4, suite.dev_rows(100, 1), 1, fresh) for fresh in (False, True)
    )
    assert sorted(first.rows + fresh.rows) == list(range(20))


def test_a_model_may_be_scored_on_the_test_rows_that_it_was_kept_from_and_no_others():
    suite = single()
    seen = {"reviews_train", "reviews_dev", suite.provenance["held_out"]}
    assert seen_before(suite.test, seen) == seen_before(single(dev_share=0.3).test, seen) == []
    whole_file = load_suite(SuiteSettings("files", test=("reviews.csv",)), ["test"])
    for other in whole_file, single(test_share=0.3), single(ROWS[20:]):
        assert seen_before(other.test, seen) == ["reviews"]
    assert seen_before(suite.test, {"reviews"}) == ["reviews"]


def test_the_file_as_other_training_data_is_a_leak():
    suite = single()
    with pytest.raises(ShotcallerError, match="use train_data=suite"):
        open_training_data(TrainDataSettings("files", Path("reviews.csv")), suite)
    copy = save(ROWS, "copy.csv")
    with pytest.raises(ShotcallerError, match="repeats the Test task reviews in 20 rows"):
        open_training_data(TrainDataSettings("files", copy), suite).sample(0)
    dropping = open_training_data(TrainDataSettings("files", copy, on_leak="drop"), suite)
    assert set(dropping.sample(2).tasks[0].rows) == set(parts(suite, 2)[0])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: load_suite(SuiteSettings("single")), "needs suite.root"),
        (lambda: single(ROWS[58:62]), "too few different inputs"),
        (lambda: single([("same", label) for label in LABELS]), "too few different inputs"),
        (lambda: single([(*row, "test") for row in ROWS]), "marks no row as train"),
        (lambda: single(test_share=0.5, dev_share=0.5), "leave no training rows"),
        (lambda: single(test=("a",)), "takes no suite.test"),
        (lambda: parts(load_suite(SuiteSettings())), "train_data=suite needs suite=single"),
        (lambda: TrainDataSettings("suite", Path("a.csv")), "reads no train_data.path"),
    ],
)
def test_faults_take_one_line(make, said):
    with pytest.raises(ShotcallerError, match=said):
        make()
