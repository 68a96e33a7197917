"""What commands take from an exported folder."""

import json
import shutil
from pathlib import Path

import pytest

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.errors import ShotcallerError
from shotcaller.learners import files
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.runs.planner import Planner

# Written out, because folders of this format must keep working.
FORMAT_1 = {
    "format": 1,
    "run_id": "0" * 32,
    "prompt": {
        "method": "channel",
        "k": 3,
        "separator": "space",
        "overflow": "cut_left",
        "window": 512,
        "example_tokens": 64,
    },
    "precision": "bf16",
    "max_new_tokens": 7,
    "seen_tasks": ["starter-news_topic"],
}
SAVED = PromptSettings(**FORMAT_1["prompt"], balanced=False)


@pytest.fixture(autouse=True)
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("saved").mkdir()
    path = Path("saved/shotcaller.json")
    path.write_text(json.dumps(FORMAT_1))
    return path


def settings_of(command, *overrides, name="saved"):
    with Composer("config") as composer:
        [point] = composer.sweep([f"model.name={name}", *overrides])
    return run_settings(command, point)


def test_the_folders_settings_are_evals_defaults():
    settings = settings_of("eval")
    assert settings.prompt == SAVED
    assert (settings.model.precision, settings.eval.max_new_tokens) == ("bf16", 7)


def test_the_command_wins_even_where_it_gives_the_usual_default():
    settings = settings_of("eval", "prompt.k=16", "model.precision=auto", "eval.max_new_tokens=32")
    assert (settings.prompt.k, settings.prompt.method) == (16, "channel")
    assert (settings.model.precision, settings.eval.max_new_tokens) == ("auto", 32)
    assert settings_of("eval", "prompt=direct").prompt == PromptSettings()
    assert settings_of("eval", "experiment=zero_shot").prompt.k == 0


def test_training_from_a_folder_chooses_its_own_prompt():
    assert settings_of("train").prompt == PromptSettings()


def test_a_folder_on_the_hub_is_read_too(monkeypatch):
    def download(name, revision, allow_patterns, *_):
        assert any(Path("shotcaller.json").match(pattern) for pattern in allow_patterns)
        return Path("saved")

    monkeypatch.setattr(files, "snapshot", download)
    assert settings_of("eval", name="someone/exported").prompt == SAVED


@pytest.fixture
def weights():
    shutil.copytree(files.locate_model("EleutherAI/pythia-14m"), "saved", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("command", "plan"), [("eval", Planner.evaluation), ("train", Planner.training)]
)
def test_a_task_that_the_model_has_seen_is_no_test_task(weights, command, plan):
    suite = "suite.dev=[starter-entailment]", "suite.test=[starter-emotion,starter-news_topic]"
    with pytest.raises(ShotcallerError, match="trained or chosen on starter-news_topic"):
        plan(Planner(), settings_of(command, *suite))


def test_such_a_task_can_be_scored_as_dev_and_the_model_is_not_called_untuned(weights):
    settings = settings_of("eval", "eval.split=dev", "suite.dev=[starter-news_topic]")
    assert Planner().evaluation(settings).name.startswith("saved model.precision=bf16")


def test_eval_is_not_held_to_the_batch_size_of_training():
    assert settings_of("eval", "trainer.devices=2").trainer.devices == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "run', "is damaged"),
        ("[]", "is damaged"),
        (json.dumps(FORMAT_1 | {"format": 2}), "upgrade Shotcaller"),
        (json.dumps(FORMAT_1 | {"prompt": {"k": -1}}), r"prompt\.k"),
        (json.dumps(FORMAT_1 | {"prompt": {"sampling": True}}), r"prompt\.sampling"),
    ],
)
def test_a_manifest_that_cannot_be_followed_is_not_ignored(manifest, text, message):
    manifest.write_text(text)
    with pytest.raises(ShotcallerError, match=message):
        settings_of("eval")
