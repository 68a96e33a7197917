"""A small suite that ships with the package, so that the defaults need no data.

The Dev and Test tasks are model-written and model-labelled: a starter, not a benchmark.
README.md beside this file describes the tasks and their files.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from shotcaller.data.records import DEFAULT_METRICS, EvalTask, Example, Kind, Place, TrainTask
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import column_examples

__all__ = ["dev_tasks", "test_tasks", "train_tasks"]

_FOLDER = Path(__file__).parent
_POOL_ROWS = 20
_DEV: dict[str, Kind] = {
    "answer_type": "classification",
    "entailment": "classification",
    "everyday_objects": "multi-choice",
    "news_topic": "classification",
    "review_sentiment": "classification",
    "verb_agreement": "multi-choice",
}
_TEST: dict[str, Kind] = {
    "cause_and_effect": "multi-choice",
    "emotion": "classification",
    "paraphrase": "classification",
    "past_tense": "free-form",
    "science_facts": "multi-choice",
    "support_intent": "classification",
}


@cache
def dev_tasks() -> tuple[EvalTask, ...]:
    """The six tasks that choose the checkpoint and the candidate."""
    return tuple(_eval_task("dev", name, kind) for name, kind in _DEV.items())


@cache
def test_tasks() -> tuple[EvalTask, ...]:
    """The six tasks of the final report."""
    return tuple(_eval_task("test", name, kind) for name, kind in _TEST.items())


@cache
def train_tasks() -> tuple[TrainTask, ...]:
    """Table-style tasks: each predicts the last column of a table of facts."""
    paths = sorted((_FOLDER / "train").glob("*.tsv"), key=lambda path: path.name)
    return tuple(_train_task(path) for path in paths)


def _train_task(path: Path) -> TrainTask:
    header, *rows = _read(path)
    examples = column_examples(header, rows, len(header) - 1, TableSettings())
    return TrainTask(f"starter-{path.stem}", examples, source="Python's standard library")


def _eval_task(split: str, name: str, kind: Kind) -> EvalTask:
    path = _FOLDER / split / f"{name}.tsv"
    rows = _read(path)
    labels = tuple(sorted({row[1] for row in rows})) if kind == "classification" else ()
    examples = tuple(
        Example(
            text,
            answer,
            _choices(answer, wrong, index) if wrong else labels,
            source=Place(str(path), index + 1),
        )
        for index, (text, answer, *wrong) in enumerate(rows)
    )
    pool, scored = examples[:_POOL_ROWS], examples[_POOL_ROWS:]
    return EvalTask(f"starter-{name}", kind, DEFAULT_METRICS[kind], scored, pool)


def _choices(answer: str, wrong: Sequence[str], index: int) -> tuple[str, ...]:
    """The answer takes each place in turn, so that a tie favours no model."""
    place = index % (len(wrong) + 1)
    return (*wrong[:place], answer, *wrong[place:])


def _read(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
