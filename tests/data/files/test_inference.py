import csv
import io

import pytest

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import Example
from tests.data.reading import read_eval_tasks


def answered(*outputs, **fields):
    return [{"input": f"q{n}", "output": output, **fields} for n, output in enumerate(outputs)]


def with_options(*option_lists):
    return [
        {"input": f"q{n}", "output": options[0], "options": list(options)}
        for n, options in enumerate(option_lists)
    ]


@pytest.mark.parametrize(
    ("records", "settings", "kind", "metric", "options"),
    [
        (answered(*"baba"), {}, "classification", "macro_f1", "ab"),
        (answered(*"abca"), {}, "free-form", "exact_match", ""),
        (answered(*"aaaa"), {}, "free-form", "exact_match", ""),
        (answered(*"abcdefghijk" * 2), {}, "classification", "macro_f1", "abcdefghijk"),
        (answered(*"abcdefghijk" * 2, *"lmn"), {}, "free-form", "exact_match", ""),
        (answered(*[*range(11)] * 4, 11), {}, "free-form", "exact_match", ""),
        (answered(*"abcdefghijk") * 2, {}, "free-form", "exact_match", ""),
        (answered(*"abcdefghijk" * 5), {}, "classification", "macro_f1", "abcdefghijk"),
        (answered(*"baba", options=[]), {}, "free-form", "exact_match", ""),
        (answered(*"baba", options=None), {}, "classification", "macro_f1", "ab"),
        (answered(*"baba", other_answers=["c"]), {}, "free-form", "exact_match", ""),
        (answered(*"baba"), {"kind": "free-form"}, "free-form", "exact_match", ""),
        (answered(*"cba"), {"kind": "classification"}, "classification", "macro_f1", "abc"),
        (answered(*"baba"), {"metric": "accuracy"}, "classification", "accuracy", "ab"),
        (answered(*"aa"), {"options": ("b", "a")}, "classification", "macro_f1", "ba"),
        (answered(0, 0), {"labels": ("n", "y")}, "classification", "macro_f1", "ny"),
        (with_options("ab", "ba"), {"pool_size": 0}, "classification", "macro_f1", "ab"),
        (with_options("ab", "cd"), {"pool_size": 0}, "multi-choice", "accuracy", "ab"),
    ],
)
def test_kind_metric_and_options(save, records, settings, kind, metric, options):
    [task] = read_eval_tasks(save("a.jsonl", records), FileSettings(**settings))
    assert (task.kind, task.metric, task.rows[0].options) == (kind, metric, tuple(options))


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ('["007", "b, c"]', ("007", "b, c")),
        ("['007', \"it's\"]", ("007", "it's")),
        ("['007' 'b']", ("007", "b")),
        ("[007, 1.10]", ("007", "1.10")),
        ("007 | b, c", ("007", "b, c")),
        ("007;b", ("007", "b")),
        ("007, b", ("007", "b")),
        ("007\nb|c", ("007", "b|c")),
        ('[["0", "0", "7"], ["b"]]', ("007", "b")),
    ],
)
def test_options_in_one_cell(read, cell, options):
    text = io.StringIO()
    csv.writer(text).writerows([("input", "output", "options"), ("q", "007", cell)])
    assert read("a.csv", text.getvalue()) == [Example("q", "007", options)]


@pytest.mark.parametrize(
    ("columns", "answer", "output_as"),
    [
        ("A,B,C", "b", "letter"),
        ("Option 1,Option 2,Option 3", "2", "one_based"),
        ("choice_a,choice_b,choice_c", "1", "zero_based"),
        ("A,B,C", "y", "text"),
    ],
)
def test_options_in_columns(read, columns, answer, output_as):
    rows = read("a.csv", f"question,{columns},answer\nq,x,y,,{answer}\n", output_as=output_as)
    assert rows == [Example("q", "y", ("x", "y"))]


def test_options_that_the_input_spells_out_are_letters(read):
    settings = {"input": "{q} A. {A} B. {B}", "options": ("A", "B")}
    rows = read("a.csv", "q,A,B,answer\nq,x,y,B\n", **settings)
    assert rows == [Example("q A. x B. y", "B", ("A", "B"))]


def test_templates_reach_into_objects_and_lists(read):
    record = {"Doc": {"lines": ["a", "b"]}, "a.b": "c", "answers": {"text": ["x", "y", "x"]}}
    rows = read("a.jsonl", [record], input="{{{doc.lines.1}}} {a.b}", output="answers.text")
    assert rows == [Example("{b} c", "x", (), ("y",))]


def test_other_answers_are_not_split_at_commas(read):
    [row] = read("a.csv", 'input,output,Other Answers\nq,DC,"Washington, D.C."\n')
    assert row.answers == ("DC", "Washington, D.C.")


def test_boolean_labels_match_in_any_case(read):
    rows = read("a.csv", "input,output\na,TRUE\nb,False\n", labels={"true": "y", "false": "n"})
    assert [row.output for row in rows] == ["y", "n"]


def test_stray_spaces_and_accent_forms_make_no_new_label(read):
    rows = read("a.jsonl", answered("é", " é ", "e\u0301", "é", " b", " b"))
    assert [row.output for row in rows] == ["é"] * 4 + [" b"] * 2
    assert rows[0].options == (" b", "é")


@pytest.mark.parametrize(
    ("records", "settings", "message"),
    [
        (answered("a", "c", options=["a", "b"]), {}, "line 2: the answer 'c' is not among"),
        (answered(1, options=["a", "b"]), {}, "set `output_as`"),
        (answered(0, options=["a", "b"]), {"output_as": "one_based"}, "'0' is none of 1, 2"),
        (answered(0), {"output_as": "zero_based"}, "the row has no options"),
        (answered("a", options="a"), {}, "must be two or more"),
        (answered(0, -1), {"labels": ("n", "y")}, "line 2: the label '-1' is not one of"),
        (answered(*"aaabbA"), {}, "line 6: the label 'A' is spelled 'a' elsewhere"),
        (answered(*"aaabb", "b."), {}, "line 6: the label 'b.' is spelled 'b' elsewhere"),
        (answered(*"aa"), {"kind": "classification"}, "every answer is 'a'"),
        (with_options("ab") + answered("a"), {}, "line 2: the row has no options"),
        (answered("a", task="t") + answered("a"), {}, "line 2: some rows name their task"),
        (answered("a"), {"input": "{inptu}"}, "line 1: no column 'inptu'"),
        (answered("a"), {"input": "{input"}, "is malformed"),
        (answered("a"), {"input": "output"}, "is both `input` and `output`"),
        (answered("a", input=""), {}, "every input of a is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(save, refusal, records, settings, message):
    assert message in refusal(save("a.jsonl", records), **settings)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (answered(*"aaabbc"), "line 6: the label 'c' is on this row only"),
        (with_options(*["ab"] * 9, "ac"), "line 10: the options differ"),
        (answered("a") + answered("b", input=None), "line 2: the input is empty"),
        (answered("a", context="c"), "can add ['context']"),
    ],
)
def test_what_is_doubtful_is_kept_and_reported(read, caplog, records, message):
    caplog.set_level("INFO", logger="shotcaller")
    assert len(read("a.jsonl", records)) == len(records)
    assert message in caplog.text


def test_bad_rows_are_skipped_only_on_request_and_counted(read, caplog):
    rows = read("a.jsonl", answered(1, -1, None, 0), labels=("n", "y"), bad_rows="skip")
    assert [row.input for row in rows] == ["q0", "q3"]
    assert "skipped: 2" in caplog.text
    assert "a.jsonl, line 2" in caplog.text
