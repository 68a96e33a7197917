import os
from pathlib import Path

import pytest

from tests.cluster.launching import CLUSTER


@pytest.fixture(autouse=True)
def _workers_find_the_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


@pytest.fixture
def no_torch_on_local_workers(request):
    """What Slurm's and Ray's own processes import is not ours to say."""
    if not CLUSTER:
        request.getfixturevalue("no_torch")


@pytest.fixture
def folder(tmp_path, monkeypatch, no_torch_on_local_workers):
    """An empty working folder, whose name is hard on a shell and on Hydra's grammar."""
    path = tmp_path / "my études, 1"
    path.mkdir()
    monkeypatch.chdir(path)
    return path
