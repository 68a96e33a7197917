"""Writing to one MLflow run."""

import json
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import yaml
from mlflow.entities import Metric, Param, RunTag

from shotcaller.data.findings import sentences
from shotcaller.redaction import public, public_uri, without_credentials
from shotcaller.scoring.records import SplitResult
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.artifacts import Artifacts, find_damage, gone, hash_tags, hashes_of
from shotcaller.store.client import STORE_ERRORS, PatientClient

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
    "scikit-learn",
    "numpy",
    "scipy",
)


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


class RunLog:
    """One run's params, tags, metrics and files.

    A `muted` one only reads: that is for the ranks above 0 of a run on several devices.
    """

    def __init__(
        self, client: PatientClient, run_id: str, artifacts: Artifacts, muted: bool = False
    ) -> None:
        self._client, self._artifacts, self._muted = client, artifacts, muted
        self._earlier: dict[str, set[tuple[int, float]]] = {}
        self._held: dict[str, str] | None = None
        self.id = run_id

    def config(self, config: Mapping[str, Any]) -> None:
        """The config as params and as a file, and the versions of what interprets it."""
        tracking = config["tracking"]
        uri = tracking["uri"] and public_uri(tracking["uri"])
        config = {**public(config), "tracking": {**tracking, "uri": uri}}
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        with self.tags_at_once():
            self.text(schema.CONFIG_FILE, text)
            self.tags({f"version.{name}": number for name, number in _versions().items()})
            self.json("versions.json", _versions())
        # Last, so that a run with params has all of the above.
        self.params(flatten(config))

    def params(self, params: Mapping[str, str]) -> None:
        self._log(params=[Param(key, text[:_LONGEST_VALUE]) for key, text in params.items()])

    def tag(self, key: str) -> str | None:
        return self._all_tags().get(key)

    def tags(self, tags: Mapping[str, str]) -> None:
        if self._held is not None:
            self._held |= tags
        else:
            self._log(tags=[RunTag(key, value[:_LONGEST_VALUE]) for key, value in tags.items()])

    @contextmanager
    def tags_at_once(self) -> Iterator[None]:
        """The block's tags and hashes are logged at its end, in one call. It may only write."""
        held = self._held = {}
        try:
            yield
        finally:
            self._held = None
            self.tags(held)

    def untag(self, *keys: str) -> None:
        for key in self._all_tags().keys() & keys if keys else ():
            self._client.delete_tag(self.id, key)

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        new = {k: v for k, v in values.items() if (step, v) not in self._logged_earlier(k)}
        self._log(metrics=[Metric(name, value, now, step) for name, value in new.items()])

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
        if found := sentences(result.findings):
            self.tags({f"{schema.FINDINGS}{name}": "\n".join(found)})

    def link(self, run_ids: Sequence[str]) -> None:
        """Point to the runs that this one used: in tags for programs, and a note for the UI."""
        experiment_id = self._client.get_run(self.id).info.experiment_id
        starts = range(0, len(run_ids), _IDS_PER_TAG)
        tags = {
            f"shotcaller.runs_used.{part}": ",".join(run_ids[start : start + _IDS_PER_TAG])
            for part, start in enumerate(starts)
        }
        links = [f"[{id[:8]}](#/experiments/{experiment_id}/runs/{id})" for id in run_ids[:50]]
        more = f" and {len(run_ids) - len(links)} more" if len(run_ids) > len(links) else ""
        self.tags({**tags, schema.NOTE: f"Runs used: {', '.join(links) or 'none'}{more}"})

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields an empty folder, which becomes the artifact `name` if the block ends well."""
        if self._muted:
            with TemporaryDirectory() as scratch:
                yield Path(scratch)
            return
        with self._hashed(name) as folder:
            folder.mkdir()
            yield folder

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Yields an artifact's path. Raises GoneError if any of it is missing or has changed."""
        with self._artifacts.reading(name) as path:
            if damaged := find_damage(name, path, self._all_tags()):
                raise gone(self.id, damaged, "is missing or damaged")
            yield path

    def remove(self, name: str) -> None:
        if not self._muted:
            self._artifacts.remove(name)
            self.untag(*hashes_of(name, self._all_tags()))

    def text(self, name: str, text: str) -> None:
        if not self._muted:
            with self._hashed(name) as path:
                path.write_text(text, encoding="utf-8")

    def json(self, name: str, value: Any) -> None:
        self.text(name, json.dumps(value, indent=2) + "\n")

    def remove_weights(self) -> None:
        self.tags({schema.WEIGHTS_REMOVED: "true"})
        self.remove(schema.CHECKPOINT_FOLDER)

    def drop_resume_state(self) -> None:
        """While files remain the tag does too, but it never names an epoch that is gone."""
        if is_tagged := self.tag(schema.RESUME_EPOCH) is not None:
            self.tags({schema.RESUME_EPOCH: "0"})
        self.remove(schema.RESUME_FOLDER)
        if is_tagged:
            self.untag(schema.RESUME_EPOCH)

    def revive(self, tags: Mapping[str, str]) -> None:
        self.untag(schema.COMPLETE, schema.FAILURE, schema.LOST)
        self._client.update_run(self.id, status="RUNNING")
        self.tags(tags)

    def complete(self) -> None:
        self._client.set_terminated(self.id, "FINISHED")
        self.tags({schema.COMPLETE: "true"})

    def end(self, status: str, cause: str, lost: bool = False) -> None:
        marks = {schema.LOST: "true"} if lost else {}
        self.tags({schema.FAILURE: without_credentials(cause), **marks})
        self._client.set_terminated(self.id, status)

    def fail(self, error: BaseException) -> None:
        # The store may be the very thing that failed, and the first error is the one to show.
        with self._client.without_waiting(), suppress(*STORE_ERRORS):
            if isinstance(error, Exception):
                self.end("FAILED", str(error) or type(error).__name__, lost=True)
            else:
                self.end("KILLED", "it was interrupted")

    @contextmanager
    def to_its_end(self) -> Iterator[Self]:
        try:
            yield self
        except BaseException as error:
            self.fail(error)
            raise
        self.complete()

    @contextmanager
    def _hashed(self, name: str) -> Iterator[Path]:
        """A run that is killed before the hashes are logged writes the artifact again."""
        with self._artifacts.writing(name) as path:
            yield path
            hashes = hash_tags(name, path)
        self.tags(hashes)

    def _all_tags(self) -> dict[str, str]:
        return dict(self._client.get_run(self.id).data.tags)

    def _log(self, **batch: list[Any]) -> None:
        if not self._muted and any(batch.values()):
            self._client.log_batch(self.id, **batch)

    def _logged_earlier(self, name: str) -> set[tuple[int, float]]:
        """A resumed run repeats part of an epoch, which must not be charted twice."""
        if name not in self._earlier:
            known = name in self._names_at_opening
            history = self._client.get_metric_history(self.id, name) if known else []
            self._earlier[name] = {(metric.step, metric.value) for metric in history}
        return self._earlier[name]

    @cached_property
    def _names_at_opening(self) -> set[str]:
        return set(self._client.get_run(self.id).data.metrics)
