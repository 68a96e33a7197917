"""A language model under training."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from shotcaller.data.records import TrainTask
from shotcaller.learners.base import Fit, FitContext
from shotcaller.learners.lm.loaded import load, prompted
from shotcaller.learners.lm.lora import add_adapters, base_weights, merged_weights
from shotcaller.learners.lm.models.encoder_decoder import decoder_start
from shotcaller.learners.lm.models.forward import logits_of
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.prompts import PromptBuilder
from shotcaller.learners.lm.training_data import Batch, EpisodeData
from shotcaller.learners.prompted import PromptedLearner
from shotcaller.learners.settings import OptimSettings
from shotcaller.learners.tuning.epochs import make_products_repeatable, tune
from shotcaller.learners.tuning.module import Tuning
from shotcaller.learners.tuning.state import save_tensors, writing_into

log = logging.getLogger(__name__)


def fine_tune(
    learner: PromptedLearner, start: Path, tasks: Sequence[TrainTask], run: FitContext
) -> Fit | None:
    """Does `Learner.fit` for the language model in `start`."""
    settings, retriever = learner.settings, learner.retriever
    make_products_repeatable()
    nearest = retriever.within(tasks) if retriever else None  # so it learns as it will be asked
    model = load(settings, start, trains_all=not settings.trainer.lora_rank)
    evaluator = learner.retrieving(prompted(model, settings))
    builder = PromptBuilder(model.tokenizer, settings.prompt_in_use)
    data = EpisodeData(tasks, builder, settings.trainer, run.seed, nearest)
    return tune(EpisodeTuning(model, settings.optim, data), data, lambda: evaluator, run)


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


class EpisodeTuning(Tuning):
    """A language model that learns to answer after demonstrations."""

    model: PreTrainedModel

    def __init__(self, model: LoadedModel, optim: OptimSettings, data: EpisodeData) -> None:
        network, settings = model.module, data.settings
        settings.check_for(network.config.is_encoder_decoder)
        if settings.lora_rank:
            torch.manual_seed(data.seed)
            add_adapters(network, settings.lora_rank, settings.lora_alpha)
        if settings.gradient_checkpointing:
            _recompute_activations(network)
        super().__init__(network, model.precision, optim, data)
        self._loaded = model

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return episode_loss(self.model, batch)

    def save(self, folder: Path) -> None:
        save_model(self._loaded, folder)


def save_model(model: LoadedModel, folder: Path) -> None:
    """A plain Hugging Face folder, with any adapters merged in."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, writing_into(folder):
        # By way of mapped files, since neither device nor host may have room for a second model.
        for name, merged in merged_weights(model.module):
            save_tensors({name: merged}, Path(scratch, name))
        weights = base_weights(model.module)
        for file in Path(scratch).iterdir():
            weights.update(load_file(file))
        model.module.save_pretrained(folder, state_dict=weights)
        model.tokenizer.save(folder)


def _recompute_activations(model: PreTrainedModel) -> None:
    if model.supports_gradient_checkpointing:
        # transformers renamed it within the versions that we support.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    else:
        log.warning("This model has no gradient checkpointing, so it trains without.")
