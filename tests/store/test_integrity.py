"""Artifacts that were damaged after they were written, with and without recorded hashes."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from shotcaller.errors import GoneError
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

FILES = ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json")


@pytest.fixture
def store(project):
    return Store(TrackingSettings())


def with_checkpoint(store, hashed):
    run = store.start("one", "train", {"tracking": {"uri": None}}, {})
    with run.writing("checkpoint") as folder:
        save_file({"w": np.arange(99.0)}, folder / FILES[0])
        for name in FILES[1:]:
            (folder / name).write_text('{"size": 12}')
    for name in () if hashed else FILES:
        store.client.delete_tag(run.id, f"sha256.checkpoint/{name}")
    return run, store.artifacts(run.id).root / "checkpoint"


def read(run):
    with run.reading("checkpoint"):
        pass


@pytest.mark.parametrize("hashed", [True, False])
def test_a_file_that_is_cut_short_or_deleted_is_named(store, hashed):
    run, folder = with_checkpoint(store, hashed)
    (folder / "._config.json").write_bytes(b"\xff")
    for name in FILES:
        whole = (folder / name).read_bytes()
        for content in (whole[:-1], whole[:9], b"", None):
            (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
            with pytest.raises(GoneError, match=f"checkpoint/{name} of run {run.id} is missing or"):
                read(run)
        (folder / name).write_bytes(whole)
        read(run)


def test_one_changed_weight_is_found_and_a_new_checkpoint_is_not_damage(store):
    run, folder = with_checkpoint(store, hashed=True)
    weights = folder / FILES[0]
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(GoneError):
        read(run)
    run.remove("checkpoint")
    with run.writing("checkpoint") as new:
        (new / "other.txt").touch()
    read(run)
