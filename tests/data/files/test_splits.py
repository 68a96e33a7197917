import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.splits import draw_apart
from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError
from tests.data.reading import read_eval_tasks, read_train_tasks

DEFAULTS = FileSettings()


def records(*inputs, **fields):
    return [{"input": text, "output": f"to {text}", **fields} for text in inputs]


def inputs(rows):
    return "".join(row.input for row in rows)


def sides(path):
    return {t.name: (inputs(t.pool), inputs(t.rows)) for t in read_eval_tasks(path, DEFAULTS)}


@pytest.mark.parametrize(("rows", "pool"), [(1, 0), (9, 4), (40, 16), (100, 25), (2000, 256)])
def test_the_pool_grows_with_the_file(save, rows, pool):
    [task] = read_eval_tasks(save("a.jsonl", records(*map(str, range(rows)))), DEFAULTS)
    assert (len(task.pool), len(task.rows)) == (pool, rows - pool)


def test_the_draw_never_changes(save):
    # printf d | sha256sum gives 18ac..., f 252f..., c 2e7d..., b 3e23..., e 3f79...
    assert sides(save("a.jsonl", records(*"abcdef"))) == {"a": ("cdf", "abe")}


@given(st.lists(st.text("aAb ", max_size=4), max_size=40), st.randoms())
def test_no_question_is_on_both_sides_whatever_the_order(texts, random):
    rows = [Example(text, str(number)) for number, text in enumerate(texts)]
    pool, scored = draw_apart(rows, None)
    assert sorted(pool + scored, key=lambda row: int(row.output)) == rows
    asked = [{tuple(row.input.lower().split()) for row in side} for side in (pool, scored)]
    assert not asked[0] & asked[1]
    assert set(draw_apart(random.sample(rows, len(rows)), None)[0]) == set(pool)


def test_a_pool_that_takes_every_row_is_refused(save):
    with pytest.raises(ShotcallerError, match="pool_size=3 takes all 3 rows"):
        read_eval_tasks(save("a.jsonl", records(*"abc")), FileSettings(pool_size=3))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("t_train", "t_test"),
        ("t.Train", "t.validation"),
        ("train-t", "test-t"),
        ("t/train", "t/dev"),
        ("t/train-00000-of-00001", "t/test-00000-of-00001"),
        ("train/t", "test/t"),
    ],
)
def test_pairs_of_files(save, tmp_path, train, test):
    save(f"{train}.jsonl", records(*"ab"))
    save(f"{test}.parquet", records(*"cd"))
    assert sides(tmp_path) == {"t": ("ab", "cd")}
    assert [inputs(task.rows) for task in read_train_tasks(tmp_path, DEFAULTS)] == ["ab"]


def test_splits_as_files_sheets_or_a_column(save, tmp_path):
    splits = {"train": "ab", "dev": "c", "test": "de"}
    for split, texts in splits.items():
        save(f"t/{split}.jsonl", records(*texts))
    sheets = {s: [("input", "output"), *((t, t * 2) for t in texts)] for s, texts in splits.items()}
    column = [row for split, texts in splits.items() for row in records(*texts, split=split)]
    for path in (tmp_path / "t", save("t.xlsx", sheets), save("t.jsonl", column)):
        assert sides(path) == {"t": ("ab", "de"), "t_dev": ("ab", "c")}
        assert [inputs(task.rows) for task in read_train_tasks(path, DEFAULTS)] == ["ab"]


def test_a_training_row_that_is_scored_is_no_demonstration(save, caplog):
    path = save("t.jsonl", records("a", " B", split="train") + records("b", split="test"))
    assert sides(path) == {"t": ("a", "b")}
    assert "also in the test split" in caplog.text


def test_held_out_rows_are_never_trained_on(save):
    with pytest.raises(ShotcallerError, match="only dev and test rows"):
        read_train_tasks(save("t.jsonl", records("a", split="test")), DEFAULTS)


def test_tasks_of_a_folder(save, tmp_path, caplog):
    save("unit_test.jsonl", records("a"))
    save("deep/cafe\u0301.jsonl", records("b"))
    save("one.jsonl", records("c", task="x") + records("d", task="y"))
    save("two.jsonl", records("e", task="x"))
    save("book.xlsx", {name: [("input", "output"), (name, "z")] for name in "fg"})
    save("out/tasks.jsonl", records("h", task="z"))
    for litter in ("out/result.json", ".hidden.csv", "~$book.xlsx", "README.md", "old.xls"):
        save(litter, "{}")
    assert {task.name: inputs(task.rows) for task in read_train_tasks(tmp_path, DEFAULTS)} == {
        "book/f": "f",
        "book/g": "g",
        "deep/café": "b",
        "unit_test": "a",
        "x": "ce",
        "y": "d",
        "z": "h",
    }
    assert "not read, for their extensions: old.xls." in caplog.text


def test_a_column_called_task_can_be_the_output(save):
    path = save("a.jsonl", [{"source": "q", "task": "x"}])
    [task] = read_train_tasks(path, FileSettings(input="source", output="task"))
    assert (task.name, task.source, task.rows) == ("a", str(path), [Example("q", "x")])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": records("a"), "a.parquet": records("a")}, "would have the same name"),
        ({"a.jsonl": records("a"), "b.jsonl": records("b", task="a")}, "both make a task called a"),
        ({"a.jsonl": records("a", split="fold 1")}, "line 1: the split 'fold 1' is not"),
        ({"a.jsonl": records("a", split="test") + records("b")}, "line 2: no split"),
        ({"README.md": ""}, "has no task files"),
    ],
)
def test_unclear_folders_are_refused(save, tmp_path, refusal, files, message):
    for name, content in files.items():
        save(name, content)
    assert message in refusal(tmp_path)


def test_a_group_stays_on_one_side(save):
    rows = [row for n in range(12) for row in records(f"a{n}", f"b{n}", f"c{n}", who=n)]
    rows += records("a0", who="1.0") + records("alone", who="")
    [task] = read_eval_tasks(save("a.jsonl", rows), FileSettings(group="who"))
    shown, scored = ({row.group for row in side} for side in (task.pool, task.rows))
    assert shown | scored == {*map(str, range(12)), None}
    assert len(task.pool) >= 14
    assert not shown & scored
    assert ("0" in shown) == ("1" in shown)  # they share a question


def test_a_scored_group_gives_no_demonstration(save):
    rows = records("a", who=1, split="train") + records("b", who=2, split="train")
    path = save("a.jsonl", rows + records("c", who=1, split="test"))
    [task] = read_eval_tasks(path, FileSettings(group="who"))
    assert inputs(task.pool) == "b"
