"""What the doctor says of faults. tests/gpu has its whole run on a sound machine."""

import subprocess
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import constants
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from shotcaller.commands import doctor
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models import examining, packed
from shotcaller.learners.lm.models.checking import check_availability
from shotcaller.learners.settings import ModelSettings
from shotcaller.runs.settings import RunSettings
from shotcaller.store.checking import store_checks
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.survival.commands import free_port
from tests.survival.test_outages import server  # noqa: F401 (a fixture)


def faults(checks):
    return {check.name: check.detail for check in checks if not check.passed}


def test_every_check_is_reported_though_some_fail(shotcaller, project):
    (project / "empty").mkdir()
    done = shotcaller(
        "doctor",
        f"tracking.uri=http://ann:hunter2@127.0.0.1:{free_port()}",
        *("model.name=empty", "hydra/launcher=joblib", "hydra.launcher.n_jobs=0"),
    )
    details = {check["name"]: check["detail"] for check in done.result["checks"]}
    assert (done.code, done.result["passed"], len(details)) == (1, False, 9)
    assert not any(check["passed"] for check in done.result["checks"])
    assert "does not answer" in details["store"]
    assert "lacks config.json" in details["model cache"]
    assert "n_jobs=0" in details["launcher"]
    assert "hunter2" not in f"{done.out}{done.err}{done.result}"


def test_no_store_or_experiment_is_created(project):
    for uri in ("elsewhere", "mlruns"):
        assert faults(store_checks(TrackingSettings(uri, "new"))) == {}
    assert not Path("elsewhere").exists()
    with pytest.raises(ShotcallerError, match="is not in"):
        Store(TrackingSettings(experiment="new"), create=False)


def test_a_store_that_cannot_take_runs_fails(project):
    Path("file").touch()
    assert "cannot write" in faults(store_checks(TrackingSettings("file/mlruns")))["permissions"]
    store = Store(TrackingSettings())
    store.client.delete_experiment(store.experiment_id)
    assert "was deleted" in faults(store_checks(TrackingSettings()))["store"]


def test_a_user_who_may_only_read_is_told_what_to_ask_for(project, monkeypatch):
    Store(TrackingSettings())
    refusal = Mock(side_effect=MlflowException("Permission denied", PERMISSION_DENIED))
    monkeypatch.setattr(MlflowClient, "set_experiment_tag", refusal)
    assert "ask for the EDIT" in faults(store_checks(TrackingSettings()))["permissions"]


@pytest.mark.long
def test_a_real_server_gives_its_version_and_keeps_no_trace(server, monkeypatch):  # noqa: F811
    store = Store(settings := TrackingSettings(f"http://{server.address}"))
    before = store.client.get_experiment(store.experiment_id).tags
    checks = list(store_checks(settings))
    assert (faults(checks), checks[1].detail) == ({}, f"MLflow {version('mlflow')}")
    assert "list its artifacts" in checks[2].detail
    assert store.client.get_experiment(store.experiment_id).tags == before
    monkeypatch.setattr("shotcaller.store.checking._OLDEST_SERVER", (99, 0))
    assert "upgrade it to 99.0" in faults(store_checks(settings))["server version"]


def test_a_model_that_is_neither_cached_nor_within_reach_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ShotcallerError, match=r"did not supply it \(OfflineMode"):
        check_availability("EleutherAI/pythia-14m", None, 1024)


def test_a_mask_that_goes_wrong_only_in_long_prompts_is_caught(tmp_path, monkeypatch):
    visible = packed.Pack.visible

    def faulty(pack):
        mask = visible(pack)
        mask[:, 100 : pack.shared[0]] = False  # beyond the probe's reach
        return mask

    monkeypatch.setattr(packed.Pack, "visible", faulty)
    monkeypatch.setattr(
        "shotcaller.learners.lm.models.packed.use_split_attention", lambda model: False
    )
    checks = examining.examine(tmp_path, ModelSettings(device="cpu"))
    [(name, detail)] = faults(checks).items()
    assert (name, "off plain passes" in detail) == ("fast scorer", True)


def test_an_encoder_that_is_wrong_in_bf16_alone_is_caught(tmp_path, monkeypatch):
    settings = ModelSettings(device="cpu", precision="bf16")
    assert faults(examining.examine(tmp_path, settings)) == {}
    embed = examining.SentenceEncoder.embed
    monkeypatch.setattr(
        examining.SentenceEncoder,
        "embed",
        lambda self, texts: embed(self, texts[::-1] if self.precision == "bf16" else texts),
    )
    assert "off the CPU's" in faults(examining.examine(tmp_path, settings))["encoder"]


def test_a_crash_of_the_driver_is_a_failed_check(monkeypatch):
    crashed = subprocess.CompletedProcess([], -11, "", "Fatal Python error\n")
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: crashed)
    found = faults(doctor.trial_checks(RunSettings()))
    assert tuple(found) == doctor.TRIAL_CHECKS
    assert "SIGSEGV (Fatal Python error)" in found["device"]
