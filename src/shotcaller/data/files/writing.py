"""The `tasks.jsonl` file that `shotcaller tasks` and `shotcaller tables` write."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from shotcaller.atomic import written_whole
from shotcaller.data.files.splits import FilePart
from shotcaller.data.records import Example, TrainTask
from shotcaller.errors import ShotcallerError

# JSON allows these inside a string, but many readers of lines split at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_OUR_LINE = re.compile(r'\{"task": ".*, "source": ".*"\}\n')


def write_tasks(tasks: Iterable[TrainTask], path: Path) -> tuple[int, int]:
    """Stream the tasks to `path`, one row a line, and return the number of tasks and of rows."""
    return write_splits(((task, "") for task in tasks), path)


def write_splits(parts: Iterable[tuple[TrainTask, FilePart]], path: Path) -> tuple[int, int]:
    """Likewise, with each row's split. The file appears only once it is whole."""
    part_count = row_count = 0
    # Web text can hold half a surrogate pair; its backslash form is also its JSON escape.
    with (
        written_whole(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        for task, split in parts:
            file.writelines(_line(task, split, row) for row in task.rows)
            part_count += 1
            row_count += len(task.rows)
    return part_count, row_count


def require_replaceable(path: Path) -> None:
    """Refuse to overwrite a file that no command wrote: a user's own may have the same name."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
            first = file.readline()
        if first and not _OUR_LINE.fullmatch(first):
            raise ShotcallerError(
                f"{path} is not an earlier output, and would be overwritten: choose another out."
            )


def _line(task: TrainTask, split: FilePart, row: Example) -> str:
    record = {"task": task.name, "input": row.input, "output": row.output, "options": row.options}
    extras = {"other_answers": row.other_answers, "group": row.group, "split": split}
    extras["source"] = task.source
    record |= {key: value for key, value in extras.items() if value}
    line = json.dumps(record, ensure_ascii=False)
    return (line if line.isascii() else line.translate(_LINE_BREAKS)) + "\n"
