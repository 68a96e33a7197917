import json

import pytest

from shotcaller.data import catalogue


@pytest.fixture(scope="module")
def facts(real_data):
    return json.loads((real_data / "reference" / "task_facts.json").read_text("utf-8"))


def test_the_splits_have_the_published_sizes():
    split = catalogue.METAICL
    assert (len(split.test), len(split.train), len(split.dev)) == (52, 90, 50)
    assert set(split.dev) < set(split.train)
    assert len({*split.train, *split.test}) == len(catalogue.KINDS) == 142


def test_the_derived_splits_and_kinds_match_the_reference(facts):
    tasks, split = facts["tasks"], catalogue.METAICL
    assert set(split.test) == {task["name"] for task in tasks if task["role"] == "test"}
    assert set(split.train) == {task["name"] for task in tasks if task["role"] == "train"}
    assert set(split.dev) == {task["name"] for task in tasks if task["dev"]}
    assert {task["name"]: task["type"] for task in tasks} == catalogue.KINDS
    assert list(catalogue.DEMONSTRATION_SEEDS) == facts["demonstration_seeds"]


def test_each_setting_matches_the_reference(facts):
    dev = {task["name"] for task in facts["tasks"] if task["dev"]}
    assert catalogue.SETTINGS.keys() == facts["settings"].keys()
    for name, lists in facts["settings"].items():
        setting = catalogue.SETTINGS[name]
        assert sorted(setting.train) == sorted(lists["train"])
        assert sorted(setting.test) == sorted(lists["test"])
        assert set(setting.dev) == dev & set(lists["train"])


def test_same_source_pairs_and_subsets_match_the_reference(facts):
    pairs = {(a, b) for group in catalogue.SAME_SOURCE for a in group.train for b in group.test}
    assert pairs == {(pair["train"], pair["test"]) for pair in facts["same_source_pairs"]}
    ids = [f"MicPie/unpredictable_{name}" for name in catalogue.UNPREDICTABLE_SUBSETS]
    assert ids == facts["unpredictable"]["hub_ids"]
