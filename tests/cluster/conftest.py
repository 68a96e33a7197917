from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _workers_find_the_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, whose name is hard on a shell and on Hydra's grammar."""
    path = tmp_path / "my études, 1"
    path.mkdir()
    monkeypatch.chdir(path)
    return path
