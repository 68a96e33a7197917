"""A network under training, and its batches: what each fine-tuned learner fills in."""

from abc import abstractmethod
from math import ceil
from pathlib import Path
from typing import Self

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from shotcaller.hashing import seeded_rng
from shotcaller.learners.neural.precision import Precision
from shotcaller.learners.settings import OptimSettings, TrainerSettings
from shotcaller.learners.tuning import ranks


class Batches(LightningDataModule):
    """The batches of so many rows. Those of an epoch must depend on it and the seed alone."""

    def __init__(self, rows: int, settings: TrainerSettings, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.steps_per_epoch = ceil(rows / settings.rows_per_step)


class Tuning(LightningModule):
    """A network with its optimiser and schedule. Callbacks find the network in `model`."""

    def __init__(
        self, model: nn.Module, precision: Precision, optim: OptimSettings, data: Batches
    ) -> None:
        super().__init__()
        # from_pretrained leaves dropout off, and Lightning does not turn it on.
        self.model = model.train()
        self.precision, self._optim, self._data = precision, optim, data
        by_speed: dict[float, list[tuple[str, nn.Parameter]]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                by_speed.setdefault(self.speed_of(name), []).append((name, parameter))
        groups = [{"params": named, "lr": speed * optim.lr} for speed, named in by_speed.items()]
        # Without weight decay, AdamW is Adam.
        self.optimizer = torch.optim.AdamW(groups, weight_decay=optim.weight_decay, fused=True)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the model as it is now, in the form that its learner loads."""

    def speed_of(self, parameter: str) -> float:
        """The learning rate of the parameter with that name, as a multiple of `optim.lr`."""
        return 1.0

    def on_train_epoch_start(self) -> None:
        # Seeded anew for each epoch, dropout has no state that a resumed run could lose.
        rng = seeded_rng(self._data.seed, "dropout", self.current_epoch, ranks.rank())
        torch.manual_seed(rng.integers(2**32))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        done = self.current_epoch * self._data.steps_per_epoch
        schedule = LambdaLR(self.optimizer, lambda step: self._share_of_lr(done + step))
        return {
            "optimizer": self.optimizer,
            "lr_scheduler": {"scheduler": schedule, "interval": "step"},
        }

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser under mixed precision.
        if self._optim.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self._optim.clip_norm)

    def cpu(self) -> Self:
        """Stays where it is: Lightning calls this at teardown, and the host may lack the room."""
        return self

    def _share_of_lr(self, step: int) -> float:
        total = self._data.settings.max_epochs * self._data.steps_per_epoch
        warmup = self._optim.warmup_steps
        warmup = round(warmup * total if warmup < 1 else warmup)
        if step < warmup:
            return step / warmup
        return (total - step) / max(1, total - warmup) if self._optim.schedule == "linear" else 1.0
