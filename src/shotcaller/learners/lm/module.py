"""The model under training."""

import logging
from typing import Self

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LambdaLR
from transformers import PreTrainedModel

from shotcaller.hashing import seeded_rng
from shotcaller.learners.lm.lora import add_adapters
from shotcaller.learners.lm.models.encoder_decoder import decoder_start
from shotcaller.learners.lm.models.forward import logits_of
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.training_data import Batch, EpisodeData
from shotcaller.learners.tuning import ranks
from shotcaller.learners.tuning.settings import OptimSettings

log = logging.getLogger(__name__)


def episode_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The mean over sequences of their targets' mean loss, with logits for the targets alone."""
    positions, inputs = batch.positions, {"input_ids": batch.input_ids}
    if model.config.is_encoder_decoder:
        positions, inputs = _split_at_targets(batch, decoder_start(model))
    logits = logits_of(
        model, lambda hidden: hidden[batch.sequences, positions], use_cache=False, **inputs
    )
    return (cross_entropy(logits, batch.targets, reduction="none") * batch.weights).sum()


def _split_at_targets(batch: Batch, start: int) -> tuple[Tensor, dict[str, Tensor]]:
    """The decoder's position for each target token, and the inputs of encoder and decoder."""
    rows, longest = batch.input_ids.shape
    last_of_prompt = batch.positions.new_full((rows,), longest).scatter_reduce(
        0, batch.sequences, batch.positions, "amin"
    )
    positions = batch.positions - last_of_prompt[batch.sequences]
    decoder_ids = batch.input_ids.new_full((rows, int(positions.max()) + 2), start)
    decoder_ids[batch.sequences, positions + 1] = batch.targets
    columns = torch.arange(int(last_of_prompt.max()) + 1, device=positions.device)
    return positions, {
        "input_ids": batch.input_ids[:, : len(columns)],
        "attention_mask": columns <= last_of_prompt[:, None],
        "decoder_input_ids": decoder_ids[:, :-1],
    }


class FewShotLearner(LightningModule):
    """A model with its loss, optimiser and schedule. Callbacks find the network in `model`."""

    def __init__(self, model: LoadedModel, optim: OptimSettings, data: EpisodeData) -> None:
        super().__init__()
        data.settings.check_for(model.module.config.is_encoder_decoder)
        # from_pretrained leaves dropout off, and Lightning does not turn it on.
        self.model = model.module.train()
        self.precision = model.precision
        self._optim, self._data = optim, data
        if data.settings.lora_rank:
            torch.manual_seed(data.seed)
            add_adapters(self.model, data.settings.lora_rank, data.settings.lora_alpha)
        if data.settings.gradient_checkpointing:
            _recompute_activations(self.model)
        trained = [(name, p) for name, p in self.model.named_parameters() if p.requires_grad]
        # Without weight decay, AdamW is Adam.
        self.optimizer = torch.optim.AdamW(
            trained, lr=optim.lr, weight_decay=optim.weight_decay, fused=True
        )

    def on_train_epoch_start(self) -> None:
        # Seeded anew for each epoch, dropout has no state that a resumed run could lose.
        rng = seeded_rng(self._data.seed, "dropout", self.current_epoch, ranks.rank())
        torch.manual_seed(rng.integers(2**32))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return episode_loss(self.model, batch)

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
        warmup = self._optim.warmup_steps
        if step < warmup:
            return step / warmup
        total = self._data.settings.max_epochs * self._data.steps_per_epoch
        return (total - step) / max(1, total - warmup) if self._optim.schedule == "linear" else 1.0


def _recompute_activations(model: PreTrainedModel) -> None:
    if model.supports_gradient_checkpointing:
        # transformers renamed it within the versions that we support.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    else:
        log.warning("This model has no gradient checkpointing, so it trains without.")
