"""The work that the scoring benchmarks time, and how many FLOPs it takes."""

import os
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from shotcaller.data.episodes import fixed_episodes
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.neural.onednn import has_onednn
from shotcaller.learners.settings import ModelSettings

DISTILGPT2 = "distilbert/distilgpt2"
PYTHIA = "EleutherAI/pythia-14m"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = (
    "emo",
    "glue-mrpc",
    "superglue-copa",
    "ai2_arc",
    "commonsense_qa",
    "financial_phrasebank",
    "sick",
    "ag_news",
)
LONG_TASKS = ("quail", "yelp_polarity", "unifiedqa:mctest")


def data_folder():
    if not (folder := os.environ.get("SHOTCALLER_TEST_DATA")):
        raise SystemExit("Set SHOTCALLER_TEST_DATA to the folder that holds metaicl/ and tables/.")
    return Path(folder)


def load(name):
    return load_model(locate_model(name), ModelSettings(name, precision="float32"), 1024)


def episodes_of(tasks, max_rows=None):
    settings = SuiteSettings("metaicl", data_folder() / "metaicl", test=tasks)
    test = load_suite(settings, ("test",)).test
    return fixed_episodes(test, 16, EvalSettings(demo_seeds=(100,), max_rows=max_rows))


def score(model, episodes, after_each=lambda rows: None, **prompt):
    """A new evaluator each time, so that tokenising is part of the result's seconds."""
    evaluator = Evaluator(model, PromptSettings(**prompt), 32)
    return evaluator.score(episodes, lambda total: nullcontext(after_each))


def prompts_of(model, episodes, **prompt):
    """For each row, a (prompt, target) pair of token tuples for each option."""
    builder = PromptBuilder(model.tokenizer, PromptSettings(**prompt))
    for episode in episodes:
        demos = builder.demonstrations(episode.demos)
        for row in (episode.task.rows[index] for index in episode.rows):
            requests = builder.query(demos, row.input, row.options).requests
            yield [
                (demos.tokens[:shared] + context, target) for shared, context, target in requests
            ]


def useful_flops(model, episodes, whole_last_layer=False, **settings):
    """The multiplications and additions on which some loss depends, for a GPT-2 model.

    What prompts have in common counts once. In the last layer, a token that predicts no target
    counts for its key and value alone, unless `whole_last_layer` asks for the usual count.
    """
    config = model.module.config
    width, layers, total = config.hidden_size, config.num_hidden_layers, 0
    for episode in episodes:
        nodes, depths, predictors = {}, [], set()
        for row in prompts_of(model, [episode], **settings):
            for prompt, target in row:
                node = None
                for depth, token in enumerate(prompt + target[:-1], start=1):
                    node = nodes.setdefault((node, token), len(nodes))
                    if node == len(depths):
                        depths.append(depth)
                    if depth >= len(prompt):
                        predictors.add(node)
        for node, depth in enumerate(depths):
            layer = 24 * width**2 + 4 * width * depth
            unread = layer if whole_last_layer else 4 * width**2
            last = layer + 2 * width * config.vocab_size if node in predictors else unread
            total += (layers - 1) * layer + last
    return total


def matmul_rates(seconds=0.3):
    """FLOPs a second of large float32 products: of torch.mm, and of the faster of it and oneDNN.

    On AMD's processors torch.mm reaches only half of what the machine can do.
    """

    def rate(multiply):
        multiply()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            multiply()
            count += 1
        return count * 2 * 2048**3 / (time.perf_counter() - started)

    matrix, operators = torch.randn(2048, 2048), torch.ops.mkldnn
    plain = rate(lambda: torch.mm(matrix, matrix))
    if not has_onednn():
        return plain, plain
    weights = operators._reorder_linear_weight(matrix, 2048)
    fast = rate(lambda: operators._linear_pointwise(matrix, weights, None, "none", [], ""))
    return plain, max(plain, fast)


def score_beside_matmul(model, episodes, **prompt):
    """The result, its seconds, and the two matmul rates as measured between its tasks."""
    rates, pauses = [], []

    def measure(_):
        started = time.perf_counter()
        rates.append(matmul_rates())
        pauses.append(time.perf_counter() - started)

    result = score(model, episodes, measure, **prompt)
    return result, result.seconds - sum(pauses), np.median(rates, axis=0)
