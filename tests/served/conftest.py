import csv
import os

import pytest

from shotcaller.learners.served import connection
from tests.served.asking import DATA, rows
from tests.served.mock import serving

NOUNS = ("acting", "plot", "music", "ending", "pace", "cast", "script", "light", "joke", "dress")
PLACES = ("Rome", "Oslo", "Lima", "Cairo", "Delhi", "Tokyo", "Paris", "Quito", "Accra", "Hanoi")


@pytest.fixture(autouse=True)
def own_cache_and_no_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_PAUSE_SECONDS", 0.01)
    with serving() as mock:
        yield mock


@pytest.fixture
def served(server, project):
    """The settings of the mock's model, on a file of 100 rows."""
    subjects = zip(
        (f"In {at} the {noun}" for at in PLACES for noun in NOUNS), rows(100), strict=True
    )
    table = [(f"{subject} {row.input}", row.output) for subject, row in subjects]
    with (project / "films.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *table])
    return (*DATA, "model=served", "model.name=big", f"model.base_url={server.url}")
