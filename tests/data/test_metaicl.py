import json

import pytest

from shotcaller.data.formats import json_values
from shotcaller.data.metaicl import MetaiclData, read_rows
from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError

CLEAN = (
    '{"input": " café – 007", "output": "NA", "options": ["NA", "2015-01-02", "NA"]}\n'
    '{"input": "None", "output": "1.10", "options": []}\n'
)
ROWS = (Example(" café – 007", "NA", ("NA", "2015-01-02", "NA")), Example("None", "1.10"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace('"1.10"', "1.10").encode(),
        CLEAN.replace('"input"', '" Input"').replace(', "options": []', "").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "rows.jsonl").write_bytes(content)
    assert read_rows(tmp_path / "rows.jsonl") == ROWS


@pytest.mark.parametrize(
    ("fields", "row"),
    [
        ({"output": ["b", "c"]}, Example("a", "b", (), ("c",))),
        ({"options": [["b"], list("c d")]}, Example("a", "b", ("b", "c d"))),
        ({"input": "x\u2028y \ud83d"}, Example("x\u2028y \ufffd", "b")),
    ],
)
def test_the_published_forms_of_a_row(tmp_path, fields, row):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"input": "a", "output": "b", **fields}))
    assert read_rows(tmp_path / "rows.jsonl") == (row,)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"input": "a", "outp', "cut off"),
        ('{"input": "a"}', '"output" is missing'),
        ('{"input": {}, "output": "a"}', '"input" is not text'),
        ('{"input": "a", "output": "c", "options": ["a", "b"]}', "'c' is not among"),
        ('{"input": "a", "output": "a", "options": "a|b"}', "not a list"),
        ("[1, 2]", "not a row"),
        ("[" * 5000, "recursion"),
        ("x" * 20_000, "longer than 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(json_values, "MAX_STREAMED_CHARACTERS", 10_000)
    monkeypatch.setattr(json_values, "MEGABYTE", 1)
    (tmp_path / "rows.jsonl").write_text(f"{CLEAN}\n{line}\n", "utf-8")
    with pytest.raises(ShotcallerError, match=rf"rows\.jsonl, line 4\b.*{message}"):
        read_rows(tmp_path / "rows.jsonl")


def test_an_empty_file_is_an_error(folder):
    with pytest.raises(ShotcallerError, match="has no rows"):
        read_rows(folder.write("a", "16_100_test", []))


def test_the_kind_is_the_catalogues_or_else_inferred(folder):
    folder.add("labels", "ai2_arc")
    folder.add("free", options=())
    folder.add("choices", test=folder.rows("c", "x", 1) + folder.rows("c", "y", 1, ("p", "q")))
    data = MetaiclData.in_folder(folder.root)
    assert {task.name: (task.kind, task.metric) for task in data.eval_tasks(data.eval_names)} == {
        "labels": ("classification", "macro_f1"),
        "ai2_arc": ("multi-choice", "accuracy"),
        "free": ("free-form", "exact_match"),
        "choices": ("multi-choice", "accuracy"),
    }


def test_a_row_without_options_in_a_task_scored_by_them(folder):
    folder.add("a", test=folder.rows("a", "x", 2) + folder.rows("a", "y", 1, ()))
    with pytest.raises(ShotcallerError, match=r"a_16_100_test\.jsonl, line 3: no options"):
        MetaiclData.in_folder(folder.root).eval_task("a")


def test_evaluation_files_that_differ_between_seeds_are_reported(folder, caplog):
    folder.add("a")
    folder.write("a", "16_13_test", folder.rows("a", "other", 2))
    assert len(MetaiclData.in_folder(folder.root).eval_task("a").rows) == 6
    assert "a_16_13_test.jsonl differs" in caplog.text


def test_a_clone_and_a_single_task_folder_are_found(folder, tmp_path):
    folder.add("unifiedqa:a", "b").rename(tmp_path / "data")
    assert MetaiclData.in_folder(tmp_path).eval_names == ["b", "unifiedqa:a"]
    assert len(MetaiclData.in_folder(tmp_path / "data" / "b").eval_task("b").rows) == 6


@pytest.mark.parametrize("name", ["race-high", "unifiedqa:qasc", "proto_qa"])
def test_real_files_are_read_as_they_are(real_data, name):
    def plain(suffix):
        with (real_data / "metaicl" / name / f"{name}_{suffix}.jsonl").open("rb") as file:
            rows = map(json.loads, file)
            return tuple(Example(r["input"], r["output"], tuple(r["options"])) for r in rows)

    task = MetaiclData.in_folder(real_data / "metaicl").eval_task(name)
    assert task.rows == plain("16_100_test")
    assert task.published == {seed: plain(f"16_{seed}_train") for seed in (100, 13, 21, 42, 87)}
    assert sorted(map(repr, task.pool)) == sorted(
        {repr(row) for rows in task.published.values() for row in rows}
    )


@pytest.mark.parametrize("text", ["хорошо".encode("cp1251"), "déjà été".encode() + b"\xff"])
def test_another_encoding_is_not_taken_for_windows_1252(tmp_path, text):
    (tmp_path / "a.jsonl").write_bytes(CLEAN.encode() + b'{"input": "%s", "output": "x"}' % text)
    with pytest.raises(ShotcallerError, match=r"line 3: .*damaged or in another encoding"):
        read_rows(tmp_path / "a.jsonl")


def test_task_files_outside_the_layout_are_named(folder, caplog):
    root = folder.add("a")
    folder.write("a", "16_100_dev", folder.rows("a", "dev", 2))
    assert MetaiclData.among_files(root).eval_names == ["a"]
    assert not caplog.text
    (root / "mine.csv").write_text("input,output\na,b\n")
    MetaiclData.among_files(root)
    assert "outside MetaICL's layout: mine.csv." in caplog.text
