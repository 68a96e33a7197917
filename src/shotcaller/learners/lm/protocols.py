"""All that evaluation knows of a model, and of the processes that score together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from shotcaller.learners.lm.prompts import Request, Tokenizer, Tokens


class LanguageModel(Protocol):
    """A model that answers requests which begin with some part of one prefix."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    def losses(self, prefix: Tokens, requests: Sequence[Request]) -> list[float]:
        """The mean negative log-likelihood of each request's target."""

    def generate(
        self, prefix: Tokens, requests: Sequence[Request], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        """The greedy continuation of each request's context."""

    def fixed_weights(self) -> AbstractContextManager[None]:
        """A block in which the weights do not change, so the model may prepare them once."""


class Ranks(Protocol):
    """The processes that share a run. All of them make the same calls in the same order."""

    def share(self, costs: Sequence[int]) -> list[int]:
        """The indices of the jobs that this process does."""

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, which must be fit for JSON."""
