"""Trying this machine on a tiny random model, in a temporary folder with a store of its own."""

import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from shotcaller.commands.scripting import train
from shotcaller.errors import ShotcallerError
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.checks import Check, attempt, not_tried
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.workers.run_server import describe_exit

_WITH_TORCH = ("device", "driver", "fast scorer")
TRIAL_CHECKS = (*_WITH_TORCH, "fine-tune")
_EXPERIMENT = "doctor"


def trial_checks(settings: RunSettings) -> Iterator[Check]:
    """`TRIAL_CHECKS`, with the device, precision, ranks and LoRA of `settings`."""
    with TemporaryDirectory(prefix="shotcaller-doctor-") as folder:
        model, store = Path(folder) / "model", Path(folder) / "mlruns"
        checks = _examined(model, settings)
        yield from checks
        if checks[0].passed:
            yield attempt("fine-tune", lambda: _fine_tune(model, store, settings))
        else:
            yield not_tried("fine-tune", "the device failed")


def _examined(model: Path, settings: RunSettings) -> list[Check]:
    program = [sys.executable, "-P", "-m", "shotcaller.learners.lm.models.examining"]
    arguments = [str(model), settings.model.device, settings.model.precision]
    done = subprocess.run([*program, *arguments], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"name"')]
    last_words = "".join(done.stderr.strip().splitlines()[-1:])
    crash = f"{describe_exit(done.returncode)} ({last_words}): check that torch and its driver work"
    return [
        *(Check(**json.loads(line)) for line in lines),
        *(Check(name, False, crash) for name in _WITH_TORCH[len(lines) :]),
    ]


def _fine_tune(model: Path, store_folder: Path, settings: RunSettings) -> str:
    """A whole run of `train`, so that its processes, checkpoint and scoring are tried too."""
    trainer = settings.trainer
    trial = {
        "debug": "quick",
        "model.name": str(model),
        "model.device": settings.model.device,
        "model.precision": settings.model.precision,
        "prompt.k": 1,
        "optim.lr": 1e-2,
        "trainer.max_epochs": 3,
        "trainer.devices": trainer.devices,
        "trainer.batch_size": trainer.devices,
        "trainer.lora_rank": trainer.lora_rank,
        "trainer.gradient_checkpointing": trainer.gradient_checkpointing,
        "eval.score_test": False,
        "tracking.uri": str(store_folder),
        "tracking.experiment": _EXPERIMENT,
    }
    logging.disable(logging.WARNING)  # its scores mean nothing, and its warnings are checks here
    try:
        [run] = train(trial)
    except ShotcallerError as error:
        raise ShotcallerError(str(error).partition(" (log: ")[0]) from error  # which will be gone
    finally:
        logging.disable(logging.NOTSET)
    store = Store(TrackingSettings(str(store_folder), _EXPERIMENT), create=False)
    history = store.client.get_metric_history(run.id, "train/loss")
    first, *_, last = (point.value for point in sorted(history, key=lambda point: point.step))
    if not last < first:
        raise ShotcallerError(
            f"the training loss went from {first:.2f} to {last:.2f}, and should have fallen: "
            "try model.precision=float32, or model.device=cpu"
        )
    tags = store.run(run.id).tags
    return (
        f"the loss fell from {first:.2f} to {last:.2f} on {tags['shotcaller.device']} in "
        f"{tags[schema.PRECISION]}, and the checkpoint was saved, loaded and scored"
    )
