"""The fine-tuning of an encoder, in this process and on a store that may be killed anywhere."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from shotcaller.hashing import seeded_rng
from shotcaller.learners.sentences import tuning
from shotcaller.runs import one_run
from shotcaller.runs.planner import Planner
from tests.learners.conftest import write_encoder
from tests.training.conftest import FolderLog

FAST = ("optim.lr=3e-3", "trainer.batch_size=8", "trainer.save_every_seconds=0", "suite.shots=7")


def trained(plan, folder, lives=-1, until_epoch=None):
    run = FolderLog(folder, lives)
    one_run.train(Planner(), plan, run, until_epoch)
    return run


@pytest.mark.slow
def test_a_paused_or_killed_run_ends_exactly_as_a_calm_one(plans, tickets, encoder, tmp_path):
    [plan] = plans(*tickets, f"model.name={encoder}", *FAST, "trainer.max_epochs=3")
    calm = trained(plan, tmp_path / "calm")
    assert [step for name, step in calm.history() if name == "dev/mean"] == [0, 1, 2, 3]

    paused = trained(plan, tmp_path / "paused", until_epoch=1)
    assert not (paused.root / "checkpoint").exists()
    assert trained(plan, paused.root).outcome() == calm.outcome()
    for lives in range(2, calm.changes, 5):
        with pytest.raises(FolderLog.Killed):
            trained(plan, tmp_path / str(lives), lives)
        assert trained(plan, tmp_path / str(lives)).outcome() == calm.outcome()


def test_without_a_choice_of_epoch_a_run_fits_what_eval_does(plans, tickets, encoder, tmp_path):
    words = *tickets, f"model.name={encoder}", *FAST, "trainer.max_epochs=2"
    [plan] = plans(*words, "model.arguments.choose_epoch=false")
    run, evaluated = trained(plan, tmp_path / "run"), FolderLog(tmp_path / "eval")
    assert [step for name, step in run.history() if name == "dev/mean"] == [0]
    [same] = plans(*words, "eval.split=dev", command="eval")
    one_run.evaluate(Planner(), same, evaluated)
    weights = [(log.root / "checkpoint/model.safetensors").read_bytes() for log in (run, evaluated)]
    assert weights[0] == weights[1] != (encoder / "model.safetensors").read_bytes()
    assert plan.recipe != plans(*words)[0].recipe


def test_eval_keeps_the_last_epoch_of_a_plain_training_loop(plans, tickets, tmp_path, monkeypatch):
    encoder = write_encoder(tmp_path / "without-dropout", dropout=0)
    monkeypatch.setattr(tuning, "_TOKENS_WORTH_A_PASS", 1)  # so that a batch takes several
    monkeypatch.setattr(tuning, "_LONGEST_PACKED", 4)  # of which one packs the labels' names
    words = *tickets, f"model.name={encoder}", *FAST, "optim.clip_norm=null", "seed=4"
    [plan], run = plans(*words, command="eval"), FolderLog(tmp_path / "run")
    one_run.evaluate(Planner(), plan, run)
    assert not any(name.startswith("dev") for name, _ in run.history())

    [task] = plan.training_data.sample(0).tasks
    names = sorted({row.output for row in task.rows})
    texts = [row.input for row in task.rows] + [name.replace("_", " ") for name in names]
    targets = torch.tensor([names.index(row.output) for row in task.rows] + [0, 1, 2])
    model, tokenizer = AutoModel.from_pretrained(encoder), AutoTokenizer.from_pretrained(encoder)

    def embed(some):
        batch = tokenizer(some, padding=True, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        return normalize((model(**batch)[0] * mask).sum(1) / mask.sum(1))

    vectors = embed(texts).detach()
    centres = normalize(torch.stack([vectors[targets == at].mean(0) for at in range(3)]))
    model.get_input_embeddings().requires_grad_(False)
    groups = [{"params": model.parameters()}, {"params": [centres.requires_grad_()], "lr": 3e-2}]
    optimizer = torch.optim.Adam(groups, lr=3e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, 15)
    for epoch in range(5):
        for rows in np.split(seeded_rng(4, "order", epoch).permutation(24), 3):
            scores = embed([texts[row] for row in rows]) @ normalize(centres).T / 0.1
            cross_entropy(scores, targets[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    ours, start = run.weights(), load_file(encoder / "model.safetensors")
    # Softmax ignores the keys' bias, so Adam moves it by rounding noise alone.
    for name, weight in model.state_dict().items():
        if not name.startswith("pooler") and not name.endswith("key.bias"):
            torch.testing.assert_close(ours[name], weight, atol=2e-4, rtol=0)
            assert torch.equal(ours[name], start[name]) == ("word_embeddings" in name)
