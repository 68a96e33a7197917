"""What pins.json holds of the first release, and how each part of it is observed.

The pins were taken by running that release. Add to them, and never change one.
"""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import shotcaller
from shotcaller import fiesta

HERE = Path(__file__).parent

# The model and tasks of format_1.zip.
TINY = (
    "model.name=model",
    "suite=files",
    "suite.dev=[tasks/dev.csv]",
    "suite.test=[tasks/test.csv]",
    "train_data=files",
    "train_data.path=tasks/train.csv",
    "train_data.max_rows=8",
    "prompt.k=2",
    "prompt.window=256",
    "prompt.balanced=false",  # that release's default, spelled out as CHANGELOG.md says
    "optim.lr=0.01",
    "eval.max_dev_rows=6",
    "eval.demo_seeds=[100]",
    "tracking.uri=old",
)
SWEEP = (*TINY, "trainer.max_epochs=0,2", "selector=non_adaptive_fb", "selector.budget=4")

CONFIGS = {
    "defaults": (),
    "untuned": ("trainer.max_epochs=0", "optim.lr=1"),
    "quick": ("debug=quick",),
    "distilgpt2": ("model=distilgpt2", "prompt=channel", "prompt.separator=space"),
    "pmi": ("prompt=pmi", "prompt.k=4", "prompt.overflow=cut_left", "prompt.example_tokens=128"),
    "optimiser": ("optim.schedule=linear", "optim.warmup_steps=5", "optim.clip_norm=null"),
    "lora": ("trainer.lora_rank=4", "trainer.lora_alpha=8", "trainer.loss_on=all_outputs"),
    "operational": ("trainer.gradient_checkpointing=true", "model.token_budget=64", "seed=3"),
    "batches": (
        "trainer.batch_size=4",
        "trainer.accumulate_grad_batches=2",
        "model.precision=bf16",
    ),
    "rows": ("eval.max_rows=7", "eval.demo_seeds=[13,21]", "eval.max_new_tokens=5"),
    "lists": ("suite.test=[starter-emotion]", "suite.draw_dev=2", "train_data.max_tasks=3"),
    "dropping": ("train_data.on_leak=drop", "train_data.shuffle_labels=true"),
    "files": TINY,
    "mix": (*TINY, "train_data.mix=[{name:starter,max_tasks:2}]", "train_data.hold_out_dev=true"),
}

COMMANDS = {
    "report": ("report", "tracking.uri=old"),
    "export": ("export", "tracking.uri=old"),
    "train": ("train", *TINY, "trainer.max_epochs=2"),
    "train -m": ("train", "-m", *TINY, "trainer.max_epochs=0,2", "eval.score_test=false"),
    "eval": ("eval", *TINY),
    "select": ("select", *SWEEP),
    "select, out of runs": ("select", *TINY, "trainer.max_epochs=0,2", "selector.launch=false"),
    "simulate": ("simulate", "tracking.uri=old", "exclude=['*=6']", "repeats=2", "selector=paired"),
    "tasks": ("tasks", "path=tasks/dev.csv", "model.name=model"),
    "tables": ("tables", "path=tasks/train.csv"),
}


def pins():
    return json.loads((HERE / "pins.json").read_text())


def key_paths(value, path=""):
    """Every key of a JSON value, with `[]` for any item of a list."""
    if isinstance(value, list):
        return {key for item in value for key in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    inner = (key_paths(item, f"{path}/{key}") for key, item in value.items())
    return {f"{path}/{key}" for key in value}.union(*inner)


def python_surface():
    """Each public function's parameters, and each public record's fields."""
    verdict = shotcaller.select({"a": lambda draw: 0, "b": lambda draw: 1}, max_runs=2)
    records = [shotcaller.Draw(0, 0, 0), verdict, verdict.candidates[0], verdict.outcomes[0]]
    predictor = shotcaller.Predictor
    functions = [shotcaller.select, predictor.__init__, predictor.predict, predictor.losses]
    functions += [fiesta.TTTS, fiesta.non_adaptive_fc, fiesta.non_adaptive_fb]
    functions += [fiesta.sequential_halving, fiesta.util.belief_calc, fiesta.util.pull_arm]
    functions += [fiesta.util.fc_func_stats, fiesta.util.fb_func_stats, fiesta.util.lists_same_size]
    return {
        "names": shotcaller.__all__,
        "records": {type(r).__name__: [field.name for field in fields(r)] for r in records},
        "functions": {
            function.__qualname__: [
                [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
                for p in inspect.signature(function).parameters.values()
            ]
            for function in functions
        },
    }
