"""The `tasks.jsonl` file that `shotcaller tasks` and `shotcaller tables` write."""

import json
from collections.abc import Iterable
from pathlib import Path

from shotcaller.tasks.records import Example, TrainTask


def write_tasks(tasks: Iterable[TrainTask], path: Path) -> tuple[int, int]:
    """Stream the tasks to `path`, one row a line, and return the number of tasks and of rows.

    The file appears only once it is whole.
    """
    task_count = row_count = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        # Web text can hold half a surrogate pair; its backslash form is also its JSON escape.
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            for task in tasks:
                file.writelines(_line(task, row) for row in task.rows)
                task_count += 1
                row_count += len(task.rows)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return task_count, row_count


def _line(task: TrainTask, row: Example) -> str:
    record = {"task": task.name, "input": row.input, "output": row.output, "options": row.options}
    if row.other_answers:
        record["other_answers"] = row.other_answers
    if task.source:
        record["source"] = task.source
    return json.dumps(record, ensure_ascii=False) + "\n"
