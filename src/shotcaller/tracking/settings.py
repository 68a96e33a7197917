"""The `tracking` settings, and the `selector` settings that concern logged runs."""

import re
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, MinLen

from shotcaller.errors import ShotcallerError
from shotcaller.selection.settings import SelectorSettings


@dataclass(frozen=True)
class TrackingSettings:
    uri: str | None = None
    experiment: Annotated[str, MinLen(1)] = "shotcaller"
    reuse: bool = True
    patience_seconds: Annotated[float, Ge(1)] = 3600.0


@dataclass(frozen=True)
class LoggedSelectorSettings(SelectorSettings):
    launch: bool = True
    metric: str | None = None
    group_by: tuple[str, ...] = ()
    pair_by: tuple[str, ...] = ()
    filter: str | None = None
    allow_test_metric: bool = False
    keep_leaders: Annotated[int, Ge(1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metric and _is_test_metric(self.metric) and not self.allow_test_metric:
            raise ShotcallerError(
                f"selector.metric={self.metric} is a Test metric, and a score that was selected on "
                "is flattered: use a Dev metric, or force it with selector.allow_test_metric=true"
            )


def _is_test_metric(name: str) -> bool:
    if name.startswith("dev/task/"):
        return False
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(word.lower() in ("test", "testing", "testset") for word in words)
