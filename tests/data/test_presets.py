from dataclasses import asdict
from functools import cache

import pytest

from shotcaller.commands import CONFIG_DIR
from shotcaller.commands.config.composing import Composer
from shotcaller.data.catalogue import SUITES
from shotcaller.data.settings import SuiteSettings, TrainDataSettings


@cache
def configs(*overrides):
    with Composer("config") as composer:
        return [point.config for point in composer.sweep(overrides)]


def test_the_yaml_defaults_are_the_dataclass_defaults():
    (config,) = configs()
    assert config["suite"] == asdict(SuiteSettings())
    assert config["train_data"] == {**asdict(TrainDataSettings()), "mix": [], "name": None}


@pytest.mark.slow
def test_every_suite_and_source_has_an_option_with_all_the_keys():
    options = {file.stem for file in (CONFIG_DIR / "suite").iterdir()}
    assert options == {"starter", "files", "single", *SUITES}
    (default,) = configs()
    for group in "suite", "train_data":
        for file in (CONFIG_DIR / group).iterdir():
            (config,) = configs(f"{group}={file.stem}")
            assert config[group]["name"] == (None if file.stem == "auto" else file.stem)
            assert config[group].keys() == default[group].keys()


def test_the_protocol_has_the_papers_settings():
    (config,) = configs("experiment=unpredictable")
    data = config["train_data"]
    assert (data["name"], data["max_tasks"], data["max_rows"]) == ("unpredictable", 5000, 10)
    assert config["model"]["name"].endswith("gpt2-large")
    assert (config["suite"]["name"], config["optim"]["lr"]) == ("metaicl", 5e-6)


@pytest.mark.parametrize(
    ("preset", "key", "values"),
    [
        ("nlp", "name", ["metaicl"]),
        pytest.param("sites", "max_tasks", [1000] * 5, marks=pytest.mark.slow),
        pytest.param(
            "task_count", "max_tasks", [40, 200, 1000, 5000, 25000], marks=pytest.mark.slow
        ),
        ("mix", "mix", [[], [{"name": "metaicl", "max_rows": 555}]]),
        ("shuffled", "shuffle_labels", [False, True]),
    ],
)
def test_an_ablation_changes_only_the_training_data(preset, key, values):
    (protocol,) = configs("experiment=unpredictable")
    points = configs(f"experiment=unpredictable_{preset}")
    assert [point["train_data"][key] for point in points] == values
    for point in points:
        assert {**point, "train_data": None} == {**protocol, "train_data": None}
