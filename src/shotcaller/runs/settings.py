"""The settings of `train`, `eval` and `select`, which share one config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval, MinLen
from pydantic_core import to_jsonable_python

from shotcaller.data.eval_settings import EvalSettings
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.settings import ModelSettings
from shotcaller.learners.tuning.settings import OptimSettings, TrainerSettings
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings

Seed = Annotated[int, Interval(ge=0, lt=2**32)]


@dataclass(frozen=True)
class RunSettings:
    """Every setting of one run. conf/config.yaml and its groups describe the keys."""

    model: ModelSettings = field(default_factory=ModelSettings)
    train_data: TrainDataSettings = field(default_factory=TrainDataSettings)
    suite: SuiteSettings = field(default_factory=SuiteSettings)
    prompt: PromptSettings = field(default_factory=PromptSettings)
    optim: OptimSettings = field(default_factory=OptimSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    plugins: tuple[str, ...] = ()
    seed: Seed = 0
    split_seed: Seed = 0
    candidate: Annotated[str, MinLen(1)] | None = None
    out: Path | None = None
    dry_run: bool = False

    def config(self, *without: str) -> dict[str, Any]:
        """As plain values, less the named sections. No run is a dry one, so none has that key."""
        without = (*without, "dry_run")
        return {key: value for key, value in to_jsonable_python(self).items() if key not in without}


@dataclass(frozen=True)
class Job:
    """One point of a sweep."""

    settings: RunSettings
    overrides: tuple[str, ...]  # the command's arguments that give these settings
    swept: tuple[str, ...]  # those of them that tell this job from the others
