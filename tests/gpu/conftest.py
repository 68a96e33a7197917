"""These run on the device in SHOTCALLER_TEST_DEVICE, or else on the CPU, and download nothing."""

import os
from functools import cache

import pytest

from shotcaller.learners.lm.models.examining import write_random_model
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.settings import ModelSettings


@pytest.fixture(scope="session")
def device():
    return os.environ.get("SHOTCALLER_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """The folder of a tiny model of that kind."""
    return cache(
        lambda kind, **config: write_random_model(tmp_path_factory.mktemp(kind), kind, **config)
    )


@pytest.fixture(scope="session")
def on_device(device):
    """Loads a folder's model."""

    def load(folder, trains_all=False, **settings):
        return load_model(folder, ModelSettings(device=device, **settings), 256, trains_all)

    return load
