"""The `suite`, `train_data` and `eval` settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval, MinLen

from shotcaller.data.catalogue import SUITES, UNPREDICTABLE_SUBSETS
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import Split
from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError
from shotcaller.wording import suggestion

Count = Annotated[int, Ge(1)]
Share = Annotated[float, Interval(gt=0, lt=1)]


@dataclass(frozen=True)
class SuiteSettings:
    """Which Dev and Test tasks to score. A list left at None is the suite's own."""

    name: str = "starter"
    root: Path | None = None
    dev: tuple[str, ...] | None = None
    test: tuple[str, ...] | None = None
    only_present: bool = False
    draw_dev: Count | None = None
    shots: Count | None = None
    revision: str = "main"
    files: FileSettings = field(default_factory=FileSettings)
    # How suite=single divides its rows.
    test_share: Share = 0.2
    dev_share: Annotated[float, Interval(ge=0, lt=1)] | None = None  # None cross-validates

    def __post_init__(self) -> None:
        known = ("starter", "files", "single", *SUITES)
        if self.name not in known:
            raise ShotcallerError(f"suite.name={self.name} is not one of {', '.join(known)}.")
        if self.name == "starter" and self.root is not None:
            raise ShotcallerError(
                "suite=starter is built in and reads no suite.root; add suite=metaicl for the "
                "published tasks or suite=files for your own."
            )
        if self.name == "single" and (self.dev or self.test or self.draw_dev):
            raise ShotcallerError(
                "suite=single divides suite.root, and takes no suite.test, suite.dev or "
                "suite.draw_dev; remove them, or use suite=files."
            )
        if self.test_share + (self.dev_share or 0) >= 1:
            raise ShotcallerError(
                "suite.test_share and suite.dev_share leave no training rows; lower them."
            )


@dataclass(frozen=True)
class SourceSettings:
    """One source of training tasks, and how much of it a run takes."""

    name: str = "starter"
    path: Path | None = None
    subset: str = "5k"
    revision: str = "main"
    tasks: tuple[str, ...] | None = None
    max_tasks: Count | None = None
    max_rows: Count | None = None
    files: FileSettings = field(default_factory=FileSettings)
    tables: TableSettings = field(default_factory=TableSettings)
    arguments: dict[str, Any] | None = None  # for a source of the user's own

    def __post_init__(self) -> None:
        if self.name == "suite" and self.path is not None:
            raise ShotcallerError(
                "train_data=suite reads no train_data.path; give the file as suite.root."
            )
        if self.name == "starter" and self.path is not None:
            raise ShotcallerError(
                "train_data=starter is built in and reads no train_data.path; add "
                "train_data=files, tables, metaicl or unpredictable."
            )
        if self.name in ("files", "tables") and self.path is None:
            raise ShotcallerError(
                f"train_data={self.name} needs train_data.path, a file or a folder."
            )
        if self.subset not in UNPREDICTABLE_SUBSETS:
            raise ShotcallerError(
                f"train_data.subset={self.subset} is not a subset of UnpredicTable; "
                f"{suggestion(self.subset, UNPREDICTABLE_SUBSETS)}"
            )
        if self.tasks == ():
            raise ShotcallerError(
                "train_data.tasks is empty; name some tasks, or use trainer.max_epochs=0 to "
                "score the model without training."
            )


@dataclass(frozen=True)
class TrainDataSettings(SourceSettings):
    """The main source, any further ones, and what is done to their rows."""

    mix: tuple[SourceSettings, ...] = ()
    shuffle_labels: bool = False
    hold_out_dev: bool = False
    on_leak: Literal["stop", "drop"] = "stop"


_PROTOCOL_DEV_ROWS = 100
_MOST_FOLD_ROWS = 500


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
    def given_dev_rows(self) -> int | None:
        return self.max_dev_rows or self.max_rows

    @property
    def dev_rows(self) -> int:
        """The most rows of a task in a Dev episode."""
        return self.given_dev_rows or _PROTOCOL_DEV_ROWS

    @property
    def fold_rows(self) -> int:
        """The same for a fold, which is scored only once for each fit."""
        return self.given_dev_rows or _MOST_FOLD_ROWS
