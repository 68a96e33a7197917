"""`shotcaller eval` of distilgpt2 beside lm-evaluation-harness, and beside the best matrix product.

The command scores eight tasks as it does by default, under five sets of 16 demonstrations. The peer
gets the same tokens for a few evenly spread rows, at the better of two batch sizes, and its losses
must agree within 0.001. Its time leaves out starting, loading and tokenising. The two sides take
turns. Arithmetic is useful if some loss depends on it, and what prompts share counts once.

Two arguments give a smaller trial: the rows of each task, and the rows for the peer.
"""

import sys
import time

import torch
from lm_eval.models.huggingface import HFLM
from transformers import AutoConfig

from scoring_work import DISTILGPT2, TASKS, TimedEval, data_folder, episodes_of
from shotcaller.learners.lm.models.tokenizer import load_tokenizer
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings

PEER_BATCH_SIZES = (1, 4)


def prompts_of(builder, episode):
    """By the key of each row's prediction, the tokens of a prompt and a target for each option."""
    demos, task = builder.demonstrations(episode.demos), episode.task
    return {
        (task.name, episode.demo_seed, row): [
            (demos.tokens[:shared] + context, target)
            for shared, context, target in builder.ask(demos, task.rows[row], 0).requests
        ]
        for row in episode.rows
    }


def useful_flops(config, rows):
    """Of one episode. In the last layer, a token that predicts no target needs no query or MLP."""
    nodes, depths, predictors = {}, {}, set()
    for prompt, target in (pair for pairs in rows.values() for pair in pairs):
        node = None
        for depth, token in enumerate(prompt + target[:-1], start=1):
            node = nodes.setdefault((node, token), len(nodes))
            depths[node] = depth
            if depth >= len(prompt):
                predictors.add(node)
    width, total = config.hidden_size, 0
    for node, depth in depths.items():
        layer = 24 * width**2 + 4 * width * depth
        last = layer + 2 * width * config.vocab_size if node in predictors else 4 * width**2
        total += (config.num_hidden_layers - 1) * layer + last
    return total


def peer_rate(batch_size, rows, predictions):
    peer = HFLM(DISTILGPT2, device="cpu", dtype="float32", batch_size=batch_size)
    requests = [(None, *map(list, pair)) for pairs in rows.values() for pair in pairs]
    started = time.perf_counter()
    answers = peer._loglikelihood_tokens(requests, disable_tqdm=True)
    rate = len(rows) / (time.perf_counter() - started)
    theirs = [-total / len(asked[2]) for (total, _), asked in zip(answers, requests, strict=True)]
    ours = {(row["task"], row["demo_seed"], row["row"]): row["losses"] for row in predictions}
    torch.testing.assert_close([x for key in rows for x in ours[key]], theirs, atol=1e-3, rtol=0)
    print(f"lm-eval at batch size {batch_size}: {rate:.3f} rows/s", flush=True)
    return rate


def main(max_rows=None, peer_rows=16):
    builder = PromptBuilder(load_tokenizer(DISTILGPT2), PromptSettings())
    episodes = [prompts_of(builder, each) for each in episodes_of(TASKS, max_rows, demo_seeds=None)]
    config = AutoConfig.from_pretrained(DISTILGPT2)
    flops = sum(useful_flops(config, episode) for episode in episodes)
    rows = [row for episode in episodes for row in episode.items()]
    stride = len(rows) // peer_rows
    sample = dict(rows[stride // 2 :: stride])

    words = ["model=distilgpt2", "suite=metaicl", f"suite.root={data_folder() / 'metaicl'}"]
    words += [f"suite.test=[{','.join(TASKS)}]", f"eval.max_rows={max_rows or 'null'}"]
    commands, rates = [], []
    for batch_size in PEER_BATCH_SIZES:
        commands.append(TimedEval(*words))
        rates.append(peer_rate(batch_size, sample, commands[-1].predictions))
    for command in commands:
        command.report(flops, "lm-eval", max(rates))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
