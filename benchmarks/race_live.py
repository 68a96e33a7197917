"""A live race against the first release's `paired`, and what a slice costs beyond its arithmetic.

python benchmarks/race_live.py --data FOLDER --released PATH/TO/shotcaller
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import psutil

from shotcaller.commands.select import select_recipe
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.settings import ModelSettings, TrainerSettings
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job, RunSettings
from shotcaller.runs.slicing import Slicer
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings

DISTILGPT2, PYTHIA = "distilbert/distilgpt2", "EleutherAI/pythia-14m"
DEV, TEST = "glue-sst2", "glue-mrpc"
TWELVE = f"model.name={DISTILGPT2},{PYTHIA} prompt.method=direct,pmi,channel prompt.k=0,4"
TINY = f"model.name={PYTHIA} prompt.k=0,1 eval.max_dev_rows=4"


def compare(options):
    """Each side is one whole command in a new store, with the same candidates and limits."""
    words = [
        *(TINY if options.tiny else TWELVE).split(),
        "trainer.max_epochs=0",
        "prompt.separator=space",
        f"suite.dev=[{DEV}]",
        f"suite.test=[{TEST}]",
        "suite=metaicl",
        f"suite.root={options.data}",
        f"selector.tolerance={options.tolerance}",
        f"selector.max_runs={6 if options.tiny else 120}",
        "eval.score_test=false",
        "out=out",
    ]
    sides = {"race": [sys.executable, "-m", "shotcaller", "select", "selector=race"]}
    if options.released:
        sides["released paired"] = [options.released, "select"]
    seconds = {}
    for side, command in sides.items():
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            done = subprocess.run(
                [*command, *words], cwd=folder, capture_output=True, text=True, check=False
            )
            seconds[side] = time.perf_counter() - began
            assert done.returncode == 0, done.stderr
            result = json.loads(Path(folder, "out/result.json").read_text())
        print(f"{side}: {seconds[side]:.0f} s. {result['verdict']}", flush=True)
    if options.released:
        print(f"The race took {seconds['race'] / seconds['released paired']:.2f} of the time")


class TimedModel:
    """Adds up the time inside the model's own scoring."""

    def __init__(self, model):
        self.model, self.tokenizer, self.fixed_weights = model, model.tokenizer, nullcontext
        self.wall = self.cpu = 0.0

    def losses(self, prefix, requests):
        wall, cpu = time.perf_counter(), time.process_time()
        losses = self.model.losses(prefix, requests)
        self.wall += time.perf_counter() - wall
        self.cpu += time.process_time() - cpu
        return losses


def cpu_seconds():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def overhead(options):
    """A long race less a short one leaves the slices alone, without loading or the report."""
    base = RunSettings(
        model=ModelSettings(DISTILGPT2),
        suite=SuiteSettings("metaicl", root=options.data, dev=(DEV,), test=(TEST,)),
        trainer=TrainerSettings(max_epochs=0),
        eval=EvalSettings(max_dev_rows=16, score_test=False),
    )
    prompts = {f"k={k}": PromptSettings(k=k) for k in (0, 4, 8, 16)}

    def race(slices, store, experiment):
        settings = replace(
            base,
            selector=LoggedSelectorSettings("race", p_value=1e-12, max_runs=slices),
            tracking=TrackingSettings(store, experiment),
        )
        jobs = [Job(replace(settings, prompt=p, candidate=n), (), (n,)) for n, p in prompts.items()]
        wall, cpu, ended = time.perf_counter(), cpu_seconds(), []
        record = select_recipe(
            jobs, on_verdict=lambda _: ended.extend((time.perf_counter(), cpu_seconds()))
        )
        return ended[0] - wall, ended[1] - cpu, {o.request for o in record.verdict.outcomes}

    with tempfile.TemporaryDirectory() as store:
        race(4, store, "warm-up")
        short, long = race(4, store, "short"), race(24 if options.tiny else 104, store, "long")

    slicer, slices = Slicer(Planner().training(base).suite, base), long[2] - short[2]
    model = TimedModel(load_model(locate_model(DISTILGPT2), base.model, base.prompt.window))
    with model.model.fixed_weights():
        for counted in (short[2], slices):
            model.wall = model.cpu = 0.0
            for request in counted:
                settings = replace(base, prompt=prompts[request.candidate])
                episodes = slicer.episodes(request.draw, settings.prompt.k, balanced=False)
                Evaluator(model, settings.prompt, max_new_tokens=1).predict(episodes)
    for kind, live, bare in (
        ("wall-clock", long[0] - short[0], model.wall),
        ("CPU", long[1] - short[1], model.cpu),
    ):
        print(
            f"{len(slices)} slices of distilgpt2, {kind} time: {live:.1f} s in a race and "
            f"{bare:.1f} s of arithmetic, an overhead of {live / bare - 1:.1%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--released", help="the shotcaller command of version 0.1.0")
    parser.add_argument("--tolerance", type=float, default=0.02)
    parser.add_argument("--only", choices=("compare", "overhead"))
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    for part in (compare, overhead):
        if options.only in (None, part.__name__):
            part(options)


if __name__ == "__main__":
    main()
