"""Whole commands on the device, with tiny random models."""

import pytest
import torch
from safetensors.torch import load_file

from shotcaller.learners.lm.models.examining import write_random_encoder
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.learners.conftest import write_tickets

CHECKS = ["store", "server version", "permissions", "model cache", "launcher"]
CHECKS += ["device", "driver", "fast scorer", "fine-tune"]


@pytest.fixture
def tiny(folder_of, device):
    return f"model.name={folder_of('llama')}", f"model.device={device}"


@pytest.mark.parametrize(
    "more",
    [
        pytest.param(("model.precision=bf16", "trainer.lora_rank=4"), marks=pytest.mark.slow),
        pytest.param((), marks=pytest.mark.long),
        pytest.param(("hydra/launcher=submitit_local",), marks=pytest.mark.long),
        pytest.param(("trainer.devices=2", "trainer.batch_size=2"), marks=pytest.mark.long),
    ],
    ids=" ".join,
)
def test_the_doctor_passes_and_leaves_nothing(more, shotcaller, project, tiny, device):
    if "trainer.devices=2" in more and device != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    store = Store(TrackingSettings())

    def contents():
        tags = store.client.get_experiment(store.experiment_id).tags
        runs = store.client.search_runs([store.experiment_id], run_view_type=3)  # deleted ones too
        return tags, list(runs), store.client.experiment_ids(), set(project.glob("mlruns/**/*"))

    before = contents()
    done = shotcaller("doctor", *tiny, *more)
    assert (done.code, done.result["passed"]) == (0, True), done.out
    assert [check["name"] for check in done.result["checks"]] == CHECKS
    assert f"on {device}" in done.result["checks"][-1]["detail"]
    assert contents() == before


@pytest.mark.long
def test_the_doctor_tries_each_classifier_that_it_is_given(shotcaller, tmp_path, device):
    folder = write_random_encoder(tmp_path / "encoder")
    kinds = "tfidf", "embedding", "encoder", "nli"
    words = f"model.kind={','.join(kinds)}", f"model.name={folder}", f"model.device={device}"
    done = shotcaller(
        "doctor", "-m", *words, "suite=single", f"suite.root={write_tickets('t.csv')}"
    )
    assert (done.code, done.result["passed"]) == (0, True), done.out
    names = [check["name"] for check in done.result["checks"]]
    assert names == [*CHECKS[:-1], "encoder", "fine-tune", *(f"{kind} run" for kind in kinds)]


@pytest.mark.long
@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_a_run_says_its_precision_once_and_can_be_repeated(precision, shotcaller, tiny):
    words = "debug=quick", "optim.lr=1e-3", "tracking.reuse=false", f"model.precision={precision}"
    weights = []
    for _ in range(2):
        done = shotcaller("train", *tiny, *words)
        assert done.code == 0, done.err
        store, run = Store(TrackingSettings(experiment="debug")), done.result["run_id"]
        assert done.err.count(f", in {store.run(run).tags[schema.PRECISION]}\n") == 1
        with store.artifact(run, schema.CHECKPOINT_FOLDER) as folder:
            weights.append(load_file(folder / "model.safetensors"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert {weight.dtype for weight in weights[0].values()} == {torch.float32}
