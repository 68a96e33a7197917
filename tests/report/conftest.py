"""Made-up runs, logged as real ones are."""

import csv
from pathlib import Path

import numpy as np
import pytest

from shotcaller.data import catalogue
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.records import Prediction, SplitResult, TaskResult
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

DEFAULTS = RunSettings().config()


def split_result(scores, rows=2, groups=False):
    """Each task's worst demonstrations cost it 2 points, and its majority baseline is 40."""
    row = Prediction("", 100, 0, "", (), (), 4, 0, 0)
    tasks = {
        name: TaskResult("accuracy", {100: score - 0.02, 13: score + 0.02}, 0.3, 0.4, [row] * rows)
        for name, score in scores.items()
    }
    settings = {n: [t for t in scores if t in s.test] for n, s in catalogue.SETTINGS.items()}
    return SplitResult(tasks, 1.0, settings if groups else {})


class Lab:
    def __init__(self, folder, experiment="shotcaller"):
        self.store = Store(TrackingSettings(str(folder), experiment))
        self.tasks = ["sentiment", "topic"]

    def _start(self, name, kind, settings, **tags):
        config = {k: dict(v) if isinstance(v, dict) else v for k, v in DEFAULTS.items()}
        for key, value in settings.items():
            *section, last = key.split(".")
            (config[section[0]] if section else config)[last] = value
        tags = {"candidate": name, "fingerprint": name.encode().hex(), "weights": "plain", **tags}
        tags = {f"shotcaller.{key}": value for key, value in tags.items()}
        return self.store.start(name, kind, config, tags).to_its_end()

    def train(
        self, name, draw, score, curve=(0.3, 0.6, 0.5), settings=(), test=None, groups=False, **tags
    ):
        """Tasks lie evenly around the score. A curve of one point is an untuned model's."""
        seed, split = draw if isinstance(draw, tuple) else (draw, draw)
        own = {"seed": seed, "split_seed": split, "trainer.max_epochs": len(curve) - 1}
        offsets = np.linspace(-0.1, 0.1, len(self.tasks))

        def around(mean):
            return split_result(dict(zip(self.tasks, (mean + offsets).tolist(), strict=True)))

        best = 1 + int(np.argmax(curve[1:])) if len(curve) > 1 else 0
        with self._start(name, "train", own | dict(settings), **tags) as run:
            for epoch, mean in enumerate(curve):
                run.scores("dev", around(mean), epoch)
            run.json("scores/dev.json", around(curve[best]).summary())
            run.json("scores/dev_fresh.json", around(score).summary())
            values = {schema.BEST_EPOCH: best, schema.BEST_DEV: curve[best]}
            run.metrics({**values, schema.FRESH_DEV: score})
            if test:
                self._test(run, split_result(test, groups=groups))
        return run.id

    def evaluate(self, name, test, settings=(), weights="plain", rows=2, groups=False):
        with self._start(name, "eval", dict(settings), weights=weights) as run:
            self._test(run, split_result(test, rows, groups))
        return run.id

    def bare(self, params, metrics, tags=None):
        """Quick, and with no more than a selection needs. Without `tags`, another program's."""
        client = self.store.client
        tags = tags and {f"shotcaller.{key}": value for key, value in tags.items()}
        run_id = client.create_run(self.store.experiment_id, tags=tags).info.run_id
        for key, value in params.items():
            client.log_param(run_id, key, value)
        log = self.store.reopen(run_id)
        for key, values in metrics.items():
            for step, value in enumerate(np.atleast_1d(values).tolist()):
                log.metrics({key: value}, step)
        client.set_terminated(run_id)
        return run_id

    @staticmethod
    def _test(run, result):
        run.json("scores/test.json", result.summary())
        run.scores("test", result)


@pytest.fixture
def lab(project):
    return Lab(project / "mlruns")


@pytest.fixture
def table():
    """The rows of one of the report's CSV files, by their first column."""

    def read(name, key=None):
        with Path("out/tables", f"{name}.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
        return {row[key]: row for row in rows} if key else rows

    return read
