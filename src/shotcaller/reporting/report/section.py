"""One part of the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shotcaller.reporting.report.canvas import Canvas
from shotcaller.reporting.report.study import Study
from shotcaller.reporting.report.tables import Table
from shotcaller.reporting.verdict import without_shared_words


@dataclass
class Section:
    """What the page shows under one heading, in this order."""

    name: str
    title: str
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figure: Canvas | None = None
    tables: list[Table] = field(default_factory=list)
    method: list[str] = field(default_factory=list)
    headlines: dict[str, Any] = field(default_factory=dict)  # for result.json, in logged units


def short_labels(study: Study) -> tuple[dict[str, str], str]:
    """Each candidate's label in a figure, and a sentence with what the labels leave out."""
    shared, labels = without_shared_words(list(study.ranks))
    numbered = [f"{rank}. {label}" for rank, label in enumerate(labels, start=1)]
    return dict(zip(study.ranks, numbered, strict=True)), shared and f" All candidates: {shared}."


def first_of(shown: Sequence[object], study: Study) -> str:
    """A sentence, if not every candidate is shown."""
    total = len(study.scores)
    return f" Of {total} candidates, {len(shown)} are shown." if len(shown) < total else ""
