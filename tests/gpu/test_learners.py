"""The encoders and entailment on the device, against the CPU."""

import numpy as np
import pytest

from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.learners.conftest import (  # noqa: F401
    encoder,
    entailer,
    files_of,
    predictions_of,
    tickets,
)


@pytest.mark.long
@pytest.mark.parametrize(("precision", "error"), [("float32", 0.01), ("auto", 0.05), ("bf16", 0.3)])
@pytest.mark.parametrize("kind", ["embedding", "nli"])
def test_a_frozen_model_answers_as_on_the_cpu(
    kind, precision, error, shotcaller, request, device, monkeypatch
):
    folder = request.getfixturevalue("entailer" if kind == "nli" else "encoder")
    words = *request.getfixturevalue("tickets"), f"model.name={folder}", f"model.kind={kind}"
    found = []
    for place, arithmetic in (("cpu", "float32"), (device, precision)):
        monkeypatch.setenv("SHOTCALLER_CACHE", f"cache-{len(found)}")
        done = shotcaller("eval", *words, f"model.device={place}", f"model.precision={arithmetic}")
        assert done.code == 0 and f"on {place}" in done.err, done.err
        found.append([row["probabilities"] for row in predictions_of(done.result["run_id"])])
    np.testing.assert_allclose(*found, atol=error)


@pytest.mark.long
@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_an_encoder_learns_and_does_the_same_again(precision, shotcaller, request, device):
    words = *request.getfixturevalue("tickets"), f"model.name={request.getfixturevalue('encoder')}"
    words += f"model.device={device}", f"model.precision={precision}", "optim.lr=1e-2"
    weights = []
    for _ in range(2):
        done = shotcaller("train", *words, "trainer.batch_size=8", "tracking.reuse=false")
        assert done.code == 0 and f"on {device}" in done.err, done.err
        run = done.result["run_id"]
        first, *_, last = Store(TrackingSettings()).client.get_metric_history(run, "train/loss")
        assert last.value < 0.8 * first.value
        weights.append(
            (files_of(run) / schema.CHECKPOINT_FOLDER / "model.safetensors").read_bytes()
        )
    assert weights[0] == weights[1]
