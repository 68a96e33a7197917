"""The `eval` settings."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, MinLen

from shotcaller.data.records import Split
from shotcaller.errors import ShotcallerError

_PROTOCOL_DEV_ROWS = 100


@dataclass(frozen=True)
class EvalSettings:
    """Which rows and demonstrations are scored. conf/config.yaml describes each key."""

    split: Split = "test"
    max_rows: Annotated[int, Ge(1)] | None = None
    max_dev_rows: Annotated[int, Ge(1)] | None = None
    demo_seeds: Annotated[tuple[Annotated[int, Ge(0)], ...], MinLen(1)] | None = None
    max_new_tokens: Annotated[int, Ge(1)] = 32
    score_test: bool = True

    def __post_init__(self) -> None:
        if self.demo_seeds and len(set(self.demo_seeds)) < len(self.demo_seeds):
            raise ShotcallerError("eval.demo_seeds repeats a seed: name each one once")

    @property
    def dev_rows(self) -> int:
        return self.max_dev_rows or self.max_rows or _PROTOCOL_DEV_ROWS
