"""Packing many requests into one sequence, in which what they share stands once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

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
