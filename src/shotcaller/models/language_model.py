"""A loaded model, with the fastest way of scoring it that gives the right answer."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from transformers import PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.models.onednn import laid_out_weights
from shotcaller.models.packed import PackedScorer
from shotcaller.models.plain import PlainScorer
from shotcaller.models.probing import Probe
from shotcaller.models.settings import ModelSettings
from shotcaller.models.tokenizer import HubTokenizer
from shotcaller.prompts import Request, Tokens

log = logging.getLogger(__name__)
T = TypeVar("T")

_CPU_TOKEN_BUDGET = 768
_GPU_TOKEN_BUDGET = 2048


class LoadedModel:
    """A causal or encoder-decoder model on its device, as evaluation's `LanguageModel`."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: HubTokenizer, settings: ModelSettings, window: int
    ) -> None:
        self.module = model
        self.tokenizer = tokenizer
        self.bf16 = False
        self._is_laid_out = False
        on_cpu = model.device.type == "cpu"
        budget = settings.token_budget or (_CPU_TOKEN_BUDGET if on_cpu else _GPU_TOKEN_BUDGET)
        with self._inference():
            probe = Probe(model, tokenizer, window)
            self._scorer = probe.fastest_scorer(budget)
        self.bf16 = settings.precision == "bf16"
        if settings.precision == "auto" and _has_fast_bf16(model.device):
            self.bf16 = True
            try:
                self.bf16 = probe.agrees_with(self.losses(probe.prefix, probe.requests))
            except RuntimeError:  # some operation of the model has no bf16 form
                self.bf16 = False

    @property
    def shares_prefix(self) -> bool:
        """Whether the demonstrations are read once for all the rows of an episode."""
        return isinstance(self._scorer, PackedScorer)

    @contextmanager
    def fixed_weights(self) -> Iterator[None]:
        """Scoring is faster in this block, in which the model must not be trained. It may nest."""
        if self._is_laid_out or self.bf16 or isinstance(self._scorer, PlainScorer):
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
                with self._inference():
                    return work()
            except torch.OutOfMemoryError as error:
                if self._scorer.token_budget == 1:
                    raise ShotcallerError(
                        "the device has too little memory for one prompt: "
                        "lower prompt.window, or use a smaller model"
                    ) from error
                self._scorer.token_budget //= 2
                log.warning(
                    "Out of memory: model.token_budget is now %d.", self._scorer.token_budget
                )

    @contextmanager
    def _inference(self) -> Iterator[None]:
        was_training = self.module.training
        self.module.eval()
        try:
            kind = self.module.device.type
            with torch.no_grad(), torch.autocast(kind, torch.bfloat16, enabled=self.bf16):
                yield
        finally:
            self.module.train(was_training)


def _has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
