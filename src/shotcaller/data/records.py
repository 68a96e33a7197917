"""Examples and tasks, as every source hands them over."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from shotcaller.hashing import digest

Split = Literal["dev", "test"]
Kind = Literal["classification", "multi-choice", "free-form"]
Metric = str  # the name of a registered metric

DEFAULT_METRICS: Mapping[Kind, Metric] = {
    "classification": "macro_f1",
    "multi-choice": "accuracy",
    "free-form": "exact_match",
}


class Place(NamedTuple):
    """Where a row starts in its file, counted from 1.

    `line` is the line that an editor shows. Where lines say nothing, as in Excel, Parquet or JSON
    on one line, it is the row's number, and `unit` says so: "row", or "sheet Data, row".
    """

    file: str
    line: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}"


@dataclass(frozen=True, slots=True)
class Example:
    """One row, with its text exactly as the source has it. A free-form row has no options.

    Only its text and answers play a part in equality. `columns` holds the values of
    a user's file as they were parsed; read one with `files.record.column_text`.
    """

    input: str
    output: str
    options: tuple[str, ...] = ()
    other_answers: tuple[str, ...] = ()
    source: Place | None = field(default=None, compare=False, repr=False)
    columns: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    group: str | None = field(default=None, compare=False, repr=False)  # by `files.group`
    # Equal for the near copies and groups that count as one row. `copies.join` gives it.
    unit: str | None = field(default=None, compare=False, repr=False)

    @property
    def answers(self) -> tuple[str, ...]:
        """Every answer that counts as right."""
        return (self.output, *self.other_answers)


class Doubt(NamedTuple):
    """Something in a file that may not mean what it was read as. Only its reader can see it."""

    check: str  # A short name, such as "answers_may_be_places".
    message: str  # One line, with the file, the cause and the remedy.


@dataclass(frozen=True)
class TrainTask:
    """Rows to fine-tune on."""

    name: str
    rows: Sequence[Example]
    source: str = ""


@dataclass(frozen=True)
class EvalTask:
    """Rows to score, and the rows that may serve as their demonstrations."""

    name: str
    kind: Kind
    metric: Metric
    rows: Sequence[Example]
    pool: Sequence[Example]
    # Demonstration files by seed, in file order. Without them, a seed draws from the pool.
    published: Mapping[int, Sequence[Example]] = field(default_factory=dict)
    doubts: Sequence[Doubt] = field(default=(), compare=False)
    # A regular expression for the part of an answer or a prediction that is scored.
    answer_pattern: str | None = None
    shots: int | None = None  # the most demonstrations of one label that an episode may have
    answer_end: str | None = None  # what ends a generated answer, if no right answers tell


def rows_digest(rows: Iterable[Example]) -> str:
    """A hash of the rows' text, in their order."""
    return digest([(row.input, row.output, row.options, row.other_answers) for row in rows])


def labels_of(rows: Iterable[Example]) -> tuple[str, ...]:
    """The options that all the rows share, without outer spaces. It is empty if they share none."""
    lists = dict.fromkeys(row.options for row in rows)
    if len({frozenset(options) for options in lists}) != 1:
        return ()
    return tuple(dict.fromkeys(option.strip() for option in next(iter(lists))))


def question(row: Example) -> str:
    """What a row asks, whatever its case, spacing and order of options.

    A hash of this text draws a file's demonstrations, so a change to it changes users' tasks.
    """
    return " ".join(filter(None, (_plain(row.input), _plain_options(row.options))))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


@lru_cache(maxsize=16)  # a task's labels are on each of its rows
def _plain_options(options: tuple[str, ...]) -> str:
    return _plain(" ".join(sorted(options)))


def comparable(text: str) -> bytes:
    """Text as it survives being copied into another data set: no case, spaces or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(folded.split()).encode("utf-8", "surrogatepass")
