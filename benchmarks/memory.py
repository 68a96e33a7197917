"""The peak memory for each parameter when a model loads, scores and is tuned, on Linux's CPU.

Each job runs in a new process, on random Llama models of two depths that are stored in bf16. The
difference of the peaks leaves out what Python, torch and the tokenizer take. Pages of mapped files
are not counted, since the system drops them when memory is short.
"""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import torch

from shotcaller.learners.lm.lora import add_adapters
from shotcaller.learners.lm.models.examining import random_episode, write_random_model
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.module import episode_loss, save_model
from shotcaller.learners.lm.training_data import Sample, collate
from shotcaller.learners.settings import ModelSettings

SHAPE = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
DEPTHS = (2, 12)
JOBS = [("score", "float32"), ("score", "bf16"), ("lora", "float32"), ("lora", "bf16")]


def work(job, precision, folder):
    """Returns the number of parameters."""
    model = load_model(folder, ModelSettings(precision=precision, device="cpu"), 256)
    size = model.module.num_parameters()
    model.losses(*random_episode(rows=1, shared=16))
    if job == "lora":
        add_adapters(model.module, rank=8, alpha=16)
        optimizer = torch.optim.AdamW([p for p in model.module.parameters() if p.requires_grad])
        with torch.autocast("cpu", enabled=precision == "bf16"):
            loss = episode_loss(model.module, collate([Sample(tuple(range(16)), (15,))]))
        loss.backward()
        optimizer.step()
        with tempfile.TemporaryDirectory() as checkpoint:
            save_model(model, Path(checkpoint))
    return size


def measure(job, precision, folder):
    """Prints the parameters, and the peak bytes without and with the pages of files."""
    peaks = [0, 0]

    def watch():
        while True:
            memory = psutil.Process().memory_info()
            peaks[:] = max(peaks[0], memory.rss - memory.shared), max(peaks[1], memory.rss)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    print(work(job, precision, Path(folder)), *peaks)


def main():
    with tempfile.TemporaryDirectory() as root:
        folders = [
            write_random_model(
                Path(root) / str(depth), dtype=torch.bfloat16, num_hidden_layers=depth, **SHAPE
            )
            for depth in DEPTHS
        ]
        for job in JOBS:
            small, large = (
                map(int, subprocess.check_output([sys.executable, __file__, *job, folder]).split())
                for folder in folders
            )
            size, own, mapped = (more - less for less, more in zip(small, large, strict=True))
            print(
                f"{job[0]:6}{job[1]:8}{own / size:5.2f} bytes a parameter "
                f"({mapped / size:.2f} with mapped files)",
                flush=True,
            )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
