"""A logged run, reduced to what Shotcaller reads."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema


def is_finite(value: float) -> bool:
    """MLflow's SQL stores hold infinity as the largest float."""
    return abs(value) < 1.79e308


@dataclass(frozen=True)
class LoggedRun:
    """A run of any program. It holds only the tags that are used, and the metrics asked for."""

    id: str
    status: str
    params: Mapping[str, str]
    tags: Mapping[str, str]
    metrics: Mapping[str, float]
    started: int = 0  # in milliseconds, as MLflow has it
    ended: int = 0

    def reduced(self, metrics: Collection[str] = ()) -> "LoggedRun":
        """With the tags that are used, the summary and `metrics`. Refuses a later format."""
        used = ("shotcaller.", schema.PARENT, schema.VERSION)
        tags = {k: v for k, v in self.tags.items() if k.startswith(used)}
        if not self.is_ours:  # Another program may keep its settings in tags.
            tags |= {k: v for k, v in self.tags.items() if not k.startswith("mlflow.")}
        version = tags.get(schema.FORMAT, "1")
        if not version.isdigit() or int(version) > schema.FORMAT_VERSION:
            raise ShotcallerError(
                f"run {self.id} has format {version}, and this release reads up to format "
                f"{schema.FORMAT_VERSION}: upgrade Shotcaller"
            )
        names = (name for name in (*schema.SUMMARY_METRICS, *metrics) if name in self.metrics)
        return replace(self, tags=tags, metrics={name: self.metrics[name] for name in names})

    @property
    def is_ours(self) -> bool:
        return schema.FORMAT in self.tags

    @property
    def kind(self) -> str:
        return self.tags.get(schema.KIND, "train")

    @property
    def is_complete(self) -> bool:
        if self.is_ours:
            return self.tags.get(schema.COMPLETE, "false").lower() != "false"
        return self.status == "FINISHED"

    @property
    def has_checkpoint(self) -> bool:
        """Whether it stored a model of its own. A learner without epochs may have."""
        return schema.FITTED in self.tags or self.metrics.get(schema.BEST_EPOCH, 0) > 0

    @property
    def is_refit(self) -> bool:
        """Whether its model learned from the rows that gave its Dev scores, too."""
        return schema.REFIT in self.tags

    @property
    def start_hashes(self) -> set[str]:
        """The hashes by which its start weights are known."""
        names = (schema.WEIGHTS, schema.WEIGHTS_WITHOUT_STRAYS)
        return {self.tags[name] for name in names if name in self.tags}

    @property
    def work(self) -> set[str]:
        """What a process that works on it has a lease on. A run of the first release has two."""
        return {self.tags[name] for name in (schema.WORK, schema.CHECKPOINT) if name in self.tags}

    @property
    def weights_removed(self) -> bool:
        return schema.WEIGHTS_REMOVED in self.tags

    @property
    def measurement(self) -> str | None:
        """What its Test scores measure, if it has any."""
        if schema.TEST_MEAN not in self.metrics:
            return None
        return self.tags.get(schema.MEASUREMENT, self.tags.get(schema.FINGERPRINT))

    @property
    def can_continue(self) -> bool:
        """It was interrupted, or failed for an outside cause and has an epoch to go on from."""
        resumable = self.status != "FAILED" or schema.RESUME_EPOCH in self.tags
        return not self.is_complete and resumable

    @property
    def epochs_done(self) -> int:
        """The epochs that it is past. A complete run is past all, even if it stopped early."""
        if self.is_complete:
            return int(self.params.get("trainer.max_epochs", 0))
        return int(self.tags.get(schema.RESUME_EPOCH, 0))

    @property
    def seconds(self) -> float | None:
        """What it cost up to its Dev score, if that was recorded."""
        return float(self.tags[schema.SECONDS]) if schema.SECONDS in self.tags else None

    def seconds_until(self, epoch: int) -> float:
        """What it had cost by the end of an epoch, or 0 if that was not recorded."""
        return float(self.tags.get(schema.seconds_tag(epoch), 0))

    def score(self, metric: str) -> float | None:
        value = self.metrics.get(metric, math.nan)
        return value if self.is_complete and is_finite(value) else None

    def why_unscored(self, metric: str) -> str:
        if not self.is_complete:
            return "failed" if self.status == "FAILED" else "unfinished"
        return f"{metric} is not finite" if metric in self.metrics else f"no {metric}"


def grouping_ids(runs: Sequence[LoggedRun]) -> set[str]:
    """The ids of those that only group others: sweeps, selections and any other parents."""
    parents = {run.tags.get(schema.PARENT) for run in runs}
    return {run.id for run in runs if run.id in parents or run.kind in ("sweep", "selection")}
