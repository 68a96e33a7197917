"""How to read a user's files. A YAML task sets the same keys, for itself alone."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

from shotcaller.data.formats.opening import Limits
from shotcaller.data.records import Kind, Metric
from shotcaller.errors import ShotcallerError


@dataclass(frozen=True)
class FileSettings(Limits):
    """How a file's records become rows. Whatever is left at None is inferred."""

    # A column, or a template such as "{premise} Does it follow that {hypothesis}?"
    input: str | None = None
    output: str | None = None
    # A column that holds a list, or one template for each option.
    options: str | tuple[str, ...] | None = None
    # The word for each value of the output column. A list gives the words for 0, 1, 2, ...
    labels: dict[str | int, str] | tuple[str, ...] | None = None
    # Whether the output column holds the answer itself or its place among the options.
    output_as: Literal["text", "zero_based", "one_based", "letter"] = "text"
    kind: Kind | None = None
    metric: Metric | None = None
    # Rows set aside as demonstrations when a task has no training split.
    pool_size: Annotated[int, Ge(0)] | None = None
    bad_rows: Literal["stop", "skip"] = "stop"
    sheet: str | None = None
    # False if a table's first line is a row. Its columns are then called 0, 1, 2, ...
    header: bool = True
    # A regular expression for the part of an answer or a prediction that is scored.
    answer_pattern: str | None = None
    # A column, or a template, whose rows stay on one side of every split.
    group: str | None = None

    @property
    def label_words(self) -> dict[str, str]:
        labels = self.labels or ()
        pairs = labels.items() if isinstance(labels, dict) else enumerate(labels)
        return {str(label).strip(): word for label, word in pairs}

    def __post_init__(self) -> None:
        if self.kind == "free-form" and self.options:
            raise ShotcallerError("A free-form task has no options: unset `kind` or `options`.")
        for label, word in self.label_words.items():
            if not word.strip():
                raise ShotcallerError(f"`labels` has no word for {label!r}: give it one.")
        try:
            re.compile(self.answer_pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ShotcallerError(
                f"`answer_pattern` is not a regular expression ({error}): mend it, "
                "as in '#### (.+)'."
            ) from None
        super().__post_init__()
