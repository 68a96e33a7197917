import shutil
from dataclasses import replace

import pytest

from shotcaller.learners.files import model_digest
from shotcaller.learners.kinds import build_learner
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.settings import ModelSettings
from shotcaller.roles import BASELINE, Role, role_of, with_role
from shotcaller.runs.naming import disambiguate_names
from shotcaller.runs.settings import RunSettings
from shotcaller.spelling import leaves

DEFAULTS = leaves(RunSettings().config())


def test_every_setting_has_a_role_and_every_hashed_one_a_baseline():
    assert [key for key in DEFAULTS if role_of(key) is None] == []
    assert with_role(DEFAULTS, Role.PROMPT, Role.TRAINING).keys() - BASELINE.keys() == set()


def test_a_changed_default_would_not_pass_for_the_old_one(monkeypatch, project, expected):
    """Hashes count departures from the baseline, whatever `PromptSettings()` gives."""
    monkeypatch.setattr(
        PromptSettings.__init__,
        "__defaults__",
        ("direct", 4, *PromptSettings.__init__.__defaults__[2:]),
    )
    four = replace(RunSettings(), model=ModelSettings("model", "lm"))
    assert build_learner(four, project / "model").departures(four, trained=True) == {"prompt.k": 4}


@pytest.mark.parametrize("stray", ["notes.json", "eval_results.json", "training_args.json"])
def test_a_stray_file_is_not_part_of_a_model(project, expected, stray):
    before = model_digest(project / "model")
    (project / "model" / stray).write_text("{}")
    assert model_digest(project / "model") == before


def test_weights_overwritten_within_one_process_are_noticed(project, expected):
    weights = project / "model" / "model.safetensors"
    original = shutil.copy2(weights, project)
    before = model_digest(weights.parent)
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x07")
    shutil.copystat(original, weights)  # the same size and time of change
    assert model_digest(weights.parent) != before


def test_namesakes_gain_only_what_tells_their_recipes_apart():
    points = [
        ("m", ["train_data.path=v1/a.jsonl", "optim.lr=1", "seed=0"], "one"),
        ("m", ["train_data.path=v1/a.jsonl", "optim.lr=1", "seed=1"], "one"),
        ("m", ["train_data.path=v2/a.jsonl", "optim.lr=1", "seed=0"], "two"),
        ("n", ["train_data.path=v2/a.jsonl", "optim.lr=2", "seed=0"], "three"),
    ]
    assert disambiguate_names(points) == [
        *["m train_data.path=v1/a.jsonl"] * 2,
        "m train_data.path=v2/a.jsonl",
        "n",
    ]
