"""An MLflow server on PostgreSQL, which .ci/with-team-store starts."""

import os
import uuid

import psycopg
import pytest

from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.cluster.launching import QUICK, two_workers

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    if address := os.environ.get("SHOTCALLER_TEST_SERVER"):
        return address
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test-team` runs this")


def test_two_workers_write_at_once(server, shotcaller, project):
    experiment = uuid.uuid4().hex
    uri = server.replace("://", "://team:hunter2@")
    words = [*QUICK, f"tracking.uri={uri}", f"tracking.experiment='{experiment}'", "seed=0,1"]
    done = shotcaller("train", "-m", *words, *two_workers("joblib"))
    assert done.code == 0, done.err
    runs = done.result["runs"]

    with psycopg.connect(os.environ["SHOTCALLER_TEST_DATABASE"]) as database:

        def rows(query, run):
            return database.execute(f"{query} run_uuid = %s", [run["run_id"]]).fetchall()

        spans = [rows("SELECT start_time, end_time FROM runs WHERE", run)[0] for run in runs]
        assert max(start for start, _ in spans) < min(end for _, end in spans)
        for run in runs:
            dev = rows("SELECT step, value FROM metrics WHERE key = 'dev/mean' AND", run)
            assert sorted(step for step, _ in dev) == [0, 1]
            assert dict(dev)[run["best_epoch"]] == run["dev_mean"]
            params = dict(rows("SELECT key, value FROM params WHERE", run))
            assert params["seed"] == str(run["seed"])
            assert not any(key.startswith("hydra") for key in params)
            assert "hunter2" not in str([params, rows("SELECT value FROM tags WHERE", run)])

    store = Store(TrackingSettings(server, experiment))
    for run in runs:
        with store.reopen(run["run_id"]).reading(schema.CHECKPOINT_FOLDER) as checkpoint:
            assert list(checkpoint.glob("*.safetensors"))
    files = [path.read_bytes() for path in project.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in [*files, (done.out + done.err).encode()])
