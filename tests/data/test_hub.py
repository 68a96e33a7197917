import json
from dataclasses import replace

import pytest
from huggingface_hub import constants

from shotcaller.data import hub as client
from shotcaller.data.hub import open_hub_dataset
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError

SUITE = SuiteSettings("metaicl", dev=("imdb",), test=("unifiedqa:qasc",))


@pytest.fixture
def commit(hub, folder):
    return hub.publish_metaicl(folder.add("imdb", "unifiedqa:qasc", "liar"))


def test_real_tasks_arrive_as_in_the_folder_and_only_the_files_needed(hub, real_data):
    commit = hub.publish_metaicl(real_data / "metaicl")
    training = TrainDataSettings("metaicl", tasks=("trec",))
    remote = open_training_data(training, load_suite(SUITE))
    local = open_training_data(training, load_suite(replace(SUITE, root=real_data / "metaicl")))
    assert (remote.suite.dev(0), remote.suite.test) == (local.suite.dev(0), local.suite.test)
    assert (remote.digest, remote.sample(0)) == (local.digest, local.sample(0))
    assert remote.provenance == remote.suite.provenance == {"hub": f"allenai/metaicl-data@{commit}"}
    parts = ["100_test", *(f"{seed}_train" for seed in (100, 13, 21, 42, 87))]
    needed = {f"data/{t}/{t}_16_{part}.jsonl" for t in ("imdb", "unifiedqa:qasc") for part in parts}
    assert set(hub.downloads) <= {*needed, "data/trec/trec_16384_100_train.jsonl"}


def test_nothing_is_downloaded_twice(hub, commit):
    load_suite(SUITE)
    load_suite(SUITE)
    assert len(hub.downloads) == 6


@pytest.mark.parametrize("how", ["hub down", "offline mode"])
def test_the_cache_serves_without_the_hub(hub, commit, monkeypatch, how):
    online = load_suite(SUITE)
    if how == "hub down":
        hub.state = "down"
    else:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_suite(SUITE) == online
    assert load_suite(replace(SUITE, revision=commit)).test == online.test
    # A task that was never fetched is not passed off as one that the data set lacks.
    with pytest.raises(ShotcallerError, match=r"liar.*not in the cache.*suite\.root"):
        load_suite(replace(SUITE, dev=("imdb", "liar"), only_present=True))


@pytest.mark.parametrize("state", ["down", "silent"])
def test_an_unreachable_hub_says_how_to_use_a_folder(hub, monkeypatch, state):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 0.1)
    hub.state = state
    with pytest.raises(ShotcallerError, match=r"Cannot reach the Hub.*set suite\.root to a folder"):
        load_suite(SUITE)
    starter = load_suite(SuiteSettings())
    for source in "metaicl", "unpredictable":
        with pytest.raises(ShotcallerError, match=r"Cannot reach the Hub.*set train_data\.path"):
            open_training_data(TrainDataSettings(source), starter)


def test_a_revision_pins_the_content(hub, folder, commit):
    old = load_suite(SUITE)
    hub.publish_metaicl(folder.add("imdb", test=folder.rows("imdb", "mended", 3)))
    assert load_suite(SUITE).dev_digest != old.dev_digest
    assert load_suite(replace(SUITE, revision=commit)).dev_digest == old.dev_digest
    with pytest.raises(ShotcallerError, match=r"does not offer .* revision v9 \(HTTP 404\)"):
        load_suite(replace(SUITE, revision="v9"))


def test_a_missing_file_is_named(hub):
    hub.publish("a/b", {"listed.jsonl": None})
    data = open_hub_dataset("a/b")
    with pytest.raises(ShotcallerError, match=r"has no other\.jsonl"):
        data.fetch("other.jsonl")
    with pytest.raises(ShotcallerError, match=r"Cannot get listed\.jsonl.*HTTP 404"):
        data.fetch("listed.jsonl")


def test_a_cut_off_download_is_retried_and_never_used(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda _: None)
    hub.publish("a/b", {"rows.jsonl": b"1\n2\n3\n4\n"})
    hub.cuts["rows.jsonl"] = 100
    with pytest.raises(ShotcallerError, match=r"rows\.jsonl.*download failed.*try again"):
        open_hub_dataset("a/b").fetch("rows.jsonl")
    hub.cuts["rows.jsonl"] = 1
    assert open_hub_dataset("a/b").fetch("rows.jsonl").read_bytes() == b"1\n2\n3\n4\n"


def test_an_unpredictable_subset_is_fetched_without_its_script(hub):
    row = {"task": "t", "input": "[Key] F1 [Does] ", "output": "Help", "options": [list("Help")]}
    files = {
        "unpredictable_w3-org.py": b"raise SystemExit",
        "data/x.jsonl": json.dumps(row).encode(),
    }
    commit = hub.publish("MicPie/unpredictable_w3-org", files)
    settings = TrainDataSettings("unpredictable", subset="w3-org")
    data = open_training_data(settings, load_suite(SuiteSettings()))
    assert data.sample(0).tasks[0].rows[0].options == ("Help",)
    assert data.provenance == {"hub": f"MicPie/unpredictable_w3-org@{commit}"}
    assert hub.downloads == ["data/x.jsonl"]


def test_a_long_download_reports_its_progress(hub, monkeypatch, caplog):
    hub.publish("lab/big", {"small.jsonl": b"x", "big.jsonl": bytes(3_000_000)})
    dataset = open_hub_dataset("lab/big")
    caplog.set_level("INFO", "shotcaller")
    dataset.fetch("small.jsonl")
    assert "Downloading" not in caplog.text
    monkeypatch.setattr(client, "_REPORT_SECONDS", 0)
    dataset.fetch("big.jsonl")
    assert "big.jsonl: 3 of 3 MB." in caplog.text
