"""The filters that turn tables into tasks, with a tally of what each one removed."""

import hashlib
import json
import logging
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

from shotcaller.data.records import Example, TrainTask
from shotcaller.data.tables.prose import prose_test
from shotcaller.data.tables.reading import read_tables
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table, column_examples
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

# Each filter goes by the name of its setting, in the order in which they apply.
TABLE_FILTERS = {
    "min_rows": "too few distinct rows",
    "min_table_prose": "too little prose",
}
TASK_FILTERS = {
    "min_rows": "too few rows with an output",
    "max_outputs_per_input": "one input with several outputs",
    "min_distinct_outputs": "too few distinct outputs",
    "min_output_prose": "too little prose in the outputs",
    "min_evenness": "uneven outputs",
    "max_tasks_per_site": "site at its cap",
}
_ROUNDING = 1e-9  # A share that equals its threshold passes.

_Cells = Sequence[Sequence[str]]


@dataclass
class Tally:
    """What became of every file, table and column."""

    ignored_files: Counter[str] = field(default_factory=Counter)
    broken: int = 0
    tables: int = 0
    tables_removed: Counter[str] = field(default_factory=Counter)
    columns: int = 0
    tasks_removed: Counter[str] = field(default_factory=Counter)

    @property
    def tasks_kept(self) -> int:
        return self.columns - self.tasks_removed.total()


class Conversion:
    """One pass over the tables under a path. `tally` is whole once `tasks` is exhausted."""

    def __init__(self, settings: TableSettings) -> None:
        self.tally = Tally()
        self._settings = settings
        self._prose_share = prose_test(settings)
        self._tasks_by_site: Counter[str] = Counter()
        self._copies: Counter[str] = Counter()

    def tasks(self, path: Path) -> Iterator[TrainTask]:
        tables = read_tables(path, self._settings, self.tally.ignored_files)
        first = list(islice(tables, 2))
        if len(first) == 1 and isinstance(first[0], ShotcallerError):
            raise first[0]  # With nothing else to read, its fault ends the run.
        for table in chain(first, tables):
            if isinstance(table, ShotcallerError):
                self.tally.broken += 1
                logger.warning("Skipped: %s", table)
            else:
                yield from self._table_tasks(table)
        if not self.tally.tables:
            raise ShotcallerError(
                f"{path} holds no readable table: give Web Data Commons JSON, CSV, TSV, Excel, "
                "HTML or Markdown."
            )

    def _table_tasks(self, table: Table) -> Iterator[TrainTask]:
        self.tally.tables += 1
        stripped = (tuple(map(str.strip, row)) for row in table.rows)
        rows = list(dict.fromkeys(row for row in stripped if any(row)))
        if refusal := self._refuse_table(rows):
            self.tally.tables_removed[refusal] += 1
            return
        header, site, identity = _column_names(table.header), _site(table.url), ""
        for column, name in enumerate(header):
            self.tally.columns += 1
            examples = column_examples(header, rows, column, self._settings)
            if refusal := self._refuse_task(examples, site):
                self.tally.tasks_removed[refusal] += 1
                continue
            self._tasks_by_site[site] += 1
            identity = identity or self._identity(table.title, header, rows)
            source = f"{table.url} ({table.source})" if table.url else table.source
            yield TrainTask(f"{identity}-{column}-{_slug(name)}".rstrip("-"), examples, source)

    def _refuse_table(self, rows: _Cells) -> str | None:
        settings = self._settings
        if len(rows) < settings.min_rows:
            return "min_rows"
        count = min(settings.prose_sample_rows, len(rows))
        sample = (rows[index * len(rows) // count] for index in range(count))
        prose = fmean(self._prose_share(" ".join(filter(None, row))) for row in sample)
        return "min_table_prose" if prose + _ROUNDING < settings.min_table_prose else None

    def _refuse_task(self, examples: Sequence[Example], site: str) -> str | None:
        settings = self._settings
        if len(examples) < settings.min_rows:
            return "min_rows"
        pairs = {(example.input, example.output) for example in examples}
        if max(Counter(text for text, _ in pairs).values()) > settings.max_outputs_per_input:
            return "max_outputs_per_input"
        outputs = Counter(example.output for example in examples)
        if len(outputs) < settings.min_distinct_outputs:
            return "min_distinct_outputs"
        if self._prose_share(" ".join(outputs)) + _ROUNDING < settings.min_output_prose:
            return "min_output_prose"
        if _evenness(outputs) + _ROUNDING < settings.min_evenness:
            return "min_evenness"
        if site and self._tasks_by_site[site] >= settings.max_tasks_per_site:
            return "max_tasks_per_site"
        return None

    def _identity(self, title: str, header: Sequence[str], rows: _Cells) -> str:
        """From the title and the cells alone, so that moving or packing the files keeps it."""
        digest = hashlib.sha256(json.dumps([header, rows]).encode()).hexdigest()[:8]
        identity = f"{_slug(title)}-{digest}".lstrip("-")
        self._copies[identity] += 1
        copy = self._copies[identity]
        return identity if copy == 1 else f"{identity}_{copy}"


def read_table_tasks(path: Path, settings: TableSettings) -> Iterator[TrainTask]:
    """Stream the tasks that the tables in a file, folder or archive make."""
    conversion = Conversion(settings)
    yield from conversion.tasks(path)
    tally = conversion.tally
    if not tally.tasks_kept:
        command = shlex.join(["shotcaller", "tables", f"path={path}"])
        raise ShotcallerError(
            f"No task in {path} passes the filters: `{command}` shows what "
            "each removed, and train_data.tables holds their thresholds."
        )
    logger.info("Made %d tasks from %d tables in %s.", tally.tasks_kept, tally.tables, path)


def _column_names(header: Sequence[str]) -> list[str]:
    """An empty header becomes its column's index, and a repeated one gains it."""
    names: list[str] = []
    for index, cell in enumerate(header):
        name = cell.strip() or str(index)
        names.append(f"{name}_{index}" if name in names else name)
    return names


def _evenness(counts: Counter[str]) -> float:
    """Shannon entropy, as a share of the most that this many outputs can have."""
    if len(counts) == 1:
        return 1.0
    total = counts.total()
    shares = [count / total for count in counts.values()]
    return -sum(share * math.log(share) for share in shares) / math.log(len(counts))


def _site(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removeprefix("www.")
    except ValueError:
        return url


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower())[:40].strip("_")
