"""`shotcaller doctor`: checks of the store, the model and the launcher, and a trial run."""

import json
import random
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.table import Table
from rich.text import Text

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.jobs import checked_jobs, make_folders, one_launcher
from shotcaller.commands.scripting import train
from shotcaller.console import out, without_warnings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import learner_class
from shotcaller.report.files import write_result
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.checks import Check, attempt, not_tried
from shotcaller.store import schema
from shotcaller.store.checking import store_checks
from shotcaller.store.client import check_reachable
from shotcaller.store.location import locate_store
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.wording import listing
from shotcaller.workers.launchers.choice import LauncherChoice
from shotcaller.workers.launchers.launcher import open_launcher
from shotcaller.workers.run_client import warm_up
from shotcaller.workers.run_server import describe_exit

_WITH_TORCH = ("device", "driver", "fast scorer", "encoder")
TRIAL_CHECKS = (*_WITH_TORCH[:3], "fine-tune")
_ENCODER_KINDS = ("embedding", "encoder", "nli")
_EXPERIMENT = "doctor"


def _diagnose(runs: Sequence[RunSettings], launcher: LauncherChoice | None) -> Iterator[Check]:
    """Each check as it ends. The first run's store and device stand for those of all."""
    if launcher is None:
        warm_up(learner_class(runs[0].model).imports(fits=False))
    yield from store_checks(runs[0].tracking)
    yield attempt("model cache", lambda: _models(runs))
    if launcher is None:
        yield Check("launcher", True, "none is chosen, so runs take turns on this machine")
        yield from trial_checks(*runs)
        return
    where_runs_go: list[Check] = []

    def launch() -> str:
        with open_launcher(launcher, runs) as workers:
            if workers is None:
                where_runs_go.extend(trial_checks(*runs))
                return f"{launcher.name} has one worker, so runs take turns on this machine"
            host, checks = workers.submit("doctor", partial(_as_a_job, *runs)).result()
        where_runs_go.extend(checks)
        return f"{launcher.name} ran the checks below on {host}"

    yield attempt("launcher", launch)
    yield from where_runs_go or [not_tried(name, "the launcher failed") for name in TRIAL_CHECKS]


def _as_a_job(*runs: RunSettings) -> tuple[str, list[Check]]:
    check_reachable(locate_store(runs[0].tracking))  # a worker may be behind a firewall
    return socket.gethostname(), list(trial_checks(*runs))


def _models(runs: Sequence[RunSettings]) -> str:
    named = {repr(run.model): run for run in runs if not run.model.run}
    found = [learner_class(run.model).check_availability(run) for run in named.values()]
    return "; ".join(dict.fromkeys(found)) or "the model is a logged run's, which the store holds"


def run_points(points: Sequence[Point], config_dir: Path | None) -> None:
    """Prints each check as it ends. Raises after writing result.json, if any failed."""
    runs = [job.settings for job in checked_jobs("train", points, config_dir)]
    make_folders([runs[0].out])
    checks = []
    for check in _diagnose(runs, one_launcher(points)):
        checks.append(check)
        _print(check)
    failed = [check.name for check in checks if not check.passed]
    write_result(runs[0].out, {"passed": not failed, "checks": [asdict(each) for each in checks]})
    if failed:
        raise ShotcallerError(f"{listing(failed)} did not pass: the lines above say what to do")
    out.print(f"All {len(checks)} checks passed.")


def _print(check: Check) -> None:
    line = Table.grid(padding=(0, 2))
    line.add_column(width=4)
    line.add_column(width=len("server version"))
    line.add_column(overflow="fold")
    mark = Text("ok", "green") if check.passed else Text("FAIL", "bold red")
    line.add_row(mark, check.name, check.detail)
    out.print(line)


def trial_checks(*runs: RunSettings) -> Iterator[Check]:
    """`TRIAL_CHECKS`, and more for each built-in classifier among the runs.

    They try tiny random models, in a temporary folder with a store of its own. A learner's first
    run gives it the device, the precision, the ranks and LoRA.
    """
    firsts = {run.model.kind: run for run in reversed(runs)}
    with TemporaryDirectory(prefix="shotcaller-doctor-") as name:
        folder = Path(name)
        checks = _examined(folder, runs[0])
        yield from checks[:-1] if firsts.keys().isdisjoint(_ENCODER_KINDS) else checks
        trials = {"fine-tune": partial(_fine_tune, folder, firsts.get("lm", runs[0]))}
        for kind in ("tfidf", *_ENCODER_KINDS):
            if kind in firsts:
                trials[f"{kind} run"] = partial(_classify, folder, firsts[kind])
        for title, trial in trials.items():
            yield (
                attempt(title, trial) if checks[0].passed else not_tried(title, "the device failed")
            )


def _examined(folder: Path, settings: RunSettings) -> list[Check]:
    program = [sys.executable, "-P", "-m", "shotcaller.learners.lm.models.examining"]
    arguments = [str(folder), settings.model.device, settings.model.precision]
    done = subprocess.run([*program, *arguments], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"name"')]
    last_words = "".join(done.stderr.strip().splitlines()[-1:])
    crash = f"{describe_exit(done.returncode)} ({last_words}): check that torch and its driver work"
    return [
        *(Check(**json.loads(line)) for line in lines),
        *(Check(name, False, crash) for name in _WITH_TORCH[len(lines) :]),
    ]


def _train(folder: Path, trial: dict[str, Any]) -> tuple[Store, LoggedRun]:
    """A whole run of `train`, so that its processes, checkpoint and scoring are tried too."""
    uri = str(folder / "mlruns")
    try:
        with without_warnings():  # its scores mean nothing, and its warnings are checks here
            [run] = train({**trial, "tracking.uri": uri, "tracking.experiment": _EXPERIMENT})
    except ShotcallerError as error:
        raise ShotcallerError(str(error).partition(" (log: ")[0]) from error  # which will be gone
    store = Store(TrackingSettings(uri, _EXPERIMENT), create=False)
    return store, store.run(run.id)


def _classify(folder: Path, settings: RunSettings) -> str:
    """Tells numbers from words, which even a random encoder's vectors allow."""
    kind, rng = settings.model.kind, random.Random(0)
    rows = [
        f"{' '.join(''.join(rng.choices(signs, k=3)) for _ in range(8))},{label}"
        for label, signs in [("numbers", "0123"), ("words", "abcd")] * 40
    ]
    (folder / "rows.csv").write_text("\n".join(["text,label", *rows]))
    trial: dict[str, Any] = {"model.kind": kind, "suite": "single"}
    trial["suite.root"] = str(folder / "rows.csv")
    if kind in _ENCODER_KINDS:
        trial["model.name"] = str(folder / "encoder")
        trial |= {f"model.{key}": getattr(settings.model, key) for key in ("device", "precision")}
    score = _train(folder, trial)[1].metrics[schema.TEST_MEAN]
    if kind == "nli":  # which learns nothing
        return "a tiny random model answered every row"
    if score < 0.9:
        raise ShotcallerError(
            f"it scored {score:.0%} on a task that is easy to learn: "
            "try model.precision=float32, or model.device=cpu"
        )
    return f"it learned an easy task to {score:.0%}, and was saved, loaded and scored"


def _fine_tune(folder: Path, settings: RunSettings) -> str:
    trainer = settings.trainer
    trial = {
        "debug": "quick",
        "model.name": str(folder / "lm"),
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
    }
    store, run = _train(folder, trial)
    history = store.client.get_metric_history(run.id, "train/loss")
    first, *_, last = (point.value for point in sorted(history, key=lambda point: point.step))
    if not last < first:
        raise ShotcallerError(
            f"the training loss went from {first:.2f} to {last:.2f}, and should have fallen: "
            "try model.precision=float32, or model.device=cpu"
        )
    tags = run.tags
    return (
        f"the loss fell from {first:.2f} to {last:.2f} on {tags['shotcaller.device']} in "
        f"{tags[schema.PRECISION]}, and the checkpoint was saved, loaded and scored"
    )
