"""What the first release computed and offered, which every later one must too."""

from dataclasses import replace

import pytest

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.learners.base import Identity
from shotcaller.runs.planner import Planner
from shotcaller.spelling import leaves
from tests.released.surface import COMMANDS, CONFIGS, key_paths, pins, python_surface

PINS = pins()


def composed(name, overrides=()):
    with Composer(name) as composer:
        [point] = composer.sweep(overrides)
    return point


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_keeps_its_fingerprint_and_dev_suite(name, expected):
    plan = Planner().training(run_settings("train", composed("config", CONFIGS[name])))
    if plan.settings.model.precision == "bf16":  # a correction renews these runs, and nothing else
        settings, influences = plan.identity_on_test
        others = {
            name: value for name, value in influences.items() if name != "the rule bf16_logits"
        }
        assert others != influences
        plan = replace(plan, identity_on_test=Identity(settings, others))
    assert [plan.fingerprint, plan.dev_suite] == PINS["fingerprints"][name]


@pytest.mark.parametrize("name", PINS["config_keys"])
def test_a_command_keeps_its_keys(name):
    assert set(PINS["config_keys"][name]) - set(leaves(composed(name).config)) == set()


@pytest.mark.slow
def test_each_result_keeps_its_keys(shotcaller, expected):
    lost = {}
    for name, words in COMMANDS.items():
        done = shotcaller(*words)
        assert done.code == 0, done.err
        lost[name] = set(PINS["result_keys"][name]) - key_paths(done.result)
    assert lost == {name: set() for name in COMMANDS}


def test_python_keeps_its_names_fields_and_arguments():
    released, now = PINS["python"], python_surface()
    assert now["functions"]["select"][1].pop() == "'race'"  # CHANGELOG.md has the upgrade step
    now["functions"]["select"][1].append("'paired'")
    assert set(released["names"]) <= set(now["names"])
    for name, fields in released["records"].items():
        assert now["records"][name][: len(fields)] == fields
    for name, parameters in released["functions"].items():
        assert [one for one in now["functions"][name] if one in parameters] == parameters
        added = [one for one in now["functions"][name] if one not in parameters]
        assert all(kind == "KEYWORD_ONLY" and value != "required" for _, kind, value in added)
