"""Scoring and training on SHOTCALLER_TEST_DEVICE in each precision, with random models.

It prints rows a second for each token budget and for plain passes, training steps a second, and
peak memory. Nothing is downloaded. On a CPU it takes a tiny model, to show that the code runs.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from shotcaller.learners.lm.models.examining import plain_losses, random_episode, write_random_model
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.module import episode_loss
from shotcaller.learners.lm.training_data import Sample, collate
from shotcaller.learners.neural.devices import device_name, find_device
from shotcaller.learners.neural.precision import computing_in, kernel_choices
from shotcaller.learners.settings import ModelSettings

DEVICE = os.environ.get("SHOTCALLER_TEST_DEVICE", "cuda")
KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
KEYS += ("num_key_value_heads", "vocab_size")
MODELS = {
    "gpt2, 124M": ("gpt2", (768, 3072, 12, 12, 12, 50257)),
    "llama, 490M": ("llama", (1024, 4096, 24, 16, 4, 61440)),
}
WORK = SimpleNamespace(rows=256, shared=700, budgets=(1024, 2048, 4096, 8192), seconds=2.0)
if DEVICE == "cpu":
    MODELS = {"llama, tiny": ("llama", (64, 128, 2, 4, 2, 512))}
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

    def step():
        optimizer.zero_grad()
        with computing_in(model.precision, module.device):
            loss = episode_loss(module, batch)
        loss.backward()
        optimizer.step()
        loss.item()

    peak()
    with kernel_choices(model.precision):
        print(f"    training: {rate(step):.1f} steps/s of {2 * len(tokens)} tokens{peak()}")


def main():
    print(f"{device_name(find_device(DEVICE))}, torch {torch.__version__}")
    for name, (kind, sizes) in MODELS.items():
        print(name)
        with tempfile.TemporaryDirectory() as root:
            config = dict(zip(KEYS, sizes, strict=True), initializer_range=0.02)
            folder, exact = write_random_model(Path(root), kind, **config), None
            for precision in ("float32", "auto", "bf16"):
                losses = scoring(folder, precision)
                exact = losses if exact is None else exact
                print(f"    losses within {abs(losses - exact).max():.1e} of float32's")
                training(folder, precision)


if __name__ == "__main__":
    main()
