"""Real servers that refuse to delete: MLflow 2.22, and today's to a user with only EDIT."""

import os
import secrets

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from requests import HTTPError

from tests.survival.commands import TINY, Logged, read_until, started
from tests.survival.server import Server

OLD_PYTHON = os.environ.get("SHOTCALLER_TEST_MLFLOW2")
TRAIN = ("train", *TINY, "trainer.max_epochs=4", "optim.lr=1e-3", "trainer.save_every_seconds=0")
PASSWORD = secrets.token_hex()
# Without the cache, each request would spend longer on the password than on its work.
LOGIN_SETTINGS = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///users.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not OLD_PYTHON, reason="`make test-servers` runs this"),
]


@pytest.fixture
def old_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("old-server"), python=OLD_PYTHON) as server:
        yield server


@pytest.fixture(scope="module")
def server_with_login(tmp_path_factory):
    """The administrator owns the experiment, which `editor` may edit and `reader` only read."""
    # Imported here because only the environment of `make test-servers` has what it needs.
    from mlflow.server.auth.client import AuthServiceClient  # noqa: PLC0415

    folder = tmp_path_factory.mktemp("server-with-login")
    (folder / "login.ini").write_text(LOGIN_SETTINGS)
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "login.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(),
    }
    with Server(folder, "--app-name", "basic-auth", **variables) as server:
        with pytest.MonkeyPatch.context() as monkeypatch:
            log_in(monkeypatch, "admin")
            experiment_id = MlflowClient(server.uri).create_experiment("shotcaller")
            users = AuthServiceClient(server.uri)
            for user, permission in {"editor": "EDIT", "reader": "READ"}.items():
                users.create_user(user, PASSWORD)
                users.grant_user_permission(user, "experiment", experiment_id, permission)
        yield server


def log_in(monkeypatch, user):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)


def outcome(logged):
    """The curves of a store's only run, and the hash of the weights that it kept."""
    [run] = logged.runs()
    return logged.curves(run.info.run_id), run.data.tags["sha256.checkpoint/model.safetensors"]


def check_a_stopped_run_continues(shotcaller, project, server):
    words, served = (*TRAIN, f"tracking.uri={server.uri}"), Logged(server.uri)
    with started(*words) as process:
        read_until(process, "epoch 3")  # by now one state has replaced another
        process.terminate()
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 130
    [stopped] = served.runs()
    assert stopped.info.status == "KILLED"
    assert stopped.info.artifact_uri.startswith("mlflow-artifacts:")

    continued = shotcaller(*words)
    assert continued.code == 0, continued.err
    assert "resuming after epoch" in continued.err
    assert (continued.result["run_id"], continued.result["reused"]) == (stopped.info.run_id, False)
    again = shotcaller(*words).result
    assert (again["run_id"], again["reused"]) == (stopped.info.run_id, True)

    assert shotcaller(*TRAIN).code == 0
    assert outcome(served) == outcome(Logged(project / "mlruns"))
    assert not [
        tag for tag, holder in served.experiment.tags.items() if ".lease." in tag and holder
    ]
    [artifacts] = (server.folder / "served").glob(f"*/{stopped.info.run_id}/artifacts")
    large = [path for path in artifacts.rglob("*") if path.stat().st_size > 10**7]
    assert large == [artifacts / "checkpoint" / "model.safetensors"]


def doctor(shotcaller, server):
    """Its exit code, and its checks by name."""
    done = shotcaller("doctor", *TINY, f"tracking.uri={server.uri}")
    assert done.result, done.err
    return done.code, {check["name"]: check for check in done.result["checks"]}


def test_a_run_on_mlflow_2_22_continues_and_is_reused(shotcaller, project, old_server):
    check_a_stopped_run_continues(shotcaller, project, old_server)
    code, checks = doctor(shotcaller, old_server)
    assert code == 0, checks
    assert checks["server version"]["detail"].startswith("MLflow 2.22.")


def test_a_user_with_only_edit_trains_and_continues(
    shotcaller, project, server_with_login, monkeypatch
):
    log_in(monkeypatch, "editor")
    check_a_stopped_run_continues(shotcaller, project, server_with_login)

    # This user really lacks what the run had to do without.
    [run] = Logged(server_with_login.uri).runs()
    files = get_artifact_repository(run.info.artifact_uri, server_with_login.uri)
    with pytest.raises(HTTPError, match="403"):
        files.delete_artifacts("checkpoint")


def test_the_doctor_passes_edit_and_fails_read(shotcaller, server_with_login, monkeypatch):
    log_in(monkeypatch, "editor")
    code, checks = doctor(shotcaller, server_with_login)
    assert code == 0, checks

    log_in(monkeypatch, "reader")
    code, checks = doctor(shotcaller, server_with_login)
    [fault] = [check for check in checks.values() if not check["passed"]]
    assert (code, fault["name"]) == (1, "permissions")
    assert "ask for the EDIT permission" in fault["detail"]
