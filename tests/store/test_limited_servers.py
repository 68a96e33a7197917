"""Stores that refuse to delete, as MLflow 2 does, and any server to a user with only EDIT."""

from unittest.mock import Mock

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ENDPOINT_NOT_FOUND
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from requests import HTTPError

from shotcaller.store.artifacts import RemoteArtifacts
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
