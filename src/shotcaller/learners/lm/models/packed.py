"""The fast path: the prefix runs once, then packs of requests under a tree-shaped mask.

A pack is one sequence, in which what its requests share stands once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache

from shotcaller.learners.lm.models.attention import (
    Layout,
    masks_for,
    sliding_window,
    use_split_attention,
    within_window,
)
from shotcaller.learners.lm.models.forward import (
    TargetLosses,
    cache_argument,
    greedy,
    last_position_wise,
    logits_of,
    new_cache,
    only_at,
    to_device,
)
from shotcaller.learners.lm.prompts import TokenRequest, Tokens


@dataclass
class Pack:
    """A forest of tokens in depth-first order. Each tree hangs from a start of the prefix."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)
    # For each request, the nodes after which its target's tokens are predicted.
    predictors: dict[TokenRequest, list[int]] = field(default_factory=dict)
    _subtree_ends: dict[int, int] = field(default_factory=dict)
    _path: list[int] = field(default_factory=list)

    def in_common(self, request: TokenRequest) -> int:
        """How many tokens the request shares with the one that was added last."""
        common = 0
        if self._path and self.shared[-1] == request.shared:
            for node, token in zip(self._path, _to_read(request), strict=False):
                if self.tokens[node] != token:
                    break
                common += 1
        return common

    def add(self, request: TokenRequest) -> None:
        """Adds the tokens that the request does not share with the one before it."""
        tokens, common = _to_read(request), self.in_common(request)
        size = len(self.tokens)
        if common < len(tokens):
            self._subtree_ends.update(dict.fromkeys(self._path[common:], size))
            self._path[common:] = range(size, size + len(tokens) - common)
            self.tokens += tokens[common:]
            self.positions += range(request.shared + common, request.shared + len(tokens))
            self.shared += [request.shared] * (len(tokens) - common)
        self.predictors[request] = self._path[len(request.context) - 1 : len(tokens)]

    @property
    def is_plain(self) -> bool:
        """Whether this is one sequence from its very start, which needs no mask."""
        return not self._subtree_ends and self.shared[0] == 0

    def visible(self) -> NDArray[np.bool_]:
        """For each node, which tokens of the prefix and of the pack it may attend to."""
        size = len(self.tokens)
        nodes = np.arange(size)
        ends = np.array([self._subtree_ends.get(node, size) for node in range(size)])
        ancestors = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
        prefix = np.arange(self.shared[0]) < np.array(self.shared)[:, None]
        return np.concatenate([prefix, ancestors], axis=1)


def pack_requests(requests: Iterable[TokenRequest], budget: int) -> Iterator[Pack]:
    """Packs of about `budget` tokens, longest shared prefix first, whatever the order given.

    What a request finds in the pack is not counted against it. So a context runs once for all its
    targets that fit, and so do demonstrations that several prompts had cut at the same token.
    """
    pack = Pack()
    for request in sorted(set(requests), key=lambda request: (-request.shared, request)):
        if len(pack.tokens) - pack.in_common(request) >= budget:
            yield pack
            pack = Pack()
        pack.add(request)
    if pack.tokens:
        yield pack


def _to_read(request: TokenRequest) -> Tokens:
    """Nothing is predicted after a target's last token, so the model need not read it."""
    return request.context + request.target[:-1]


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
