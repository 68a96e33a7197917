"""Scoring and training on SHOTCALLER_TEST_DEVICE in each precision, with random models.

It prints rows a second for each token budget and for plain passes, training steps a second, and
peak memory, and then the rates of the classifiers, with BERTs of about the size of MiniLM and
BART-large. Nothing is downloaded. On a CPU it takes tiny models, to show that the code runs.
"""

import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from shotcaller.learners.entailment_model import Entailment
from shotcaller.learners.lm.models.examining import (
    plain_losses,
    random_episode,
    write_random_encoder,
    write_random_model,
)
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.module import episode_loss
from shotcaller.learners.lm.training_data import Sample, collate
from shotcaller.learners.neural.devices import device_name, find_device
from shotcaller.learners.neural.precision import computing_in, kernel_choices
from shotcaller.learners.sentences.encoder import SentenceEncoder
from shotcaller.learners.sentences.tuning import EncoderTuning
from shotcaller.learners.settings import LearnerSettings, ModelSettings
from shotcaller.learners.tfidf_model import TfidfModel

DEVICE = os.environ.get("SHOTCALLER_TEST_DEVICE", "cuda")
PRECISIONS = ("float32", "auto", "bf16")
KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
KEYS += ("num_key_value_heads", "vocab_size")
MODELS = {
    "gpt2, 124M": ("gpt2", (768, 3072, 12, 12, 12, 50257)),
    "llama, 490M": ("llama", (1024, 4096, 24, 16, 4, 61440)),
}
ENCODERS = {"minilm": (384, 1536, 6, 12, 12, 30522), "nli": (1024, 4096, 24, 16, 16, 50265)}
WORK = SimpleNamespace(rows=256, shared=700, budgets=(1024, 2048, 4096, 8192), seconds=2.0)
if DEVICE == "cpu":
    MODELS = {"llama, tiny": ("llama", (64, 128, 2, 4, 2, 512))}
    ENCODERS = dict.fromkeys(ENCODERS, (64, 128, 2, 4, 4, 512))
    WORK = SimpleNamespace(rows=16, shared=100, budgets=(256, 1024), seconds=0.1)


def rate(work):
    """Calls a second, after one to warm up. Each call must wait for the device."""
    work()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < WORK.seconds:
        work()
        calls += 1
    return calls / (time.perf_counter() - started)


def peak():
    """Since the last call."""
    if DEVICE != "cuda":
        return ""
    most = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f", {most / 2**30:.1f} GiB"


def scoring(folder, precision):
    """Prints the rates, and returns the losses."""
    prefix, requests = random_episode(WORK.rows, WORK.shared)
    plain = None
    for budget in (None, *WORK.budgets):
        settings = ModelSettings(precision=precision, device=DEVICE, token_budget=budget)
        model = load_model(folder, settings, 1024)
        if plain is None:
            losses = np.array(model.losses(prefix, requests))
            with computing_in(model.precision, model.module.device):
                plain = 4 * rate(partial(plain_losses, model.module, prefix, requests[:16]))
            print(f"  {model.precision}: plain passes score {plain:.1f} rows/s")
        peak()
        rows = WORK.rows * rate(partial(model.losses, prefix, requests))
        label = f"{model.token_budget}{'' if budget else ' (default)'}"
        print(f"    budget {label}: {rows:.0f} rows/s, {rows / plain:.1f} times that{peak()}")
        del model
    return losses


def training(folder, precision):
    model = load_model(folder, ModelSettings(precision=precision, device=DEVICE), 1024, True)
    module, tokens = model.module.train(), random_episode(0, WORK.shared)[0]
    batch = collate([Sample(tokens, range(len(tokens) - 4, len(tokens)))] * 2)
    batch = type(batch)(*(part.to(module.device) for part in batch))
    optimizer = torch.optim.AdamW(module.parameters(), lr=2e-5, fused=True)
    steps = step_rate(partial(episode_loss, module, batch), optimizer, model.precision)
    print(f"    training: {steps:.1f} steps/s of {2 * len(tokens)} tokens{peak()}")


def step_rate(loss_of, optimizer, precision):
    def step():
        optimizer.zero_grad()
        with computing_in(precision, torch.device(DEVICE)):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        loss.item()

    peak()
    with kernel_choices(precision):
        return rate(step)


def classifiers(root):
    rng, rows = random.Random(0), 4 * WORK.rows
    texts = ["".join(rng.choices("abcdefg ", k=rng.randint(8, 48))) for _ in range(rows)]
    labels = [f"label {row % 4}" for row in range(rows)]
    pairs = [(text, label) for text in texts[: WORK.rows] for label in labels[:4]]
    tfidf = TfidfModel.fit(texts, labels)
    print(f"tfidf, on the CPU: {rows * rate(partial(tfidf.probabilities, texts)):.0f} rows/s")
    for name, sizes in ENCODERS.items():
        write_random_encoder(root / name, **dict(zip(KEYS, sizes, strict=True)))
    for precision in PRECISIONS:
        peak()
        encoder = SentenceEncoder(root / "minilm", "minilm", DEVICE, precision)
        print(f"classifiers in {encoder.precision}")
        print(f"  minilm: {rows * rate(partial(encoder.embed, texts)):.0f} rows/s{peak()}")
        tuning = EncoderTuning(encoder, texts, labels, LearnerSettings(), C=1, seed=0).to(DEVICE)
        loss_of = partial(tuning.training_step, torch.arange(32), 0)
        steps = step_rate(loss_of, tuning.optimizer, encoder.precision)
        print(f"  minilm-tuned: {steps:.1f} steps/s of 32 rows{peak()}")
        logits = partial(Entailment(root / "nli", "nli", DEVICE, precision).logits, pairs)
        print(f"  nli: {WORK.rows * rate(logits):.0f} rows/s of 4 labels{peak()}")


def main():
    print(f"{device_name(find_device(DEVICE))}, torch {torch.__version__}")
    for name, (kind, sizes) in MODELS.items():
        print(name)
        with tempfile.TemporaryDirectory() as root:
            config = dict(zip(KEYS, sizes, strict=True), initializer_range=0.02)
            folder, exact = write_random_model(Path(root), kind, **config), None
            for precision in PRECISIONS:
                losses = scoring(folder, precision)
                exact = losses if exact is None else exact
                print(f"    losses within {abs(losses - exact).max():.1e} of float32's")
                training(folder, precision)
    with tempfile.TemporaryDirectory() as root:
        classifiers(Path(root))


if __name__ == "__main__":
    main()
