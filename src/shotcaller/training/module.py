"""The model under training."""

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel, get_scheduler

from shotcaller.errors import ShotcallerError
from shotcaller.models.forward import logits_of
from shotcaller.training.data import Batch
from shotcaller.training.settings import OptimSettings


def episode_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The mean over sequences of their targets' mean loss, with logits for the targets alone."""
    logits = logits_of(
        model,
        lambda hidden: hidden[batch.sequences, batch.positions],
        input_ids=batch.input_ids,
        use_cache=False,
    )
    return (cross_entropy(logits, batch.targets, reduction="none") * batch.weights).sum()


class FewShotLearner(LightningModule):
    def __init__(self, model: PreTrainedModel, optim: OptimSettings) -> None:
        super().__init__()
        # from_pretrained leaves dropout off, and Lightning does not turn it on.
        self.model = model.train()
        self._optim = optim

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = episode_loss(self.model, batch)
        if not loss.isfinite():
            raise ShotcallerError(
                f"the training loss became {loss.item()} at step {self.global_step + 1}: "
                f"lower optim.lr from {self._optim.lr:g}"
            )
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optim = self._optim
        # Without weight decay, AdamW is Adam.
        optimizer = torch.optim.AdamW(
            self.parameters(), lr=optim.lr, weight_decay=optim.weight_decay, fused=True
        )
        schedule = get_scheduler(
            "linear" if optim.schedule == "linear" else "constant_with_warmup",
            optimizer,
            num_warmup_steps=optim.warmup_steps,
            num_training_steps=int(self.trainer.estimated_stepping_batches),
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser under mixed precision.
        if self._optim.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self._optim.clip_norm, foreach=True)
