"""Rows a second against lm-evaluation-harness, on the same tokens and in one run."""

import time
from statistics import median

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

from scoring_work import (
    DISTILGPT2,
    TASKS,
    episodes_of,
    load,
    prompts_of,
    score_beside_matmul,
    useful_flops,
)

PEER_BATCH_SIZES = (1, 4, 16)
PEER_ROWS = 16


def time_peer(peer, rows, expected):
    """The peer is handed tokens, so unlike ours its time leaves out tokenising."""
    pairs = [pair for row in rows for pair in row]
    requests = [(None, list(prompt), list(target)) for prompt, target in pairs]
    started = time.perf_counter()
    answers = peer._loglikelihood_tokens(requests, disable_tqdm=True)
    seconds = time.perf_counter() - started
    theirs = [-total / len(target) for (total, _), (_, target) in zip(answers, pairs, strict=True)]
    ours = [loss for row in expected for loss in row]
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    return seconds


def main():
    model, episodes = load(DISTILGPT2), episodes_of(TASKS)
    rows = list(prompts_of(model, episodes))
    stride = len(rows) // PEER_ROWS
    sample = slice(stride // 2, None, stride)
    print(f"{len(rows)} rows; the peer takes {len(rows[sample])}, evenly spread")

    # The two sides take turns, so that a machine's slow spell falls on both.
    ours, peers = [], []
    for batch_size in PEER_BATCH_SIZES:
        result, seconds, rates = score_beside_matmul(model, episodes)
        losses = [row.losses for task in result.tasks.values() for row in task.predictions]
        ours.append((seconds, rates))
        peer = HFLM(DISTILGPT2, device="cpu", dtype="float32", batch_size=batch_size)
        peers.append(len(rows[sample]) / time_peer(peer, rows[sample], losses[sample]))
        print(
            f"Shotcaller {len(rows) / seconds:.1f} rows/s "
            f"(torch.mm {rates[0] / 1e9:.0f} GFLOP/s, best product {rates[1] / 1e9:.0f}), "
            f"lm-eval at batch size {batch_size}: {peers[-1]:.3f} rows/s",
            flush=True,
        )

    speed = len(rows) / median(seconds for seconds, _ in ours)
    print(f"Our median over the peer's best: {speed / max(peers):.1f}x")
    for label, whole in (("only what a loss depends on", False), ("whole last layer", True)):
        flops = useful_flops(model, episodes, whole)
        of_mm, of_best = np.median([flops / seconds / rates for seconds, rates in ours], axis=0)
        print(
            f"Useful FLOPs, {label}: {flops / 1e12:.2f} T, "
            f"{of_mm:.0%} of torch.mm's rate and {of_best:.0%} of the best product's"
        )


if __name__ == "__main__":
    main()
