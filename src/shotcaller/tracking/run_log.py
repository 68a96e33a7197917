"""Writing to one MLflow run."""

import json
import platform
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from shotcaller.results.records import SplitResult
from shotcaller.tracking import schema
from shotcaller.tracking.settings import without_credentials

_LONGEST_VALUE = 6000
_IDS_PER_TAG = 150
_LIBRARIES = (
    "shotcaller",
    "torch",
    "transformers",
    "tokenizers",
    "pytorch-lightning",
    "datasets",
    "mlflow",
    "hydra-core",
    "numpy",
    "scipy",
)


class RunLog:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client = client
        self.id = run_id

    def config(self, config: Mapping[str, Any]) -> None:
        """The config as params and as a file, and the versions of what interprets it."""
        tracking = config["tracking"]
        uri = tracking["uri"] and without_credentials(tracking["uri"])
        config = {**config, "tracking": {**tracking, "uri": uri}}
        params = [Param(key, text[:_LONGEST_VALUE]) for key, text in schema.flatten(config).items()]
        self._client.log_batch(self.id, params=params)
        self.text(schema.CONFIG_FILE, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        self.tags({f"version.{name}": number for name, number in versions.items()})
        self.json("versions.json", versions)

    def tags(self, tags: Mapping[str, str]) -> None:
        batch = [RunTag(key, value[:_LONGEST_VALUE]) for key, value in tags.items()]
        self._client.log_batch(self.id, tags=batch)

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        batch = [Metric(name, value, now, step) for name, value in values.items()]
        self._client.log_batch(self.id, metrics=batch)

    def scores(self, split: str, result: SplitResult, step: int = 0) -> None:
        """A split's metrics. Its mean goes last, so that it vouches for the others."""
        values = {
            schema.metric_name(f"{split}/task", name): task.score
            for name, task in result.tasks.items()
        }
        if split == "test":
            values[schema.TEST_WORST] = result.worst
            values |= {f"test/setting/{name}": mean for name, mean in result.group_means.items()}
        self.metrics(values, step)
        self.metrics({f"{split}/mean": result.mean}, step)

    def predictions(self, name: str, result: SplitResult) -> None:
        self.text(f"predictions/{name}.jsonl", "".join(result.prediction_lines()))
        self.json(f"scores/{name}.json", result.summary())

    def link(self, experiment_id: str, run_ids: Sequence[str]) -> None:
        """Point to the runs that this one used: in tags for programs, and a note for the UI."""
        starts = range(0, len(run_ids), _IDS_PER_TAG)
        tags = {
            f"shotcaller.runs_used.{part}": ",".join(run_ids[start : start + _IDS_PER_TAG])
            for part, start in enumerate(starts)
        }
        links = [f"[{id[:8]}](#/experiments/{experiment_id}/runs/{id})" for id in run_ids[:50]]
        more = f" and {len(run_ids) - len(links)} more" if len(run_ids) > len(links) else ""
        self.tags({**tags, "mlflow.note.content": f"Runs used: {', '.join(links) or 'none'}{more}"})

    def checkpoint(self, folder: Path) -> None:
        self._client.log_artifacts(self.id, str(folder), schema.CHECKPOINT_FOLDER)

    def text(self, name: str, text: str) -> None:
        self._client.log_text(self.id, text, name)

    def json(self, name: str, value: Any) -> None:
        self.text(name, json.dumps(value, indent=2) + "\n")

    def complete(self) -> None:
        self._client.set_terminated(self.id, "FINISHED")
        self.tags({schema.COMPLETE: "true"})

    def fail(self, error: BaseException) -> None:
        # The store may be the very thing that failed, and the first error is the one to show.
        with suppress(Exception):
            self.tags({schema.FAILURE: without_credentials(str(error) or type(error).__name__)})
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            self._client.set_terminated(self.id, status)
