import json

from shotcaller.data.unpredictable import read_unpredictable


def test_held_out_rows_are_not_trained_on(tmp_path):
    splits = ["train", "test", "Validation", None, "train"]
    rows = ({"task": "t", "input": str(n), "output": "b", "split": s} for n, s in enumerate(splits))
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [task] = read_unpredictable([path])
    assert [(row.input, row.source.line) for row in task.rows] == [("0", 1), ("3", 4), ("4", 5)]
