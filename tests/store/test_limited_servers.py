"""Stores that refuse to delete, as MLflow 2 does, or that limit their requests."""

import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from unittest.mock import Mock

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ENDPOINT_NOT_FOUND
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from requests import HTTPError

from shotcaller import ShotcallerError
from shotcaller.store.artifacts import RemoteArtifacts
from shotcaller.store.location import locate_store
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store


def test_a_lease_is_released_where_no_tag_can_be_deleted(project, monkeypatch):
    refusal = MlflowException("404", ENDPOINT_NOT_FOUND)
    monkeypatch.setattr(MlflowClient, "delete_experiment_tag", Mock(side_effect=refusal))
    leases = Store(TrackingSettings()).leases
    for _ in range(2):
        with leases.holding("work"):
            assert leases.holder("work")
        assert leases.living() == {}


def test_artifacts_that_cannot_be_deleted_are_replaced_and_emptied(project, monkeypatch):
    refusal = Mock(side_effect=HTTPError("403"))
    monkeypatch.setattr(LocalArtifactRepository, "delete_artifacts", refusal)
    artifacts = RemoteArtifacts("id", str(project / "served"), Store(TrackingSettings()).client)
    for text in ("old", "new"):
        with artifacts.writing("resume/epoch-1") as folder:
            folder.mkdir()
            (folder / "state").write_text(text)
    state = project / "served/resume/epoch-1/state"
    assert state.read_text() == "new"
    artifacts.remove("resume")
    assert state.read_text() == ""


@pytest.fixture
def busy_server(monkeypatch):
    """Answers 429 once for each Retry-After in its `refusals`, and notes when it was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(time.monotonic())
            self.send_response(429 if server.refusals else 200)
            if server.refusals and (after := server.refusals.pop(0)):
                self.send_header("Retry-After", after)
            self.end_headers()
            found = {"experiment_id": "1", "name": "shotcaller", "lifecycle_stage": "active"}
            self.wfile.write(json.dumps({"experiment": found}).encode())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.refusals = [], []
        server.uri = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_too_many_requests_are_waited_out_as_long_as_the_server_asks(busy_server):
    busy_server.refusals += ["1"]
    store = Store(TrackingSettings(busy_server.uri))
    busy_server.refusals += ["3", None, "soon"]
    busy_server.asked.clear()
    assert store.client.get_experiment("1").name == "shotcaller"
    first, second, *others = busy_server.asked
    assert (second - first >= 3, len(others)) == (True, 2)


@pytest.mark.parametrize("refusals", [["600"], ["1"] * 9])
def test_too_many_requests_end_with_the_patience(busy_server, refusals):
    store = Store(TrackingSettings(busy_server.uri, patience_seconds=2))
    busy_server.refusals += refusals
    with pytest.raises(TimeoutError, match=r"429.*tracking\.patience_seconds"):
        store.client.get_experiment("1")


@pytest.mark.parametrize(
    "uri", ["localhost:5000", "mlflow.example:80/team", "[::1]:5000", "127.0.0.1", "http:/host"]
)
def test_an_address_without_its_scheme_is_no_folder(uri):
    with pytest.raises(ShotcallerError, match="start it with http://"):
        locate_store(TrackingSettings(uri))
    assert locate_store(TrackingSettings(f"./{uri}")).database


def test_an_arn_is_left_to_mlflows_plug_in():
    arn = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/ours"
    location = locate_store(TrackingSettings(arn))
    assert (location.uri, location.database) == (arn, None)


@pytest.mark.slow
def test_an_artifact_server_is_waited_for_too(busy_server):
    client = Store(TrackingSettings(busy_server.uri)).client
    files = get_artifact_repository(f"{busy_server.uri}/api/2.0/mlflow-artifacts/artifacts/1")
    busy_server.refusals += ["1", "1"]
    assert (client.call(files.list_artifacts), busy_server.refusals) == ([], [])
