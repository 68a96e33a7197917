"""The fast path: the prefix runs once, then packs of requests under a tree-shaped mask."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache

from shotcaller.learners.lm.models.attention import Layout, use_split_attention
from shotcaller.learners.lm.models.forward import (
    cache_argument,
    last_position_wise,
    logits_of,
    new_cache,
    only_at,
)
from shotcaller.learners.lm.models.masks import masks_for, sliding_window, within_window
from shotcaller.learners.lm.models.packing import Pack, pack_requests
from shotcaller.learners.lm.models.tensors import TargetLosses, greedy, to_device
from shotcaller.learners.lm.prompts import TokenRequest, Tokens


class _LossQueue:
    """Hidden states that wait for the output layer.

    That layer is bound by memory: a few rows cost as much as dozens, so they go in together.
    """

    def __init__(self) -> None:
        self.losses = TargetLosses()
        self.size = 0
        self._hidden: list[Tensor] = []
        self._rows: dict[TokenRequest, list[int]] = {}

    def expect(self, pack: Pack) -> list[int]:
        """Queue a pack's requests, and return the nodes whose hidden states they need."""
        nodes = sorted({node for nodes in pack.predictors.values() for node in nodes})
        row_of = {node: row for row, node in enumerate(nodes, self.size)}
        for request, predictors in pack.predictors.items():
            self._rows[request] = [row_of[node] for node in predictors]
        self.size += len(nodes)
        return nodes

    def keep(self, hidden: Tensor) -> Tensor:
        self._hidden.append(hidden)
        return hidden[:0]

    def release(self, hidden: Tensor) -> Tensor:
        return torch.cat([*self._hidden, hidden])

    def settle(self, logits: Tensor) -> None:
        rows = [row for rows in self._rows.values() for row in rows]
        self.losses.add(list(self._rows), logits, rows)
        self.size, self._hidden, self._rows = 0, [], {}


class PackedScorer:
    """Scores packs of about `token_budget` tokens against one cached pass over the prefix.

    It keeps nothing between calls, so new weights can never meet an old cache.
    """

    def __init__(self, model: PreTrainedModel, token_budget: int) -> None:
        self._model = model
        self._last_parts = last_position_wise(model)
        self._splits_attention = use_split_attention(model)
        self.token_budget = token_budget

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        queue, waiting = _LossQueue(), len(set(requests))
        for pack, cache in self._packs(prefix, requests):
            nodes = queue.expect(pack)
            waiting -= len(pack.predictors)
            if waiting and queue.size < self.token_budget // 2:
                self._run_pack(pack, cache, nodes, queue.keep)
            else:
                queue.settle(self._run_pack(pack, cache, nodes, queue.release))
        return queue.losses.means(requests)

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        answers: dict[TokenRequest, Tokens] = dict.fromkeys(requests, ())
        for pack, cache in self._packs(prefix, requests):
            live = list(pack.predictors)
            nodes = [pack.predictors[request][0] for request in live]
            visible = torch.from_numpy(pack.visible()[nodes])
            logits = self._run_pack(pack, cache, nodes)
            while True:
                for request, token in zip(live, greedy(logits), strict=True):
                    answers[request] += (token,)
                going = [row for row, request in enumerate(live) if not is_done(answers[request])]
                if not going:
                    break
                live = [live[row] for row in going]
                visible = torch.cat([visible[going], torch.eye(len(live), dtype=torch.bool)], 1)
                tokens = [answers[request][-1] for request in live]
                positions = (visible.sum(dim=1) - 1).tolist()
                logits = self._run(tokens, positions, visible, cache, range(len(live)))
        return [answers[request] for request in requests]

    def _packs(
        self, prefix: Tokens, requests: Sequence[TokenRequest]
    ) -> Iterator[tuple[Pack, Cache]]:
        """Each pack, with a cache that holds just as much of the prefix as the pack can see."""
        cache = new_cache()
        if needed := max((request.shared for request in requests), default=0):
            # On a CPU, runs of queries waste less than the causal kernel's large blocks.
            causal = torch.ones(needed, needed, dtype=torch.bool).tril()
            visible = causal if self._splits_attention else None
            self._run(prefix[:needed], range(needed), visible, cache, nodes=[])
        for pack in pack_requests(requests, self.token_budget):
            if surplus := cache.get_seq_length() - pack.shared[0]:
                cache.crop(-surplus)
            yield pack, cache

    def _run_pack(
        self,
        pack: Pack,
        cache: Cache,
        nodes: Sequence[int],
        to_head: Callable[[Tensor], Tensor] = Tensor.contiguous,
    ) -> Tensor:
        needs_mask = self._splits_attention or not pack.is_plain
        visible = torch.from_numpy(pack.visible()) if needs_mask else None
        return self._run(pack.tokens, pack.positions, visible, cache, nodes, to_head)

    def _run(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        visible: Tensor | None,
        cache: Cache,
        nodes: Sequence[int],
        to_head: Callable[[Tensor], Tensor] = Tensor.contiguous,
    ) -> Tensor:
        model, device = self._model, self._model.device
        rows, extra = to_device(nodes, device), dict[str, Any]()
        if visible is not None:
            near = within_window(visible, sliding_window(model))
            extra["attention_mask"] = masks_for(model, visible, near)
            if self._splits_attention:
                last_layer = model.config.get_text_config().num_hidden_layers - 1
                extra["layout"] = Layout.of(visible, near, rows, last_layer)
        # Other tokens are needed only for their keys and values, which are made by then.
        with only_at(self._last_parts, rows, len(tokens)):
            return logits_of(
                model,
                lambda hidden: to_head(hidden[0, rows]),
                input_ids=to_device([tokens], device),
                position_ids=to_device([positions], device),
                use_cache=True,
                **cache_argument(model, cache),
                **extra,
            )
