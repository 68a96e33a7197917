"""What happens between steps and epochs."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from shotcaller.console import progress
from shotcaller.errors import DivergedError
from shotcaller.learners.tuning import ranks
from shotcaller.learners.tuning.user_callbacks import DEV_SCORE, TRAINING_LOSS
from shotcaller.scoring.records import SplitResult

_STEPS_PER_LOSS = 20


@dataclass(frozen=True)
class BestSoFar:
    """How far a run has come, and its best epoch so far."""

    epoch: int
    best_epoch: int
    best_dev: SplitResult
    stopped: bool = False  # by a callback, which makes this epoch the last
    callback_states: tuple[str | None, ...] = ()  # of the user's callbacks


class DevCallback(Callback):
    """Scores Dev after each epoch, for the callbacks that follow, and keeps the standing."""

    def __init__(
        self, score: Callable[[int], SplitResult], standing: BestSoFar | None, last: int | None
    ) -> None:
        self._score, self.standing, self._last = score, standing, last

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        dev = self._score(epoch)
        trainer.should_stop |= epoch == self._last
        pl_module.log(DEV_SCORE, dev.mean, logger=False)
        if self.standing is None or dev.mean > self.standing.best_dev.mean:
            self.standing = BestSoFar(epoch, epoch, dev)
        else:
            self.standing = replace(self.standing, epoch=epoch)


class CommitCallback(Checkpoint):
    """Hands on the standing with the state of the user's callbacks, and restores that state.

    Lightning calls a `Checkpoint` last, when the others have decided whether to stop.
    """

    def __init__(
        self, dev: DevCallback, users: Sequence[Callback], commit: Callable[[BestSoFar], None]
    ) -> None:
        self._dev, self._users, self._commit = dev, users, commit

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if standing := self._dev.standing:
            for callback, state in zip(self._users, standing.callback_states, strict=True):
                restore_state(callback, state)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._dev.standing is not None
        trainer.should_stop = any(ranks.gather(bool(trainer.should_stop)))
        states = tuple(map(state_of, self._users))
        self._commit(
            replace(self._dev.standing, stopped=trainer.should_stop, callback_states=states)
        )


class PauseCallback(Checkpoint):
    """Ends this stint after an epoch. It follows the commit, so the run itself is not stopped."""

    def __init__(self, epoch: int | None) -> None:
        self._epoch, self.has_paused = epoch, False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch + 1 == self._epoch and not trainer.should_stop:
            trainer.should_stop = self.has_paused = True


class StepCallback(Callback):
    """Shows progress, reports the mean loss of every few steps, and stops if it diverges."""

    def __init__(self, report_loss: Callable[[int, float], None]) -> None:
        self._report_loss = report_loss
        self._step_loss = 0.0
        self._losses: list[float] = []
        self._bar = ExitStack()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        self._step = trainer.current_epoch * steps
        label = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        self._advance = self._bar.enter_context(progress(label, steps))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._step_loss += outputs["loss"].item()
        if trainer.is_last_batch or (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            loss = ranks.mean(self._step_loss)
            self._end_step(loss)
            pl_module.log(
                TRAINING_LOSS, loss, on_step=False, on_epoch=True, batch_size=1, logger=False
            )
            self._step_loss = 0.0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
        self._report()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._bar.close()

    def _end_step(self, loss: float) -> None:
        self._step += 1
        if not math.isfinite(loss):
            raise DivergedError(
                f"the training loss became {loss} at step {self._step}: lower optim.lr"
            )
        self._losses.append(loss)
        self._advance(1)
        if len(self._losses) == _STEPS_PER_LOSS:
            self._report()

    def _report(self) -> None:
        if self._losses:
            self._report_loss(self._step, fmean(self._losses))
            self._losses.clear()


log = logging.getLogger(__name__)


def state_of(callback: Callback) -> str | None:
    """Its `state_dict()` as JSON, since nothing that a run stores is pickled.

    Tuples therefore come back as lists, and keys as text. It is None, with a warning, if the state
    holds more than JSON's values and tensors.
    """
    try:
        return json.dumps(callback.state_dict(), default=_from_tensor)
    except (TypeError, ValueError) as error:
        _warn_once(type(callback).__name__, str(error))
        return None


def restore_state(callback: Callback, state: str | None) -> None:
    """Undoes `state_of`. As in Lightning, an empty state is not loaded."""
    if state and (values := json.loads(state, object_hook=_to_tensor)):
        callback.load_state_dict(values)


def _from_tensor(value: Any) -> dict[str, Any]:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"it holds a {type(value).__name__}")
    return {"_tensor_": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}


def _to_tensor(values: dict[str, Any]) -> Any:
    if "_tensor_" not in values:
        return values
    return torch.tensor(values["_tensor_"], dtype=getattr(torch, values["dtype"]))


@cache
def _warn_once(name: str, reason: str) -> None:
    log.warning("The state of %s is not saved (%s), so it starts anew on resuming.", name, reason)
