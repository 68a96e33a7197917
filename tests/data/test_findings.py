"""Each finding, the remedy that it suggests, and honest data that looks alike."""

import gzip
import json
import re

import pytest

from shotcaller.data import starter
from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.findings import check_predictions, check_task, require_scorable, sentences
from shotcaller.data.metaicl import MetaiclData
from shotcaller.data.records import Example
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.errors import ShotcallerError


@pytest.fixture
def found(tmp_path):
    """The message of each check that fires, for a file of these rows."""

    def check(rows, **settings):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        files = FileSettings(**settings)
        [task] = load_suite(SuiteSettings("files", test=(str(path),), files=files), ["test"]).test
        return {finding.check: finding.message for finding in check_task(task)}

    return check


def labelled(labels, **more):
    return [{"text": f"{more} {n}", "label": label, **more} for n, label in enumerate(labels)]


@pytest.mark.parametrize("hidden", [-1, -1.0, "?", "-100", "unknown", "TBD"])
def test_hidden_labels_stop_until_their_rows_are_gone(found, hidden):
    train = labelled([0, 1] * 6, split="train")
    with pytest.raises(ShotcallerError, match=r"rows\.jsonl.* labels seem hidden: take those rows"):
        found(train + labelled([hidden] * 4, split="test"))
    assert found(train) == {}


def test_minus_one_may_be_a_real_label(found):
    assert found(labelled([-1, 0, 1] * 12)) == {}
    few = labelled([-1, 0, 1] * 4, split="train") + labelled([-1, -1], split="test")
    assert found(few) == {}


def test_a_rare_stand_in_can_be_skipped(found):
    rows = labelled([0, 1] * 40 + [-1, -1])
    assert "missing_labels" in found(rows)
    assert "missing_labels" not in found(rows, labels=("bad", "good"), bad_rows="skip")


@pytest.mark.parametrize(
    "rows",
    [
        labelled([0, 1, "unlabeled"] * 8),
        labelled([0, 1, 2, -1] * 8),
        labelled([0, 1] * 8, split="train") + labelled([0, 1, -1] * 4, split="test"),
    ],
)
def test_a_common_stand_in_is_doubted_where_it_fits_no_scale(found, rows):
    assert list(found(rows)) == ["missing_labels"]


def test_hidden_labels_of_multiple_choice_are_all_one_place(found):
    def rows(split, places):
        return [
            {**row, "options": [f"x{n}", f"y{n}"]}
            for n, row in enumerate(labelled(places, split=split))
        ]

    def checks(train, test):
        return list(found(rows("train", train) + rows("test", test), output_as="zero_based"))

    assert checks([0, 1] * 4, [0] * 16) == ["one_place"]
    assert checks([0] * 8, [0] * 16) == checks([0, 1] * 4, [0, 1] * 8) == []


def test_options_in_a_column_of_another_name_are_not_left_unread(found):
    rows = [{**row, "endings": [f"x{n}", f"y{n}"]} for n, row in enumerate(labelled([0, 1] * 4))]
    with pytest.raises(ShotcallerError, match="the model would never see") as caught:
        found(rows)
    settings = re.findall(r"(\w+)=(\w+)", str(caught.value))
    assert found(rows, kind="classification") == {}
    assert found(rows, **dict(settings)) == {}
    assert found(rows, input="{text} {endings.0} {endings.1}") == {}


def test_one_answer_may_be_the_wrong_column(found):
    rows = [{**row, "stars": n % 2} for n, row in enumerate(labelled([True] * 6))]
    assert list(found(rows)) == ["one_label"]
    assert found(rows, output="stars") == {}


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        (" x{}", "y{}", "has a leading space"),
        ("x{}", " y{}", "lacks a leading space"),
        ("x{} ", "y{}", "has a trailing space"),
        ("X{}", "y{}", "has a capital"),
        ("*x{}", "y{}", "has a mark at its start"),
        ("x{}.", "y{}", "has a mark at its end"),
    ],
)
def test_an_option_that_stands_out(found, right, wrong, said):
    def rows(right):
        options = [[wrong.format(n), right.format(n), wrong.format(n + 9)] for n in range(6)]
        return [{"input": f"q{n}", "options": o, "output": o[1]} for n, o in enumerate(options)]

    assert said in found(rows(right))["marked_option"]
    assert found(rows(wrong.replace("y", "x"))) == {}


@pytest.mark.parametrize("labels", [["spam", "not spam"] * 5, [f"city {n}" for n in range(10)]])
def test_an_input_that_holds_its_answer(found, labels):
    rows = [{**row, "both": f"{row['text']} => {row['label']}"} for row in labelled(labels)]
    assert list(found(rows, input="both")) == ["answer_in_input"]
    assert found(rows, input="text") == {}
    assert found(rows, input="{text} Is it spam or not spam? ") == {}


def test_an_answer_after_its_options_or_in_a_script_without_spaces(found):
    assert "answer_in_input" in found(labelled(["up", "down"] * 5), input="{text} up/down: {label}")
    assert "answer_in_input" in found(labelled(["好评", "差评"] * 5), input="{text}这是{label}吧")


@pytest.mark.parametrize(
    "worked",
    [
        "Add them.\n#### {}",
        "So it is $\\boxed{{{}}}$, as $x^{{2}}$ shows.",
        "Add them. The answer is {}.",
        "Add them.\nAnswer: {}",
        "Add them. <answer>{}</answer>",
    ],
)
def test_the_suggested_pattern_picks_the_result(found, worked):
    rows = labelled(map(worked.format, range(6)))
    pattern = re.search("to '(.*)'", found(rows)["worked_answers"])[1]
    assert found(rows, answer_pattern=pattern) == {}
    assert re.search(pattern, rows[5]["label"])[1].rstrip(".") == "5"
    assert "in 6 of 6" in found(rows, answer_pattern="=> (.+)")["pattern_misses"]


def test_long_answers_need_another_metric_or_a_pattern(found):
    rows = labelled(f"{'and so on ' * 10}{n}" for n in range(6))
    assert list(found(rows)) == ["long_answers"]
    assert found(rows, metric="token_f1") == found(rows, answer_pattern=r"\d+") == {}


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
def test_a_guessed_encoding_is_shown_until_it_is_named(tmp_path, caplog, name):
    def warnings(saved_as, **settings):
        caplog.clear()
        data = "input,output\nplain,a\nOn to mówi: proszę,b\n".encode(saved_as)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
        read_tasks(tmp_path / name, FileSettings(**settings))
        return caplog.messages[:]

    [message] = warnings("cp1250")
    assert "as windows-1250, which is a guess. if 'mówi: proszę,b' is wrong" in message.lower()
    assert warnings("cp1250", encoding="cp1250") == warnings("utf-8") == warnings("utf-16") == []


def test_labels_that_macro_f1_leaves_out_are_named(found):
    rows = labelled("abcd" * 2, split="train") + labelled("ab" * 4, split="test")
    assert "2 of the 4 labels, since no scored row has c, d." in found(rows)["unscored_labels"]
    assert found(rows, metric="accuracy") == {}


def test_inputs_with_two_answers_are_counted(found):
    rows = labelled("ab" * 10)
    assert found(rows + rows[:4]) == {}
    assert "rows of 3 inputs disagree" in found(rows + labelled("bab"))["conflicting_answers"]


def test_a_bad_metric_or_pattern_takes_one_line(found):
    with pytest.raises(ShotcallerError, match="task rows: there is no metric called bleu: use one"):
        found(labelled("abab"), metric="bleu")
    with pytest.raises(ShotcallerError, match="`answer_pattern` is not a regular expression"):
        found(labelled("abab"), answer_pattern="(")


def test_predictions_that_are_all_empty_or_equal():
    rows = [Example(str(n), "ab"[n % 2]) for n in range(8)]

    def checks(*by_episode):
        return [finding.check for finding in check_predictions("t", rows, by_episode)]

    assert checks([" "] * 8) == ["empty_predictions"]
    assert checks(["a"] * 8, ["b"] * 8) == ["equal_predictions"]
    assert checks(["a"] * 8, ["a"] * 7 + ["b"]) == []
    [sentence] = sentences(check_predictions(task, rows, [[""] * 8])[0] for task in "tu")
    assert sentence.startswith("In t, u: every prediction is empty")


def test_published_and_built_in_tasks_give_no_finding(real_data):
    data = MetaiclData.in_folder(real_data / "metaicl")
    tasks = [*data.eval_tasks(data.eval_names), *starter.dev_tasks(), *starter.test_tasks()]
    for task in tasks:
        require_scorable(task)
    assert (len(tasks), [found for task in tasks for found in check_task(task)]) == (112, [])
