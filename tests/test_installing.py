"""What is said where Shotcaller, or a part of it, cannot run."""

import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import shotcaller
from shotcaller.errors import ShotcallerError
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

ROOT = Path(__file__).parents[1]
ON_WINDOWS = """
import sys, types, shotcaller.commands.main as cli, shotcaller.process
shotcaller.process.sys = types.SimpleNamespace(platform="win32", modules=sys.modules)
print(cli.main(["train"]), {"torch", "mlflow", "hydra", "numpy"} & set(sys.modules))
"""


def texts(*patterns):
    return {p: p.read_text(encoding="utf-8") for pattern in patterns for p in ROOT.glob(pattern)}


def test_nothing_advises_installing_a_package_of_our_name():
    """The one on PyPI is not ours."""
    by_name = re.compile(r"""(install|add)\s+(-\S+\s+)*['"`]?shotcaller\b(?!(\[\S*\])?\s*@)""")
    shown = texts("src/**/*.py", "conf/**/*.yaml", "docs/*.md", "README.md", "examples/**/*.py")
    assert [path for path, text in shown.items() if by_name.search(text)] == []


def test_messages_advise_only_extras_that_exist_and_all_in_one_way():
    source = texts("src/**/*.py")
    assert [path.name for path, text in source.items() if "pip install" in text] == ["errors.py"]
    named = re.findall(r"""missing_extra\(.*?, ["'](\w+)["']\)""", "".join(source.values()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"lora", "spacy"} <= set(named) <= set(project["optional-dependencies"])


def test_a_missing_database_driver_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with socket.create_server(("127.0.0.1", 0)) as server:
        uri = f"postgresql+psycopg://127.0.0.1:{server.getsockname()[1]}/runs"
        with pytest.raises(ShotcallerError, match=r"pip install '\.\[postgres\]'"):
            Store(TrackingSettings(uri))


def test_a_command_on_windows_names_wsl_before_any_heavy_import():
    done = subprocess.run([sys.executable, "-c", ON_WINDOWS], capture_output=True, text=True)
    assert (done.stdout, "wsl --install" in done.stderr) == ("1 set()\n", True), done.stderr


@pytest.mark.parametrize("function", ["train", "evaluate", "select_recipe"])
def test_a_function_on_windows_names_wsl_before_it_loads_or_writes(function, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shotcaller.process.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(ShotcallerError, match="wsl --install"):
        getattr(shotcaller, function)({"plugins": ["absent"], "out": "out"})
    assert not list(tmp_path.iterdir())
