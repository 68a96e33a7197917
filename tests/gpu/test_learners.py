"""The encoders and entailment on the device, against the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

from shotcaller.learners.entailment_model import Entailment
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.learners.conftest import (  # noqa: F401
    FILLERS,
    encoder,
    entailer,
    files_of,
    predictions_of,
    tickets,
    write_encoder,
)


def test_bf16_does_not_round_entailment_logits(request, device):
    model = Entailment(request.getfixturevalue("entailer"), "tiny", device, "bf16")
    logits = torch.tensor(model.logits([(word, "this example") for word in FILLERS]))
    assert not torch.equal(logits, logits.bfloat16().float())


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
def test_an_encoder_learns_as_on_the_cpu_and_the_same_again(precision, shotcaller, request, device):
    def train(dropout, *words):
        folder = write_encoder(Path(f"dropout-{dropout}"), dropout=dropout)
        words += f"model.name={folder}", "optim.lr=3e-3", "trainer.batch_size=8"
        done = shotcaller(
            "train", *request.getfixturevalue("tickets"), *words, "tracking.reuse=false"
        )
        assert done.code == 0, done.err
        run = done.result["run_id"]
        history = Store(TrackingSettings()).client.get_metric_history(run, "train/loss")
        weights = files_of(run) / schema.CHECKPOINT_FOLDER / "model.safetensors"
        return [point.value for point in history], weights.read_bytes()

    on_device = f"model.device={device}", f"model.precision={precision}"
    (losses, _), (expected, _) = train(0, *on_device), train(0, "model.device=cpu")
    assert losses == pytest.approx(expected, abs=0.05) and losses[-1] < losses[0] - 0.1
    assert train(0.1, *on_device) == train(0.1, *on_device)
