"""The `tracking` settings, and the `selector` settings that concern logged runs."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, MinLen

from shotcaller.errors import ShotcallerError
from shotcaller.selection.settings import SelectorSettings
from shotcaller.wording import words_of

_COST_ENDINGS = ("loss", "losses", "error", "errors", "entropy", "perplexity")
_COSTS = {"err", "mse", "rmse", "msle", "rmsle", "mae", "mape", "smape", "brier", "ece"}
_COSTS |= {"nll", "xent", "bce", "ppl", "bpc", "wer", "cer", "eer"}


@dataclass(frozen=True)
class TrackingSettings:
    """Where runs are logged. conf/tracking/default.yaml describes each key."""

    uri: str | None = None
    experiment: Annotated[str, MinLen(1)] = "shotcaller"
    reuse: bool = True
    patience_seconds: Annotated[float, Ge(1)] = 3600.0


@dataclass(frozen=True)
class LoggedSelectorSettings(SelectorSettings):
    """A selector, and how to read runs as its scores. conf/selector/base.yaml has each key."""

    # None stands for "not given", and is True once the metric's name has been checked.
    maximize: bool | None = None  # type: ignore[assignment]
    launch: bool = True
    metric: str | None = None
    group_by: tuple[str, ...] = ()
    pair_by: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    reduce: Literal["last", "best"] = "last"
    filter: str | None = None
    allow_test_metric: bool = False
    keep_leaders: Annotated[int, Ge(1)] | None = None
    slice_rows: Annotated[int, Ge(1)] = 16
    samples: Annotated[int, Ge(1)] = 7
    max_cost: Annotated[float, Ge(0)] | None = None

    def __post_init__(self) -> None:
        words = _words_of_metric(self.metric or "")
        if self.maximize is None:
            if is_cost(self.metric or ""):
                raise ShotcallerError(
                    f"selector.metric={self.metric} sounds like a loss or an error, and its "
                    "direction is not guessed: add selector.maximize=false if lower is better, or "
                    "selector.maximize=true"
                )
            object.__setattr__(self, "maximize", True)
        super().__post_init__()
        if {"test", "testing", "testset"}.intersection(words) and not self.allow_test_metric:
            raise ShotcallerError(
                f"selector.metric={self.metric} is a Test metric, and a score that was selected on "
                "is flattered: use a Dev metric, or force it with selector.allow_test_metric=true"
            )


def _words_of_metric(name: str) -> list[str]:
    """The name of one of our tasks says nothing about its score."""
    return words_of(re.sub("^(dev|test)/task/.*", r"\1", name))


def is_cost(metric: str) -> bool:
    """Whether a metric's name says that lower is better."""
    words = _words_of_metric(metric)
    return any(
        word in _COSTS or (word.endswith(_COST_ENDINGS) and word != "gloss") for word in words
    )
