"""Finding a Hub model in a cache of the test's own, with the Hub's calls replaced."""

import hashlib
import json
from pathlib import Path

import huggingface_hub
import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.learners import files, hub
from shotcaller.learners.settings import ModelSettings
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema

NAME, OLD, NEW = "lab/model", "a" * 40, "b" * 40
CONTENT = {"config.json": b"{}", "model.safetensors": b"weights"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The model's folder in an empty cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    files._download.cache_clear()
    return tmp_path / "models--lab--model"


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The revisions that the Hub was asked for. It never answers."""
    revisions, download = [], huggingface_hub.snapshot_download

    def refuse(name, revision, timeout):
        revisions.append(revision)
        raise ConnectionError

    def offline_only(name, local_files_only, **arguments):
        assert local_files_only
        return download(name, local_files_only=True, **arguments)

    monkeypatch.setattr(huggingface_hub, "model_info", refuse)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline_only)
    return revisions


def fill(cache, commit, names=CONTENT, listed=CONTENT):
    """Caches those files as the main branch, with the commit's listing unless that is empty."""
    for folder in ("blobs", "refs", "trees", f"snapshots/{commit}"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    (cache / "refs/main").write_text(commit)
    for name in names:
        sha256 = hashlib.sha256(CONTENT[name]).hexdigest()
        (cache / "blobs" / sha256).write_bytes(CONTENT[name])
        (cache / "snapshots" / commit / name).symlink_to(Path("../../blobs", sha256))
    if listed:
        entries = {name: {"size": 1, "blob_id": "c" * 40} for name in listed}
        listing = {"format_version": 1, "files": entries}
        (cache / "trees" / f"{commit}.json").write_text(json.dumps(listing))
    return cache / "snapshots" / commit


def test_a_cached_model_is_found_without_asking_the_hub(cache, asked):
    old, new = fill(cache, OLD), fill(cache, NEW)
    assert files.locate_model(NAME) == files.locate_tokenizer(NAME) == new
    assert files.locate_model(NAME, OLD) == old
    assert (asked, hub.commit_of(old), hub.commit_of(cache)) == ([], OLD, None)


@pytest.mark.parametrize("listed", [(), (*CONTENT, "extra.json")])
def test_what_another_program_cached_is_completed_at_its_commit_or_else_used(cache, asked, listed):
    folder = fill(cache, OLD, listed=listed)
    assert (files.locate_model(NAME), asked) == (folder, [OLD])


def test_a_cached_tokenizer_does_not_pass_for_the_model(cache):
    folder = fill(cache, OLD, names=["config.json"])
    assert files.locate_tokenizer(NAME) == folder
    with pytest.raises(ShotcallerError, match=r"did not supply it \(ConnectionError\)"):
        files.locate_model(NAME)


def test_weights_in_the_shared_blobs_of_xet_are_not_read_again(cache, tmp_path, monkeypatch):
    folder = fill(cache, OLD)
    (plain := tmp_path / "plain").mkdir()
    for name, content in CONTENT.items():
        (plain / name).write_bytes(content)
    expected = files.model_digest(plain)
    blob, shared = (folder / "model.safetensors").resolve(), tmp_path / "blobs/dd" / ("d" * 64)
    shared.parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(shared))
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("a file was read"))
    assert files.model_digest(folder) == expected


def test_a_run_loads_the_commit_that_its_command_found(cache, monkeypatch):
    monkeypatch.setattr("shotcaller.learners.lm.learner.check_model", lambda *_: None)
    settings, found = RunSettings(model=ModelSettings(NAME)), fill(cache, OLD)
    commit = Planner().evaluation(settings).tags[schema.MODEL_COMMIT]
    fill(cache, NEW)
    files._download.cache_clear()
    with Planner(commit=commit).weights(settings) as folder:
        assert (commit, folder) == (OLD, found)
