"""Scoring with an encoder and a decoder. Each prompt is encoded once, for all of its options."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.attention import additive_mask
from shotcaller.learners.lm.models.forward import (
    TargetLosses,
    batches,
    cache_argument,
    greedy,
    logits_at,
    padded,
    to_device,
)
from shotcaller.learners.lm.models.packed import Pack, pack_requests
from shotcaller.learners.lm.prompts import TokenRequest, Tokens

# An option holds a copy of its prompt's keys and values, which take far less than a pass over it.
_COPIES_IN_A_PASS = 16
# Their decoders know positions only by a bias of attention, and have no window or experts.
TAKE_TREES = ("t5", "mt5", "umt5", "longt5")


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
        options, losses = _by_prompt(prefix, requests), TargetLosses()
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
        encoded = self._encode(prompts)
        return encoded, self._decode(encoded, [(self._start,)] * len(prompts))

    def _encode(self, prompts: Sequence[Tokens]) -> _Encoded:
        tokens, mask = padded(prompts, self._model.device)
        hidden = self._model.get_encoder()(input_ids=tokens, attention_mask=mask).last_hidden_state
        return _Encoded(hidden, mask, EncoderDecoderCache(DynamicCache(), DynamicCache()))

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

    def _decode(self, encoded: _Encoded, sequences: Sequence[Tokens], **inputs: Any) -> Tensor:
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
            **inputs,
        )


class TreeScorer(EncoderDecoderScorer):
    """The decoder reads all the options of a prompt as one sequence, under a tree-shaped mask.

    So they share the prompt's keys and values, and what they begin with is read once.
    """

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        options, losses = _by_prompt(prefix, requests), TargetLosses()
        packs_of = cache(self._packs)  # rows mostly have the same options
        trees = {p: packs_of(tuple(each.target for each in options[p])) for p in options}

        def length(prompt: Tokens) -> int:
            return max(len(prompt), sum(len(pack.tokens) for pack in trees[prompt]))

        for prompts in batches(options, length, self.token_budget):
            encoded = self._encode(prompts)
            # A prompt whose options fill several packs is alone in its batch.
            for packs in zip(*(trees[prompt] for prompt in prompts), strict=True):
                scored, rows, first = [], [], 0
                for prompt, pack in zip(prompts, packs, strict=True):
                    nodes = {branch.target: nodes for branch, nodes in pack.predictors.items()}
                    held = [request for request in options[prompt] if request.target in nodes]
                    rows += [first + node for request in held for node in nodes[request.target]]
                    scored += held
                    first += len(pack.tokens)
                losses.add(scored, self._decode_trees(encoded, packs), rows)
        return losses.means(requests)

    def _packs(self, targets: Sequence[Tokens]) -> list[Pack]:
        branches = (TokenRequest(0, (self._start,), target) for target in targets)
        return list(pack_requests(branches, self.token_budget))

    def _decode_trees(self, encoded: _Encoded, packs: Sequence[Pack]) -> Tensor:
        """The logits after each node of each pack, in turn."""
        positions, _ = padded([tuple(pack.positions) for pack in packs], self._model.device)
        visible = torch.eye(positions.shape[1], dtype=torch.bool).repeat(len(packs), 1, 1)
        for own, pack in zip(visible, packs, strict=True):
            own[: len(pack.tokens), : len(pack.tokens)] = torch.from_numpy(pack.visible())
        mask = additive_mask(self._model, visible).view(len(packs), 1, *visible.shape[1:])
        encoded.cache.self_attention_cache = DynamicCache()
        with _at_positions(self._model.get_decoder(), positions):
            tokens = [tuple(pack.tokens) for pack in packs]
            return self._decode(encoded, tokens, decoder_attention_mask=mask)


def _by_prompt(
    prefix: Tokens, requests: Sequence[TokenRequest]
) -> dict[Tokens, list[TokenRequest]]:
    options: dict[Tokens, list[TokenRequest]] = {}
    for request in sorted(set(requests)):
        options.setdefault(prefix[: request.shared] + request.context, []).append(request)
    return options


@contextmanager
def _at_positions(decoder: nn.Module, positions: Tensor) -> Iterator[None]:
    """Gives a batch of tokens these positions, for which T5 has no argument."""
    depth = int(positions.max()) + 1

    def bias(in_order: Callable[[int, int], Tensor], *_: object, **__: object) -> Tensor:
        by_head = in_order(depth, depth)[0]
        return torch.stack([by_head[:, :, row].index_select(1, row) for row in positions])

    module: Any
    with ExitStack() as stack:
        for module in decoder.modules():
            if getattr(module, "has_relative_attention_bias", False):
                vars(module)["compute_bias"] = partial(bias, module.compute_bias)
                stack.callback(vars(module).pop, "compute_bias")
        yield
