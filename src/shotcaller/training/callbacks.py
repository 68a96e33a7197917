"""What happens between steps and epochs."""

from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from shotcaller.reporting.progress import progress
from shotcaller.results.records import SplitResult

_STEPS_PER_LOSS = 20


class DevCallback(Callback):
    """Scores Dev before training and after each epoch, and keeps the best epoch's weights."""

    def __init__(self, score: Callable[[int], SplitResult], keep: Callable[[], None]) -> None:
        self._score, self._keep = score, keep
        self.best: tuple[int, SplitResult] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score(0)  # a baseline, which cannot be chosen

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        result = self._score(epoch)
        if self.best is None or result.mean > self.best[1].mean:
            self._keep()
            self.best = epoch, result


class StepCallback(Callback):
    """Shows progress through an epoch, and reports the mean loss of every few steps."""

    def __init__(self, report_loss: Callable[[int, float], None]) -> None:
        self._report_loss = report_loss
        self._losses: list[float] = []
        self._bar = ExitStack()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        label = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        self._advance = self._bar.enter_context(progress(label, int(trainer.num_training_batches)))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._losses.append(outputs["loss"].item())
        self._advance(1)
        if len(self._losses) == _STEPS_PER_LOSS or trainer.is_last_batch:
            self._report_loss(trainer.global_step, fmean(self._losses))
            self._losses.clear()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._bar.close()
