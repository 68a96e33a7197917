import gc
import json
import logging
import os
import shutil
import sqlite3
import sys
from copy import copy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from sqlalchemy import Engine, event

# Before any library is imported: two test workers share two cores, and nothing phones home.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)

from shotcaller import plugins
from shotcaller.commands.main import main
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.workers import run_client

ROOT = Path(__file__).parents[1]
TORCH_LIBRARIES = ("torch", "transformers", "pytorch_lightning")
# It notes the attempt first, since whoever imports it may catch the error.
POISON = """
import os, sys, traceback

callers = [frame for frame in traceback.extract_stack()[:-1] if "<frozen" not in frame.filename]
with open(os.path.join(os.path.dirname(__file__), "attempts"), "a") as attempts:
    places = [f"{frame.filename}:{frame.lineno}" for frame in callers[-4:]]
    print(__name__, "in", os.path.basename(sys.argv[0]), "from", *places, file=attempts)
raise ImportError(f"this test must do without {__name__}")
"""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@event.listens_for(Engine, "connect")
def wait_for_no_disk(connection, _):
    """No test cuts the power, so a commit need not wait."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous=OFF")


def pytest_collection_finish():
    # Each full collection of garbage would walk through torch and every other library again.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    # Loading a model flushes denormal numbers to zero, and Hypothesis then draws no floats.
    if item.get_closest_marker("hypothesis") and "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)


@pytest.fixture(autouse=True)
def no_plugin_outlives_its_test():
    """A registered metric or source is sent to every later run of the process."""
    before = {(plugin.kind, plugin.name) for plugin in plugins.users_plugins()}
    yield
    for plugin in plugins.users_plugins():
        if (plugin.kind, plugin.name) not in before:
            del plugins._registered[plugin.kind, plugin.name]
    for module in ("my_plugins", "tests.fake_learner"):
        sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def no_logging_outlives_its_test(monkeypatch):
    """The command takes over the package's logger, which other tests read through caplog."""
    logger = logging.getLogger("shotcaller")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, copy(getattr(logger, name)))
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture(scope="session")
def poisoned_folder(tmp_path_factory):
    """Has a module by the name of each of `TORCH_LIBRARIES`, which refuses to be imported."""
    folder = tmp_path_factory.mktemp("no-torch")
    for name in TORCH_LIBRARIES:
        (folder / f"{name}.py").write_text(POISON)
    return folder


@pytest.fixture(scope="session")
def servers_without_torch():
    """Idle run servers. They are kept apart, so that one that has imported torch can stay too."""
    servers = []
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def no_torch(poisoned_folder, servers_without_torch, monkeypatch):
    """Fails the test if any of its processes tries to import one of `TORCH_LIBRARIES`.

    Gives the file of such attempts. This process may hold modules that imported them for an earlier
    test, so test_without_torch.py checks the command in a process of its own.
    """
    for name in TORCH_LIBRARIES:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(poisoned_folder)
    monkeypatch.setenv("PYTHONPATH", f"{poisoned_folder}{os.pathsep}{ROOT}", prepend=os.pathsep)
    monkeypatch.setattr(run_client, "_idle", servers_without_torch)
    attempts = poisoned_folder / "attempts"
    attempts.write_text("")
    yield attempts
    assert attempts.read_text() == ""


@pytest.fixture(scope="session")
def real_data():
    """The folder of real tasks, tables and reference values."""
    folder = os.environ.get("SHOTCALLER_TEST_DATA")
    if not folder:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs the real data: set SHOTCALLER_TEST_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to create one, so tests copy this."""
    folder = tmp_path_factory.mktemp("empty-store")
    return Store(TrackingSettings(str(folder), "unused")).location.database


@pytest.fixture
def project(tmp_path, monkeypatch, empty_database):
    """A working folder with an empty store."""
    (tmp_path / "mlruns").mkdir()
    shutil.copy(empty_database, tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def shotcaller(project, capsys):
    """Runs the command in `project`, and returns its exit code, output and result.json."""

    def run(command, *words):
        shutil.rmtree("out", ignore_errors=True)
        capsys.readouterr()
        code = main([command, "out=out", *words])
        out, err = capsys.readouterr()
        path = Path("out/result.json")
        result = json.loads(path.read_text()) if path.exists() else None
        return SimpleNamespace(code=code, out=out, err=err, result=result)

    return run


@pytest.fixture(scope="session")
def load():
    """Loads a model by name, once."""
    # Imported here so that tests without a model do not wait for torch.
    from shotcaller.learners.files import locate_model  # noqa: PLC0415
    from shotcaller.learners.lm.models.loading import load_model  # noqa: PLC0415
    from shotcaller.learners.settings import ModelSettings  # noqa: PLC0415

    return cache(
        lambda name: load_model(locate_model(name), ModelSettings(name, device="cpu"), 1024)
    )


@pytest.fixture(scope="session")
def pythia(load):
    return load("EleutherAI/pythia-14m")
