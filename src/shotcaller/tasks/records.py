"""Examples and tasks, as every source hands them over."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shotcaller.hashing import digest

Kind = Literal["classification", "multi-choice", "free-form"]
Metric = Literal["macro_f1", "accuracy", "exact_match", "token_f1"]

DEFAULT_METRICS: Mapping[Kind, Metric] = {
    "classification": "macro_f1",
    "multi-choice": "accuracy",
    "free-form": "exact_match",
}


@dataclass(frozen=True, slots=True)
class Example:
    """One row, with its text exactly as the source has it. A free-form row has no options."""

    input: str
    output: str
    options: tuple[str, ...] = ()
    other_answers: tuple[str, ...] = ()

    @property
    def answers(self) -> tuple[str, ...]:
        """Every answer that counts as right."""
        return (self.output, *self.other_answers)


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


def rows_digest(rows: Iterable[Example]) -> str:
    """A hash of the rows' text, in their order."""
    return digest([(row.input, row.output, row.options, row.other_answers) for row in rows])
