"""What a node is sent when it lacks the user's files. The node here is this process, elsewhere."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.validating import validate
from shotcaller.data.suites import load_suite
from shotcaller.runs.orders import Order
from shotcaller.runs.settings import RunSettings
from shotcaller.workers.launchers.cargo import Cargo, in_mirror
from tests.cluster.races import REVIEWS


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "user"
    for folder in ("work/data", "tasks", "v3"):
        (home / folder).mkdir(parents=True)
        shutil.copy(REVIEWS, home / folder / ("train.csv" if folder == "v3" else "rows.csv"))
    (home / "work/private.txt").touch()
    (home / "work/latest").symlink_to(home / "v3")
    (home / "tasks/task.yaml").write_text("path: ../work/data/*.csv\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return home


def settings_of(*words):
    with Composer("config") as composer:
        [point] = composer.sweep(words)
    return validate(RunSettings, point.config)


def names_in(cargo):
    return {path.name for path, *_ in cargo.files.values()}


@pytest.mark.parametrize(
    "words",
    [
        "suite=single suite.root=data/rows.csv",
        "suite=single suite.root={home}/tasks/rows.csv",
        "suite=single suite.root=../tasks/task.yaml",
        "suite=single suite.root=latest",
        "suite=files suite.dev=[] suite.test=['~/tasks/task.yaml',data/rows.csv]",
    ],
)
def test_the_mirror_gives_the_same_tasks_when_the_users_files_are_gone(words, home, monkeypatch):
    settings = settings_of(*words.format(home=home).split())
    order, suite = Order(settings, ("train",), "run", {}, ""), load_suite(settings.suite)
    cargo = Cargo.of([settings])
    contents = {place: path.read_bytes() for place, (path, *_) in cargo.files.items()}
    assert cargo.is_in_place
    assert "private.txt" not in names_in(cargo)

    shutil.rmtree(home)
    assert not cargo.is_in_place
    assert cargo.unload({}.get) == list(contents)
    assert cargo.unload(contents.get) == []
    for name, text in cargo.enter(order.folder)[1].items():
        monkeypatch.setenv(name, text)
    os.chdir((there := in_mirror(order)).folder)
    mirrored = load_suite(there.settings.suite)
    assert (mirrored.dev_digest, mirrored.test_digest) == (suite.dev_digest, suite.test_digest)


def test_a_file_that_the_node_has_is_not_sent_unless_it_differs(home):
    cargo = Cargo.of([settings_of("train_data=files", "train_data.path=data", "model.name=latest")])
    Path("data/rows.csv").write_text("another file of that name")
    assert [place.name for place in cargo.unload({}.get)] == ["rows.csv"]
    [linked] = cargo.mirror.rglob("train.csv")
    assert linked.resolve() == home / "v3/train.csv"


def test_a_callback_goes_with_the_modules_that_it_imports_and_no_others(home):
    Path("mine").mkdir()
    sources = {"__init__": "", "calls": "def f():\n    from . import near", "near": "import json"}
    for name, source in (sources | {"unused": ""}).items():
        Path(f"mine/{name}.py").write_text(source)
    cargo = Cargo.of([settings_of("trainer.callbacks=[{_target_:mine.calls.Mine}]")])
    assert {str(place) for place in cargo.files} == {f"modules/mine/{n}.py" for n in sources}
    assert "mine" not in sys.modules
