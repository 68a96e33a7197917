"""`make test-lm-eval` runs this where lm-eval was installed after Shotcaller."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement


def test_lm_eval_leaves_every_dependency_in_its_range():
    pytest.importorskip("lm_eval")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    needed = map(Requirement, project["dependencies"])
    assert [need for need in needed if version(need.name) not in need.specifier] == []
