"""The shapes of published data sets, and the remedies that errors and doubts suggest."""

import json
import re

import pytest

from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.record import column_text
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import Example
from tests.data.reading import read_eval_tasks

QUIZ = [
    Example("Which is wet?", "rain", ("sand", "rain", "chalk")),
    Example("Which is hot?", "lava", ("lava", "frost", "hail")),
]
PAIRS = [Example(row.input, row.output) for row in QUIZ]
HEADLESS = "Which is wet?,sand,rain,chalk,B\nWhich is hot?,lava,frost,hail,A\n"
ARC = [
    {
        "question": {
            "stem": row.input,
            "choices": [{"label": n, "text": t} for n, t in zip(names, row.options, strict=True)],
        },
        "answerKey": names[row.options.index(row.output)],
    }
    for row, names in zip(QUIZ, ("ABC", "123"), strict=True)
]
ARC_SETTINGS = {"input": "question.stem", "output_as": "letter"}
SCORED = [
    {"input": row.input, "target_scores": {o: int(o == row.output) for o in row.options}}
    for row in QUIZ
]
CHAT = [
    {"messages": [*before, {"role": "user", "content": a}, {"role": "assistant", "content": b}]}
    for before, (a, b) in zip(
        ([{"role": "system", "content": "Be brief."}], []),
        [(row.input, row.output) for row in QUIZ],
        strict=True,
    )
]
QAS = [{"question": r.input, "answers": [{"text": r.output, "answer_start": 0}]} for r in QUIZ]
SQUAD = {
    "version": "2",
    "data": [
        {"title": "T", "paragraphs": [{"context": c, "qas": [q]}]}
        for c, q in zip("xy", QAS, strict=True)
    ],
}
LISTS = [[row.input, row.output] for row in QUIZ]
INSTANCES = [{"input": row.input, "output": [row.output]} for row in QUIZ]
INSTRUCTIONS = {
    "Task": "t",
    "Negative Examples": [{"input": "a", "output": "b"}],
    "Instances": INSTANCES,
}


@pytest.mark.parametrize(
    ("name", "content", "settings", "rows"),
    [
        ("a.csv", HEADLESS, {"header": False}, QUIZ),
        (
            "a.csv",
            HEADLESS,
            {"header": False, "input": "0", "options": ("1", "2", "3"), "output": "4"}
            | {"output_as": "letter"},
            QUIZ,
        ),
        ("a.xlsx", {"S": LISTS}, {"header": False}, PAIRS),
        ("a.jsonl", ARC, {**ARC_SETTINGS, "options": "question.choices.text"}, QUIZ),
        (
            "a.jsonl",
            ARC[:1],
            {**ARC_SETTINGS, "options": tuple(f"question.choices.{n}.text" for n in range(3))},
            QUIZ[:1],
        ),
        ("a.json", json.dumps({"name": "n", "examples": SCORED}), {}, QUIZ),
        ("a.jsonl", [row | {"target": "Why."} for row in SCORED], {}, QUIZ),
        ("a.parquet", SCORED, {"options": "target_scores"}, QUIZ),
        ("a.jsonl", CHAT, {"input": "messages.-2.content", "output": "messages.-1.content"}, PAIRS),
        ("a.json", json.dumps(SQUAD), {}, PAIRS),
        (
            "a.json",
            json.dumps(SQUAD),
            {"input": "{title} {context} {question}", "output": "answers.text"},
            [Example("T x Which is wet?", "rain"), Example("T y Which is hot?", "lava")],
        ),
        ("a.jsonl", [{"context": "x", "qas": QAS}, {}], {}, PAIRS),
        ("a.json", json.dumps(LISTS), {}, PAIRS),
        ("a.json", json.dumps([["answer", "text"], *(pair[::-1] for pair in LISTS)]), {}, PAIRS),
        (
            "a.json",
            json.dumps({"columns": ["label", "text"], "data": [p[::-1] for p in LISTS]}),
            {},
            PAIRS,
        ),
        ("a.json", json.dumps(INSTRUCTIONS), {}, PAIRS),
        (
            "a.json",
            json.dumps(INSTRUCTIONS | {"Definition": ["Say."]}),
            {"input": "{Definition} {input}"},
            [Example(f"Say. {row.input}", row.output) for row in QUIZ],
        ),
        ("a.txt", "__label__rain Which is wet?\n\n__label__lava Which is hot?\n", {}, PAIRS),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_published_layouts(read, name, content, settings, rows):
    assert read(name, content, **settings) == rows


def test_lists_of_pairs_by_split(save):
    path = save("a.json", json.dumps({"train": LISTS * 2, "val": LISTS, "test": LISTS[:1]}))
    [task] = read_tasks(path, FileSettings())
    assert {split: len(rows) for split, rows in task.splits.items()} == {
        "train": 4,
        "dev": 2,
        "test": 1,
    }


def test_an_outer_value_is_reached_by_its_path_when_an_inner_one_has_its_name(read):
    answers = [{"text": "yes", "label": "right"}]
    passages = [{"passage": {"text": "P", "questions": [{"question": "Q", "answers": answers}]}}]
    settings = {"input": "{passage.text} {question} {text}", "output": "label"}
    assert read("a.jsonl", passages * 2, **settings) == [Example("P Q yes", "right")] * 2


@pytest.mark.parametrize("words", [["x", "y"], {"x": 0, "y": 1}, {"0": "x", "1": "y"}])
def test_a_list_of_labels_beside_the_data_is_named_and_not_read(save, caplog, words):
    save("d/names.json", json.dumps(words))
    [task] = read_tasks(save("d/a.csv", "text,category\na,x\nb,y\n").parent, FileSettings())
    assert task.splits[""] == [Example("a", "x"), Example("b", "y")]
    assert "not of rows: names.json" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"labels": ("0", "1")}])
def test_one_and_one_point_zero_are_one_label(read, settings):
    rows = read("a.jsonl", labelled(1, 0, 1, 0, 1.0, 0.0), **settings)
    assert [(row.output, row.options) for row in rows] == [(n, ("0", "1")) for n in "101010"]


def labelled(*labels):
    return [{"text": f"t{number}", "label": label} for number, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("name", "content", "settings", "remedy", "outputs"),
    [
        ("a.csv", HEADLESS, {}, r"set (header)=(false)", "rain lava"),
        ("a.jsonl", CHAT, {}, r"(input|output)=(\S+content)", "rain lava"),
        (
            "a.jsonl",
            ARC,
            {"options": "question.choices.text", "output_as": "letter"},
            r"()as in (\S+)\.$",
            None,
        ),
        (
            "a.jsonl",
            ARC,
            ARC_SETTINGS | {"options": "question.choices"},
            r"()as in (\S+)\.$",
            "rain lava",
        ),
        ("a.jsonl", QAS, {"output": "answers"}, r"()as in (\S+)\.$", "rain lava"),
        (
            "a.jsonl",
            [{"x": {"y": "q"}, "label": "a"}],
            {},
            r"Set `(input)` to one of \['(.+?)'",
            "a",
        ),
        ("a.csv", "text,A,B,label\nq,x,y,B\n", {}, r"`(output_as)` to (\w+)", "y"),
        ("a.csv", "text,A,B,label\nq,x,y,2.0\n", {}, r"`(output_as)` to (\w+)", "y"),
        ("a.jsonl", labelled([1, 0], [0, 1]), {}, r"one-hot.* (output)=(\S+)\.", "1 0"),
        ("a.jsonl", labelled([0.2, 0.8], [1.0, 0.0]), {}, r"(output)=(\S+)\.", "0.2 1.0"),
        ("a.csv", "text,label\nq,a\nr,\n", {}, r"`(bad_rows)` to (\w+)", "a"),
        (
            "a.xlsx",
            {
                "S": [
                    ["text", "label", "x"],
                    ["q", "#N/A", 1],
                    ["#REF!", "b", 2],
                    ["r", "a", "#N/A"],
                ]
            },
            {},
            r"row 2: 'label' holds the error #N/A.*`(bad_rows)` to (\w+)",
            "a",
        ),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_remedy_works_when_followed(
    save, read, refusal, name, content, settings, remedy, outputs
):
    message = refusal(save(name, content), **settings)
    changes = dict(re.findall(remedy, message))
    assert changes, message
    if path := changes.pop("", None):  # It replaces the setting that named the column.
        column = re.search(r": '(\S+)' holds", message)[1]
        changes[next((key for key in settings if settings[key] == column), "input")] = path
    if "header" in changes:
        changes["header"] = False
    rows = read(name, content, **settings | changes)
    assert rows == QUIZ if outputs is None else [row.output for row in rows] == outputs.split()


def test_a_mistyped_option_column_does_not_become_a_word(save, refusal):
    path = save("a.csv", "text,x,y,z,label\nq,1,2,3,A\n")
    message = refusal(path, options=("x", "y", "zz"), output_as="letter")
    assert "`options` names 'zz', which is no column" in message


def test_a_harness_task_is_named_and_its_remedy_works(save, refusal):
    save("rows.jsonl", [{"q": row.input, "o": row.options, "a": row.output} for row in QUIZ])
    theirs = 'dataset_path: json\ndoc_to_text: "{{q}}"\ndoc_to_choice: o\ndoc_to_target: a\n'
    assert "lm-evaluation-harness" in refusal(save("t.yaml", theirs))
    ours = save("t.yaml", 'path: rows.jsonl\ninput: "{q}"\noptions: o\noutput: a\n')
    assert read_tasks(ours, FileSettings())[0].splits[""] == QUIZ


SUMS = "text,A,B,C,label\n1+1,1,2,3,1\n2-2,2,1,0,2\n"


@pytest.mark.parametrize(
    ("name", "content", "settings", "checks"),
    [
        ("a.csv", SUMS, {}, ["answers_may_be_places"]),
        ("a.csv", SUMS, {"output_as": "zero_based"}, []),
        ("a.csv", SUMS + "3+4,7,8,9,7\n", {}, []),
        ("a.jsonl", labelled(2, 1, 2, 1), {}, []),
        ("a.jsonl", labelled(["2", "two"], ["2", "two", "II"], ["2", "two"], ["1", "1"]), {}, []),
        ("a.csv", "text,label\na,#N/A\nb,c\n", {}, ["spreadsheet_errors"]),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else "",
)
def test_doubts_reach_the_task(save, name, content, settings, checks):
    [task] = read_eval_tasks(save(name, content), FileSettings(**settings))
    assert [doubt.check for doubt in task.doubts] == checks


@pytest.mark.parametrize(
    ("name", "content", "places"),
    [
        ("a.csv", 'Title\n\ntext,label\n"a\r\nb",x\n\nc,y\n', ["line 4", "line 7"]),
        (
            "a.jsonl",
            '\n{"text": "a", "label": "x"}\n\n{"text": "c", "label": "y"}',
            ["line 2", "line 4"],
        ),
        ("a.json", json.dumps(labelled("x", "y"), indent=1), ["line 2", "line 6"]),
        ("a.json", json.dumps(labelled("x", "y")), ["line 1, row 1", "line 1, row 2"]),
        (
            "a.xlsx",
            {"S": [["text", "label"], ["a", "x"], [], ["c", "y"]]},
            ["sheet S, row 2", "sheet S, row 4"],
        ),
        ("a.parquet", labelled("x", "y"), ["row 1", "row 2"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_a_row_knows_its_place_and_its_columns(read, tmp_path, name, content, places):
    rows = read(name, content, kind="classification")
    assert [str(row.source) for row in rows] == [f"{tmp_path / name}, {place}" for place in places]
    assert [column_text(row, "Label") for row in rows] == ["x", "y"]
