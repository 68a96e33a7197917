"""The fast path: the prefix runs once, then packs of requests under a tree-shaped mask."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache

from shotcaller.models.attention import Layout, use_split_attention
from shotcaller.models.forward import (
    additive_mask,
    last_position_wise,
    logits_of,
    new_cache,
    only_at,
)
from shotcaller.models.packing import Pack, pack_requests
from shotcaller.models.plain import greedy
from shotcaller.prompts import Request, Tokens


class _LossQueue:
    """Hidden states that wait for the output layer.

    That layer is bound by memory: a few rows cost as much as dozens, so they go in together.
    """

    def __init__(self) -> None:
        self.losses: dict[Request, float] = {}
        self.size = 0
        self._hidden: list[Tensor] = []
        self._rows: dict[Request, list[int]] = {}

    def expect(self, pack: Pack) -> list[int]:
        """Queue a pack's requests, and return the nodes whose hidden states they need."""
        nodes = sorted({node for nodes in pack.predictors.values() for node in nodes})
        row_of = {node: row for row, node in enumerate(nodes, self.size)}
        for request, predictors in pack.predictors.items():
            self._rows[request] = [row_of[node] for node in predictors]
        self.size += len(nodes)
        return nodes

    def hold(self, hidden: Tensor) -> Tensor:
        self._hidden.append(hidden)
        return hidden[:0]

    def release(self, hidden: Tensor) -> Tensor:
        return torch.cat([*self._hidden, hidden])

    def settle(self, logits: Tensor) -> None:
        rows = [row for rows in self._rows.values() for row in rows]
        targets = [token for request in self._rows for token in request.target]
        log_probs = iter(logits.log_softmax(dim=-1)[rows, targets].tolist())
        for request in self._rows:
            self.losses[request] = -sum(next(log_probs) for _ in request.target) / len(
                request.target
            )
        self.size, self._hidden, self._rows = 0, [], {}


class PackedScorer:
    """Keeps nothing between calls, so new weights can never meet an old cache."""

    def __init__(self, model: PreTrainedModel, token_budget: int) -> None:
        self._model = model
        self._last_parts = last_position_wise(model)
        self._splits_attention = use_split_attention(model)
        self.token_budget = token_budget

    def losses(self, prefix: Tokens, requests: Sequence[Request]) -> list[float]:
        queue, waiting = _LossQueue(), len(set(requests))
        for pack, cache in self._packs(prefix, requests):
            nodes = queue.expect(pack)
            waiting -= len(pack.predictors)
            if waiting and queue.size < self.token_budget // 2:
                self._run_pack(pack, cache, nodes, queue.hold)
            else:
                queue.settle(self._run_pack(pack, cache, nodes, queue.release))
        return [queue.losses[request] for request in requests]

    def generate(
        self, prefix: Tokens, requests: Sequence[Request], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        answers: dict[Request, Tokens] = dict.fromkeys(requests, ())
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

    def _packs(self, prefix: Tokens, requests: Sequence[Request]) -> Iterator[tuple[Pack, Cache]]:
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
        visible = None if pack.is_plain else torch.from_numpy(pack.visible())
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
        rows = torch.tensor(nodes, dtype=torch.long, device=device)
        mask = None if visible is None else additive_mask(visible.to(device), _active_dtype(model))
        extra = {}
        if self._splits_attention and visible is not None:
            extra["layout"] = Layout.of(visible, rows, model.config.num_hidden_layers - 1)
        # Other tokens are needed only for their keys and values, which are made by then.
        with only_at(self._last_parts, rows, len(tokens)):
            return logits_of(
                model,
                lambda hidden: to_head(hidden[0, rows]),
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                attention_mask=mask,
                cache=cache,
                use_cache=True,
                **extra,
            )


def _active_dtype(model: PreTrainedModel) -> torch.dtype:
    kind = model.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype
