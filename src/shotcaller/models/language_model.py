"""A loaded model, with the fastest way of scoring it that gives the right answer."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import numpy as np
import torch
from transformers import PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.models.onednn import laid_out_weights
from shotcaller.models.packed import PackedScorer
from shotcaller.models.plain import PlainScorer
from shotcaller.models.settings import ModelSettings
from shotcaller.models.tokenizer import HubTokenizer
from shotcaller.prompts import Request, Tokenizer, Tokens

log = logging.getLogger(__name__)
T = TypeVar("T")

_CPU_TOKEN_BUDGET = 768
_GPU_TOKEN_BUDGET = 2048
# Float32 rounding alone moves a loss by up to 5e-3 on Pythia.
_PROBE_TOLERANCE = 1e-2
_PROBE_TEXT = (
    "Water boils at 100 degrees. The library opens at nine and closes when the last reader has "
    "left. Which of these two rivers is the longer one, and by how many miles? Nobody was sure."
)


class CausalLM:
    def __init__(
        self, model: PreTrainedModel, tokenizer: HubTokenizer, settings: ModelSettings, window: int
    ) -> None:
        self.module = model
        self.tokenizer = tokenizer
        self.bf16 = False
        on_cpu = model.device.type == "cpu"
        budget = settings.token_budget or (_CPU_TOKEN_BUDGET if on_cpu else _GPU_TOKEN_BUDGET)
        self._scorer: PlainScorer | PackedScorer = PlainScorer(model)

        probe = _probe(tokenizer, window)
        expected = self.losses(*probe)
        self._scorer = PackedScorer(model, budget)
        if obstacle := _local_attention(model, window) or self._departure(probe, expected):
            log.warning(
                "This model cannot share a prefix (%s), so each option gets a forward pass "
                "of its own. The scores are right, but they take longer.",
                obstacle,
            )
            self._scorer = PlainScorer(model)

        if settings.precision == "auto" and _has_fast_bf16(model.device):
            self.bf16 = True
            self.bf16 = not self._departure(probe, expected)
        else:
            self.bf16 = settings.precision == "bf16"

    @property
    def shares_prefix(self) -> bool:
        return isinstance(self._scorer, PackedScorer)

    def fixed_weights(self) -> AbstractContextManager[None]:
        """Scoring is faster in this block, in which the model must not be trained."""
        return (
            laid_out_weights(self.module) if self.shares_prefix and not self.bf16 else nullcontext()
        )

    def losses(self, prefix: Tokens, requests: Sequence[Request]) -> list[float]:
        return self._within_memory(lambda: self._scorer.losses(prefix, requests))

    def generate(
        self, prefix: Tokens, requests: Sequence[Request], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        return self._within_memory(lambda: self._scorer.generate(prefix, requests, is_done))

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                with self._inference():
                    return work()
            except torch.OutOfMemoryError as error:
                if not isinstance(self._scorer, PackedScorer) or self._scorer.token_budget == 1:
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

    def _departure(self, probe: tuple[Tokens, list[Request]], expected: list[float]) -> str | None:
        """How the present way of scoring departs from plain float32 passes, if it does."""
        try:
            with self.fixed_weights():
                losses = self.losses(*probe)
        except Exception as error:  # an architecture may refuse the mask or cache in any way
            return f"a custom mask and cache raise {type(error).__name__}"
        if np.allclose(losses, expected, rtol=0, atol=_PROBE_TOLERANCE, equal_nan=True):
            return None
        return "it does not follow a custom mask and positions"


def _probe(tokenizer: Tokenizer, window: int) -> tuple[Tokens, list[Request]]:
    """A small episode with branches and prefixes of several lengths."""
    tokens = tokenizer.encode(_PROBE_TEXT)
    size = min(len(tokens), window) // 4
    prefix, one, two, three = (tokens[part * size : (part + 1) * size] for part in range(4))
    return prefix, [
        Request(size, one, two),
        Request(size, one, three),
        Request(size // 2, two, one),
        Request(0, three, two),
    ]


def _local_attention(model: PreTrainedModel, window: int) -> str | None:
    """Limits that a short probe cannot meet, but a full prompt would."""
    config = model.config.get_text_config()
    if "local" in getattr(config, "attention_layers", ()):
        return "it has layers of local attention"
    for key in ("sliding_window", "attention_chunk_size", "keep_window_size"):
        span = getattr(config, key, None)
        if isinstance(span, int) and 0 < span < window:
            return f"its {key} is {span} tokens"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and window > rope["original_max_position_embeddings"]:
        return "its position encoding changes with the prompt's length"
    return None


def _has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
