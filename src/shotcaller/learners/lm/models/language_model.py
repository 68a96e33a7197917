"""A loaded model, with the fastest way of scoring it that gives the right answer."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
from transformers import PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.budget import default_budget
from shotcaller.learners.lm.models.grouped_attention import ungroup_attention
from shotcaller.learners.lm.models.packed import PackedScorer
from shotcaller.learners.lm.models.plain import PlainScorer
from shotcaller.learners.lm.models.probing import Probe
from shotcaller.learners.lm.models.tokenizer import HubTokenizer
from shotcaller.learners.lm.prompts import Request, Tokens
from shotcaller.learners.neural.onednn import laid_out_weights
from shotcaller.learners.neural.precision import (
    Precision,
    WidenedWeights,
    choose_precision,
    computing_in,
    keep_positions_exact,
)
from shotcaller.learners.settings import ModelSettings

log = logging.getLogger(__name__)
T = TypeVar("T")


class LoadedModel:
    """A causal or encoder-decoder model on its device, as evaluation's `LanguageModel`."""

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
        budget = settings.token_budget or default_budget(model, window)
        # The probe needs float32, to tell a wrong mask from rounding.
        widened = WidenedWeights() if self.precision == "bf16" else nullcontext()
        with self._inference("float32"), widened:
            self._scorer = Probe(model, tokenizer, window).fastest_scorer(budget)

    @property
    def token_budget(self) -> int:
        return self._scorer.token_budget

    @property
    def shares_prefix(self) -> bool:
        """Whether the demonstrations are read once for all the rows of an episode."""
        return isinstance(self._scorer, PackedScorer)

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

    def losses(self, prefix: Tokens, requests: Sequence[Request]) -> list[float]:
        """The mean negative log-likelihood of each request's target."""
        return self._within_memory(lambda: self._scorer.losses(prefix, requests))

    def generate(
        self, prefix: Tokens, requests: Sequence[Request], is_done: Callable[[Tokens], bool]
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
