"""The settings of `train`, `eval` and `select`, which share one config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen

from shotcaller.learners.settings import (
    LearnerSettings,
)
from shotcaller.redaction import public, without_secrets
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings


@dataclass(frozen=True)
class RunSettings(LearnerSettings):
    """Every setting of one run. conf/config.yaml and its groups describe the keys."""

    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    plugins: tuple[str, ...] = ()
    candidate: Annotated[str, MinLen(1)] | None = None
    out: Path | None = None
    dry_run: bool = False

    def config(self, *without: str) -> dict[str, Any]:
        """As plain values for identities, which secrets are no part of."""
        config: dict[str, Any] = without_secrets(super().config(*without))
        return config

    def public_config(self, *without: str) -> dict[str, Any]:
        """As plain values to store or show."""
        config: dict[str, Any] = public(super().config(*without))
        return config


@dataclass(frozen=True)
class Job:
    """One point of a sweep."""

    settings: RunSettings
    overrides: tuple[str, ...]  # the command's arguments that give these settings, less secrets
    swept: tuple[str, ...]  # those of them that tell this job from the others
    is_optional: bool = False  # a selection leaves it out if it cannot run
