"""Near copies and groups stay on one side of every split, and count once."""

import csv
import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from shotcaller.data.copies import gist
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.single import held_out_mark, seen_before
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError
from tests.study.slicing import suite_and_slicer

TEXT = "The kettle's lid doesn't close, and it leaks"
COPIES = (
    "{}.",
    "{}!!",
    "\u201c{}\u2026\u201d",
    "RT @some_one: {} http://t.co/Ab1",
    "{} https://example.com/a?b=2",
)
BY_CUSTOMER = FileSettings(input="text", output="label", group="customer")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, name="notes.csv", third="split"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", third)[: len(rows[0])], *rows])
    return Path(name)


def note(number):
    return f"Parcel {number} came in a box that was soaked through"


def number_of(row):
    return int(row.input.partition("Parcel ")[2].split()[0])


def copied(count=40):
    labels = random.Random(0).choices(["up", "down"], k=count)
    return [(copy.format(note(n)), labels[n]) for n in range(count) for copy in COPIES]


def by_customer(count=30, also=()):
    texts = [[*(f"{note(n)} on day {day}" for day in range(4)), *also] for n in range(count)]
    return [(text, "ab"[n % 2], f"c{n}") for n in range(count) for text in texts[n]]


def sides(suite, seed):
    data = suite.single
    dev = data.held_out(seed) if data.folds else [data.dev(seed).rows]
    return data.training(seed).rows, *dev, data.test.rows


def assert_apart(parts, key):
    sets = [set(map(key, rows)) for rows in parts]
    assert all(sets) and sum(map(len, sets)) == len(set.union(*sets))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *((TEXT, copy.format(TEXT)) for copy in COPIES),
        (f"{TEXT};", f"({TEXT}?)"),
        (TEXT, "the kettles lid doesnt close and it leaks"),
        (TEXT, TEXT.replace("'", "\u2019").replace(",", " \u2013") + "\u200b"),
        (TEXT, "Fwd: " + TEXT.replace("'", "&#39;") + "<br />"),
        *(
            (f"{sign} Hello, the lid broke: it leaks!", f"{sign} Hello! The lid broke - it leaks")
            for sign in ("amazon.com", "[Ticket]", "Item(s)", "2/10")
        ),
        ("It cost 3.50, or 20 for ten.", "It cost 3.50, or 20 for ten!"),
        ("Solve x + 2 = 5. Show the steps.", "Solve x + 2 = 5 Show the steps"),
        ("这个水壶漏水\uff0c很失望。", "这个水壶漏水很失望\uff01"),
        ("यह केतली बहुत अच्छी है।", "यह केतली बहुत अच्छी है"),
    ],
)
def test_near_copies_have_one_gist(one, other):
    assert gist(one) == gist(other)


@pytest.mark.parametrize(
    "texts",
    [
        ("What is (2+3)*4?", "What is 2+3*4?", "What is 2-3*4?", "What is 23*4?"),
        ("It was 3.5 degrees", "It was 35 degrees", "It was -35 degrees", "It was 3, 5 degrees"),
        ("Simplify x - (y - z)", "Simplify x - y - z", "Simplify xyz"),
        ("take 5% off", "take $5 off", "take 5 off", "5!", "5"),
        ("print(a)", "print('a')", "print[a]", "print(a);", "print(a,)"),
        ("return !done", "return done", "return done;", "if a != b", "if a = b"),
        ("ls -l", "ls l", "I write C#", "I write C++", "I write C"),
        (":)", ":(", ":-)", ":D", ";D", "...", "?", "!", "", "\U0001f600", "\U0001f621"),
        ("The service today :)", "The service today :(", "The service today \U0001f621"),
        ("http://pay-pal.test/a", "http://paypal.test/a", "see http://a.test", "see http://b.test"),
    ],
)
def test_texts_that_differ_in_sense_have_their_own(texts):
    assert len(set(map(gist, texts))) == len(texts)


@pytest.mark.parametrize("dev_share", [None, 0.2])
def test_near_copies_stay_on_one_side_whatever_the_files_order(dev_share):
    suite = load_suite(SuiteSettings("single", save(copied()), dev_share=dev_share))
    backwards = load_suite(SuiteSettings("single", save(copied()[::-1]), dev_share=dev_share))
    for seed in range(8):
        assert_apart(parts := sides(suite, seed), number_of)
        assert (sum(map(len, parts)), len(parts[-1])) == (200, 40)
        assert set(parts[-1]) == set(sides(backwards, seed)[-1])


def test_a_slice_has_no_twin_among_its_demonstrations():
    _, slicer = suite_and_slicer("suite=single", f"suite.root={save(copied(8))}", "model=tfidf")
    for number in range(6):
        [episode] = slicer.episodes(number, 8, False)
        assert_apart([episode.task.rows, episode.demos], number_of)


def test_an_emoji_makes_no_new_row_unless_it_changes_the_answer():
    rows = [(note(n), "up", "test") for n in range(10)]
    rows += [(f"{note(n)} \U0001f600", "up" if n < 3 else "down", "train") for n in range(30)]
    data = load_suite(SuiteSettings("single", save(rows))).single
    assert set(map(number_of, data.training(0, on_all_rows=True).rows)) == set(range(3, 30))


def test_a_link_that_is_the_input_makes_no_copy():
    rows = [(f"Is this address safe to open? http://{n}.test", "ny"[n % 2]) for n in range(100)]
    suite = load_suite(SuiteSettings("single", save(rows[:50])))
    assert (suite.single.joined_rows, len(suite.test[0].rows)) == (0, 10)
    more = open_training_data(TrainDataSettings("files", save(rows[50:], "more.csv")), suite)
    assert len(more.sample(0).tasks[0].rows) == 50


def test_a_group_stays_on_one_side_and_a_copy_joins_two():
    rows = [*by_customer(), (f"{note(0)} on day 0!", "a", "c7")]
    suite = load_suite(SuiteSettings("single", save(rows, third="customer"), files=BY_CUSTOMER))
    for seed in range(8):
        assert_apart(parts := sides(suite, seed), lambda row: row.group.replace("c7", "c0"))
        assert sum(map(len, parts)) == 121


def test_a_text_of_every_group_does_not_make_them_one(caplog):
    path = save(by_customer(also=["Thanks!"]), third="customer")
    suite = load_suite(SuiteSettings("single", path, files=BY_CUSTOMER))
    assert "left out 29 rows whose input another group has too" in caplog.text
    assert_apart(sides(suite, 0), lambda row: row.group)
    assert_apart(sides(suite, 0), lambda row: row.input)


def test_too_few_groups_name_the_setting():
    with pytest.raises(ShotcallerError, match=r"too few groups .* suite\.files\.group"):
        load_suite(
            SuiteSettings("single", save(by_customer(2), third="customer"), files=BY_CUSTOMER)
        )


def test_given_test_rows_stay_whole_and_their_near_copies_leave_training(caplog):
    test = [(f"{note(n)}{end}", "ab"[n % 2], "test") for n in range(10) for end in ".?"]
    train = [(f"{note(n)}!", "ab"[n % 2], "train") for n in range(7, 40)]
    suite = load_suite(SuiteSettings("single", save(test + train)))
    assert "left out 3 rows" in caplog.text
    assert Counter(row.input for row in suite.test[0].rows) == Counter(row[0] for row in test)
    assert set(map(number_of, suite.single.training(0, None, True).rows)) == set(range(10, 40))
    # An earlier release had the same Test rows, but trained on those three.
    assert seen_before(suite.test, {held_out_mark(suite.test[0])}, suite.single) == ["notes"]
    assert seen_before(suite.test, {suite.single.mark}, suite.single) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "test", "train"),
    [("banking77_5shot", 3080, 385), ("clinc150_10shot", 4500, 1500), ("trec", 500, 5452)],
)
def test_published_splits_keep_their_test_rows(real_data, name, test, train):
    data = load_suite(SuiteSettings("single", real_data / f"classification/{name}.csv")).single
    assert len(data.test.rows) == test
    assert 0.99 * train < len(data.training(0, on_all_rows=True).rows) < train


def test_a_files_task_has_no_twin_of_a_scored_row_as_a_demonstration():
    rows = [(*row, "test") for row in copied(10)] + [(*row, "train") for row in copied(20)[40:]]
    rows = [(text + "?" * (split == "train"), label, split) for text, label, split in rows]
    [task] = load_suite(SuiteSettings("files", test=(str(save(rows)),)), ["test"]).test
    assert set(map(number_of, task.pool)) == set(range(10, 20))
    assert sorted(Counter(row.unit for row in task.rows).values()) == [5] * 10


def test_dev_rows_that_copy_test_rows_choose_nothing():
    def suite(dev):
        test = save([(f"{note(n)}.", "ab"[n % 2], "test") for n in range(20)])
        dev = save([(f"{note(n)}!", "ab"[n % 2], "test") for n in dev], "other.csv")
        return load_suite(SuiteSettings("files", dev=(str(dev),), test=(str(test),)))

    first = suite(range(15, 60))
    tested, chosen = (set(map(number_of, t.rows)) for t in (*first.test, *first.all_dev))
    assert tested & set(range(15, 20)) and chosen and not tested & chosen
    with pytest.raises(ShotcallerError, match="every row of other copies a Test row"):
        suite(sorted(tested))


@pytest.mark.parametrize("copy", COPIES[1:])
def test_training_data_that_nearly_copies_test_stops_or_is_dropped(copy):
    test = save([(f"{note(n)}.", "ab"[n % 2]) for n in range(20)])
    path = save([(copy.format(note(n)), "ab"[n % 2]) for n in range(30)], "other.csv")
    suite = load_suite(SuiteSettings("files", dev=(), test=(str(test),)))
    settings = TrainDataSettings("files", path)
    with pytest.raises(ShotcallerError, match=r"repeats the Test task notes in 20 rows.*=drop"):
        open_training_data(settings, suite).sample(0)
    [task] = open_training_data(replace(settings, on_leak="drop"), suite).sample(0).tasks
    assert list(map(number_of, task.rows)) == list(range(20, 30))


def test_only_a_draw_that_loses_near_copies_of_dev_rows_is_a_new_one():
    dev = save([(f"{note(n)}.", "ab"[n % 2]) for n in range(20)])
    suite = load_suite(SuiteSettings("files", dev=(str(dev),), test=()))
    for end, is_new in (".", False), ("!", True):
        path = save([(note(n) + end, "ab"[n % 2]) for n in range(30)], "other.csv")
        data = open_training_data(TrainDataSettings("files", path), suite)
        assert_apart([data.sample(0).tasks[0].rows, suite.all_dev[0].rows], number_of)
        assert bool(data.screened_digest(0)) == is_new


@pytest.mark.parametrize("in_memory", [0, 10**6])
def test_training_data_from_a_test_rows_group_stops(in_memory, monkeypatch):
    monkeypatch.setattr("shotcaller.data.store.IN_MEMORY_BYTES", in_memory)
    monkeypatch.setenv("SHOTCALLER_CACHE", "cache")
    rows = by_customer()
    suite = load_suite(SuiteSettings("single", save(rows, third="customer"), files=BY_CUSTOMER))
    path = save([(f"Later: {text}", *rest) for text, *rest in rows], "later.csv", "customer")
    with pytest.raises(ShotcallerError, match="repeats the Test task notes in 24 rows"):
        open_training_data(TrainDataSettings("files", path, files=BY_CUSTOMER), suite).sample(0)


def test_a_mark_alone_knows_its_file_under_another_name():
    rows = [(note(n), "ab"[n % 2]) for n in range(100)]
    seen = {"notes_train", load_suite(SuiteSettings("single", save(rows))).single.mark}
    path = save(rows, "renamed.csv")
    same = load_suite(SuiteSettings("single", path))
    assert seen_before(same.test, seen, same.single) == []
    assert same.single.dev_was_trained_on(seen)
    whole = load_suite(SuiteSettings("files", test=(str(path),)), ["test"])
    for suite in whole, load_suite(SuiteSettings("single", path, test_share=0.5)):
        assert seen_before(suite.test, seen, suite.single) == ["renamed"]


def test_a_files_task_draws_its_demonstrations_in_whole_sets_of_copies():
    [task] = load_suite(SuiteSettings("files", test=(str(save(copied())),)), ["test"]).test
    assert (len(task.pool), len(task.rows)) == (50, 150)
    assert_apart([task.pool, task.rows], number_of)


def test_a_column_of_any_name_holds_rows_out():
    def load(rest, held_out):
        rows = [(note(n), "ab"[n % 2], held_out if n >= 70 else rest) for n in range(100)]
        return load_suite(SuiteSettings("single", save(rows, third="partition"))).single

    assert sorted(map(number_of, load("train_set", "test_set").test.rows)) == list(range(70, 100))
    with pytest.raises(ShotcallerError, match="line 2: no split, though other rows"):
        load("", "test")


def test_the_quick_looks_change_no_gist(monkeypatch):
    rng = random.Random(0)
    words = ("the kettle leaks at its lid", "rt", "re", "www", "http://", "t.co", "via", "br", "ab")
    pieces = [*words, *words, *" " * 12, *"x1.,?'\"_-!;:/@<>()=−×"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(5000)]
    quick = list(map(gist.__wrapped__, texts))
    for name in ("_MAY_BE_TRIMMED", "_MAY_BE_FORMAL"):
        monkeypatch.setattr(f"shotcaller.data.copies.{name}", re.compile(""))
    assert quick == list(map(gist.__wrapped__, texts))
