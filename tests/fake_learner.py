"""A learner that needs no torch: `plugins=[tests.fake_learner] model=fake`.

It peeks at a row's answer, and gives it as often as its skill says. Which rows it gets right
follows from the seeds, the demonstrations and the training rows, so a run always scores the same.
With `trainer.max_epochs=0` it is untuned, and can be sliced. Otherwise each epoch adds skill.

A test can make it go wrong:

- `optim.lr` above 1 makes its fit diverge.
- `model.arguments.diverges_on` and `crashes_on` name a task at which it does that.
- A file `hold-epoch-N` in the working folder blocks it after that epoch's Dev score, before the
  epoch is saved. That is no setting, so the run is the same as one that was never held.

Importing this module registers it, so tests leave that to the command.
"""

import logging
import pickle
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from safetensors.numpy import load_file, save_file

import shotcaller
from shotcaller.errors import DivergedError
from shotcaller.hashing import seeded_rng
from shotcaller.learners import MODEL_FOLDER, RESUME_FOLDER
from shotcaller.learners.base import CardText, Fit, Fitted, Learner, uncounted
from shotcaller.scoring.records import Prediction

# A run relays only what is logged under the package's name.
log = logging.getLogger("shotcaller.fake")

WEIGHTS, BEST = "model.safetensors", "best.pickle"


@dataclass(frozen=True)
class FakeModel(Fitted):
    """`skill` is the share of rows that it gets right, and `luck` decides which ones."""

    skill: float = 0.5
    luck: int = 0
    diverges_on: str = "none"
    crashes_on: str = "none"

    def predict(self, episodes, counter=uncounted):
        return [self._predict(episode) for episode in episodes]

    def _predict(self, episode):
        task = episode.task
        if task.name == self.diverges_on:
            raise DivergedError(f"the fake has diverged on {task.name}")
        if task.name == self.crashes_on:
            raise RuntimeError(f"the fake has crashed on {task.name}")
        predictions, shown = [], [demo.input for demo in episode.demos]
        for index in episode.rows:
            row = task.rows[index]
            chance = seeded_rng(self.luck, str(episode.demo_seed), *shown, row.input).random()
            wrong = next((option for option in row.options if option != row.output), "no idea")
            answer = row.output if chance < self.skill else wrong
            predictions.append(
                Prediction(task.name, episode.demo_seed, index, answer, k=len(shown))
            )
        return predictions

    def after_an_epoch(self, tasks, lr, seed):
        """At a rate of 0.01 it learns half of what it did not know, and at a higher one more."""
        if lr > 1:
            raise DivergedError("the training loss became nan: lower optim.lr")
        texts = [row.input for task in tasks for row in task.rows]
        luck = int(seeded_rng(seed, str(self.luck), *texts).integers(2**32))
        return replace(self, skill=self.skill + (1 - self.skill) * lr / (lr + 0.01), luck=luck)

    def save(self, folder):
        save_file(
            {"skill": np.array([self.skill]), "luck": np.array([self.luck])}, folder / WEIGHTS
        )


@shotcaller.register("learner", "fake")
class FakeLearner(Learner):
    answers_untrained = True
    default_arguments: ClassVar = {"skill": 0.5, "diverges_on": "none", "crashes_on": "none"}

    @property
    def read_keys(self):
        own = "prompt.k", "prompt.balanced", "train_data", "optim.lr", "trainer.max_epochs"
        return *super().read_keys, *own

    @property
    def epochs(self):
        return self.settings.trainer.max_epochs

    def naming(self, data, was_trained):
        words, changed = super().naming(data, was_trained)
        return (words if data or was_trained else [*words, "untuned"]), changed

    def fit(self, start, tasks, run):
        if run.saved_epoch:
            log.info("  resuming after epoch %d", run.saved_epoch)
            with run.reading(_state_of(run.saved_epoch)) as folder:
                model = self.load(folder)
                best, fit = pickle.loads((folder / BEST).read_bytes())
        else:
            model, best, fit = self.load(start), None, None
            _score_dev(run, model, 0)

        for epoch in range(run.saved_epoch + 1, self.epochs + 1):
            model = model.after_an_epoch(tasks, self.settings.optim.lr, run.seed)
            run.log("train", {"loss": 1 - model.skill}, epoch)
            dev = _score_dev(run, model, epoch)
            if fit is None or dev.mean > fit.dev.mean:
                best, fit = model, Fit(epoch, dev)
            run.end_epoch(epoch)
            with run.writing(_state_of(epoch)) as folder:
                model.save(folder)
                (folder / BEST).write_bytes(pickle.dumps((best, fit)))
            run.saved_epoch = epoch
            run.remove(_state_of(epoch - 1))
            if epoch == run.until_epoch and epoch < self.epochs:
                return None

        with run.writing(MODEL_FOLDER) as folder:
            best.save(folder)
        return fit

    def load(self, folder):
        stored = load_file(folder / WEIGHTS) if folder and (folder / WEIGHTS).exists() else {}
        return FakeModel(**self.arguments | {name: value.item() for name, value in stored.items()})

    def card_text(self, folder, is_trained):
        return CardText({}, "A fake, which peeks at the answers.", [])


def _state_of(epoch):
    return f"{RESUME_FOLDER}/epoch-{epoch}"


def _score_dev(run, model, epoch):
    result = run.score_dev(model, epoch)
    deadline = time.monotonic() + 300  # in case the test itself was killed
    while Path(f"hold-epoch-{epoch}").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
