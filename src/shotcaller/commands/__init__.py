"""One module for each command: its function, and beside it how its result is printed.

This is the list of commands. Nothing heavy is imported here, so that `--help` is instant.
"""

from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout holds it at the top.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


class Command(NamedTuple):
    """What `--help` says of a command."""

    summary: str
    examples: tuple[str, ...]
    sweeps: bool = False  # such a command uses conf/config.yaml; another has a config of its own


COMMANDS = {
    "train": Command(
        "Fine-tune a model, keep its best Dev epoch and score that on the Test tasks.",
        (
            "debug=quick",
            "optim.lr=1e-4",
            "-m model=pythia-14m,distilgpt2 split_seed=0,1,2 seed=0,1",
            "suite=metaicl suite.root=data train_data=tables train_data.path=docs",
        ),
        sweeps=True,
    ),
    "eval": Command(
        "Score a model from the Hub, a folder or a logged run.",
        (
            "model=distilgpt2 prompt.method=channel out=results",
            "model.run=RUN_ID eval.split=test",
            "model.name=my-model suite=files 'suite.test=[reviews.csv]'",
            "-m prompt.k=0,4,16 eval.split=dev",
        ),
        sweeps=True,
    ),
    "select": Command(
        "Find the best learner for a file, or the best of a sweep, in as few runs as it takes.",
        (
            "reviews.csv",
            "reviews.csv model=minilm-tuned 'optim.lr=tag(log,interval(1e-5,1e-3))'",
            "optim.lr=2e-5,1e-4,5e-4 selector.budget=20",
            "model=pythia-14m,pythia-70m selector.budget=8 hydra/launcher=joblib",
            "optim.lr=2e-5,1e-4 selector.budget=8 dry_run=true",
            "selector=ttts selector.launch=false",
            "tracking.experiment=cnn selector.metric=val_f1 'selector.group_by=[model]'",
        ),
        sweeps=True,
    ),
    "runs": Command(
        "List an experiment's runs and selections, with their state and size. It only reads.",
        ("", "tracking.experiment=starter_study show_test=true last=null"),
    ),
    "clean": Command(
        "Free the weights of losers and what dead runs left. It only lists, until confirm=true.",
        ("", "keep_leaders=2 confirm=true"),
    ),
    "simulate": Command(
        "Replay a selection method on known scores, to see what it costs and how often it errs.",
        ("scores=scores.json selector=ttts", "tracking.experiment=pilot"),
    ),
    "report": Command(
        "Write the verdict or a sweep's results as one HTML page, with a paper's tables.",
        (
            "out=report",
            "tracking.experiment=starter_study out=report",
            "run=SELECTION_RUN_ID",
            "score_test=true",
        ),
    ),
    "compare": Command(
        "Set two runs or candidates side by side on the same rows, or show the errors of one.",
        ("", "'runs=[RUN_ID,OTHER_RUN_ID]'", "'runs=[1,untuned]' split=test", "'runs=[RUN_ID]'"),
    ),
    "predict": Command(
        "Label the rows of a file with the latest winner, a run's model or an exported one.",
        (
            "path=new.csv out=labelled",
            "path=new.csv out=labelled run=RUN_ID",
            "path=new.jsonl out=labelled model.name=my-model input=body",
        ),
    ),
    "export": Command(
        "Save a run's model, or the winner's, as a folder for Hugging Face and MLflow.",
        (
            "out=my-model",
            "rows=true out=my-model register=tickets",
            "tracking.experiment=starter_study out=my-model",
            "run=RUN_ID out=my-model",
        ),
    ),
    "tasks": Command(
        "Read task files and show what was understood.",
        ("path=reviews.csv", "path=tasks/ out=checked"),
    ),
    "tables": Command(
        "Turn tables into few-shot tasks.",
        ("path=docs/ out=doc-tasks", "path=web-tables.tar.gz out=web-tasks"),
    ),
    "doctor": Command(
        "Check the store, the model, the launcher and the device, with a tiny fine-tune.",
        ("", "model=gpt2 model.device=cuda out=checked", "hydra/launcher=submitit_slurm"),
        sweeps=True,
    ),
    "ui": Command("Open MLflow's UI on the store.", ("", "port=5001 tracking.uri=other/mlruns")),
}
