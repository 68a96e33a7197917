"""Scoring with an encoder and a decoder. Each prompt is encoded once, for all of its options."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.forward import (
    TargetLosses,
    batches,
    cache_argument,
    greedy,
    logits_at,
    padded,
    to_device,
)
from shotcaller.learners.lm.prompts import TokenRequest, Tokens

# An option holds a copy of its prompt's keys and values, which take far less than a pass over it.
_COPIES_IN_A_PASS = 16


def decoder_start(model: PreTrainedModel) -> int:
    """The token from which the decoder predicts a target's first."""
    for source in (model.config, model.generation_config):
        if isinstance(token := getattr(source, "decoder_start_token_id", None), int):
            return token
    raise ShotcallerError("the model has no decoder_start_token_id: add it to its config.json")


@dataclass(frozen=True)
class _Encoded:
    """A batch of prompts as the decoder sees them, with what it has read so far."""

    hidden: Tensor
    mask: Tensor | None
    cache: EncoderDecoderCache

    def rows(self, chosen: Sequence[int]) -> "_Encoded":
        """A copy that holds those rows, each as often as it is named."""
        index, cache = to_device(chosen, self.hidden.device), deepcopy(self.cache)
        cache.batch_select_indices(index)
        return _Encoded(self.hidden[index], None if self.mask is None else self.mask[index], cache)


class EncoderDecoderScorer:
    """The encoder reads a request's part of the prefix and its context; the decoder, its target.

    The encoder looks both ways, so rows cannot share the work on their demonstrations.
    """

    def __init__(self, model: PreTrainedModel, token_budget: int) -> None:
        self._model, self.token_budget = model, token_budget
        self._start = decoder_start(model)

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        options: dict[Tokens, list[TokenRequest]] = {}
        for request in sorted(set(requests)):
            options.setdefault(prefix[: request.shared] + request.context, []).append(request)
        losses = TargetLosses()
        for prompts in batches(options, len, self.token_budget):
            encoded, logits = self._begin(prompts)
            row_of = {each: row for row, prompt in enumerate(prompts) for each in options[prompt]}
            losses.add(list(row_of), logits, list(row_of.values()), part=slice(1))
            self._score_rest(encoded, row_of, losses)
        return losses.means(requests)

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        prompts = [prefix[:shared] + context for shared, context, _ in requests]
        answers: dict[Tokens, Tokens] = dict.fromkeys(sorted(prompts), ())
        for live in batches(answers, len, self.token_budget):
            encoded, logits = self._begin(live)
            while True:
                for prompt, token in zip(live, greedy(logits), strict=True):
                    answers[prompt] += (token,)
                going = [row for row, prompt in enumerate(live) if not is_done(answers[prompt])]
                if not going:
                    break
                if len(going) < len(live):
                    live, encoded = [live[row] for row in going], encoded.rows(going)
                logits = self._decode(encoded, [answers[prompt][-1:] for prompt in live])
        return [answers[prompt] for prompt in prompts]

    def _begin(self, prompts: Sequence[Tokens]) -> tuple[_Encoded, Tensor]:
        """The encoded prompts, and the logits of the first token after each."""
        tokens, mask = padded(prompts, self._model.device)
        hidden = self._model.get_encoder()(input_ids=tokens, attention_mask=mask).last_hidden_state
        encoded = _Encoded(hidden, mask, EncoderDecoderCache(DynamicCache(), DynamicCache()))
        return encoded, self._decode(encoded, [(self._start,)] * len(prompts))

    def _score_rest(
        self, encoded: _Encoded, row_of: dict[TokenRequest, int], losses: TargetLosses
    ) -> None:
        """Adds the tokens of the targets after their first."""
        copy_cost = encoded.hidden.shape[1] // _COPIES_IN_A_PASS
        longer = [request for request in row_of if len(request.target) > 1]
        for batch in batches(longer, lambda each: len(each.target) + copy_cost, self.token_budget):
            copies = encoded.rows([row_of[request] for request in batch])
            logits = self._decode(copies, [request.target[:-1] for request in batch])
            losses.add(batch, logits, part=slice(1, None))

    def _decode(self, encoded: _Encoded, sequences: Sequence[Tokens]) -> Tensor:
        """The logits after each token of each sequence, in turn."""
        places = [(row, at) for row, tokens in enumerate(sequences) for at in range(len(tokens))]
        return logits_at(
            self._model,
            places,
            decoder_input_ids=padded(sequences, self._model.device)[0],
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded.hidden),
            attention_mask=encoded.mask,
            use_cache=True,
            **cache_argument(self._model, encoded.cache),
        )
