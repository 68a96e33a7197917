"""A loaded model, with the fastest way of scoring it that gives the right answer."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from transformers import PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.attention import ungroup_attention
from shotcaller.learners.lm.models.packed import PackedScorer
from shotcaller.learners.lm.models.plain import PlainScorer, ResumingScorer
from shotcaller.learners.lm.models.probing import Probe
from shotcaller.learners.lm.models.tokenizer import HubTokenizer
from shotcaller.learners.lm.prompts import TokenRequest, Tokens
from shotcaller.learners.neural.devices import gpu_memory
from shotcaller.learners.neural.onednn import laid_out_weights
from shotcaller.learners.neural.precision import (
    Precision,
    WidenedWeights,
    choose_precision,
    computing_in,
    keep_logits_exact,
    keep_positions_exact,
)
from shotcaller.learners.settings import ModelSettings

log = logging.getLogger(__name__)
T = TypeVar("T")

_ON_A_CPU = 768  # the token budget there
# A masked kernel attends over the whole pack, so beyond this a token costs more than it saves.
_MOST, _LEAST = 4096, 256
_SHARE_OF_SPARE_MEMORY = 0.75


class LoadedModel:
    """A causal or encoder-decoder model on its device, as a `LanguageModel`."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: HubTokenizer, settings: ModelSettings, window: int
    ) -> None:
        self.module = model
        self.tokenizer = tokenizer
        self.precision = choose_precision(settings.precision, model.device)
        self._is_laid_out = False
        if model.device.type == "cuda" and self.precision != "bf16":
            ungroup_attention(model)
        if self.precision == "tf32":
            keep_positions_exact(model)
        if self.precision == "bf16":
            keep_logits_exact(model.get_output_embeddings())
        budget = settings.token_budget or default_budget(model, window)
        # The probe needs float32, to tell a wrong mask from rounding.
        is_narrow = self.precision == "bf16"
        weights = WidenedWeights() if is_narrow else laid_out_weights(model, copies=False)
        with self._inference("float32"), weights:
            self._scorer = Probe(model, tokenizer, window).fastest_scorer(budget)

    @property
    def token_budget(self) -> int:
        return self._scorer.token_budget

    @property
    def shares_prefix(self) -> bool:
        """Whether the demonstrations are read once for all the rows of an episode."""
        return isinstance(self._scorer, PackedScorer | ResumingScorer)

    @contextmanager
    def fixed_weights(self) -> Iterator[None]:
        """Scoring is faster in this block, in which the model must not be trained. It may nest."""
        if self._is_laid_out or self.precision == "bf16" or isinstance(self._scorer, PlainScorer):
            yield
            return
        self._is_laid_out = True
        try:
            with laid_out_weights(self.module):
                yield
        finally:
            self._is_laid_out = False

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        """The mean negative log-likelihood of each request's target."""
        return self._within_memory(lambda: self._scorer.losses(prefix, requests))

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        """The greedy continuation of each request's context, until `is_done` accepts it."""
        return self._within_memory(lambda: self._scorer.generate(prefix, requests, is_done))

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                with self._inference(self.precision):
                    return work()
            except torch.OutOfMemoryError as error:
                if self._scorer.token_budget == 1:
                    raise ShotcallerError(
                        "the device has too little memory for one prompt: "
                        "lower prompt.window, set model.precision=bf16, or use a smaller model"
                    ) from error
                self._scorer.token_budget //= 2
                log.warning(
                    "Out of memory: model.token_budget is now %d.", self._scorer.token_budget
                )

    @contextmanager
    def _inference(self, precision: Precision) -> Iterator[None]:
        was_training = self.module.training
        self.module.eval()
        try:
            with torch.no_grad(), computing_in(precision, self.module.device):
                yield
        finally:
            self.module.train(was_training)


def default_budget(model: PreTrainedModel, window: int) -> int:
    """It follows the card's size and not what is free, so that a run can be repeated exactly."""
    if model.device.type == "cpu":
        return _ON_A_CPU
    return budget_within(gpu_memory(model.device), model, window)


def budget_within(memory: int, model: PreTrainedModel, window: int) -> int:
    """The largest power of two whose pass is estimated to fit so many bytes, with the weights."""
    spare, budget = _SHARE_OF_SPARE_MEMORY * (memory - model.get_memory_footprint()), _MOST
    while budget > _LEAST and pass_bytes(model, budget, window) > spare:
        budget //= 2
    return budget


def pass_bytes(model: PreTrainedModel, budget: int, window: int) -> int:
    """A generous estimate of the memory of one pass, with every number as float32."""
    config = model.config.get_text_config()
    width, layers = config.hidden_size, config.num_hidden_layers
    heads, keys = getattr(config, "num_attention_heads", None) or 1, window + budget
    cache = 4 * layers * width * keys  # keys and values, and as much spare room
    logits = 3 * budget * config.vocab_size
    attention = 2 * heads * budget * keys  # of one layer, where no fused kernel is used
    return int(4 * (cache + logits + attention + 16 * width * budget))
