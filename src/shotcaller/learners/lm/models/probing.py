"""Finding the fastest scorer that gives a model's right losses, by trying it on a small episode."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.attention import additive_mask, sliding_window
from shotcaller.learners.lm.models.checking import USABLE_KINDS
from shotcaller.learners.lm.models.encoder_decoder import (
    TAKE_TREES,
    EncoderDecoderScorer,
    TreeScorer,
)
from shotcaller.learners.lm.models.forward import cache_argument, new_cache
from shotcaller.learners.lm.models.packed import PackedScorer
from shotcaller.learners.lm.models.plain import PlainScorer, ResumingScorer
from shotcaller.learners.lm.prompts import Tokenizer, TokenRequest, Tokens

log = logging.getLogger(__name__)

Scorer = PackedScorer | PlainScorer | EncoderDecoderScorer

# Float32 rounding alone moves a loss by up to 5e-3 on Pythia.
_TOLERANCE = 1e-2
# A token that must have no effect may have this share of a visible one's, from rounding.
_LEAK = 1e-3
_ONE_PACK = 2**12
_TEXT = (
    "Water boils at 100 degrees. The library opens at nine and closes when the last reader has "
    "left. Which of these two rivers is the longer one, and by how many miles? Nobody was sure."
)


class Probe:
    """A small episode, with branches and prefixes of several lengths, for a model in eval mode.

    It is the same whatever the token budget, so that no setting can hide a fault.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: Tokenizer, window: int) -> None:
        self._model, self._window = model, window
        self._tokens = tokens = tokenizer.encode(_TEXT)
        size = min(len(tokens), window) // 4
        self.prefix, one, two, three = (tokens[n * size : (n + 1) * size] for n in range(4))
        self.requests = [
            TokenRequest(size, one, two),
            TokenRequest(size, one, three),
            TokenRequest(size // 2, two, one),
            TokenRequest(0, three, two),
        ]
        try:
            self._expected = self._reference()
        except (AttributeError, TypeError, ValueError) as error:  # one that needs an image, say
            raise ShotcallerError(
                f"{type(model).__name__} fails on plain text ({error}): name {USABLE_KINDS}"
            ) from error

    def fastest_scorer(self, token_budget: int) -> Scorer:
        """Raises a ShotcallerError if no scorer is right for the model."""
        model = self._model
        if model.config.is_encoder_decoder:
            if not _holds(lambda: self._scores_right(EncoderDecoderScorer(model, _ONE_PACK))):
                raise ShotcallerError(
                    f"the decoder of {type(model).__name__} cannot be scored from a cache: "
                    "name a T5 or BART model, or a causal language model"
                )
            fits = model.config.model_type in TAKE_TREES and model.device.type == "cpu"
            if fits and _holds(lambda: self._scores_right(TreeScorer(model, _ONE_PACK))):
                return TreeScorer(model, token_budget)
            return EncoderDecoderScorer(model, token_budget)
        obstacle = self._obstacle_to_packing()
        if obstacle is None:
            return PackedScorer(model, token_budget)
        if not self._is_causal():
            raise ShotcallerError(
                f"{type(model).__name__} sees the tokens that it is to predict, as an encoder "
                "does: name a causal language model or an encoder-decoder"
            )
        steady = not self._positions_depend_on_length()
        # Of recurrent layers, only these: Mamba's go on wrongly, by too little for a short probe.
        has_delta_rule = hasattr(model.config.get_text_config(), "linear_key_head_dim")
        if steady and has_delta_rule and _holds(self._resumes):
            return ResumingScorer(model, token_budget)
        log.warning(
            "This model cannot share a prefix (%s), so it reads the whole prompt for each "
            "option. The scores are right, but they take longer.",
            obstacle,
        )
        batched = steady and _holds(lambda: self._scores_right(PlainScorer(model, _ONE_PACK)))
        return PlainScorer(model, token_budget if batched else 1, steady and _holds(self._caches))

    def _obstacle_to_packing(self) -> str | None:
        # First the limits that a short probe cannot meet, but a full prompt would.
        config = self._model.config.get_text_config()
        if "local" in getattr(config, "attention_layers", ()):
            return "it has layers of local attention"
        for key in ("attention_chunk_size", "keep_window_size"):
            span = getattr(config, key, None)
            if isinstance(span, int) and 0 < span < self._window:
                return f"its {key} is {span} tokens"
        if self._positions_depend_on_length():
            return "its position encoding changes with the prompt's length"
        try:
            return self._ignored_input() or self._wrong_packs()
        except Exception as error:  # an architecture may refuse the mask or cache in any way
            return f"a custom mask and cache raise {type(error).__name__}"

    def _ignored_input(self) -> str | None:
        """Asks what has an effect at all, since a model may barely move a short probe's losses."""
        first, second, other = self._three_tokens()
        model, causal = self._model, torch.ones(3, 3, dtype=torch.bool).tril()
        branched = causal.clone()
        branched[2, 1] = False

        def last_logits(middle: int, visible: Tensor, last_position: int = 2) -> Tensor:
            logits: Tensor = model(
                input_ids=self._tensor((first, middle, first)),
                position_ids=self._tensor((0, 1, last_position)),
                attention_mask=additive_mask(model, visible),
                use_cache=True,
                **cache_argument(model, cache := new_cache()),
            ).logits[0, -1]
            cached.append(cache.get_seq_length())
            return logits

        cached: list[int] = []
        plain = last_logits(second, causal)
        if cached != [3]:
            return "it keeps no keys and values"
        if torch.equal(plain, last_logits(second, causal, last_position=5)):
            return "it takes no custom positions"
        leak = _distance(last_logits(second, branched), last_logits(other, branched))
        if leak > _LEAK * _distance(plain, last_logits(other, causal)):
            return "it does not follow a custom mask"
        return None

    def _wrong_packs(self) -> str | None:
        right = self._scores_right(PackedScorer(self._model, _ONE_PACK))
        if right and (sliding_window(self._model) or self._window) < self._window:
            with _window_of(self._model, len(self.prefix) // 2 + 1):
                losses = PackedScorer(self._model, _ONE_PACK).losses(self.prefix, self.requests)
                right = _close(losses, self._reference())
        return None if right else "it does not follow a custom mask and positions"

    def _positions_depend_on_length(self) -> bool:
        rope = getattr(self._model.config.get_text_config(), "rope_parameters", None) or {}
        is_long = rope.get("rope_type") == "longrope"
        return is_long and bool(self._window > rope["original_max_position_embeddings"])

    def _is_causal(self) -> bool:
        first, second, other = self._three_tokens()
        one, two = (self._logits((first, last)) for last in (second, other))
        return not _distance(one[0], two[0]) > _LEAK * _distance(one[1], two[1])

    def _resumes(self) -> bool:
        scorer = ResumingScorer(self._model, _ONE_PACK)
        return self._caches() and self._caches(2, _LEAK) and self._scores_right(scorer)

    def _caches(self, unread: int = 1, tolerance: float = _TOLERANCE) -> bool:
        """Whether the model goes on from its own cache as it would without one."""
        scorer, tokens = PlainScorer(self._model, 1), self._tokens[: 2 * len(self.prefix)]
        _, cache = scorer.next_logits(tokens[:-unread], {})
        [logits], _ = scorer.next_logits(tokens[-unread:], cache)
        whole = self._logits(tokens)[-1]
        effect_of_context = _distance(whole, self._logits(tokens[-unread:])[-1])
        return _distance(logits, whole) <= tolerance * effect_of_context

    def _scores_right(self, scorer: Scorer) -> bool:
        return _close(scorer.losses(self.prefix, self.requests), self._expected)

    def _reference(self) -> list[float]:
        losses = []
        for shared, context, target in self.requests:
            prompt, labels = self.prefix[:shared] + context, self._tensor(target)
            if self._model.config.is_encoder_decoder:
                logits = self._model(input_ids=self._tensor(prompt), labels=labels).logits[0]
            else:
                logits = self._logits(prompt + target[:-1])[-len(target) :]
            losses.append(cross_entropy(logits, labels[0]).item())
        return losses

    def _logits(self, tokens: Tokens) -> Tensor:
        logits: Tensor = self._model(input_ids=self._tensor(tokens), use_cache=False).logits[0]
        return logits

    def _three_tokens(self) -> list[int]:
        return list(dict.fromkeys(self._tokens))[:3]

    def _tensor(self, values: Tokens) -> Tensor:
        return torch.tensor([values], device=self._model.device)


@contextmanager
def _window_of(model: PreTrainedModel, span: int) -> Iterator[None]:
    """Shrinks the sliding window until the probe reaches past it."""
    config = model.config.get_text_config()
    real, config.sliding_window = config.sliding_window, span
    try:
        yield
    finally:
        config.sliding_window = real


def _holds(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except Exception:  # an architecture may refuse a batch or a cache in any way
        return False


def _close(losses: Sequence[float], expected: Sequence[float]) -> bool:
    return np.allclose(losses, expected, rtol=0, atol=_TOLERANCE, equal_nan=True)


def _distance(one: Tensor, other: Tensor) -> float:
    return (one - other).abs().max().item()
