"""What the scoring benchmarks share: their models and tasks, and the timing of a command."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, run
from tempfile import TemporaryDirectory
from timeit import repeat

import torch

from shotcaller.data.episodes import fixed_episodes
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.neural.onednn import has_onednn
from shotcaller.learners.settings import ModelSettings

DISTILGPT2 = "distilbert/distilgpt2"
PYTHIA = "EleutherAI/pythia-14m"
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


def data_folder():
    if not (folder := os.environ.get("SHOTCALLER_TEST_DATA")):
        raise SystemExit("Set SHOTCALLER_TEST_DATA to the folder that holds metaicl/ and tables/.")
    return Path(folder).resolve()


def load(name):
    return load_model(locate_model(name), ModelSettings(name, precision="float32"), 1024)


def episodes_of(tasks, max_rows=None, demo_seeds=(100,)):
    settings = SuiteSettings("metaicl", data_folder() / "metaicl", test=tasks)
    test = load_suite(settings, ("test",)).test
    return fixed_episodes(test, 16, EvalSettings(demo_seeds=demo_seeds, max_rows=max_rows))


def score(model, episodes, **prompt):
    """A new evaluator each time, so that tokenising is part of the result's seconds."""
    return Evaluator(model, PromptSettings(**prompt), 32).score(episodes)


def best_product():
    """FLOPs a second of a large float32 product, by the faster of torch.mm and oneDNN."""
    matrix, operators = torch.randn(2048, 2048), torch.ops.mkldnn
    products = [lambda: torch.mm(matrix, matrix)]
    if has_onednn():
        weights = operators._reorder_linear_weight(matrix, 2048)
        products.append(lambda: operators._linear_pointwise(matrix, weights, None, "none", [], ""))
    return 2 * 2048**3 / min(median(repeat(each, number=1, repeat=20)) for each in products)


class TimedEval:
    """One `shotcaller eval` with an empty store and cache, between two timings of the product."""

    def __init__(self, *words):
        before = best_product()
        with TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "shotcaller", "eval", "model.device=cpu", "out=out"]
            variables = os.environ | {"SHOTCALLER_CACHE": f"{folder}/cache"}
            started = time.perf_counter()
            run([*command, *words], cwd=folder, env=variables, stdout=DEVNULL, check=True)
            self.seconds = time.perf_counter() - started
            result = json.loads(Path(folder, "out/result.json").read_text())
            lines = Path(folder, "out/predictions.jsonl").read_text().splitlines()
        self.scoring = result["scoring_seconds"]
        self.predictions = [json.loads(line) for line in lines]
        self.best = (before + best_product()) / 2

    def report(self, flops, peer, peer_rate):
        """Prints the rates, given the useful arithmetic and the peer's rows a second."""
        rows = len(self.predictions)
        print(f"{rows} rows, {flops / 1e12:.1f} TFLOP; best product {self.best / 1e9:.0f} GFLOP/s")
        for part, seconds in (("whole command", self.seconds), ("scoring alone", self.scoring)):
            print(
                f"  {part}: {seconds:.1f} s, {rows / seconds:.1f} rows/s, "
                f"{rows / seconds / peer_rate:.1f} times {peer}, "
                f"useful arithmetic at {flops / seconds / self.best:.0%} of the best product"
            )
