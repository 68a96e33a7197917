"""One part of the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shotcaller.report.names import ShortNames
from shotcaller.report.page.canvas import Canvas
from shotcaller.report.page.study import Study
from shotcaller.report.page.tables import Table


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

    def with_names(self, names: ShortNames) -> Self:
        """With the candidates' short names in its sentences and tables."""
        return replace(
            self,
            findings=list(map(names.shorten, self.findings)),
            warnings=list(map(names.shorten, self.warnings)),
            tables=[table.with_names(names) for table in self.tables],
        )


def short_labels(study: Study) -> tuple[dict[str, str], str]:
    """Each candidate's label in a figure, and a sentence with what the labels leave out."""
    names = study.names
    labels = {name: f"{rank}. {names.of[name]}" for name, rank in study.ranks.items()}
    return labels, names.shared and f" {names.shared}"


def first_of(shown: Sequence[object], study: Study) -> str:
    """A sentence, if not every candidate is shown."""
    total = len(study.scores)
    return f" Of {total} candidates, {len(shown)} are shown." if len(shown) < total else ""
