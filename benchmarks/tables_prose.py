"""How often the built-in prose test and the paper's spaCy tagger decide alike.

    python benchmarks/tables_prose.py FOLDER...

Needs the `spacy` extra and en_core_web_md. It reads the second, fourth, ... file of each folder:
the built-in weights were chosen on the others. Each file is taken to hold one table.
"""

import argparse
from collections import Counter
from pathlib import Path

from shotcaller.data.tables.conversion import Conversion
from shotcaller.data.tables.settings import TableSettings


def decisions(path: Path, tagger: str) -> tuple[bool | None, set[str]]:
    """Whether the table passes the prose test (None if it is too short), and its tasks."""
    conversion = Conversion(TableSettings(tagger=tagger))
    names = {task.name for task in conversion.tasks(path)}
    tally = conversion.tally
    return None if tally.tables_removed["min_rows"] else not tally.tables_removed.total(), names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for folder in parser.parse_args().folders:
        tables, tasks = Counter(), Counter()
        for path in sorted(folder.iterdir())[1::2]:
            ours, our_tasks = decisions(path, "builtin")
            theirs, their_tasks = decisions(path, "spacy")
            if ours is not None:
                tables[ours, theirs] += 1
            tasks.update(
                (name in our_tasks, name in their_tasks) for name in our_tasks | their_tasks
            )
        alike = (tables[True, True] + tables[False, False]) / tables.total()
        print(f"{folder.name}: {alike:.1%} of {tables.total()} tables decided alike")
        for noun, kept in (("tables", tables), ("tasks", tasks)):
            print(
                f"  {noun} kept by both {kept[True, True]}, by builtin alone {kept[True, False]}, "
                f"by spaCy alone {kept[False, True]}"
            )


if __name__ == "__main__":
    main()
